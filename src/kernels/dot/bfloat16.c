/* The microkernel on bfloat16 with float32 sums, for AVX-512 processors that have its instruction.
 * Elsewhere narrowing would gain nothing, and products stay in float32. */
#include "kernels/convolution/convolution.h"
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

/* It flushes subnormals, as the product would. */
KERNEL_INLINE Vector narrow_pair(Vector first, Vector second) {
    Vector halves;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(first), "v"(second));
    return halves;
}

static void narrow(const Staging *given) {
    const Staging staging = *given;
    const int64_t whole = staging.channels / (2 * LANES) * (2 * LANES);
    const int rest = (int)(staging.channels - whole);
    const int first_rest = (int)minimum(rest, LANES);
    Element *to = staging.to;
    for (int64_t line = 0; line < staging.line_count; line++) {
        const int64_t start = staging.lines[line];
        for (int64_t pixel = 0; pixel < staging.pixel_count; pixel++, to += staging.pitch) {
            if (start == STAGE_ZERO || staging.pixels[pixel] == STAGE_ZERO) {
                memset(to, 0, staging.pitch * sizeof *to);
                continue;
            }
            const float *from = (const float *)staging.from + start + staging.pixels[pixel];
            for (int64_t channel = 0; channel < whole; channel += 2 * LANES) {
                vector_store(to + channel, narrow_pair(vector_load(from + channel),
                                                       vector_load(from + channel + LANES)));
            }
            if (rest) {
                Vector first = vector_load_first(from + whole, first_rest);
                Vector second = vector_load_first(from + whole + first_rest, rest - first_rest);
                vector_store(to + whole, narrow_pair(first, second));
            }
        }
    }
}

const DotKernel KERNEL_NAME(dot_bfloat16) = {ONNXRUN_BFLOAT16, ONNXRUN_FLOAT32, GROUP, SUM_LANES,
                                             TILE_ROWS,        multiply_block,  narrow};

#else

const DotKernel KERNEL_NAME(dot_bfloat16) = {0};

#endif
