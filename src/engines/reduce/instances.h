/* Instance normalisation of float32 and halves in either layout, with what can follow it: an
 * element-wise chain, and a max-pool.
 *
 * Normalising and clamping never reorder the values of a channel, except to reverse them where
 * gamma is negative. So the pool can run on the raw input, during the one read that gathers the
 * statistics, and only its results are normalised. They have the bits of the unfused operators. */
#pragma once

#include "engines/map/map.h"
#include "engines/pool/pool.h"

/* The input is [groups, rows, columns]. Channels are either groups, or the columns. */
typedef struct Instances {
    int64_t channels;
    int64_t sharing; /* adjacent channels with common statistics: 1, except in GroupNormalization */
    int64_t groups, rows, columns, output_rows;
    /* A bundle of groups is finished before the next begins, so that it is read again from cache.
     * Its rows are measured in parts, whose size depends on the shape alone. */
    int64_t bundle, parts, part_rows;
    int64_t repeats;           /* rows that are measured side by side, to fill the vectors */
    int64_t prefetch_bytes;    /* see Samples */
    Normalization settings;    /* without the arrays */
    const MapProgram *program; /* a chain that is more than a clamp, or NULL */
    bool pools;
    Pool pool;
} Instances;

/* For `prepare`. Both tensors have their channels on axis 1, and are dense or channels-last.
 * `window` is that of the pool, or NULL; a pool needs a `sharing` of 1. The operands of
 * call->expression have one element each, or the output's shape and strides; with a batch of one,
 * they may also have one element for each channel. */
Status instances_prepare(Call *call, Instances *plan, const Tensor *input, const Tensor *output,
                         const Window *window, int64_t sharing);

typedef struct InstanceArguments {
    double epsilon;
    const float *gamma, *beta;
    float *mean, *variance; /* [batch, channels], or NULL */
} InstanceArguments;

/* From input 0 to output 0. */
void instances_run(const Call *call, const Instances *plan, const InstanceArguments *arguments);
