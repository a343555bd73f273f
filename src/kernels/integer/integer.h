/* The loops of integer products and convolutions. All are exact; sums wrap at 32 bits. */
#pragma once

#include "kernels/convolution/convolution.h"
#include "kernels/integer/pipelined.h"
#include "kernels/integer/sliding.h"

/* See by_channel.h. Of the record's functions it has only `multiply`, and its group and its panel
 * are one vector of channels. */
typedef struct ByChannelKernel {
    GemmKernel kernel;
    void (*interleave_taps)(void *b, int64_t vector_count);
} ByChannelKernel;

/* Writes the block's C, of bytes, from rows of sums that are `stride` apart in all its lines. Of
 * the block's epilogue only the addend counts, which is bytes too. */
typedef void RequantizeKernel(const Requantization *requantization, const GemmBlock *block,
                              const int32_t *sums, int64_t stride, int64_t first_column);

typedef struct IntegerKernels {
    /* The first runs only where the int8 GEMM does. */
    const ByChannelKernel *by_channel_int8, *by_channel_int16;
    /* Stages bytes as `type`. Changing to the other type of byte moves them by 128. `padding` is a
     * value of `type`; without `from`, all is padding. */
    void (*stage)(const Staging *staging, DataType type, int padding);
    RequantizeKernel *requantize;
    /* These two need the int8 GEMM, and 32 vector registers. */
    const PipelinedKernel *pipelined;
    const SlidingKernel *sliding;
    /* Replaces each byte with that entry of a table of 256. */
    void (*look_up)(char *to, const char *from, int64_t count, const void *table);
    /* Widens [*low, *high] to hold the numbers, apart from NaN. */
    void (*widen_range)(const float *numbers, int64_t count, float *low, float *high);
} IntegerKernels;
