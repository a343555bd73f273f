/* Staging: the one copy that pads, reflects, upsamples, converts, normalises and activates. */
#include "base/arithmetic.h"
#include "kernels/convolution/winograd.h"
#include "kernels/isa/lanewise.h"

/* Strips of channels fill a cache line, where there are the registers for that. */
enum { STRIP_VECTORS = VECTOR_BYTES == 32 ? 2 : 1 };

/* Some vectors of channels for each pixel of a line. The last has `count` of them. */
KERNEL_INLINE void stage_strip(const Staging *staging, float *to, int64_t start, int64_t channel,
                               const int vectors, int count, const DataType type,
                               const bool transforms) {
    const Prologue *prologue = &staging->prologue;
    Vector means[STRIP_VECTORS];
    Vector scales[STRIP_VECTORS];
    Vector shifts[STRIP_VECTORS];
    UNROLLED
    for (int vector = 0; vector < vectors; vector++) {
        means[vector] = transforms
                            ? vector_load_first(prologue->mean + channel + vector * LANES, count)
                            : (Vector){0};
        scales[vector] = transforms
                             ? vector_load_first(prologue->scale + channel + vector * LANES, count)
                             : (Vector){0};
        shifts[vector] = transforms
                             ? vector_load_first(prologue->shift + channel + vector * LANES, count)
                             : (Vector){0};
    }
    const Vector slope = vector_splat(prologue->slope);
    const Vector low = vector_splat(prologue->low);
    const Vector high = vector_splat(prologue->high);
    const char *from = (const char *)staging->from + (start + channel) * float_size(type);
    const int64_t pitch = staging->pitch;
    const int64_t *end = staging->pixels + staging->pixel_count;
    for (const int64_t *pixel = staging->pixels; pixel < end; pixel++, to += pitch) {
        const int64_t offset = *pixel;
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            Vector value = {0};
            if (__builtin_expect(offset != STAGE_ZERO, true)) {
                value = vector_load_as(type, from, offset + vector * LANES, count);
                if (transforms) {
                    value =
                        vector_multiply_add(value - means[vector], scales[vector], shifts[vector]);
                    value = vector_select(value < 0, value * slope, value);
                    value = vector_clamp_between(value, low, high);
                }
            }
            vector_store(to + channel + vector * LANES, value);
        }
    }
}

KERNEL_INLINE void stage_plane(const Staging *staging, const DataType type, const bool transforms) {
    int64_t whole = staging->channels / LANES * LANES;
    int64_t line_size = staging->pixel_count * staging->pitch;
    for (int64_t line = 0; line < staging->line_count; line++) {
        float *to = (float *)staging->to + line * line_size;
        int64_t start = staging->lines[line];
        if (start == STAGE_ZERO) {
            memset(to, 0, line_size * sizeof *to);
            continue;
        }
        /* The last channels go first, since their vector may run into the next pixel. */
        if (whole < staging->channels) {
            stage_strip(staging, to, start, whole, 1, (int)(staging->channels - whole), type,
                        transforms);
        }
        int64_t channel = 0;
        for (; channel + STRIP_VECTORS * LANES <= whole; channel += STRIP_VECTORS * LANES) {
            stage_strip(staging, to, start, channel, STRIP_VECTORS, LANES, type, transforms);
        }
        if (STRIP_VECTORS > 1 && channel < whole) {
            stage_strip(staging, to, start, channel, 1, LANES, type, transforms);
        }
    }
}

/* At least a vector of neighbouring pixels from each of three planes. */
KERNEL_INLINE void interleave_three(float *to, const float *from, int64_t channel_stride,
                                    int64_t count, int64_t ahead) {
    for (int64_t next = 0; next < count; next += LANES) {
        int64_t pixel = minimum(next, count - LANES);
        Vector planes[3];
        UNROLLED
        for (int channel = 0; channel < 3; channel++) {
            const float *place = from + channel * channel_stride + pixel;
            __builtin_prefetch((const void *)((uintptr_t)place + ahead * sizeof *place));
            planes[channel] = vector_load(place);
        }
        UNROLLED
        for (int part = 0; part < 3; part++) {
            IntVector places = vector_lane_numbers() + part * LANES;
            Vector two = vector_permute_two(planes[0], planes[1], places / 3 + places % 3 * LANES);
            vector_store(
                to + pixel * 3 + part * LANES,
                vector_select(places % 3 == 2, vector_permute(planes[2], places / 3), two));
        }
    }
}

/* For images, which arrive as a few separate planes. Three are by far the commonest. */
static void interleave_plane(const Staging *original) {
    const Staging staging = *original;
    const int64_t *pixels = staging.pixels;
    const int64_t line_size = staging.pixel_count * staging.pitch;
    const StagedRun run = staging_middle_run(&staging);
    const bool has_run =
        staging.channels == 3 && staging.pitch == 3 && run.end - run.begin >= LANES;
    for (int64_t line = 0; line < staging.line_count; line++) {
        float *to = (float *)staging.to + line * line_size;
        if (staging.lines[line] == STAGE_ZERO) {
            memset(to, 0, line_size * sizeof *to);
            continue;
        }
        const float *from = (const float *)staging.from + staging.lines[line];
        int64_t later = staging.lines[minimum(line + 2, staging.line_count - 1)];
        for (int64_t pixel = 0; pixel < staging.pixel_count; pixel++) {
            if (has_run && pixel == run.begin) {
                interleave_three(to + pixel * 3, from + pixels[pixel], staging.channel_stride,
                                 run.end - run.begin,
                                 later == STAGE_ZERO ? 0 : later - staging.lines[line]);
                pixel = run.end - 1;
                continue;
            }
            for (int64_t channel = 0; channel < staging.pitch; channel++) {
                bool real = pixels[pixel] != STAGE_ZERO && channel < staging.channels;
                to[pixel * staging.pitch + channel] =
                    real ? from[pixels[pixel] + channel * staging.channel_stride] : 0;
            }
        }
    }
}

static void stage(const Staging *staging) {
    if (staging->channel_stride != 1) {
        interleave_plane(staging);
    } else if (staging->prologue.mean) {
        stage_plane(staging, ONNXRUN_FLOAT32, true);
    } else if (staging->type == ONNXRUN_FLOAT32) {
        stage_plane(staging, ONNXRUN_FLOAT32, false);
    } else if (staging->type == ONNXRUN_FLOAT16) {
        stage_plane(staging, ONNXRUN_FLOAT16, false);
    } else {
        stage_plane(staging, ONNXRUN_BFLOAT16, false);
    }
}

const ConvolutionKernels KERNEL_NAME(convolution_kernels) = {
    &KERNEL_NAME(planar_kernel),    stage,
#ifdef KERNELS_AVX512
    KERNEL_NAME(stage_bfloat16),
#else
                                                             NULL,
#endif
    &KERNEL_NAME(guard_kernels),    KERNEL_NAME(winograd_kernels),
    KERNEL_NAME(winograd_mix_taps), KERNEL_NAME(winograd_join_slabs)};
