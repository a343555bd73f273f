/* What has to be known of a weight matrix to bound the sum of the magnitudes of an output's terms,
 * S = sum of |w| |x|, from below without computing it. Winograd's convolution and paired products
 * round in proportion to inputs other than an output's own, so each tile and row needs that bound
 * before it may use them. docs/accuracy.md has the derivation.
 *
 * Powers of two first bring the weights of each input channel and each column to about 1:
 *
 *   w = factor[channel] * scale[column] * w',   x' = factor[channel] * x.
 *
 * A weight below a threshold t has the shortfall 1 - |w'| / t. With A and N the 1-norm and the
 * 2-norm of x', the Cauchy-Schwarz inequality gives
 *
 *   S >= scale * t * (3/4 A - deficit * N),
 *
 * where a column's deficit is the 2-norm of what its shortfalls exceed 1/4 by. Concentrated inputs
 * have a large N / A, and do best with a low threshold, so there is a deficit for each of three. */
#pragma once

#include "kernels/gemm/gemm.h"

enum { PROFILE_LEVELS = 3, MAX_PROFILED_TAPS = 144 };

#define PROFILE_KEPT_SHARE 0.75F
/* The deficit of a column that no input makes fit: one of whole numbers, whose sums must be exact,
 * or of repeated ones, whose roundings would all err the same way. */
#define PROFILE_UNFIT 0x1p30F

static inline float profile_threshold(int level) {
    return (const float[PROFILE_LEVELS]){0.42F, 0.18F, 0.07F}[level];
}

/* Arrays that reach to whole cache lines. A channel or column of zeros has a factor or scale of 0.
 */
typedef struct WeightProfile {
    float *factors;          /* by channel; at most 1 */
    float *scales, *spreads; /* by column; the second is the root mean square of w' */
    float *deficits[PROFILE_LEVELS];
} WeightProfile;

static inline int64_t weight_profile_bytes(int64_t channels, int64_t columns) {
    return (round_up(channels, 16) + (2 + PROFILE_LEVELS) * round_up(columns, 16)) * 4;
}

static inline WeightProfile weight_profile_at(const void *memory, int64_t channels,
                                              int64_t columns) {
    const int64_t width = round_up(columns, 16);
    float *scales = (float *)memory + round_up(channels, 16);
    return (WeightProfile){(float *)memory,
                           scales,
                           scales + width,
                           {scales + 2 * width, scales + 3 * width, scales + 4 * width}};
}

/* Of packed panels (panels.h) of rows x columns, the `taps` x `channels` rows from `first` on. */
typedef struct ProfiledRows {
    const void *panels;
    DataType type; /* float32, float16 or bfloat16 */
    int64_t rows, columns;
    int64_t first, taps, channels;
} ProfiledRows;

/* Weights that are huge or not finite make every column unfit. */
typedef void ProfileKernel(const ProfiledRows *weights, const WeightProfile *profile);
