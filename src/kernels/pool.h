/* One axis of a pool: the maximum or the weighted sum of a few evenly spaced taps. */
#pragma once

#include "base/types.h"

/* Strides are in elements. */
typedef struct PoolLoop {
    int64_t count, to_stride, from_stride;
} PoolLoop;

/* Two loops around a run of adjacent results. Without taps, a maximum is -inf and a sum is 0. */
typedef struct PoolSweep {
    bool sums;
    float *to;
    const void *from; /* the first tap of the first result */
    DataType type;    /* of `from`: float32, float16 or bfloat16 */
    PoolLoop outer, inner;
    int64_t columns;
    int64_t taps, tap_stride;
    float weight; /* multiplies a sum */
} PoolSweep;

enum { MAX_POOL_LANES = 16 };

/* Where the windows of one vector of results lie, when they are not side by side. */
typedef struct PoolLanes {
    int32_t offsets[MAX_POOL_LANES]; /* from the sweep's `from`; less than two vectors */
    bool in_order;                   /* each offset is its lane's number */
    /* A tap counts if 0 <= positions[lane] + start + tap * dilation < size. */
    int32_t positions[MAX_POOL_LANES];
    int32_t start, dilation, size;
    float weights[MAX_POOL_LANES]; /* instead of the sweep's weight */
} PoolLanes;

typedef struct PoolKernels {
    /* For runs of any length, whose taps are runs too. */
    void (*fold)(const PoolSweep *sweep);
    /* For a run of at most one vector, from float32. It reads two whole vectors at every tap. */
    void (*gather)(const PoolSweep *sweep, const PoolLanes *lanes);
} PoolKernels;
