/* The register tiles of the plain formats, and their sums in runs. It is a part of microkernel.h,
 * and needs the definitions that are listed there. */
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/rows.h"

enum {
#if defined(LOW_TILES) || defined(KERNELS_GENERIC)
    ONE_VECTOR_MR = 8,
#else
    ONE_VECTOR_MR = MOST_TILE_ROWS,
#endif
    SUM_LANES = VECTOR_BYTES / sizeof(Sum),
    GROUP = sizeof(Sum) / sizeof(Element),
    /* Two vectors of sums for each row leave four registers for A and B. A tile this tall reads B
     * slowly enough for it to stream from any level of cache. */
    MR = VECTOR_REGISTERS < 2 * ONE_VECTOR_MR + 4 ? (VECTOR_REGISTERS - 4) / 2 : ONE_VECTOR_MR,
    /* A step of AVX2's tile is so short that its pointers would take a sixth of the instructions,
     * which a core that runs two threads cannot spare. */
    UNROLLED_STEPS = VECTOR_BYTES == 32 ? 4 : 1,
    /* Rows this far apart compete for one set of the first-level cache, which may have 8 ways. */
    CACHE_WAY = 4096,
    CONFLICTING_TILE_ROWS = 7,
    /* Rows times steps that one call of a tile function takes on, where K is short. Calls are where
     * the prefetcher is served, so they must not be much longer. */
    STRIP_WORK = 1200,
    /* With fewer pairs of sums than this, each step would wait for the result of the last. */
    FLAT_TILE_PAIRS = 4,
    /* Only float32 accumulators need their sums cut into runs. */
    SUMS_IN_RUNS = _Generic((Sum)0, float
                            : true, default
                            : false),
};

/* The part of a block that fits the registers. Strides of A and B are in bytes. A step takes one
 * lane of each row of A; the tile takes `steps` of them, from `first_step` of its first tap on. */
typedef struct Tile {
    const char *a, *b;
    int64_t a_stride, b_stride, panel_bytes;
    const int64_t *offsets;
    int64_t steps, steps_per_tap, first_step, run;
    const char *half; /* for a sharing tile: B's last half vector; otherwise NULL */
    int64_t half_stride;
    const char *prefetch;
    int64_t prefetch_stride;
    Sum *c;
    int64_t c_stride;
    bool accumulates;
    GemmEpilogue epilogue;
    int64_t count; /* of such tiles below each other; more than one only without an addend */
} Tile;

typedef void TileFunction(const Tile *tile);

/* Goes through the taps of a tile. Only the first may be entered late. */
typedef struct Taps {
    const char *end; /* of a tap at offset 0 */
    const int64_t *offset;
    int64_t steps, left;
} Taps;

KERNEL_INLINE Taps taps_of(const Tile *tile, const char *a) {
    return (Taps){a + tile->steps_per_tap * (int64_t)sizeof(Sum), tile->offsets,
                  tile->steps_per_tap - tile->first_step, tile->steps};
}

/* Finds where A's next tap starts, and returns its number of steps. */
KERNEL_INLINE int64_t taps_next(Taps *taps, const Tile *tile, const char **a) {
    const int64_t steps = minimum(taps->steps, taps->left);
    *a = taps->end + *taps->offset * (int64_t)sizeof(Element) - taps->steps * (int64_t)sizeof(Sum);
    *taps = (Taps){taps->end, taps->offset + 1, tile->steps_per_tap, taps->left - steps};
    return steps;
}

KERNEL_INLINE Sums sums_splat(Sum value) { return value - (Sums){0}; }

KERNEL_INLINE Sums sums_load(const void *from, int count) {
    return (Sums)vector_load_first(from, count * (int)(sizeof(Sum) / sizeof(float)));
}

KERNEL_INLINE void sums_store(void *to, Sums sums, int count) {
    vector_store_first(to, (Vector)sums, count * (int)(sizeof(Sum) / sizeof(float)));
}

KERNEL_INLINE Sums rows_read(const Rows *rows, int row, int step) {
    Sum lane;
    memcpy(&lane, rows_place(rows, row) + step * sizeof lane, sizeof lane);
    return sums_splat(lane);
}

KERNEL_INLINE void add_step(Sums sums[][2], const Rows *a, int step, const char *b, const int rows,
                            const int vectors) {
    Sums left = sums_load(b, SUM_LANES);
    Sums right = vectors == 2 ? sums_load(b + VECTOR_BYTES, SUM_LANES) : left;
    UNROLLED
    for (int row = 0; row < rows; row++) {
        Sums input = rows_read(a, row, step);
        sums[row][0] = sums_step(input, left, sums[row][0]);
        if (vectors == 2) {
            sums[row][1] = sums_step(input, right, sums[row][1]);
        }
    }
}

/* The unrolled loop takes packed panels, and fetches one line in each turn. */
KERNEL_INLINE bool can_unroll(const Tile *tile, const int rows, const int vectors) {
    return UNROLLED_STEPS > 1 && vectors == 2 && rows >= MR - 2 &&
           tile->b_stride == 2 * VECTOR_BYTES &&
           tile->prefetch_stride <= CACHE_LINE / UNROLLED_STEPS;
}

KERNEL_INLINE void add_tap(const Tile *tile, Taps *taps, const char **b, const char **prefetch,
                           Sums sums[][2], const int rows, const int vectors) {
    const int64_t b_stride = tile->b_stride;
    const int64_t prefetch_stride = tile->prefetch_stride;
    const char *a = NULL;
    int64_t steps = taps_next(taps, tile, &a);
    Rows inputs = rows_at(a, tile->a_stride, rows);
    if (steps >= UNROLLED_STEPS && can_unroll(tile, rows, vectors)) {
        for (const char *end = *b + (steps & -UNROLLED_STEPS) * 2 * VECTOR_BYTES; *b != end;) {
            __builtin_prefetch(*prefetch, 0, 2);
            *prefetch += UNROLLED_STEPS * prefetch_stride;
            KEEP_IN_REGISTER(*prefetch);
            UNROLLED
            for (int step = 0; step < UNROLLED_STEPS; step++) {
                /* Or each step's displacement is added to it beforehand, in a register of its own.
                 */
                KEEP_IN_REGISTER(inputs.stride);
                add_step(sums, &inputs, step, *b + step * 2 * VECTOR_BYTES, rows, vectors);
            }
            *b += UNROLLED_STEPS * 2 * VECTOR_BYTES;
            KEEP_IN_REGISTER(*b);
            rows_advance(&inputs, UNROLLED_STEPS * sizeof(Sum), rows);
        }
        steps &= UNROLLED_STEPS - 1;
    }
    for (; steps > 0; steps--) {
        /* A tile of one vector has no load to spare, and little to fetch. */
        if (vectors == 2) {
            UNROLLED
            for (int byte = 0; byte < 2 * VECTOR_BYTES; byte += CACHE_LINE) {
                __builtin_prefetch(*prefetch + byte, 0, 2);
            }
            *prefetch += prefetch_stride;
            KEEP_IN_REGISTER(*prefetch);
        }
        add_step(sums, &inputs, 0, *b, rows, vectors);
        *b += b_stride;
        KEEP_IN_REGISTER(*b);
        rows_advance(&inputs, sizeof(Sum), rows);
    }
}

/* Walking a pointer keeps the compiler from computing each row's address early, and spilling it. */
KERNEL_INLINE void add_rows(Sums sums[][2], const Sum *from, int64_t stride, const int rows,
                            const int vectors) {
    UNROLLED
    for (int row = 0; row < rows; row++, from += stride) {
        KEEP_IN_REGISTER(from);
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            sums[row][vector] += sums_load(from + vector * SUM_LANES, SUM_LANES);
        }
    }
}

/* For accumulators that start at that row and column of the tile. */
KERNEL_INLINE void store_rows(Sums sums[][2], const Tile *tile, int64_t first_row, const int column,
                              const int rows, const int vectors) {
    const GemmEpilogue *epilogue = &tile->epilogue;
    const int64_t c_stride = tile->c_stride;
    Sum *c = tile->c + first_row * c_stride + column;
    if (tile->accumulates) {
        add_rows(sums, c, c_stride, rows, vectors);
    }
    if (epilogue->bias) {
        add_rows(sums, (const Sum *)epilogue->bias + column, 0, rows, vectors);
    }
    if (epilogue->addend) {
        add_rows(sums, (const Sum *)epilogue->addend + column, epilogue->addend_stride, rows,
                 vectors);
    }
    if (epilogue->clamps) {
        Sums low = sums_splat((Sum)epilogue->low);
        Sums high = sums_splat((Sum)epilogue->high);
        UNROLLED
        for (int index = 0; index < rows * vectors; index++) {
            Sums *sum = &sums[index / vectors][index % vectors];
            *sum = sums_clamp(*sum, low, high);
        }
    }
    UNROLLED
    for (int row = 0; row < rows; row++, c += c_stride) {
        KEEP_IN_REGISTER(c);
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            sums_store(c + vector * SUM_LANES, sums[row][vector], SUM_LANES);
        }
    }
}

KERNEL_INLINE void multiply_tile(const Tile *tile, const int rows, const int vectors) {
    const char *prefetch = tile->prefetch;
    int64_t row = 0;
    do {
        Sums sums[ONE_VECTOR_MR][2];
        UNROLLED
        for (int index = 0; index < rows * vectors; index++) {
            sums[index / vectors][index % vectors] = (Sums){0};
        }
        const char *b = tile->b;
        Taps taps = taps_of(tile, tile->a + row * tile->a_stride);
        while (taps.left > 0) {
            add_tap(tile, &taps, &b, &prefetch, sums, rows, vectors);
        }
        /* Without this, what the epilogue needs is loaded early and kept on the stack. */
        KEEP_IN_REGISTER(tile);
        store_rows(sums, tile, row, 0, rows, vectors);
        row += rows;
    } while (row < rows * tile->count);
}

#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14)
#define DEFINE_TILES(rows)                                                                         \
    static void one_vector_##rows(const Tile *tile) {                                              \
        if ((rows) <= ONE_VECTOR_MR) {                                                             \
            multiply_tile(tile, rows, 1);                                                          \
        }                                                                                          \
    }                                                                                              \
    static void two_vectors_##rows(const Tile *tile) {                                             \
        if ((rows) <= MR) {                                                                        \
            multiply_tile(tile, rows, 2);                                                          \
        }                                                                                          \
    }
#define LIST_TILES(rows) {one_vector_##rows, two_vectors_##rows},

EACH_HEIGHT(DEFINE_TILES)

static TileFunction *const tile_functions[][2] = {EACH_HEIGHT(LIST_TILES)};

KERNEL_INLINE void tile_skip(Tile *tile, int64_t steps) {
    tile->b += steps * tile->b_stride;
    tile->half = tile->half ? tile->half + steps * tile->half_stride : NULL;
    tile->prefetch += steps * tile->prefetch_stride;
    tile->offsets += (tile->first_step + steps) / tile->steps_per_tap;
    tile->first_step = (tile->first_step + steps) % tile->steps_per_tap;
}

/* Adds one run after another to C. Runs are counted along all of K, wherever its taps end. */
static void multiply_runs(TileFunction *function, const Tile *whole) {
    Tile run = *whole;
    run.epilogue = (GemmEpilogue){0};
    run.steps = whole->run;
    int64_t left = whole->steps;
    for (; left > run.steps; left -= run.steps) {
        function(&run);
        tile_skip(&run, run.steps);
        run.accumulates = true;
    }
    run.steps = left;
    run.epilogue = whole->epilogue;
    function(&run);
}

/* Sums each branch of the tree in a buffer, and adds that to C as the addend of an empty tile. */
// NOLINTNEXTLINE(misc-no-recursion): a level for each factor of GEMM_FAN in K
static void multiply_tree(TileFunction *function, const Tile *whole, int vectors) {
    int64_t span = GEMM_RUN;
    while (span * GEMM_FAN < whole->steps) {
        span *= GEMM_FAN;
    }
    if (span == GEMM_RUN) {
        multiply_runs(function, whole);
        return;
    }
    Sums buffer[2 * ONE_VECTOR_MR];
    Tile branch = *whole;
    Tile merge = *whole;
    branch.c = (Sum *)buffer;
    branch.c_stride = vectors * SUM_LANES;
    branch.accumulates = false;
    branch.epilogue = (GemmEpilogue){0};
    merge.steps = 0;

    merge.epilogue = (GemmEpilogue){.addend = buffer, .addend_stride = branch.c_stride};
    for (int64_t done = 0; done < whole->steps; done += span, merge.accumulates = true) {
        branch.steps = minimum(whole->steps - done, span);
        multiply_tree(function, &branch, vectors);
        function(&merge);
        tile_skip(&branch, branch.steps);
    }
    merge.epilogue = whole->epilogue;
    function(&merge);
}

/* The tile is that many vectors wide. */
KERNEL_INLINE void run_tile(TileFunction *function, const Tile *tile, int vectors) {
    if (SUMS_IN_RUNS && tile->steps > tile->run) {
        multiply_tree(function, tile, vectors);
    } else {
        function(tile);
    }
}
