# ONNXRUN_EMULATE_AVX512: the kernels for AVX-512 are compiled for AVX2, over this folder's headers.
# ONNXRUN_SANITIZE keeps them from being inlined and unrolled, so that they compile quickly.
set(avx512_flags ${avx2_flags} -O1 -DONNXRUN_SANITIZE -iquote${CMAKE_CURRENT_LIST_DIR}
                 -I${CMAKE_CURRENT_LIST_DIR})

file(GLOB_RECURSE base_sources ${PROJECT_SOURCE_DIR}/src/base/*.c)
set_property(SOURCE ${base_sources} APPEND PROPERTY COMPILE_OPTIONS
             -include${CMAKE_CURRENT_LIST_DIR}/zen5.h)
