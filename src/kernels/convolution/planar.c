/* The register tiles of a planar convolution: a few output channels by a strip of pixels. */
#include "kernels/convolution/planar.h"

#include "kernels/isa/accumulate.h"
#include "kernels/isa/lanewise.h"

enum { MOST_VECTORS = 8 };

/* The sums take three quarters of the registers. */
#define STRIP_VECTORS(outputs)                                                                     \
    (VECTOR_REGISTERS * 3 / 4 / (outputs) < MOST_VECTORS ? VECTOR_REGISTERS * 3 / 4 / (outputs)    \
                                                         : MOST_VECTORS)

/* Whichever are fewer, the weights or the vectors of inputs, wait in registers. */
KERNEL_INLINE void add_term(const float *inputs, const float *weights, Vector sums[][MOST_VECTORS],
                            const int outputs, const int vectors) {
    const bool holds_weights = outputs <= vectors;
    Vector factors[MAX_PLANAR_OUTPUTS];
    Vector values[MOST_VECTORS];
    UNROLLED
    for (int index = 0; index < outputs * vectors; index++) {
        const int output = holds_weights ? index % outputs : index / vectors;
        const int vector = holds_weights ? index / outputs : index % vectors;
        factors[output] = vector ? factors[output] : vector_splat(weights[output]);
        values[vector] =
            output ? values[vector] : vector_in_register(vector_load(inputs + vector * LANES));
        sums[output][vector] =
            vector_accumulate(values[vector], factors[output], sums[output][vector]);
    }
}

/* One run of the terms of one strip. */
KERNEL_INLINE void convolve_run(const PlanarBlock *block, int64_t pixel, int64_t first,
                                const int outputs) {
    const int vectors = STRIP_VECTORS(outputs);
    const int64_t end = minimum(first + GEMM_RUN, block->term_count);
    Vector sums[MAX_PLANAR_OUTPUTS][MOST_VECTORS] = {0};
    const float *inputs = block->inputs + pixel;
    KEEP_IN_REGISTER(inputs);
    for (const PlanarTerm *term = block->terms + first; term < block->terms + end; term++) {
        add_term(inputs + term->input, block->weights + term->weights, sums, outputs, vectors);
    }
    const bool is_last = end == block->term_count;
    const Vector low = vector_splat(is_last ? block->low : -__builtin_inff());
    const Vector high = vector_splat(is_last ? block->high : __builtin_inff());
    UNROLLED
    for (int output = 0; output < outputs; output++) {
        float *to = block->results + output * block->pitch + pixel;
        const float bias = is_last && block->bias ? block->bias[output] : 0;
        if (first > 0) {
            UNROLLED
            for (int vector = 0; vector < vectors; vector++) {
                sums[output][vector] += vector_load(to + vector * LANES);
            }
        }
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            vector_store(to + vector * LANES,
                         vector_clamp_between(sums[output][vector] + bias, low, high));
        }
    }
}

KERNEL_INLINE void convolve_outputs(const PlanarBlock *block, const int outputs) {
    for (int64_t pixel = 0; pixel < block->pixels; pixel += STRIP_VECTORS(outputs) * LANES) {
        for (int64_t first = 0; first == 0 || first < block->term_count; first += GEMM_RUN) {
            convolve_run(block, pixel, first, outputs);
        }
        prefetcher_advance(block->prefetcher,
                           block->term_count * outputs * STRIP_VECTORS(outputs) / 2);
    }
}

static void convolve(const PlanarBlock *original) {
    const PlanarBlock block = *original;
    UNROLLED
    for (int outputs = 1; outputs <= MAX_PLANAR_OUTPUTS; outputs++) {
        if (block.outputs == outputs) {
            convolve_outputs(&block, outputs);
        }
    }
}

const PlanarKernel KERNEL_NAME(planar_kernel) = {
    {STRIP_VECTORS(1) * LANES, STRIP_VECTORS(2) * LANES, STRIP_VECTORS(3) * LANES,
     STRIP_VECTORS(4) * LANES},
    convolve};
