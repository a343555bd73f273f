/* The microkernel on float64. */
#include "kernels/vector.h"

typedef double Element;
typedef double Sum;
typedef double Sums __attribute__((vector_size(VECTOR_BYTES)));

KERNEL_INLINE Sums sums_step(Sums a, Sums b, Sums sums) {
    return (Sums)doubles_multiply_add((Vector)a, (Vector)b, (Vector)sums);
}

KERNEL_INLINE Sums sums_clamp(Sums sums, Sums low, Sums high) {
    sums = (Sums)vector_select((IntVector)(sums < low), (Vector)low, (Vector)sums);
    return (Sums)vector_select((IntVector)(sums > high), (Vector)high, (Vector)sums);
}

#define LOW_TILES
#include "kernels/gemm/microkernel.h"

const GemmKernel KERNEL_NAME(gemm_float64) = {
    ONNXRUN_FLOAT64, ONNXRUN_FLOAT64, GROUP, SUM_LANES, MR, multiply_block};
