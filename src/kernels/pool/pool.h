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
    int64_t prefetch_bytes; /* how many bytes past each tap to prefetch, or 0 */
} PoolSweep;

enum { MAX_POOL_LANES = 16 };

/* A further window along the run, whose taps are picked from the lanes of one or two vectors.
 * Places count elements from the start of a run of the input. */
typedef struct PoolLanes {
    int32_t sources; /* the vectors that hold all taps of a vector of results */
    int32_t results,
        step; /* results in each vector, and the input places from one vector to the next */
    int32_t places[MAX_POOL_LANES]; /* of each lane's first tap, from the first lane's */
    int32_t runs[MAX_POOL_LANES];   /* if a vector holds several whole runs: the run of each lane */
    int32_t taps, tap_step;
    int32_t start, size; /* the place of the first tap; places outside [0, size) are padding */
    /* With `averages`, a sum is divided by the number of its taps in this range of places. */
    bool averages;
    int32_t counted_start, counted_size;
    const void *end; /* of the memory that the runs lie in */
} PoolLanes;

/* Indices within a plane are kept in 32-bit lanes. */
enum { MAX_SEARCHED_PLANE = 1 << 30 };

/* A row of inputs: where it begins in its plane, and the index of its first element there. */
typedef struct PoolRow {
    int64_t offset, index;
} PoolRow;

/* The same row of maxima in several planes, and the index of each: that of the first maximum or the
 * first NaN, or -1 for a window of padding. */
typedef struct PoolSearch {
    DataType type; /* of `from` and `to`: float32, float16 or bfloat16 */
    const void *from;
    void *to;
    int64_t *indices;
    PoolLoop planes;
    int64_t indices_stride; /* from one plane to the next */
    int64_t first_index;    /* of the first plane; the others' grow as their addresses do */
    const PoolRow *rows;    /* that the windows cover */
    int64_t row_count;
    int64_t size, columns;                   /* of a row of inputs, and of results */
    int64_t start, stride, dilation, extent; /* of the windows along a row */
    int64_t index_stride;                    /* along a row */
} PoolSearch;

/* One output of a sliding pass: a row of suffixes joined with a row of prefixes. A window that
 * needs only one of them names row `length` for the other, which holds the identity. */
typedef struct SlidingWindow {
    int64_t suffix_row, prefix_row;
    float weight; /* multiplies a sum */
} SlidingWindow;

/* Pools down the columns of a matrix by prefixes and suffixes: see engines/pool/sliding.c. */
typedef struct PoolSlide {
    bool sums;
    float *rows;                /* `length` of inputs, which `count` of outputs replace */
    float *prefixes, *suffixes; /* room for length + 1 rows each */
    int64_t length, columns;    /* columns are a multiple of the lanes */
    int64_t kernel, dilation;
    const SlidingWindow *windows;
    int64_t count;
} PoolSlide;

typedef struct PoolKernels {
    void (*fold)(const PoolSweep *sweep);
    /* There is at least one tap. */
    void (*gather)(const PoolSweep *sweep, const PoolLanes *lanes);
    void (*search)(const PoolSearch *search);
    /* A maximum of bytes, without an outer loop. It writes bytes to `to` instead of its own. */
    void (*fold_bytes)(const PoolSweep *sweep, void *to);
    void (*slide)(const PoolSlide *slide);
    /* As `fold`, for maxima of float32 whose taps lie two apart from one result to the next. It
     * reads one element past the last tap. The widest vectors do without it. */
    void (*fold_halving)(const PoolSweep *sweep);
} PoolKernels;
