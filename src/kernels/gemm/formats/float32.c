/* The microkernel on float32. */
#include "kernels/vector.h"

typedef float Element;
typedef float Sum;
typedef Vector Sums;

KERNEL_INLINE Sums sums_step(Sums a, Sums b, Sums sums) { return vector_multiply_add(a, b, sums); }

KERNEL_INLINE Sums sums_clamp(Sums sums, Sums low, Sums high) {
    return vector_clamp_between(sums, low, high);
}

#include "kernels/gemm/microkernel.h"

const GemmKernel KERNEL_NAME(gemm_float32) = {
    ONNXRUN_FLOAT32, ONNXRUN_FLOAT32, GROUP, SUM_LANES, MR, multiply_block};
