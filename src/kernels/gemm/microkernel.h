/* The microkernel of the plain formats, for any kind of number. The including file defines:
 *
 *   ELEMENT_TYPE, Element           the type of A and B
 *   Sum, Sums                       an element of C, and a vector of accumulators
 *   sums_step(a, b, sums)           adds to each lane the products of that lane's elements
 *   sums_clamp(sums, low, high)     for vectors of bounds that are not NaN
 *
 * and gets PLAIN_KERNEL for its record. The code grows with the square of the tallest tile's
 * height, so a kernel that gains little from tall ones defines LOW_TILES. */
#pragma once

#include "kernels/gemm/panels.h"
#include "kernels/gemm/rows.h"
#include "kernels/isa/piecewise_store.h"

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

/* Widths such as 24 and 40 leave half of their last vector empty, where vectors are this long. Two
 * rows then share it, which changes no bit. Such a tile has MR rows, and no epilogue. */
enum { HAS_SHARING_TILE = SUM_LANES == 16 && MR == 14 };

static void multiply_sharing_tile(const Tile *tile) {
    const IntVector lanes = vector_lane_numbers();
    const int64_t stride = tile->a_stride;
    Sums sums[MR / 2][3] = {0};
    const char *b = tile->b;
    const char *half = tile->half;
    const char *prefetch = tile->prefetch;
    for (Taps taps = taps_of(tile, tile->a); taps.left > 0;) {
        const char *first = NULL;
        int64_t steps = taps_next(&taps, tile, &first);
        Rows a = rows_at(first, stride, MR);
        for (; steps > 0; steps--, b += tile->b_stride, half += tile->half_stride) {
            Sums left = sums_load(b, SUM_LANES);
            Sums right = (Sums)vector_permute(vector_load(half), lanes % (LANES / 2));
            __builtin_prefetch(prefetch, 0, 2);
            prefetch += tile->prefetch_stride;
            UNROLLED
            for (int pair = 0; pair < MR / 2; pair++) {
                Sums upper = rows_read(&a, 2 * pair, 0);
                Sums lower = rows_read(&a, 2 * pair + 1, 0);
                Vector both = vector_select(lanes < LANES / 2, (Vector)upper, (Vector)lower);
                sums[pair][0] = sums_step(upper, left, sums[pair][0]);
                sums[pair][1] = sums_step(lower, left, sums[pair][1]);
                sums[pair][2] = sums_step((Sums)both, right, sums[pair][2]);
            }
            rows_advance(&a, sizeof(Sum), MR);
        }
    }
    UNROLLED
    for (int row = 0; row < MR; row++) {
        Vector shared = (Vector)sums[row / 2][2];
        Sums own[] = {sums[row / 2][row % 2],
                      (Sums)(row % 2 ? vector_permute(shared, lanes + LANES / 2) : shared)};
        Sums *c = (Sums *)tile->c + 2 * row;
        c[0] = tile->accumulates ? c[0] + own[0] : own[0];
        c[1] = tile->accumulates ? c[1] + own[1] : own[1];
    }
}

/* Columns that do not fill their vectors pass through a buffer, so that tiles need no masks. */
static void multiply_ragged_tile(const Tile *tile, int rows, int columns, int64_t rows_left) {
    Sums buffer[ONE_VECTOR_MR][2];
    int vectors = columns > SUM_LANES ? 2 : 1;
    Tile whole = *tile;
    whole.c = (Sum *)buffer;
    whole.c_stride = 2 * SUM_LANES;
    whole.epilogue = (GemmEpilogue){0};
    for (int vector = 0; tile->accumulates && vector < vectors; vector++) {
        int count = (int)minimum(columns - vector * SUM_LANES, SUM_LANES);
        for (int row = 0; row < rows; row++) {
            buffer[row][vector] =
                sums_load(tile->c + row * tile->c_stride + vector * SUM_LANES, count);
        }
    }
    /* A sharing tile that would pass the end of its line starts earlier. */
    const bool shares = HAS_SHARING_TILE && tile->half;
    const int64_t early = shares ? maximum(MR - rows_left, 0) : 0;
    whole.a -= early * tile->a_stride;
    run_tile(shares ? multiply_sharing_tile : tile_functions[rows - 1][vectors - 1], &whole, 2);
    for (int vector = 0; vector < vectors; vector++) {
        int column = vector * SUM_LANES;
        int count = (int)minimum(columns - column, SUM_LANES);
        const GemmEpilogue epilogue = tile->epilogue;
        const Sum *addend = epilogue.addend;
        const Sums bias =
            epilogue.bias ? sums_load((const Sum *)epilogue.bias + column, count) : (Sums){0};
        const int64_t c_stride = tile->c_stride;
        Sum *c = tile->c + column;
        for (int row = 0; row < rows; row++) {
            Sums sums = buffer[early + row][vector] + bias;
            if (addend) {
                sums += sums_load(addend + row * epilogue.addend_stride + column, count);
            }
            if (epilogue.clamps) {
                sums =
                    sums_clamp(sums, sums_splat((Sum)epilogue.low), sums_splat((Sum)epilogue.high));
            }
            vector_store_piecewise((float *)(c + row * c_stride), (Vector)sums,
                                   count * (int)(sizeof(Sum) / sizeof(float)));
        }
    }
}

KERNEL_INLINE void prefetch_rows(const Sum *first, int64_t stride, int rows) {
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int byte = 0; byte < 2 * VECTOR_BYTES; byte += CACHE_LINE) {
            __builtin_prefetch((const char *)(first + row * stride) + byte);
        }
    }
}

/* So that a line's tiles are of nearly equal heights, since a low one would waste its loads. */
typedef struct Heights {
    int64_t tiles, taller;
    int rows; /* of the others */
} Heights;

KERNEL_INLINE Heights split_line(const Tile *tile, int64_t rows, int vectors) {
    const int64_t tiles = tile->a_stride % CACHE_WAY == 0 && MR > CONFLICTING_TILE_ROWS
                              ? divide_up(rows, CONFLICTING_TILE_ROWS)
                          : vectors == 2 ? divide_up(rows, MR)
                                         : divide_up(rows, ONE_VECTOR_MR);
    return (Heights){tiles, rows % tiles, (int)(rows / tiles)};
}

/* Fetches what this tile will wait for, and what the prefetcher has due. */
KERNEL_INLINE void prefetch_for_tile(const GemmBlock *block, Tile *tile, int rows, int vectors) {
    if (tile->epilogue.addend) {
        prefetch_rows(tile->epilogue.addend, tile->epilogue.addend_stride, rows);
    }
    if (block->prefetcher) {
        const int64_t steps = tile->count * tile->steps;
        prefetcher_serve(block->prefetcher, rows * steps,
                         block->b_is_cached && vectors == 2 ? steps : 0, 1, &tile->prefetch,
                         &tile->prefetch_stride);
    }
    if (block->c_is_cold) {
        prefetch_rows(tile->c, tile->c_stride, rows);
    }
}

/* The tile starts at the line's first row. */
KERNEL_INLINE void multiply_line(const GemmBlock *block, Tile *tile, Heights heights, int columns) {
    const int vectors = columns > SUM_LANES ? 2 : 1;
    const bool is_whole = columns == vectors * SUM_LANES;
    const bool goes_singly = !is_whole || block->epilogue.addend || block->c_is_cold;
    const int64_t most = goes_singly ? 1 : STRIP_WORK / (MR * tile->steps + 1) + 1;
    for (int64_t index = 0; index < heights.tiles; index += tile->count) {
        const int rows = heights.rows + (index < heights.taller);
        tile->count =
            minimum((index < heights.taller ? heights.taller : heights.tiles) - index, most);
        prefetch_for_tile(block, tile, rows, vectors);
        if (is_whole) {
            run_tile(tile_functions[rows - 1][vectors - 1], tile, 2);
        } else {
            const int64_t done = index * heights.rows + minimum(index, heights.taller);
            multiply_ragged_tile(tile, rows, columns, block->rows - done);
        }
        tile->prefetch += tile->count * tile->steps * tile->prefetch_stride;
        tile->a += tile->count * rows * tile->a_stride;
        tile->c += tile->count * rows * tile->c_stride;
        if (tile->epilogue.addend) {
            tile->epilogue.addend =
                (const Sum *)tile->epilogue.addend + rows * tile->epilogue.addend_stride;
        }
    }
}

KERNEL_INLINE void multiply_panel(const GemmBlock *block, Tile *tile, int64_t column, int columns) {
    const int64_t lines = maximum(block->line_count, 1);
    const Heights heights = split_line(tile, block->rows, columns > SUM_LANES ? 2 : 1);
    /* The tiles share the work of fetching the next panel. */
    tile->prefetch_stride =
        tile->prefetch == tile->b ? 0 : divide_up(tile->b_stride, heights.tiles * lines);
    const GemmEpilogue *epilogue = &block->epilogue;
    const Sum *addend = epilogue->addend;
    tile->epilogue.bias = epilogue->bias ? (const Sum *)epilogue->bias + column : NULL;
    for (int64_t line = 0; line < lines; line++) {
        tile->a = (const char *)((const Element *)block->a + line * block->a_line_stride);
        tile->c = (Sum *)block->c + line * block->c_line_stride + column;
        tile->epilogue.addend =
            addend ? addend + line * epilogue->addend_line_stride + column : NULL;
        multiply_line(block, tile, heights, columns);
    }
}

/* GEMV: one or two rows, of a single tap, take several whole panels at once. */
KERNEL_INLINE void multiply_flat_tile(const Tile *tile, const int rows) {
    Sums sums[FLAT_TILE_PAIRS][2] = {0};
    const int64_t a_stride = tile->a_stride;
    const int64_t panel_bytes = tile->panel_bytes;
    const char *a = tile->a + tile->first_step * (int64_t)sizeof(Sum);
    const char *b = tile->b;
    for (int64_t steps = tile->steps; steps > 0; steps--, a += sizeof(Sum), b += 2 * VECTOR_BYTES) {
        UNROLLED
        for (int index = 0; index < 2 * FLAT_TILE_PAIRS; index++) {
            Sum lane;
            memcpy(&lane, a + index / 2 % rows * a_stride, sizeof lane);
            Sums weights =
                sums_load(b + index / 2 / rows * panel_bytes + index % 2 * VECTOR_BYTES, SUM_LANES);
            sums[index / 2][index % 2] =
                sums_step(sums_splat(lane), weights, sums[index / 2][index % 2]);
        }
    }
    UNROLLED
    for (int panel = 0; panel < FLAT_TILE_PAIRS / rows; panel++) {
        store_rows(&sums[panel * rows], tile, 0, panel * 2 * SUM_LANES, rows, 2);
    }
}

static void one_flat_row(const Tile *tile) { multiply_flat_tile(tile, 1); }
static void two_flat_rows(const Tile *tile) { multiply_flat_tile(tile, 2); }

/* Returns the number of columns done. */
KERNEL_INLINE int64_t multiply_flat(const GemmBlock *block, Tile *tile, const char *panels) {
    const GemmEpilogue *epilogue = &block->epilogue;
    const int vectors = block->rows == 1 ? 2 * FLAT_TILE_PAIRS : FLAT_TILE_PAIRS;
    tile->a = tile->prefetch = block->a;
    tile->b_stride = 2 * VECTOR_BYTES;
    tile->prefetch_stride = 0;
    tile->half = NULL;
    int64_t column = 0;
    for (; column + vectors * SUM_LANES <= block->columns; column += vectors * SUM_LANES) {
        tile->b = panels + column / (2 * SUM_LANES) * tile->panel_bytes +
                  block->b_row / GROUP * tile->b_stride;
        tile->c = (Sum *)block->c + column;
        tile->epilogue.bias = epilogue->bias ? (const Sum *)epilogue->bias + column : NULL;
        tile->epilogue.addend = epilogue->addend ? (const Sum *)epilogue->addend + column : NULL;
        run_tile(block->rows == 1 ? one_flat_row : two_flat_rows, tile, vectors);
    }
    return column;
}

/* Whether the columns that are left are so many vectors and a half, for which tiles can share. */
KERNEL_INLINE bool ends_in_half(const GemmBlock *block, const Tile *tile, int64_t left,
                                int vectors) {
    /* From this many rows on, no tile has so few that sharing would do more work. */
    const int64_t fewest = 2 * MR - 4;
    return HAS_SHARING_TILE && left > vectors * SUM_LANES &&
           left <= vectors * SUM_LANES + SUM_LANES / 2 &&
           (block->rows >= fewest || block->rows == MR) && !block->accumulates &&
           tile->steps <= GEMM_RUN * GEMM_FAN && !block->b_stride &&
           tile->a_stride % CACHE_WAY != 0;
}

/* Points the tile at the columns from `column` on, and returns how many it takes. */
KERNEL_INLINE int aim_at_columns(const GemmBlock *block, Tile *tile, const char *panels,
                                 int64_t column) {
    const int64_t first = column / (2 * SUM_LANES) * (2 * SUM_LANES); /* of the panel */
    const int64_t left = block->columns - column;
    const int64_t step = block->b_row / GROUP;
    const char *panel = panels + first / (2 * SUM_LANES) * tile->panel_bytes;
    tile->b_stride =
        (int64_t)sizeof(Sum) *
        (block->b_stride ? block->b_stride : panel_width(block->columns, first, SUM_LANES));
    tile->b = panel + step * tile->b_stride + (column - first) * sizeof(Sum);
    tile->half = NULL;
    if (ends_in_half(block, tile, left, 1)) {
        /* It is either in this panel, or is the panel of one vector that follows. */
        tile->half_stride = column == first ? 2 * VECTOR_BYTES : VECTOR_BYTES;
        tile->half =
            panel + (column == first ? VECTOR_BYTES : tile->panel_bytes) + step * tile->half_stride;
    }
    return ends_in_half(block, tile, left, 2) ? SUM_LANES : (int)minimum(left, 2 * SUM_LANES);
}

KERNEL_INLINE const char *find_upcoming(const GemmBlock *block, const char *otherwise) {
    if (block->b_upcoming) {
        return block->b_upcoming;
    }
    const int64_t offset = panel_offset_after(block, SUM_LANES);
    return offset < 0 ? otherwise : (const char *)((const Element *)block->b + offset);
}

static void multiply_block(const GemmBlock *block) {
    static const int64_t single_tap[] = {0};
    Tile tile;
    tile.a_stride = block->a_stride * (int64_t)sizeof(Element);
    tile.offsets = block->offsets ? block->offsets : single_tap;
    tile.steps = gemm_block_k(block) / GROUP;
    tile.steps_per_tap = block->k / GROUP;
    tile.first_step = 0;
    tile.count = 1;
    tile.c_stride = block->c_stride;
    tile.accumulates = block->accumulates;
    tile.run = block->run ? block->run : GEMM_RUN;
    tile.epilogue = block->epilogue;
    const int64_t steps = block->b_stride ? 1 : block->b_rows ? block->b_rows / GROUP : tile.steps;
    tile.panel_bytes = steps * 2 * VECTOR_BYTES;
    const char *panels = (const char *)block->b + block->b_column * steps * (int64_t)sizeof(Sum);
    const bool is_flat = (block->rows == 1 || block->rows == 2) && block->line_count <= 1 &&
                         !block->offsets && !block->b_stride;
    int64_t column = is_flat ? multiply_flat(block, &tile, panels) : 0;
    for (int columns = 0; block->rows && column < block->columns; column += columns) {
        columns = aim_at_columns(block, &tile, panels, column);
        tile.prefetch = block->b_stride                     ? tile.b
                        : column + columns < block->columns ? tile.b + tile.panel_bytes
                                                            : find_upcoming(block, tile.b);
        multiply_panel(block, &tile, column, columns);
    }
}

static GemmLayout measure_panels(const GemmSource *source) {
    return (GemmLayout){
        panels_bytes(panels_rows(source, GROUP), source->columns, SUM_LANES, sizeof(Element)),
        GEMM_RUN * (SUMS_IN_RUNS ? GROUP : 1)};
}

static bool pack_panels(const GemmSource *source, void *packed) {
    source->write_panels(source, (PanelFormat){ELEMENT_TYPE, GROUP, SUM_LANES}, packed);
    return true;
}

#define PLAIN_KERNEL                                                                               \
    .type = ELEMENT_TYPE, .group = GROUP, .lanes = SUM_LANES, .mr = MR, .multiply = multiply_block
