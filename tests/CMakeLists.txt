# Each file in unit/ is one cmocka program, linked with the helpers in support/.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC onnxrun_internal PkgConfig::CMOCKA)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/*.c)
foreach(source IN LISTS unit_tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

add_executable(example_clip ${PROJECT_SOURCE_DIR}/examples/clip.c)
target_link_libraries(example_clip PRIVATE onnxrun::shared)
add_test(NAME example_clip COMMAND example_clip ${PROJECT_SOURCE_DIR}/models/clip_both.onnx)
set_tests_properties(example_clip PROPERTIES PASS_REGULAR_EXPRESSION "^0 0 0 0.5 5.5 6 6 6\n$")

target_compile_options(test_compiler PRIVATE -Wno-psabi ${constant_p_options})
target_link_options(test_session PRIVATE LINKER:--wrap=pthread_create)

# These take test case directories; python/test_stress.py supplies them.
foreach(name failing_allocations shared_model)
  add_executable(${name} stress/${name}.c stress/cases.c)
  target_link_libraries(${name} PRIVATE test_support)
endforeach()

if(ONNXRUN_CUDA)
  add_subdirectory(cuda/simulation)
  add_executable(device_buffers cuda/device_buffers.c)
  target_link_libraries(device_buffers PRIVATE onnxrun::static)
endif()
