/* The microkernel on int16. */
#include "kernels/isa/integer_products.h"

typedef int16_t Element;
typedef uint32_t Sum;
typedef BitsVector Sums;

KERNEL_INLINE Sums sums_step(Sums a, Sums b, Sums sums) { return pairs_multiply_add(a, b, sums); }

/* Only float chains are clamped in registers. */
#define sums_clamp(sums, low, high) ((void)(low), (void)(high), (sums))

#define LOW_TILES
#include "kernels/gemm/microkernel.h"

/* It needs the definitions above. */
#include "kernels/integer/by_channel.h"

const IntegerGemm KERNEL_NAME(gemm_int16) = {
    {ONNXRUN_INT16, ONNXRUN_INT32, GROUP, SUM_LANES, MR, multiply_block},
    {ONNXRUN_INT16, ONNXRUN_INT32, CHANNELS, CHANNELS / 2, SIDE_BY_SIDE, multiply_channels},
    interleave_taps};
