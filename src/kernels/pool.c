/* The inner loops of pooling. They do little for each vector, so all that can be is worked out
 * before them, and the commonest numbers of taps are constants. */
#include "kernels/pool.h"

#include <math.h>

#include "base/arithmetic.h"
#include "kernels/isa/lanewise.h"

enum {
    FEW_TAPS = 3,
    /* The ends of so many runs are gathered together, and the middles while those are in cache. */
    BLOCK_RUNS = 32,
};

/* With four lanes, converting halves takes too much code for constant numbers of taps to pay. */
KERNEL_INLINE bool specializes(DataType type) { return LANES > 4 || type == ONNXRUN_FLOAT32; }

KERNEL_INLINE Vector nothing(bool sums) { return vector_splat(sums ? 0 : -INFINITY); }

/* The running value comes second: vector_max takes longer over its first operand. */
KERNEL_INLINE Vector combine(bool sums, Vector tap, Vector running) {
    return sums ? running + tap : vector_max(tap, running);
}

/* What an inner loop needs of a sweep, where stores cannot alias it. There is at least one tap. */
typedef struct Taps {
    DataType type;
    bool sums;
    int64_t count;
    const int64_t *offsets;
    int64_t ahead;
} Taps;

KERNEL_INLINE Vector load_tap(const Taps *taps, const char *from, int64_t tap, int vector,
                              int lanes) {
    return vector_load_as(taps->type, from + vector * LANES * float_size(taps->type),
                          taps->offsets[tap], lanes);
}

KERNEL_INLINE void prefetch_taps(const Taps *taps, const char *from, int vectors) {
    for (int64_t tap = 0; tap < taps->count; tap++) {
        uintptr_t address =
            (uintptr_t)from + taps->ahead + taps->offsets[tap] * float_size(taps->type);
        UNROLLED
        for (int byte = 0; byte < vectors * LANES * float_size(taps->type); byte += CACHE_LINE) {
            __builtin_prefetch((const void *)(address + byte));
        }
    }
}

/* Combines the taps of one vector, or of two neighbours. After the first, they go in pairs. */
KERNEL_INLINE void fold_taps(const Taps *taps, const char *from, int vectors, int lanes,
                             Vector *results) {
    if (__builtin_expect(taps->ahead != 0, 0)) {
        prefetch_taps(taps, from, vectors);
    }
    UNROLLED
    for (int index = 0; index < vectors; index++) {
        results[index] = load_tap(taps, from, 0, index, lanes);
    }
    int64_t tap = 1;
    for (; tap + 1 < taps->count; tap += 2) {
        UNROLLED
        for (int index = 0; index < vectors; index++) {
            results[index] =
                combine(taps->sums, load_tap(taps, from, tap, index, lanes), results[index]);
            results[index] =
                combine(taps->sums, load_tap(taps, from, tap + 1, index, lanes), results[index]);
        }
    }
    if (tap < taps->count) {
        UNROLLED
        for (int index = 0; index < vectors; index++) {
            results[index] =
                combine(taps->sums, load_tap(taps, from, tap, index, lanes), results[index]);
        }
    }
}

KERNEL_INLINE void fold_vectors(const Taps *taps, float *to, const char *from, int64_t column,
                                int vectors, int lanes, float weight) {
    Vector results[2];
    fold_taps(taps, from + column * float_size(taps->type), vectors, lanes, results);
    UNROLLED
    for (int index = 0; index < vectors; index++) {
        vector_store_first(to + column + index * LANES,
                           taps->sums ? results[index] * weight : results[index], lanes);
    }
}

/* A constant `count` of taps is for input in cache, which needs no prefetching. */
KERNEL_INLINE void fold_runs(DataType type, bool sums, int count, PoolSweep sweep) {
    int64_t offsets[FEW_TAPS];
    memcpy(offsets, sweep.offsets, count * sizeof *offsets);
    Taps taps = count ? (Taps){type, sums, count, offsets, 0}
                      : (Taps){type, sums, sweep.taps, sweep.offsets, sweep.ahead};
    int64_t last = sweep.columns - LANES;
    for (int64_t outer = 0; outer < sweep.outer.count; outer++) {
        int64_t target = outer * sweep.outer.to_stride;
        int64_t source = outer * sweep.outer.from_stride;
        for (int64_t inner = 0; inner < sweep.inner.count; inner++) {
            float *to = sweep.to + target;
            const char *from = (const char *)sweep.from + source * float_size(type);
            target += sweep.inner.to_stride;
            source += sweep.inner.from_stride;
            if (last < 0) {
                fold_vectors(&taps, to, from, 0, 1, (int)sweep.columns, sweep.weight);
                continue;
            }
            int64_t column = 0;
            for (; !count && column + LANES <= last; column += 2 * LANES) {
                fold_vectors(&taps, to, from, column, 2, LANES, sweep.weight);
            }
            /* The last vector overlaps its neighbour instead of being partial. */
            for (; column < sweep.columns; column += LANES) {
                fold_vectors(&taps, to, from, minimum(column, last), 1, LANES, sweep.weight);
            }
        }
    }
}

KERNEL_INLINE void fold_any_taps(DataType type, bool sums, const PoolSweep *sweep) {
    int64_t taps = specializes(type) && !sweep->ahead ? sweep->taps : 0;
    if (taps == 2) {
        fold_runs(type, sums, 2, *sweep);
    } else if (taps == FEW_TAPS) {
        fold_runs(type, sums, FEW_TAPS, *sweep);
    } else {
        fold_runs(type, sums, 0, *sweep);
    }
}

static void fill_runs(const PoolSweep *sweep) {
    Vector value = sweep->sums ? nothing(true) * sweep->weight : nothing(false);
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
    } else if (sweep->sums) {
        FOR_FLOAT_TYPE(sweep->type, fold_any_taps, true, sweep);
    } else {
        FOR_FLOAT_TYPE(sweep->type, fold_any_taps, false, sweep);
    }
}

/* Vectors of results in which each lane has the same taps as that lane of the others. */
typedef struct Block {
    float *to;
    const char *from;
    PoolLoop loops[3]; /* outermost first */
    int results;
    IntVector places, picks; /* of each lane's first tap: in its run, and in the sources */
    Vector weights;
} Block;

KERNEL_INLINE Vector pick_tap(bool sums, int sources, const PoolLanes *lanes, const Block *block,
                              const Vector *from, int32_t tap) {
    IntVector picks = block->picks + tap * lanes->tap_step;
    Vector picked =
        sources == 1 ? vector_permute(from[0], picks) : vector_permute_two(from[0], from[1], picks);
    return vector_where_below(block->places + tap * lanes->tap_step, lanes->size, picked,
                              nothing(sums));
}

/* The window along the lanes. `unrolled` is its number of taps, or 1 for any. */
KERNEL_INLINE Vector pick_taps(bool sums, int sources, int unrolled, const PoolLanes *lanes,
                               const Block *block, const Vector *from) {
    Vector result = pick_tap(sums, sources, lanes, block, from, 0);
    UNROLLED
    for (int32_t tap = 1; tap < unrolled; tap++) {
        result = combine(sums, pick_tap(sums, sources, lanes, block, from, tap), result);
    }
    for (int32_t tap = unrolled; unrolled == 1 && tap < lanes->taps; tap++) {
        result = combine(sums, pick_tap(sums, sources, lanes, block, from, tap), result);
    }
    return sums ? result * block->weights : result;
}

KERNEL_INLINE void gather_loops(Taps taps, int sources, int unrolled, PoolLanes lanes,
                                Block block) {
    const PoolLoop *loops = block.loops;
    for (int64_t outer = 0; outer < loops[0].count; outer++) {
        for (int64_t middle = 0; middle < loops[1].count; middle++) {
            int64_t to = outer * loops[0].to_stride + middle * loops[1].to_stride;
            int64_t from = outer * loops[0].from_stride + middle * loops[1].from_stride;
            for (int64_t left = loops[2].count; left > 0; left--) {
                Vector folded[2] = {0};
                fold_taps(&taps, block.from + from * float_size(taps.type), sources, LANES, folded);
                Vector result = pick_taps(taps.sums, sources, unrolled, &lanes, &block, folded);
                vector_store_first(block.to + to, result, block.results);
                to += loops[2].to_stride;
                from += loops[2].from_stride;
            }
        }
    }
}

KERNEL_INLINE void gather_any_taps(Taps taps, int sources, const PoolLanes *lanes,
                                   const Block *block) {
    int32_t lane_taps = specializes(taps.type) ? lanes->taps : 0;
    if (lane_taps == 2) {
        gather_loops(taps, sources, 2, *lanes, *block);
    } else if (lane_taps == FEW_TAPS && taps.count == FEW_TAPS && !taps.ahead) {
        int64_t offsets[] = {taps.offsets[0], taps.offsets[1], taps.offsets[2]};
        gather_loops((Taps){taps.type, taps.sums, FEW_TAPS, offsets}, sources, FEW_TAPS, *lanes,
                     *block);
    } else if (lane_taps == FEW_TAPS) {
        gather_loops(taps, sources, FEW_TAPS, *lanes, *block);
    } else if (lane_taps == 4 && taps.type == ONNXRUN_FLOAT32 && sources == 2) {
        gather_loops(taps, sources, 4, *lanes, *block);
    } else if (lane_taps == 5 && taps.type == ONNXRUN_FLOAT32 && sources == 2) {
        gather_loops(taps, sources, 5, *lanes, *block);
    } else {
        gather_loops(taps, sources, 1, *lanes, *block);
    }
}

KERNEL_INLINE void gather_any_sources(DataType type, bool sums, const PoolSweep *sweep,
                                      const PoolLanes *lanes, const Block *block) {
    Taps taps = {type, sums, sweep->taps, sweep->offsets, sweep->ahead};
    if (lanes->sources == 1) {
        gather_any_taps(taps, 1, lanes, block);
    } else {
        gather_any_taps(taps, 2, lanes, block);
    }
}

static __attribute__((noinline)) void gather_whole(const PoolSweep *sweep, const PoolLanes *lanes,
                                                   const Block *block) {
    if (sweep->sums) {
        FOR_FLOAT_TYPE(sweep->type, gather_any_sources, true, sweep, lanes, block);
    } else {
        FOR_FLOAT_TYPE(sweep->type, gather_any_sources, false, sweep, lanes, block);
    }
}

/* A block of one vector, whose sources may reach past the end of the memory. */
static void gather_near_end(const PoolSweep *sweep, const PoolLanes *lanes, const Block *block) {
    int64_t size = ((const char *)lanes->end - block->from) / float_size(sweep->type);
    Vector folded[] = {nothing(sweep->sums), nothing(sweep->sums)};
    for (int64_t index = 0; index < 2 * sweep->taps; index++) {
        int64_t offset = minimum(sweep->offsets[index / 2] + index % 2 * LANES, size);
        Vector next =
            vector_load_as(sweep->type, block->from, offset, (int)minimum(size - offset, LANES));
        folded[index % 2] = combine(sweep->sums, next, folded[index % 2]);
    }
    Vector result = pick_taps(sweep->sums, 2, 1, lanes, block, folded);
    vector_store_first(block->to, result, block->results);
}

typedef struct Gatherer {
    const PoolSweep *sweep;
    const PoolLanes *lanes;
    int64_t reach;   /* how far past its start the sources of a vector's taps can end */
    IntVector picks; /* of each lane's first tap, where that is no padding */
} Gatherer;

/* Sheds the first half of a block until what is left is safe to read, or one vector. */
static void gather_block(const Gatherer *gatherer, Block *block) {
    int64_t size = float_size(gatherer->sweep->type);
    int64_t reach = gatherer->reach;
    PoolLoop *longest = block->loops;
    for (PoolLoop *loop = block->loops; loop < block->loops + COUNT_OF(block->loops); loop++) {
        reach += maximum((loop->count - 1) * loop->from_stride, 0);
        longest = longest->count > 1 ? longest : loop;
    }
    if (reach * size <= (const char *)gatherer->lanes->end - block->from) {
        gather_whole(gatherer->sweep, gatherer->lanes, block);
    } else if (longest->count == 1) {
        gather_near_end(gatherer->sweep, gatherer->lanes, block);
    } else {
        int64_t half = longest->count / 2;
        longest->count -= half;
        Block second = *block;
        second.to += half * longest->to_stride;
        second.from += half * longest->from_stride * size;
        longest->count = half;
        gather_block(gatherer, block);
        gather_block(gatherer, &second);
    }
}

static Vector weigh_lanes(const PoolSweep *sweep, const PoolLanes *lanes, IntVector places) {
    if (!lanes->averages) {
        return vector_splat(sweep->weight);
    }
    IntVector counted = {0};
    for (int32_t tap = 0; tap < lanes->taps; tap++, places += lanes->tap_step) {
        counted -= (BitsVector)(places - lanes->counted_start) < (uint32_t)lanes->counted_size;
    }
    return sweep->weight / __builtin_convertvector(counted, Vector);
}

/* Some of the sweep's runs, `together` of them in each vector: their middles are one block, and
 * each vector that meets padding or is not full is another. */
static void gather_runs(const Gatherer *gatherer, int64_t to, int64_t from, PoolLoop outer,
                        PoolLoop inner, int64_t together) {
    const PoolSweep *sweep = gatherer->sweep;
    const PoolLanes *lanes = gatherer->lanes;
    int32_t room =
        lanes->size - 1 - lanes->places[lanes->results - 1] - (lanes->taps - 1) * lanes->tap_step;
    int32_t start = lanes->start;
    for (int64_t column = 0, count = 0; column < sweep->columns; column += count * lanes->results) {
        int64_t left = sweep->columns - column;
        bool inside = start >= 0 && start <= room && left >= lanes->results;
        count = inside ? minimum(left / lanes->results, (room - start) / lanes->step + 1) : 1;
        int32_t first = (int32_t)clamp(start, 0, lanes->size - 1);
        PoolLoop along = {count, lanes->results, lanes->step};
        Block block = {.to = sweep->to + to + column,
                       .from = (const char *)sweep->from + (from + first) * float_size(sweep->type),
                       .loops = {count > 1 ? outer : along, count > 1 ? inner : outer,
                                 count > 1 ? along : inner},
                       .results = (int)(together * minimum(left, lanes->results)),
                       .places = (IntVector)vector_load(lanes->places) + start,
                       .picks = gatherer->picks + (start - first)};
        block.weights = weigh_lanes(sweep, lanes, block.places);
        gather_block(gatherer, &block);
        start += (int32_t)count * lanes->step;
    }
}

static void gather(const PoolSweep *sweep, const PoolLanes *lanes) {
    if (sweep->taps == 0) {
        fill_runs(sweep);
        return;
    }
    Gatherer gatherer = {sweep, lanes, 0, (IntVector)vector_load(lanes->places)};
    for (int64_t tap = 0; tap < sweep->taps; tap++) {
        gatherer.reach = maximum(gatherer.reach, sweep->offsets[tap] + lanes->sources * LANES);
    }
    PoolLoop outer = sweep->outer;
    PoolLoop inner = sweep->inner;
    int64_t together = 1;
    int64_t spare = lanes->sources * LANES - lanes->size;
    if (sweep->columns == lanes->results && inner.to_stride == sweep->columns &&
        inner.from_stride > 0 && inner.from_stride <= spare) {
        together = minimum(LANES / sweep->columns, spare / inner.from_stride + 1);
        gatherer.picks += (IntVector)vector_load(lanes->runs) * (int32_t)inner.from_stride;
    }
    int64_t block = sweep->columns > lanes->results ? BLOCK_RUNS : outer.count * inner.count;
    int64_t planes = maximum(block / inner.count, 1);
    for (int64_t plane = 0; plane < outer.count; plane += planes) {
        PoolLoop across = {minimum(planes, outer.count - plane), outer.to_stride,
                           outer.from_stride};
        for (int64_t run = 0; run < inner.count;) {
            int64_t runs = minimum(block, inner.count - run);
            int64_t each = minimum(together, runs);
            PoolLoop down = {runs / each, each * inner.to_stride, each * inner.from_stride};
            gather_runs(&gatherer, plane * outer.to_stride + run * inner.to_stride,
                        plane * outer.from_stride + run * inner.from_stride, across, down, each);
            run += down.count * each;
        }
    }
}

const PoolKernels KERNEL_NAME(pool_kernels) = {fold, gather};
