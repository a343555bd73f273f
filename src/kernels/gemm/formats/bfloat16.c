/* Products of bfloat16 with float32 accumulators, for AVX-512 processors that have the instruction.
 * Elsewhere rounding would gain nothing, and products stay in float32. */
#include "base/machine.h"
#include "kernels/gemm/gemm.h"
#include "kernels/isa/bfloat16_products.h"
#include "kernels/isa/lanewise.h"

#ifdef KERNELS_AVX512

#define ELEMENT_TYPE ONNXRUN_BFLOAT16
typedef uint16_t Element;
typedef float Sum;
typedef Vector Sums;

KERNEL_INLINE Sums sums_step(Sums a, Sums b, Sums sums) {
    return bfloat16_multiply_add(a, b, sums);
}

KERNEL_INLINE Sums sums_clamp(Sums sums, Sums low, Sums high) {
    return vector_clamp_between(sums, low, high);
}

#include "kernels/gemm/microkernel.h"

static bool accepts(const GemmSource *source) {
    return source->flags & GEMM_MAY_ROUND_TO_BFLOAT16 &&
           type_in(source->a_type, TYPES_SINGLE_OR_HALF) && machine_has(CPU_AVX512_BF16);
}

const GemmKernel KERNEL_NAME(gemm_bfloat16) = {"bf16 GEMM",
                                               PLAIN_KERNEL,
                                               .c_type = ONNXRUN_FLOAT32,
                                               .accepts = accepts,
                                               .measure = measure_panels,
                                               .pack_b = pack_panels};

#else

const GemmKernel KERNEL_NAME(gemm_bfloat16) = {0};

#endif
