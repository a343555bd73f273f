/* Pooling of runs whose taps are runs too: along any axis but the innermost. */
#include "kernels/pool/taps.h"
#include "kernels/vector/transpose.h"

KERNEL_INLINE void fold_vectors(Taps *taps, float *to, const char *from, int64_t column,
                                int vectors, int lanes, float weight) {
    Folded folded;
    fold_taps(taps, from + column * float_size(taps->type), vectors, lanes, &folded);
    UNROLLED
    for (int index = 0; index < vectors; index++) {
        Vector result = folded.results[index];
        vector_store_piecewise(to + column + index * LANES,
                               taps->mode == SUM ? result * weight : result, lanes);
    }
}

/* The last vector overlaps its neighbour instead of being partial. */
KERNEL_INLINE void fold_run(Taps *taps, float *to, const char *from, int64_t columns,
                            float weight) {
    int64_t last = columns - LANES;
    if (last < 0) {
        fold_vectors(taps, to, from, 0, 1, (int)columns, weight);
        return;
    }
    int64_t column = 0;
    /* Unrolled taps are worth a second loop only for the commonest case, on narrow vectors. */
    const bool pairs = taps->unrolled ? LANES == 8 && taps->type == ONNXRUN_FLOAT32 &&
                                            taps->mode == QUICK_MAX && taps->unrolled == 3
                                      : taps->mode != CAREFUL_MAX;
    for (; pairs && column + LANES <= last; column += 2 * LANES) {
        fold_vectors(taps, to, from, column, 2, LANES, weight);
    }
    for (; column < columns; column += LANES) {
        fold_vectors(taps, to, from, minimum(column, last), 1, LANES, weight);
    }
}

KERNEL_INLINE bool fold_runs(Taps taps, PoolSweep sweep) {
    for (int64_t outer = 0; outer < sweep.outer.count; outer++) {
        int64_t to = outer * sweep.outer.to_stride;
        int64_t from = outer * sweep.outer.from_stride;
        for (int64_t inner = 0; inner < sweep.inner.count; inner++) {
            fold_run(&taps, sweep.to + to, (const char *)sweep.from + from * float_size(taps.type),
                     sweep.columns, sweep.weight);
            to += sweep.inner.to_stride;
            from += sweep.inner.from_stride;
        }
    }
    return met_nan(&taps);
}

KERNEL_INLINE bool fold_any_taps(DataType type, Mode mode, const PoolSweep *sweep) {
    int64_t taps = sweep->prefetch_bytes ? 0 : sweep->taps;
    return taps == 2 && unrolls(type, mode, 2)   ? fold_runs(taps_of(type, mode, 2, sweep), *sweep)
           : taps == 3 && unrolls(type, mode, 3) ? fold_runs(taps_of(type, mode, 3, sweep), *sweep)
           : taps == 5 && unrolls(type, mode, 5) ? fold_runs(taps_of(type, mode, 5, sweep), *sweep)
                                                 : fold_runs(taps_of(type, mode, 0, sweep), *sweep);
}

static void fill_runs(const PoolSweep *sweep) {
    Vector value = sweep->sums ? nothing(SUM) * sweep->weight : nothing(CAREFUL_MAX);
    for (int64_t outer = 0; outer < sweep->outer.count; outer++) {
        for (int64_t inner = 0; inner < sweep->inner.count; inner++) {
            float *to = sweep->to + outer * sweep->outer.to_stride + inner * sweep->inner.to_stride;
            for (int64_t column = 0; column < sweep->columns; column += LANES) {
                vector_store_first(to + column, value,
                                   (int)minimum(LANES, sweep->columns - column));
            }
        }
    }
}

static void fold(const PoolSweep *sweep) {
    if (sweep->taps == 0) {
        fill_runs(sweep);
    } else {
        (void)FOR_TYPE_AND_MODE(sweep, fold_any_taps, sweep);
    }
}

/* First within each four lanes, and then by pairs: AVX2 has a quick instruction for each. */
#define EVEN_OF_FOUR(lane, unused) ((lane) / 4 * 4 + (lane) % 2 * 2 + (lane) / 2 % 2 * LANES)
#define PAIR_IN_ORDER(lane, unused)                                                                \
    ((lane) % (LANES / 2) / 2 * 4 + (lane) / (LANES / 2) * 2 + (lane) % 2)

KERNEL_INLINE Vector even_lanes(Vector a, Vector b) {
    Vector mixed = vector_in_register(VECTOR_SHUFFLE(a, b, EVEN_OF_FOUR, 0));
    return VECTOR_SHUFFLE(mixed, mixed, PAIR_IN_ORDER, 0);
}

/* Folds at a stride of 1, and keeps the even lanes. */
KERNEL_INLINE void halve_run(Taps *taps, float *to, const float *from, int64_t columns) {
    for (int64_t column = 0; columns < LANES && column < columns; column++) {
        Folded folded;
        fold_taps(taps, (const char *)(from + 2 * column), 1, 1, &folded);
        to[column] = folded.results[0][0];
    }
    for (int64_t next = 0; columns >= LANES && next < columns; next += LANES) {
        const int64_t column = minimum(next, columns - LANES);
        Folded folded;
        fold_taps(taps, (const char *)(from + 2 * column), 2, LANES, &folded);
        vector_store(to + column, even_lanes(folded.results[0], folded.results[1]));
    }
}

KERNEL_INLINE bool halve_runs(Mode mode, int unrolled, const PoolSweep *given) {
    const PoolSweep sweep = *given;
    Taps taps = taps_of(ONNXRUN_FLOAT32, mode, unrolled, &sweep);
    taps.prefetch_bytes = 0;
    for (int64_t outer = 0; outer < sweep.outer.count; outer++) {
        float *to = sweep.to + outer * sweep.outer.to_stride;
        const float *from = (const float *)sweep.from + outer * sweep.outer.from_stride;
        for (int64_t inner = 0; inner < sweep.inner.count; inner++) {
            halve_run(&taps, to + inner * sweep.inner.to_stride,
                      from + inner * sweep.inner.from_stride, sweep.columns);
        }
    }
    return met_nan(&taps);
}

static void fold_halving(const PoolSweep *sweep) {
    if (LANES > 4 && sweep->taps == 3 ? halve_runs(QUICK_MAX, 3, sweep)
                                      : halve_runs(QUICK_MAX, 0, sweep)) {
        halve_runs(CAREFUL_MAX, 0, sweep);
    }
}

const PoolKernels KERNEL_NAME(pool_kernels) = {fold,
                                               KERNEL_NAME(pool_gather),
                                               KERNEL_NAME(pool_search),
                                               KERNEL_NAME(pool_bytes),
                                               KERNEL_NAME(pool_slide),
                                               VECTOR_BYTES < 64 ? fold_halving : NULL};
