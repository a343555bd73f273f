# The CUDA back end: libonnxrun_cuda.so, which the library loads on request.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  # Machine code for Ampere, Ada and Hopper; the driver compiles the last for newer GPUs.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)

set(hints ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${hints} REQUIRED)
find_library(CUDNN_LIBRARY cudnn HINTS ${hints} REQUIRED)
find_library(CUBLASLT_LIBRARY cublasLt HINTS ${hints} REQUIRED)

# The host's side is C, and is shared with the simulation of the tests.
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS *.c)
add_library(onnxrun_cuda_host OBJECT ${host_sources})
target_include_directories(onnxrun_cuda_host SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}
                           ${CUDNN_INCLUDE_DIR})
target_link_libraries(onnxrun_cuda_host PUBLIC onnxrun_internal)
target_link_options(onnxrun_cuda_host INTERFACE LINKER:--gc-sections LINKER:--no-undefined
                    LINKER:--exclude-libs,ALL LINKER:--as-needed)

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu)
add_library(onnxrun_cuda_kernels OBJECT ${kernel_sources})
target_include_directories(onnxrun_cuda_kernels PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
# In place of the C compiler's options. As on the CPU, only the code says what is fused.
set_target_properties(onnxrun_cuda_kernels PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden
                      COMPILE_OPTIONS "-fmad=false;$<$<BOOL:${ONNXRUN_WERROR}>:-Werror=all-warnings>")

add_library(onnxrun_cuda MODULE)
target_link_libraries(onnxrun_cuda PRIVATE onnxrun_cuda_host onnxrun_cuda_kernels ${CUDNN_LIBRARY}
                      ${CUBLASLT_LIBRARY})
set_target_properties(onnxrun_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      LINKER_LANGUAGE CUDA INSTALL_RPATH_USE_LINK_PATH ON)
