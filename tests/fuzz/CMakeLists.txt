# libFuzzer targets; run.py seeds and runs them. The kernels run under ASan, but do not guide the
# search: their branches follow the data, and counting them would cost most of the speed.
if(NOT CMAKE_C_COMPILER_ID MATCHES "Clang" OR NOT ONNXRUN_SANITIZE)
  message(FATAL_ERROR "The fuzzers need Clang and -DONNXRUN_SANITIZE=address,undefined")
endif()

target_compile_options(onnxrun_core PRIVATE -fsanitize=fuzzer-no-link)
target_compile_options(onnxrun_formats PRIVATE -fsanitize=fuzzer-no-link)

# Clang takes minutes to put UBSan into the unrolled loops. The unit tests run them under it.
foreach(name IN LISTS instruction_sets)
  target_compile_options(onnxrun_${name} PRIVATE -fno-sanitize=undefined -Wno-pass-failed)
endforeach()

add_custom_target(fuzzers)
foreach(name model value npy npz nifti suite)
  add_executable(fuzz_${name} fuzz_${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE onnxrun_formats onnxrun_internal)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
target_sources(fuzz_model PRIVATE mutate_model.c mutate_tensors.c mutate_fields.c)
