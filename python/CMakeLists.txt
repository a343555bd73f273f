# The Python package. It is put together in this folder of the build, where it can be imported.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

set(package_folder ${CMAKE_CURRENT_BINARY_DIR}/onnxrun)
file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     *.py *.pyi *.pth *.typed *.egg-info)
foreach(file IN LISTS python_files)
  get_filename_component(folder ./${file} DIRECTORY)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
  if(SKBUILD)
    install(FILES ${file} DESTINATION ${folder})
  endif()
endforeach()

configure_file(onnxrun-generate.in ${PROJECT_BINARY_DIR}/onnxrun-generate @ONLY)
configure_file(onnxrun-swap.in ${PROJECT_BINARY_DIR}/onnxrun-swap @ONLY)

# One build serves every Python from 3.10 on. The buffer protocol joined the stable ABI in 3.11,
# exactly as 3.10 has it, and the extension uses nothing else that is new there.
file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
add_library(onnxrun_python MODULE ${native_sources})
if(Python_VERSION VERSION_GREATER_EQUAL 3.11)
  target_compile_definitions(onnxrun_python PRIVATE Py_LIMITED_API=0x030B0000)
endif()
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
  install(TARGETS onnxrun_python onnxrun DESTINATION onnxrun)
  if(ONNXRUN_BUNDLED_LICENCES) # of the libraries that scripts/build_wheel puts inside
    install(DIRECTORY ${ONNXRUN_BUNDLED_LICENCES}/ DESTINATION onnxrun/licences)
  endif()
  if(ONNXRUN_CUDA)
    install(TARGETS onnxrun_cuda DESTINATION onnxrun)
  endif()
endif()
