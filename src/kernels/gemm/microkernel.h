/* The microkernel of the plain formats, for any kind of number. This file cuts a block into the
 * register tiles of tile.h. The including file defines:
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
#include "kernels/gemm/ragged_tile.h"
#include "kernels/gemm/tile.h"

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
