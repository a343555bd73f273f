/* Staging: the one copy that pads, reflects, upsamples, converts, normalises and activates. */
#include "base/arithmetic.h"
#include "kernels/convolution.h"
#include "kernels/vector.h"

KERNEL_INLINE void stage_vector(const Staging *staging, float *to, int64_t offset, int64_t channel,
                                int count, const DataType type, const bool transforms) {
    Vector value = vector_load_as(type, staging->from, offset + channel, count);
    if (transforms) {
        const Prologue *prologue = &staging->prologue;
        value = vector_multiply_add(value - vector_load_first(prologue->mean + channel, count),
                                    vector_load_first(prologue->scale + channel, count),
                                    vector_load_first(prologue->shift + channel, count));
        value = vector_select(value < 0, value * prologue->slope, value);
        value =
            vector_clamp_between(value, vector_splat(prologue->low), vector_splat(prologue->high));
    }
    vector_store(to + channel, value);
}

KERNEL_INLINE void stage_plane(const Staging *original, const DataType type,
                               const bool transforms) {
    /* The stores cannot alias a copy, so its fields stay in registers. */
    const Staging staging = *original;
    int64_t whole = staging.channels / LANES * LANES;
    float *to = staging.to;
    for (int64_t line = 0; line < staging.line_count; line++) {
        int64_t start = staging.lines[line];
        for (int64_t pixel = 0; pixel < staging.pixel_count; pixel++, to += staging.pitch) {
            if (start == STAGE_ZERO || staging.pixels[pixel] == STAGE_ZERO) {
                for (int64_t channel = 0; channel < staging.channels; channel += LANES) {
                    Vector zero = {0};
                    __asm__("" : "+r"(channel)); /* a call to memset would cost more */
                    vector_store(to + channel, zero);
                }
                continue;
            }
            int64_t offset = start + staging.pixels[pixel];
            for (int64_t channel = 0; channel < whole; channel += LANES) {
                stage_vector(&staging, to, offset, channel, LANES, type, transforms);
            }
            if (whole < staging.channels) {
                stage_vector(&staging, to, offset, whole, (int)(staging.channels - whole), type,
                             transforms);
            }
        }
    }
}

/* For images, which arrive as a few separate planes. */
static void interleave_plane(const Staging *original) {
    const Staging staging = *original;
    for (int64_t line = 0; line < staging.line_count; line++) {
        float *to = (float *)staging.to + line * staging.pixel_count * staging.pitch;
        memset(to, 0, staging.pixel_count * staging.pitch * sizeof *to);
        if (staging.lines[line] == STAGE_ZERO) {
            continue;
        }
        for (int64_t channel = 0; channel < staging.channels; channel++) {
            const float *from = staging.from;
            from += staging.lines[line] + channel * staging.channel_stride;
            for (int64_t pixel = 0; pixel < staging.pixel_count; pixel++) {
                if (staging.pixels[pixel] != STAGE_ZERO) {
                    to[pixel * staging.pitch + channel] = from[staging.pixels[pixel]];
                }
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

static void add_diagonals(const Diagonals *diagonals, const DotBlock *block, int64_t line) {
    const DotFinish *finish = &block->finish;
    int count = (int)block->columns;
    Vector bias = finish->bias ? vector_load_first(finish->bias, count) : (Vector){0};
    for (int64_t row = 0; row < block->rows; row++) {
        const float *products = diagonals->products + row * diagonals->row_stride;
        Vector sum = vector_load(products);
        for (int64_t index = 1; index < diagonals->count; index++) {
            sum += vector_load(products + index * diagonals->step);
        }
        sum += bias;
        if (finish->addend) {
            int64_t offset = line * finish->addend_line_stride + row * finish->addend_stride;
            sum += vector_load_first((const float *)finish->addend + offset, count);
        }
        if (finish->clamps) {
            sum = vector_clamp_between(sum, vector_splat(finish->low), vector_splat(finish->high));
        }
        vector_store_first((float *)block->c + line * block->c_line_stride + row * block->c_stride,
                           sum, count);
    }
}

extern const WinogradKernel KERNEL_NAME(winograd_kernels)[];

const ConvolutionKernels KERNEL_NAME(convolution_kernels) = {add_diagonals, stage,
                                                             KERNEL_NAME(winograd_kernels)};
