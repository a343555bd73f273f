/* The list of GEMM kernels. A matrix goes to the first that accepts it. */
#include "kernels/gemm/formats/half_weights.h"

#define EACH_FORMAT(X)                                                                             \
    X(block_int8)                                                                                  \
    X(dynamic_int8)                                                                                \
    X(block_quantized)                                                                             \
    X(int8)                                                                                        \
    X(int16)                                                                                       \
    X(float64)                                                                                     \
    X(bfloat16)                                                                                    \
    X(paired_half_weights)                                                                         \
    X(half_weights)                                                                                \
    X(paired)                                                                                      \
    X(float32)

#define DECLARE(name) extern const GemmKernel KERNEL_NAME(gemm_##name);
#define LIST(name) &KERNEL_NAME(gemm_##name),

EACH_FORMAT(DECLARE)

static const GemmKernel *const formats[] = {EACH_FORMAT(LIST) NULL};

const GemmKernels KERNEL_NAME(gemm_kernels) = {formats, &KERNEL_NAME(gemm_float32),
                                               &KERNEL_NAME(gemm_float64),
                                               KERNEL_NAME(narrowest_float_type)};
