/* The body of the microkernel, for any kind of number. The including file defines:
 *
 *   Element, Sum, Sums              an element of A and B, one of C, and a vector of the latter
 *   sums_step(a, b, sums)           adds to each lane the products of that lane's elements
 *   sums_clamp(sums, low, high)     for vectors of bounds that are not NaN
 *
 * and gets multiply_block, SUM_LANES and MR for its GemmKernel. The code grows with the
 * square of the tallest tile's height, so a kernel that gains little from tall ones defines
 * LOW_TILES. */
#pragma once

#include "base/arithmetic.h"
#include "kernels/gemm/gemm.h"
#include "kernels/isa/lanewise.h"

enum {
#if defined(LOW_TILES) || defined(KERNELS_GENERIC)
    ONE_VECTOR_MR = 8,
#else
    ONE_VECTOR_MR = 14,
#endif
    SUM_LANES = VECTOR_BYTES / sizeof(Sum),
    GROUP = sizeof(Sum) / sizeof(Element),
    /* Two vectors of sums for each row leave four registers for A and B. A tile this tall reads B
     * slowly enough for it to stream from any level of cache. */
    MR = VECTOR_REGISTERS < 2 * ONE_VECTOR_MR + 4 ? (VECTOR_REGISTERS - 4) / 2 : ONE_VECTOR_MR,
    /* One pointer reaches this many rows of A through the processor's addressing modes. */
    ROWS_PER_POINTER = 4,
    /* Rows this far apart compete for one set of the first-level cache, which may have 8 ways. */
    CACHE_WAY = 4096,
    CONFLICTING_TILE_ROWS = 7,
    /* With fewer pairs of sums than this, each step would wait for the result of the last. */
    FLAT_TILE_PAIRS = 4,
};

/* The part of a block that fits the registers. Strides of A and B are in bytes. */
typedef struct Tile {
    const char *a, *b;
    int64_t a_stride, b_stride, steps, tap_count;
    const int64_t *offsets;
    const char *half; /* for a sharing tile: B's last half vector; otherwise NULL */
    int64_t half_stride;
    const char *prefetch;
    int64_t prefetch_stride;
    Sum *c;
    int64_t c_stride;
    bool accumulates;
    GemmEpilogue epilogue;
} Tile;

KERNEL_INLINE Sums sums_splat(Sum value) { return value - (Sums){0}; }

KERNEL_INLINE Sums sums_load(const void *from, int count) {
    return (Sums)vector_load_first(from, count * (int)(sizeof(Sum) / sizeof(float)));
}

KERNEL_INLINE void sums_store(void *to, Sums sums, int count) {
    vector_store_first(to, (Vector)sums, count * (int)(sizeof(Sum) / sizeof(float)));
}

/* One place in each row of A. */
typedef struct Rows {
    const char *pointers[(ONE_VECTOR_MR + ROWS_PER_POINTER - 1) / ROWS_PER_POINTER];
    int64_t stride;
} Rows;

KERNEL_INLINE Rows rows_at(const char *first, int64_t stride, const int count) {
    Rows rows = {.stride = stride};
    UNROLLED
    for (int row = 0; row < count; row += ROWS_PER_POINTER) {
        rows.pointers[row / ROWS_PER_POINTER] = first + row * stride;
    }
    return rows;
}

KERNEL_INLINE Sums rows_read(const Rows *rows, int row) {
    Sum lane;
    memcpy(&lane, rows->pointers[row / ROWS_PER_POINTER] + row % ROWS_PER_POINTER * rows->stride,
           sizeof lane);
    return sums_splat(lane);
}

KERNEL_INLINE void rows_advance(Rows *rows, const int count) {
    UNROLLED
    for (int row = 0; row < count; row += ROWS_PER_POINTER) {
        rows->pointers[row / ROWS_PER_POINTER] += sizeof(Sum);
        KEEP_IN_REGISTER(rows->pointers[row / ROWS_PER_POINTER]);
    }
}

KERNEL_INLINE void add_tap(const Tile *tile, const char *a, const char **b, const char **prefetch,
                           Sums sums[][2], const int rows, const int vectors) {
    const int64_t b_stride = tile->b_stride;
    const int64_t prefetch_stride = tile->prefetch_stride;
    Rows inputs = rows_at(a, tile->a_stride, rows);
    int64_t steps = tile->steps;
    do {
        Sums left = sums_load(*b, SUM_LANES);
        Sums right = vectors == 2 ? sums_load(*b + VECTOR_BYTES, SUM_LANES) : left;
        *b += b_stride;
        /* A narrow tile has no load to spare, and little to fetch. */
        if (vectors == 2) {
            UNROLLED
            for (int byte = 0; byte < 2 * VECTOR_BYTES; byte += CACHE_LINE) {
                __builtin_prefetch(*prefetch + byte, 0, 2);
            }
            *prefetch += prefetch_stride;
        }
        UNROLLED
        for (int row = 0; row < rows; row++) {
            Sums input = rows_read(&inputs, row);
            sums[row][0] = sums_step(input, left, sums[row][0]);
            if (vectors == 2) {
                sums[row][1] = sums_step(input, right, sums[row][1]);
            }
        }
        rows_advance(&inputs, rows);
    } while (--steps);
}

KERNEL_INLINE void add_rows(Sums sums[][2], const Sum *from, int64_t stride, const int rows,
                            const int vectors) {
    UNROLLED
    for (int index = 0; index < rows * vectors; index++) {
        const Sum *row = from + index / vectors * stride;
        sums[index / vectors][index % vectors] +=
            sums_load(row + index % vectors * SUM_LANES, SUM_LANES);
    }
}

KERNEL_INLINE void finish_rows(Sums sums[][2], const GemmEpilogue *epilogue, Sum *c,
                               int64_t c_stride, const int rows, const int vectors) {
    if (epilogue->bias) {
        add_rows(sums, epilogue->bias, 0, rows, vectors);
    }
    if (epilogue->addend) {
        add_rows(sums, epilogue->addend, epilogue->addend_stride, rows, vectors);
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
    for (int index = 0; index < rows * vectors; index++) {
        sums_store(c + index / vectors * c_stride + index % vectors * SUM_LANES,
                   sums[index / vectors][index % vectors], SUM_LANES);
    }
}

KERNEL_INLINE void multiply_tile(const Tile *tile, const int rows, const int vectors) {
    Sums sums[ONE_VECTOR_MR][2];
    UNROLLED
    for (int index = 0; index < rows * vectors; index++) {
        sums[index / vectors][index % vectors] = (Sums){0};
    }
    if (tile->accumulates) {
        add_rows(sums, tile->c, tile->c_stride, rows, vectors);
    }
    const char *b = tile->b;
    const char *prefetch = tile->prefetch;
    for (int64_t tap = 0; tap < tile->tap_count; tap++) {
        const char *a = tile->a + tile->offsets[tap] * (int64_t)sizeof(Element);
        add_tap(tile, a, &b, &prefetch, sums, rows, vectors);
    }
    /* Without this, the addresses of all rows of C are computed early and kept on the stack. */
    KEEP_IN_REGISTER(tile);
    finish_rows(sums, &tile->epilogue, tile->c, tile->c_stride, rows, vectors);
}

#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14)
#define DEFINE_TILES(rows)                                                                         \
    static void narrow_##rows(const Tile *tile) {                                                  \
        if ((rows) <= ONE_VECTOR_MR) {                                                             \
            multiply_tile(tile, rows, 1);                                                          \
        }                                                                                          \
    }                                                                                              \
    static void wide_##rows(const Tile *tile) {                                                    \
        if ((rows) <= MR) {                                                                        \
            multiply_tile(tile, rows, 2);                                                          \
        }                                                                                          \
    }
#define LIST_TILES(rows) {narrow_##rows, wide_##rows},

EACH_HEIGHT(DEFINE_TILES)

typedef void TileFunction(const Tile *tile);

static TileFunction *const tile_functions[][2] = {EACH_HEIGHT(LIST_TILES)};

/* Widths such as 24 and 40 leave half of their last vector empty, where vectors are this long. Two
 * rows then share it, which changes no bit. Such a tile has MR rows, and no finish. */
enum { HAS_SHARING_TILE = SUM_LANES == 16 && MR == 14 };

static void multiply_sharing_tile(const Tile *tile) {
    const IntVector lanes = vector_lane_numbers();
    const int64_t stride = tile->a_stride;
    Sums sums[MR / 2][3] = {0};
    const char *b = tile->b;
    const char *half = tile->half;
    const char *prefetch = tile->prefetch;
    for (int64_t tap = 0; tap < tile->tap_count; tap++) {
        Rows a = rows_at(tile->a + tile->offsets[tap] * (int64_t)sizeof(Element), stride, MR);
        for (int64_t step = tile->steps; step > 0;
             step--, b += tile->b_stride, half += tile->half_stride) {
            Sums left = sums_load(b, SUM_LANES);
            Sums right = (Sums)vector_permute(vector_load(half), lanes % (LANES / 2));
            __builtin_prefetch(prefetch, 0, 2);
            prefetch += tile->prefetch_stride;
            UNROLLED
            for (int pair = 0; pair < MR / 2; pair++) {
                Sums upper = rows_read(&a, 2 * pair);
                Sums lower = rows_read(&a, 2 * pair + 1);
                Vector both = vector_select(lanes < LANES / 2, (Vector)upper, (Vector)lower);
                sums[pair][0] = sums_step(upper, left, sums[pair][0]);
                sums[pair][1] = sums_step(lower, left, sums[pair][1]);
                sums[pair][2] = sums_step((Sums)both, right, sums[pair][2]);
            }
            rows_advance(&a, MR);
        }
    }
    UNROLLED
    for (int row = 0; row < MR; row++) {
        Vector shared = (Vector)sums[row / 2][2];
        Sum *c = tile->c + row * 2 * SUM_LANES;
        sums_store(c, sums[row / 2][row % 2], SUM_LANES);
        vector_store(c + SUM_LANES, row % 2 ? vector_permute(shared, lanes + LANES / 2) : shared);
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
    (shares ? multiply_sharing_tile : tile_functions[rows - 1][vectors - 1])(&whole);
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
            sums_store(c + row * c_stride, sums, count);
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

KERNEL_INLINE void prefetch_next(const GemmBlock *block, Tile *tile, int rows, int vectors) {
    int64_t steps = tile->steps * tile->tap_count;
    prefetcher_serve(block->prefetcher, rows * steps,
                     block->b_is_cached && vectors == 2 ? steps : 0, 1, &tile->prefetch,
                     &tile->prefetch_stride);
}

/* Splits each line into tiles of nearly equal heights, since a low one would waste its loads. */
KERNEL_INLINE void multiply_panel(const GemmBlock *block, Tile *tile, int64_t column, int columns) {
    int vectors = columns > SUM_LANES ? 2 : 1;
    int64_t lines = maximum(block->line_count, 1);
    int64_t tiles = tile->a_stride % CACHE_WAY == 0 && MR > CONFLICTING_TILE_ROWS
                        ? divide_up(block->rows, CONFLICTING_TILE_ROWS)
                    : vectors == 2 ? divide_up(block->rows, MR)
                                   : divide_up(block->rows, ONE_VECTOR_MR);
    int64_t height = block->rows / tiles;
    int64_t taller = block->rows % tiles;
    /* The tiles share the work of fetching the next panel. */
    tile->prefetch_stride =
        tile->prefetch == tile->b ? 0 : divide_up(tile->b_stride, tiles * lines);
    const GemmEpilogue *epilogue = &block->epilogue;
    tile->epilogue.bias = epilogue->bias ? (const Sum *)epilogue->bias + column : NULL;
    for (int64_t line = 0; line < lines; line++) {
        for (int64_t index = 0, row = 0; index < tiles; index++) {
            int rows = (int)height + (index < taller);
            const Element *a = block->a;
            tile->a = (const char *)(a + line * block->a_line_stride + row * block->a_stride);
            tile->c = (Sum *)block->c + line * block->c_line_stride + row * tile->c_stride + column;
            if (epilogue->addend) {
                tile->epilogue.addend = (const Sum *)epilogue->addend + column +
                                        line * epilogue->addend_line_stride +
                                        row * epilogue->addend_stride;
                prefetch_rows(tile->epilogue.addend, epilogue->addend_stride, rows);
            }
            if (block->prefetcher) {
                prefetch_next(block, tile, rows, vectors);
            }
            if (block->c_is_cold) {
                prefetch_rows(tile->c, tile->c_stride, rows);
            }
            if (columns == vectors * SUM_LANES) {
                tile_functions[rows - 1][vectors - 1](tile);
            } else {
                multiply_ragged_tile(tile, rows, columns, block->rows - row);
            }
            tile->prefetch += tile->prefetch_stride * tile->steps * tile->tap_count;
            row += rows;
        }
    }
}

/* One or two rows take several whole panels at once. Returns the number of columns done. */
KERNEL_INLINE int64_t multiply_flat(const GemmBlock *block, const Tile *tile, int64_t panel_bytes,
                                    const int rows) {
    const int panels = FLAT_TILE_PAIRS / rows;
    int64_t column = 0;
    const char *first = (const char *)block->b + block->b_row / GROUP * 2 * VECTOR_BYTES;
    for (; column + panels * 2 * SUM_LANES <= block->columns; column += panels * 2 * SUM_LANES) {
        Sums sums[FLAT_TILE_PAIRS][2] = {0};
        Sum *c = (Sum *)block->c + column;
        UNROLLED
        for (int panel = 0; panel < panels; panel++) {
            if (block->accumulates) {
                add_rows(&sums[panel * rows], c + panel * 2 * SUM_LANES, tile->c_stride, rows, 2);
            }
        }
        const char *a = block->a;
        const char *b = first + column / (2 * SUM_LANES) * panel_bytes;
        for (int64_t step = 0; step < tile->steps;
             step++, a += sizeof(Sum), b += 2 * VECTOR_BYTES) {
            UNROLLED
            for (int index = 0; index < 2 * FLAT_TILE_PAIRS; index++) {
                Sum lane;
                memcpy(&lane, a + index / 2 % rows * tile->a_stride, sizeof lane);
                Sums weights = sums_load(
                    b + index / 2 / rows * panel_bytes + index % 2 * VECTOR_BYTES, SUM_LANES);
                sums[index / 2][index % 2] =
                    sums_step(sums_splat(lane), weights, sums[index / 2][index % 2]);
            }
        }
        UNROLLED
        for (int panel = 0; panel < panels; panel++) {
            int64_t at = column + panel * 2 * SUM_LANES;
            GemmEpilogue epilogue = block->epilogue;
            epilogue.bias = epilogue.bias ? (const Sum *)epilogue.bias + at : NULL;
            epilogue.addend = epilogue.addend ? (const Sum *)epilogue.addend + at : NULL;
            finish_rows(&sums[panel * rows], &epilogue, (Sum *)block->c + at, tile->c_stride, rows,
                        2);
        }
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
           !block->b_stride && tile->a_stride % CACHE_WAY != 0;
}

static void multiply_block(const GemmBlock *block) {
    static const int64_t single_tap[] = {0};
    Tile tile;
    tile.a_stride = block->a_stride * (int64_t)sizeof(Element);
    tile.steps = block->k / GROUP;
    tile.tap_count = tile.steps == 0 ? 0 : block->offsets ? block->tap_count : 1;
    tile.offsets = block->offsets ? block->offsets : single_tap;
    tile.c_stride = block->c_stride;
    tile.accumulates = block->accumulates;
    tile.epilogue = block->epilogue;
    int64_t steps = block->b_rows ? block->b_rows / GROUP : tile.steps * tile.tap_count;
    int64_t panel_bytes = (block->b_stride ? 1 : steps) * 2 * VECTOR_BYTES;
    int64_t column = 0;
    if (!block->offsets && !block->b_stride && block->line_count <= 1) {
        column = block->rows == 1   ? multiply_flat(block, &tile, panel_bytes, 1)
                 : block->rows == 2 ? multiply_flat(block, &tile, panel_bytes, 2)
                                    : 0;
    }
    for (int columns = 0; block->rows && column < block->columns; column += columns) {
        const int64_t first = column / (2 * SUM_LANES) * (2 * SUM_LANES); /* of the panel */
        const int64_t left = block->columns - column;
        const char *panel = (const char *)block->b + first / (2 * SUM_LANES) * panel_bytes;
        columns =
            ends_in_half(block, &tile, left, 2) ? SUM_LANES : (int)minimum(left, 2 * SUM_LANES);
        tile.b_stride = block->b_stride ? block->b_stride * (int64_t)sizeof(Sum)
                        : block->columns - first > SUM_LANES ? 2 * VECTOR_BYTES
                                                             : VECTOR_BYTES;
        tile.b = panel + block->b_row / GROUP * tile.b_stride + (column - first) * sizeof(Sum);
        tile.half = NULL;
        if (ends_in_half(block, &tile, left, 1)) {
            /* It is either in this panel, or is the narrow one that follows. */
            tile.half_stride = column == first ? 2 * VECTOR_BYTES : VECTOR_BYTES;
            tile.half = panel + (column == first ? VECTOR_BYTES : panel_bytes) +
                        block->b_row / GROUP * tile.half_stride;
        }
        tile.prefetch = block->b_stride                     ? tile.b
                        : column + columns < block->columns ? tile.b + panel_bytes
                        : block->b_upcoming                 ? block->b_upcoming
                                                            : tile.b;
        multiply_panel(block, &tile, column, columns);
    }
}
