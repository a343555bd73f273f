/* One pass of a pool: the maximum or the weighted sum of a few taps. */
#pragma once

#include "base/types.h"

/* Strides and offsets are in elements. */
typedef struct PoolLoop {
    int64_t count, to_stride, from_stride;
} PoolLoop;

/* Two loops around a run of adjacent results. Without taps, a maximum is -inf and a sum is 0. */
typedef struct PoolSweep {
    bool sums;
    float *to;
    const void *from;
    DataType type; /* of `from`: float32, float16 or bfloat16 */
    PoolLoop outer, inner;
    int64_t columns;
    int64_t taps;
    const int64_t *offsets; /* of the taps */
    float weight;           /* multiplies a sum */
    int64_t ahead;          /* how many bytes past each tap to prefetch, or 0 */
} PoolSweep;

enum { MAX_POOL_LANES = 16 };

/* A further window along the run, whose taps are picked from the lanes of one or two vectors.
 * Places count elements from the start of a run of the input. */
typedef struct PoolLanes {
    int32_t sources;                /* the vectors that hold all taps of a vector of results */
    int32_t results, step;          /* of each vector; and the places from one to the next */
    int32_t places[MAX_POOL_LANES]; /* of each lane's first tap, from the first lane's */
    int32_t runs[MAX_POOL_LANES];   /* where whole runs fit side by side: which each lane is of */
    int32_t taps, tap_step;         /* at least two taps */
    int32_t start, size; /* the place of the first tap; places outside [0, size) are padding */
    /* With `averages`, a sum is divided by the number of its taps in this range of places. */
    bool averages;
    int32_t counted_start, counted_size;
    const void *end; /* of the memory that the runs lie in */
} PoolLanes;

typedef struct PoolKernels {
    void (*fold)(const PoolSweep *sweep);
    /* There is at least one tap. */
    void (*gather)(const PoolSweep *sweep, const PoolLanes *lanes);
} PoolKernels;
