# The command, and the programs that go with it.
pkg_check_modules(FORMAT_LIBRARIES REQUIRED IMPORTED_TARGET jansson libzip yaml-0.1)

# The command's file formats, apart from it so that tests and fuzzers can link them. Whoever does
# also links one form of the library.
file(GLOB format_sources CONFIGURE_DEPENDS formats/*.c)
add_library(onnxrun_formats STATIC ${format_sources})
target_include_directories(onnxrun_formats PUBLIC . ${PROJECT_SOURCE_DIR}/include
                           ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(onnxrun_formats PUBLIC PkgConfig::FORMAT_LIBRARIES m)

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS command/*.c)
add_executable(onnxrun ${command_sources})
target_link_libraries(onnxrun PRIVATE onnxrun_formats onnxrun::static)
set_target_properties(onnxrun PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
