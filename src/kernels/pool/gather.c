/* Pooling along the innermost axis too, whose taps are picked from the lanes of vectors. */
#include "kernels/pool/taps.h"

/* Runs are taken so many at a time, so that their padded ends and their middles, which separate
 * loops compute, are read from cache. */
enum { BLOCK_RUNS = 32 };

/* Vectors of results in which each lane has the same taps as that lane of the others. */
typedef struct Block {
    float *to;
    const char *from;
    PoolLoop loops[3]; /* outermost first */
    int results;
    IntVector places, picks; /* of each lane's first tap: in its run, and in the sources */
    Vector weights;
} Block;

KERNEL_INLINE Vector pick_tap(Mode mode, int sources, const PoolLanes *lanes, const Block *block,
                              const Vector *from, int32_t tap) {
    IntVector picks = block->picks + tap * lanes->tap_step;
    Vector picked =
        sources == 1 ? vector_permute(from[0], picks) : vector_permute_two(from[0], from[1], picks);
    return vector_where_below(block->places + tap * lanes->tap_step, lanes->size, picked,
                              nothing(mode));
}

/* The window along the lanes. `unrolled` is its number of taps if that is a constant, or 0. */
KERNEL_INLINE Vector pick_taps(Mode mode, int sources, int unrolled, const PoolLanes *lanes,
                               const Block *block, const Vector *from) {
    Vector result = pick_tap(mode, sources, lanes, block, from, 0);
    UNROLLED
    for (int32_t tap = 1; tap < unrolled; tap++) {
        result = combine(mode, pick_tap(mode, sources, lanes, block, from, tap), result);
    }
    for (int32_t tap = 1; !unrolled && tap < lanes->taps; tap++) {
        result = combine(mode, pick_tap(mode, sources, lanes, block, from, tap), result);
    }
    return mode == SUM ? result * block->weights : result;
}

KERNEL_INLINE bool gather_loops(Taps taps, int sources, int unrolled, PoolLanes lanes,
                                Block block) {
    const PoolLoop *loops = block.loops;
    for (int64_t outer = 0; outer < loops[0].count; outer++) {
        for (int64_t middle = 0; middle < loops[1].count; middle++) {
            int64_t to = outer * loops[0].to_stride + middle * loops[1].to_stride;
            int64_t from = outer * loops[0].from_stride + middle * loops[1].from_stride;
            for (int64_t left = loops[2].count; left > 0; left--) {
                Folded folded = {0};
                fold_taps(&taps, block.from + from * float_size(taps.type), sources, LANES,
                          &folded);
                Vector result =
                    pick_taps(taps.mode, sources, unrolled, &lanes, &block, folded.results);
                vector_store_piecewise(block.to + to, result, block.results);
                to += loops[2].to_stride;
                from += loops[2].from_stride;
            }
        }
    }
    return met_nan(&taps);
}

/* For `kernel` taps along the lanes. A square window is unrolled both ways. */
KERNEL_INLINE bool gather_unrolled(DataType type, Mode mode, int sources, int kernel,
                                   const PoolSweep *sweep, const PoolLanes *lanes,
                                   const Block *block) {
    bool square = type == ONNXRUN_FLOAT32 && sweep->taps == kernel && !sweep->prefetch_bytes;
    return square
               ? gather_loops(taps_of(type, mode, kernel, sweep), sources, kernel, *lanes, *block)
               : gather_loops(taps_of(type, mode, 0, sweep), sources, kernel, *lanes, *block);
}

KERNEL_INLINE bool gather_any_taps(DataType type, Mode mode, int sources, const PoolSweep *sweep,
                                   const PoolLanes *lanes, const Block *block) {
    int32_t taps = lanes->taps;
    return taps == 2 && unrolls(type, mode, 2)
               ? gather_unrolled(type, mode, sources, 2, sweep, lanes, block)
           : taps == 3 && unrolls(type, mode, 3)
               ? gather_unrolled(type, mode, sources, 3, sweep, lanes, block)
           : taps == 4 && unrolls(type, mode, 4)
               ? gather_unrolled(type, mode, sources, 4, sweep, lanes, block)
           : taps == 5 && unrolls(type, mode, 5)
               ? gather_unrolled(type, mode, sources, 5, sweep, lanes, block)
               : gather_loops(taps_of(type, mode, 0, sweep), sources, 0, *lanes, *block);
}

KERNEL_INLINE bool gather_any_sources(DataType type, Mode mode, const PoolSweep *sweep,
                                      const PoolLanes *lanes, const Block *block) {
    bool has_own_loop = LANES > 4 && mode != CAREFUL_MAX;
    return lanes->sources == 1 && has_own_loop
               ? gather_any_taps(type, mode, 1, sweep, lanes, block)
               : gather_any_taps(type, mode, 2, sweep, lanes, block);
}

static __attribute__((noinline)) void gather_whole(const PoolSweep *sweep, const PoolLanes *lanes,
                                                   const Block *block) {
    (void)FOR_TYPE_AND_MODE(sweep, gather_any_sources, sweep, lanes, block);
}

/* A block of one vector, whose sources may reach past the end of the memory. */
static void gather_near_end(const PoolSweep *sweep, const PoolLanes *lanes, const Block *block) {
    Mode mode = sweep->sums ? SUM : CAREFUL_MAX;
    int64_t size = ((const char *)lanes->end - block->from) / float_size(sweep->type);
    Vector folded[] = {nothing(mode), nothing(mode)};
    for (int64_t index = 0; index < 2 * sweep->taps; index++) {
        int64_t offset = minimum(sweep->offsets[index / 2] + index % 2 * LANES, size);
        Vector next =
            vector_load_as(sweep->type, block->from, offset, (int)minimum(size - offset, LANES));
        folded[index % 2] = combine(mode, next, folded[index % 2]);
    }
    Vector result = pick_taps(mode, 2, 0, lanes, block, folded);
    vector_store_first(block->to, result, block->results);
}

typedef struct Gatherer {
    const PoolSweep *sweep;
    const PoolLanes *lanes;
    int64_t reach;   /* how far past its start the sources of a vector's taps can end */
    IntVector picks; /* of each lane's first tap, where that is no padding */
} Gatherer;

/* Whole-vector loads near the end of the input could overrun it. So a block is halved, and its
 * first half done, until what is left is safe to load or is a single vector. */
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

static Vector averaging_weights(const PoolSweep *sweep, const PoolLanes *lanes, IntVector places) {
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
        block.weights = averaging_weights(sweep, lanes, block.places);
        gather_block(gatherer, &block);
        start += (int32_t)count * lanes->step;
    }
}

void KERNEL_NAME(pool_gather)(const PoolSweep *sweep, const PoolLanes *lanes) {
    Gatherer gatherer = {sweep, lanes, 0, (IntVector)vector_load(lanes->places)};
    for (int64_t tap = 0; tap < sweep->taps; tap++) {
        gatherer.reach = maximum(gatherer.reach, sweep->offsets[tap] + 2 * LANES);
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
