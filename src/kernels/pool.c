/* The inner loops of separable pooling. Two and three taps, which are most pools, are unrolled. */
#include "kernels/pool.h"

#include <math.h>

#include "kernels/vector.h"

KERNEL_INLINE Vector nothing(bool sums) { return vector_splat(sums ? 0 : -INFINITY); }

/* The running value comes second: vector_max takes longer over its first operand. */
KERNEL_INLINE Vector combine(bool sums, Vector tap, Vector running) {
    return sums ? running + tap : vector_max(tap, running);
}

KERNEL_INLINE void fold_vector(DataType type, const PoolSweep *sweep, int64_t to, int64_t from,
                               int lanes) {
    Vector result =
        sweep->taps ? vector_load_as(type, sweep->from, from, lanes) : nothing(sweep->sums);
    for (int64_t tap = 1; tap < sweep->taps; tap++) {
        Vector next = vector_load_as(type, sweep->from, from + tap * sweep->tap_stride, lanes);
        result = combine(sweep->sums, next, result);
    }
    vector_store_first(sweep->to + to, sweep->sums ? result * sweep->weight : result, lanes);
}

/* The sweep is a copy, so that its fields can be constants and stores cannot alias them. */
KERNEL_INLINE void fold_runs(DataType type, PoolSweep sweep, int64_t taps) {
    sweep.taps = taps;
    int64_t last = sweep.columns - LANES;
    for (int64_t outer = 0; outer < sweep.outer.count; outer++) {
        int64_t to = outer * sweep.outer.to_stride;
        int64_t from = outer * sweep.outer.from_stride;
        for (int64_t inner = 0; inner < sweep.inner.count; inner++) {
            if (last < 0) {
                fold_vector(type, &sweep, to, from, (int)sweep.columns);
            } else {
                for (int64_t column = 0; column < last; column += LANES) {
                    fold_vector(type, &sweep, to + column, from + column, LANES);
                }
                /* The last vector overlaps its neighbour instead of being partial. */
                fold_vector(type, &sweep, to + last, from + last, LANES);
            }
            to += sweep.inner.to_stride;
            from += sweep.inner.from_stride;
        }
    }
}

KERNEL_INLINE void fold_taps(DataType type, PoolSweep sweep, bool sums) {
    sweep.sums = sums;
    if (sweep.taps == 2) {
        fold_runs(type, sweep, 2);
    } else if (sweep.taps == 3) {
        fold_runs(type, sweep, 3);
    } else {
        fold_runs(type, sweep, sweep.taps);
    }
}

static void fold(const PoolSweep *sweep) {
    if (sweep->sums) {
        FOR_FLOAT_TYPE(sweep->type, fold_taps, *sweep, true);
    } else {
        FOR_FLOAT_TYPE(sweep->type, fold_taps, *sweep, false);
    }
}

typedef struct Gatherer {
    bool sums, in_order;
    IntVector offsets;
    BitsVector positions;
    uint32_t dilation, size;
    int64_t tap_stride;
} Gatherer;

KERNEL_INLINE Vector gather_tap(const Gatherer *lanes, const float *from, int64_t tap) {
    from += tap * lanes->tap_stride;
    Vector values = lanes->in_order ? vector_load(from) : vector_gather_near(from, lanes->offsets);
    IntVector inside = lanes->positions + (uint32_t)tap * lanes->dilation < lanes->size;
    return vector_select(inside, values, nothing(lanes->sums));
}

KERNEL_INLINE void gather_runs(PoolSweep sweep, Gatherer lanes, Vector weights, int64_t taps) {
    for (int64_t outer = 0; outer < sweep.outer.count; outer++) {
        float *to = sweep.to + outer * sweep.outer.to_stride;
        const float *from = (const float *)sweep.from + outer * sweep.outer.from_stride;
        for (int64_t inner = 0; inner < sweep.inner.count; inner++) {
            const float *first = from + inner * sweep.inner.from_stride;
            Vector result = taps ? gather_tap(&lanes, first, 0) : nothing(lanes.sums);
            for (int64_t tap = 1; tap < taps; tap++) {
                result = combine(lanes.sums, gather_tap(&lanes, first, tap), result);
            }
            vector_store_first(to + inner * sweep.inner.to_stride,
                               lanes.sums ? result * weights : result, (int)sweep.columns);
        }
    }
}

KERNEL_INLINE void gather_taps(const PoolSweep *sweep, const PoolLanes *lanes, bool sums,
                               bool in_order) {
    Gatherer gatherer = {.sums = sums,
                         .in_order = in_order,
                         .offsets = (IntVector)vector_load(lanes->offsets),
                         .positions =
                             (BitsVector)vector_load(lanes->positions) + (uint32_t)lanes->start,
                         .dilation = lanes->dilation,
                         .size = lanes->size,
                         .tap_stride = sweep->tap_stride};
    Vector weights = vector_load(lanes->weights);
    if (sweep->taps == 2) {
        gather_runs(*sweep, gatherer, weights, 2);
    } else if (sweep->taps == 3) {
        gather_runs(*sweep, gatherer, weights, 3);
    } else {
        gather_runs(*sweep, gatherer, weights, sweep->taps);
    }
}

KERNEL_INLINE void gather_in_any_order(const PoolSweep *sweep, const PoolLanes *lanes, bool sums) {
    if (lanes->in_order) {
        gather_taps(sweep, lanes, sums, true);
    } else {
        gather_taps(sweep, lanes, sums, false);
    }
}

static void gather(const PoolSweep *sweep, const PoolLanes *lanes) {
    if (sweep->sums) {
        gather_in_any_order(sweep, lanes, true);
    } else {
        gather_in_any_order(sweep, lanes, false);
    }
}

const PoolKernels KERNEL_NAME(pool_kernels) = {fold, gather};
