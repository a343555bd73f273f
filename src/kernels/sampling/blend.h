/* Weighted sums of scattered float32 elements: the loops of every operator that interpolates.
 *
 * In a sum, a tap of weight zero adds nothing, even if its element is infinite or NaN. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct BlendTap {
    int64_t offset; /* in elements */
    double weight;
} BlendTap;

/* to[o * width + c] = the sum, over the taps of output o, of weight * from[offset + c]. */
typedef struct RowBlend {
    void *to;
    const void *from;
    const BlendTap *taps; /* [outputs][tap_count] */
    int64_t tap_count, outputs, width;
    bool largest; /* the maximum instead of the sum */
    bool resume;  /* what `to` holds is one more term */
} RowBlend;

/* For rows too short to fill a vector: each element of a row has taps of its own, and `rows` rows
 * share them. Tap t of element x is at t * width + x in both tables. */
typedef struct ColumnBlend {
    float *to;
    const float *from;
    const int32_t *offsets;
    const float *weights;
    int64_t tap_count, width, rows, to_stride, from_stride;
} ColumnBlend;

typedef struct BlendKernels {
    void (*rows)(const RowBlend *blend);
    void (*columns)(const ColumnBlend *blend);
} BlendKernels;
