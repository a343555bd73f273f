/* The microkernel on bfloat16 with float32 sums, for AVX-512 processors that have its instruction.
 * Elsewhere narrowing would gain nothing, and products stay in float32. */
#include "kernels/dot/dot.h"
#include "kernels/vector.h"

#ifdef KERNELS_AVX512

typedef uint16_t Element;
typedef float Sum;
typedef Vector Sums;

/* As assembly, it needs no compiler flag that would let the instruction set leak elsewhere. */
KERNEL_INLINE Sums sums_step(Sums a, Sums b, Sums sums) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

KERNEL_INLINE Sums sums_clamp(Sums sums, Sums low, Sums high) {
    return vector_clamp_between(sums, low, high);
}

#include "kernels/dot/tile.h"

const DotKernel KERNEL_NAME(dot_bfloat16) = {ONNXRUN_BFLOAT16, ONNXRUN_FLOAT32, GROUP,
                                             SUM_LANES,        TILE_ROWS,       multiply_block};

#else

const DotKernel KERNEL_NAME(dot_bfloat16) = {0};

#endif
