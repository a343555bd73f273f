# The Python package. It is put together in this folder of the build, where it can be imported.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package_folder ${CMAKE_CURRENT_BINARY_DIR}/onnxrun)
file(GLOB package_files CONFIGURE_DEPENDS onnxrun/*.py onnxrun/*.pyi onnxrun/py.typed)
file(MAKE_DIRECTORY ${package_folder})
foreach(file IN LISTS package_files)
  get_filename_component(name ${file} NAME)
  file(CREATE_LINK ${file} ${package_folder}/${name} SYMBOLIC)
endforeach()

# The stable ABI lets one build serve every Python from 3.11 on.
file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
add_library(onnxrun_python MODULE ${native_sources})
target_compile_definitions(onnxrun_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(onnxrun_python PRIVATE onnxrun::static Python::Module)
target_link_options(onnxrun_python PRIVATE LINKER:--gc-sections LINKER:--exclude-libs,ALL)
set_target_properties(onnxrun_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                                                LIBRARY_OUTPUT_DIRECTORY ${package_folder})

# The extension looks for the CUDA back end beside itself.
if(ONNXRUN_CUDA)
  add_dependencies(onnxrun_python onnxrun_cuda)
  file(CREATE_LINK ../../libonnxrun_cuda.so ${package_folder}/libonnxrun_cuda.so SYMBOLIC)
endif()

# What goes into a wheel; see pyproject.toml.
if(SKBUILD)
  install(TARGETS onnxrun_python DESTINATION onnxrun)
  install(FILES ${package_files} DESTINATION onnxrun)
  install(TARGETS onnxrun DESTINATION ${SKBUILD_SCRIPTS_DIR})
  if(ONNXRUN_CUDA)
    install(TARGETS onnxrun_cuda DESTINATION onnxrun)
  endif()
endif()
