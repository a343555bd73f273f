/* Stages float32 inputs for a bfloat16 GEMM, rounding them on the way. */
#include "kernels/convolution/winograd.h"
#include "kernels/isa/bfloat16_products.h"
#include "kernels/isa/lanewise.h"

#ifdef KERNELS_AVX512

enum { PLANES = 4 };

/* Three or four planes become pixels of four. `count` of them are neighbours in each plane. */
KERNEL_INLINE void interleave_pixels(uint16_t *to, const float *from, const Staging *staging,
                                     int count) {
    Vector planes[PLANES];
    UNROLLED
    for (int plane = 0; plane < PLANES; plane++) {
        planes[plane] = plane < PLANES - 1 || staging->channels == PLANES
                            ? vector_load_first(from + plane * staging->channel_stride, count)
                            : (Vector){0};
    }
    /* A lane of the first holds a pixel of planes 0 and 1, and one of the second 2 and 3. */
    Vector pairs[2];
    UNROLLED
    for (int half = 0; half < 2; half++) {
        pairs[half] = (Vector)(halves_widen(vector_narrow(planes[2 * half])) |
                               halves_widen(vector_narrow(planes[2 * half + 1])) << 16);
    }
    const IntVector places = vector_lane_numbers() / 2 + vector_lane_numbers() % 2 * LANES;
    vector_store(to, vector_permute_two(pairs[0], pairs[1], places));
    if (count > LANES / 2) {
        vector_store(to + 2 * LANES, vector_permute_two(pairs[0], pairs[1], places + LANES / 2));
    }
}

static void stage_planes(const Staging *given) {
    const Staging staging = *given;
    const StagedRun run = staging_middle_run(&staging);
    uint16_t *to = staging.to;
    for (int64_t line = 0; line < staging.line_count; line++) {
        const int64_t start = staging.lines[line];
        for (int64_t pixel = 0, count = 0; pixel < staging.pixel_count; pixel += count) {
            count = pixel >= run.begin && pixel < run.end ? minimum(run.end - pixel, LANES) : 1;
            if (start == STAGE_ZERO || staging.pixels[pixel] == STAGE_ZERO) {
                memset(to, 0, count * PLANES * sizeof *to);
            } else {
                interleave_pixels(to, (const float *)staging.from + start + staging.pixels[pixel],
                                  &staging, (int)count);
            }
            to += count * PLANES;
        }
    }
}

void KERNEL_NAME(stage_bfloat16)(const Staging *given) {
    if (given->channel_stride != 1) {
        stage_planes(given);
        return;
    }
    const Staging staging = *given;
    const int64_t whole = staging.channels / (2 * LANES) * (2 * LANES);
    const int rest = (int)(staging.channels - whole);
    const int first_rest = (int)minimum(rest, LANES);
    uint16_t *to = staging.to;
    for (int64_t line = 0; line < staging.line_count; line++) {
        const int64_t start = staging.lines[line];
        for (int64_t pixel = 0; pixel < staging.pixel_count; pixel++, to += staging.pitch) {
            if (start == STAGE_ZERO || staging.pixels[pixel] == STAGE_ZERO) {
                memset(to, 0, staging.pitch * sizeof *to);
                continue;
            }
            const float *from = (const float *)staging.from + start + staging.pixels[pixel];
            for (int64_t channel = 0; channel < whole; channel += 2 * LANES) {
                vector_store(to + channel, vectors_narrow(vector_load(from + channel),
                                                          vector_load(from + channel + LANES)));
            }
            if (rest) {
                Vector first = vector_load_first(from + whole, first_rest);
                Vector second = vector_load_first(from + whole + first_rest, rest - first_rest);
                vector_store(to + whole, vectors_narrow(first, second));
            }
        }
    }
}

#endif
