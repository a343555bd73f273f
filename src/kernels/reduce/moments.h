/* Statistics that can be gathered piece by piece, and the normalisation that they lead to. */
#pragma once

#include <math.h>

#include "base/types.h"

/* What is known of some numbers. All zeros stands for none. */
typedef struct Moments {
    double count, mean;
    double squares; /* the sum of (x - mean)^2 */
} Moments;

/* Chan's update, which stays accurate whatever the means. Its rounding depends on the order of the
 * merges, so let the shape decide that order, never the threads. */
static inline void moments_merge(Moments *total, Moments part) {
    if (part.count == 0) {
        return;
    }
    if (total->count == 0 && isfinite(part.mean)) {
        *total = part;
        return;
    }
    double gap = part.mean - total->mean;
    double share = part.count / (total->count + part.count);
    if (isfinite(gap)) {
        total->mean += gap * share;
        total->squares += part.squares + gap * gap * share * total->count;
    } else {
        total->mean += part.mean;
        total->squares = NAN;
    }
    total->count += part.count;
}

/* A matrix of float32, float16 or bfloat16 whose columns are adjacent. */
typedef struct Samples {
    const void *data;
    DataType type;
    int64_t rows, columns, row_stride;
    /* For add_columns only: the rows repeat at this distance. 0 lines mean one. */
    int64_t lines, line_stride;
    int64_t prefetch_bytes; /* for add_rows only: how many bytes past what it reads to prefetch */
} Samples;

/* At least the lanes of any instruction set. */
enum { SCALING_OVERHANG = 16 };

/* y = (x - mean) * scale + shift, the last two fused, and bounds for the result. Folding the mean
 * into the shift would lose as many digits as the mean is larger than the spread. */
typedef struct Normalization {
    float *mean, *scale, *shift; /* any NaN has 16 low bits of zero */
    /* Row r, column c takes entry r * row_step + c % period. With a period above 1, each row's
     * entries go on repeating for SCALING_OVERHANG more. */
    int64_t period, row_step;
    bool clamps;
    float low, high;        /* not NaN; `high` wins */
    bool streams;           /* write past the cache */
    int64_t prefetch_bytes; /* how many bytes past what is read to prefetch */
} Normalization;

typedef struct MomentKernels {
    /* Merge row r into moments[r], or column c into moments[c]. Each call ends with about ten
     * scalar operations for each entry of `moments`. */
    void (*add_rows)(Moments *moments, const Samples *samples);
    void (*add_columns)(Moments *moments, const Samples *samples);
    /* Sets `count` entries of the three arrays, from `entry` on. */
    void (*set_scalings)(const Normalization *normalization, int64_t entry, int64_t count,
                         const Moments *moments, double epsilon, const float *gamma,
                         const float *beta);
    /* `type` is float32 or that of the samples. `to` may be the samples themselves. */
    void (*normalize)(void *to, DataType type, int64_t row_stride, const Samples *samples,
                      const Normalization *normalization);
} MomentKernels;
