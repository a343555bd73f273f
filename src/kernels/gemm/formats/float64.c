/* Plain products of float64. */
#include "kernels/vector.h"

#define ELEMENT_TYPE ONNXRUN_FLOAT64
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

static bool accepts(const GemmSource *source) { return source->a_type == ONNXRUN_FLOAT64; }

const GemmKernel KERNEL_NAME(gemm_float64) = {"f64 GEMM",
                                              PLAIN_KERNEL,
                                              .c_type = ONNXRUN_FLOAT64,
                                              .accepts = accepts,
                                              .measure = measure_panels,
                                              .pack_b = pack_panels};
