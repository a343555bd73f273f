# libonnxrun_simulated_cuda.so: the back end on an imitation of a GPU. See simulation.h.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=off;-Wall;-Wno-unknown-pragmas")

# A source file's language holds for all targets of its folder, so these are CUDA elsewhere.
file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/kernels/*.cu)
set(instrumentation -fsanitize=kernel-address,alignment,bounds -fsanitize-recover=all
                    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0
                    --param=asan-globals=0)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX
                            COMPILE_OPTIONS "-xc++;-O1;${instrumentation}")

file(GLOB imitations CONFIGURE_DEPENDS *.cpp)
add_library(onnxrun_simulated_cuda MODULE ${imitations} ${kernel_sources})
target_include_directories(onnxrun_simulated_cuda PRIVATE .)
target_link_libraries(onnxrun_simulated_cuda PRIVATE onnxrun_cuda_host)
# Its functions have the names of CUDA's, and must not be mistaken for them.
target_link_options(onnxrun_simulated_cuda PRIVATE LINKER:-Bsymbolic)
set_target_properties(onnxrun_simulated_cuda PROPERTIES LINKER_LANGUAGE CXX
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
