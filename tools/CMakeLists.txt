# The command, and the programs that go with it.
pkg_check_modules(FORMAT_LIBRARIES REQUIRED IMPORTED_TARGET jansson libzip yaml-0.1)

# The command's file formats, apart from it so that tests and fuzzers can link them. Whoever does
# also links one form of the library.
file(GLOB format_sources CONFIGURE_DEPENDS formats/*.c)
add_library(onnxrun_formats STATIC ${format_sources})
target_include_directories(onnxrun_formats PUBLIC . ${PROJECT_SOURCE_DIR}/include
                           ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(onnxrun_formats PUBLIC PkgConfig::FORMAT_LIBRARIES m)

option(ONNXRUN_WITH_NIFTI "Use libnifti2, if it is found, for .nii files" ON)
if(ONNXRUN_WITH_NIFTI)
  find_path(NIFTI_INCLUDE nifti2_io.h PATH_SUFFIXES nifti)
  find_library(NIFTI_LIBRARY nifti2)
  find_library(ZNZ_LIBRARY znz)
endif()
if(ONNXRUN_WITH_NIFTI AND NIFTI_INCLUDE AND NIFTI_LIBRARY AND ZNZ_LIBRARY)
  target_compile_definitions(onnxrun_formats PRIVATE ONNXRUN_WITH_NIFTI)
  target_include_directories(onnxrun_formats SYSTEM PRIVATE ${NIFTI_INCLUDE})
  target_link_libraries(onnxrun_formats PUBLIC ${NIFTI_LIBRARY} ${ZNZ_LIBRARY})
else()
  message(STATUS "Building without libnifti2, and so without .nii files")
endif()

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS command/*.c)
add_executable(onnxrun ${command_sources})
target_link_libraries(onnxrun PRIVATE onnxrun_formats onnxrun::static)
set_target_properties(onnxrun PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
