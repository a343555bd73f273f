/* The tiles of a paired product, and the plain products that stand in for them. */
#include <math.h>

#include "kernels/gemm/paired/parts.h"

#if defined(KERNELS_AVX512)

extern const GemmKernel KERNEL_NAME(gemm_float32);

enum {
    ROWS_PER_POINTER = 4,
    /* In each step of three rows of B: enough for two tiles to fetch the whole of the next panel.
     */
    FETCHED_LINES = 3,
    /* The sums that a plain product keeps on the stack. */
    PLAIN_ROWS = 8,
    PLAIN_COLUMNS = 16 * PANEL,
};

/* Up to MR rows of one panel. */
typedef struct Tile {
    const float *a, *b, *addend;
    float *c;
    int64_t pitch, k, paired, c_stride, addend_stride;
    const char *prefetch;
    int64_t prefetch_stride;
    int rows, last_count; /* the rows that are stored, and the columns of the last vector */
    bool accumulates, clamps;
    Vector corrections[2], scales[2], biases[2], low, high;
} Tile;

/* One place in each row of A. */
typedef struct Rows {
    const char *pointers[(MR + ROWS_PER_POINTER - 1) / ROWS_PER_POINTER];
    int64_t stride;
} Rows;

KERNEL_INLINE Rows rows_at(const Tile *tile, int64_t place) {
    Rows rows = {.stride = tile->pitch * (int64_t)sizeof(float)};
    UNROLLED
    for (int row = 0; row < MR; row += ROWS_PER_POINTER) {
        rows.pointers[row / ROWS_PER_POINTER] = (const char *)(tile->a + place) + row * rows.stride;
    }
    return rows;
}

KERNEL_INLINE Vector rows_read(const Rows *rows, int row, int ahead) {
    const char *first =
        rows->pointers[row / ROWS_PER_POINTER] + row % ROWS_PER_POINTER * rows->stride;
    return vector_in_register(vector_splat(((const float *)first)[ahead]));
}

KERNEL_INLINE void rows_advance(Rows *rows, int count) {
    UNROLLED
    for (int row = 0; row < MR; row += ROWS_PER_POINTER) {
        rows->pointers[row / ROWS_PER_POINTER] += count * sizeof(float);
        KEEP_IN_REGISTER(rows->pointers[row / ROWS_PER_POINTER]);
    }
}

KERNEL_INLINE void add_pair(Vector sums[][2], Rows *a, const float **b, const int height,
                            const int vectors) {
    Vector weights[2][2];
    UNROLLED
    for (int index = 0; index < 2 * vectors; index++, *b += LANES) {
        weights[index / vectors][index % vectors] = vector_in_register(vector_load(*b));
    }
    UNROLLED
    for (int row = 0; row < height; row++) {
        Vector first = rows_read(a, row, 0);
        Vector second = rows_read(a, row, 1);
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            sums[row][vector] = vector_multiply_add(first + weights[1][vector],
                                                    second + weights[0][vector], sums[row][vector]);
        }
    }
    rows_advance(a, 2);
}

KERNEL_INLINE void add_single(Vector sums[][2], Rows *a, const float **b, const int height,
                              const int vectors) {
    Vector weights[2];
    UNROLLED
    for (int vector = 0; vector < vectors; vector++, *b += LANES) {
        weights[vector] = vector_in_register(vector_load(*b));
    }
    UNROLLED
    for (int row = 0; row < height; row++) {
        Vector input = rows_read(a, row, 0);
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            sums[row][vector] = vector_multiply_add(input, weights[vector], sums[row][vector]);
        }
    }
    rows_advance(a, 1);
}

KERNEL_INLINE void finish_tile(const Tile *tile, Vector sums[][2], const int height,
                               const int vectors) {
    /* A copy, which the stores cannot be suspected of changing. */
    const Tile own = *tile;
    const int counts[] = {vectors == 2 ? LANES : own.last_count, own.last_count};
    const float *end = own.a + own.pitch;
    const float *addend = own.addend;
    float *c = own.c;
    UNROLLED
    for (int row = 0; row < height; row++, end += own.pitch, c += own.c_stride) {
        if (__builtin_expect(row >= own.rows, false)) {
            continue; /* Clang cannot unroll a break */
        }
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            sums[row][vector] =
                vector_multiply_add(sums[row][vector] * own.scales[vector],
                                    vector_splat(end[ROW_SCALE]), own.biases[vector]);
        }
        if (own.accumulates) {
            UNROLLED
            for (int vector = 0; vector < vectors; vector++) {
                sums[row][vector] += vector_load_first(c + vector * LANES, counts[vector]);
            }
        }
        if (addend) {
            UNROLLED
            for (int vector = 0; vector < vectors; vector++) {
                sums[row][vector] += vector_load_first(addend + vector * LANES, counts[vector]);
            }
            addend += own.addend_stride;
        }
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            if (own.clamps) {
                sums[row][vector] = vector_clamp_between(sums[row][vector], own.low, own.high);
            }
        }
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            vector_store_first(c + vector * LANES, sums[row][vector], counts[vector]);
        }
    }
}

KERNEL_INLINE void multiply_tile(const Tile *tile, const int height, const int vectors) {
    Vector sums[MR][2];
    UNROLLED
    for (int index = 0; index < height * vectors; index++) {
        sums[index / vectors][index % vectors] =
            tile->corrections[index % vectors] +
            tile->a[(index / vectors + 1) * tile->pitch + ROW_CORRECTION];
    }
    Rows pairs = rows_at(tile, 0);
    Rows singles = rows_at(tile, tile->paired);
    const float *pair_weights = tile->b;
    const float *single_weights = tile->b + tile->paired * vectors * LANES;
    const float *const pairs_end = single_weights;
    const char *prefetch = tile->prefetch;
    const int64_t prefetch_stride = tile->prefetch_stride;
    for (; pair_weights != pairs_end; prefetch += prefetch_stride) {
        UNROLLED
        for (int line = 0; line < FETCHED_LINES; line++) {
            __builtin_prefetch(prefetch + line * CACHE_LINE, 0, 2);
        }
        add_pair(sums, &pairs, &pair_weights, height, vectors);
        add_single(sums, &singles, &single_weights, height, vectors);
    }
    while (single_weights != tile->b + tile->k * vectors * LANES) {
        add_single(sums, &singles, &single_weights, height, vectors);
    }
    KEEP_IN_REGISTER(tile);
    finish_tile(tile, sums, height, vectors);
}

static void tall_narrow(const Tile *tile) { multiply_tile(tile, MR, 1); }
static void tall_wide(const Tile *tile) { multiply_tile(tile, MR, 2); }
static void low_narrow(const Tile *tile) { multiply_tile(tile, MR - 1, 1); }
static void low_wide(const Tile *tile) { multiply_tile(tile, MR - 1, 2); }
static void lowest_wide(const Tile *tile) { multiply_tile(tile, MR - 2, 2); }

static void (*const tile_functions[][2])(const Tile *tile) = {
    {tall_narrow, tall_wide}, {low_narrow, low_wide}, {low_narrow, lowest_wide}};

KERNEL_INLINE void aim_at_columns(Tile *tile, const GemmBlock *block, const PairedScales *scales,
                                  int64_t column) {
    const float *bias = block->epilogue.bias;
    tile->b = (const float *)block->b + column * block->k;
    UNROLLED
    for (int vector = 0; vector < 2; vector++) {
        int count = (int)clamp(block->columns - column - vector * LANES, 0, LANES);
        int64_t first = column + (count ? vector * LANES : 0);
        tile->last_count = count ? count : tile->last_count;
        /* Those of the next panel are as far away as its weights. */
        __builtin_prefetch(scales->corrections + first + PANEL);
        __builtin_prefetch(scales->scales + first + PANEL);
        __builtin_prefetch((bias ? bias : scales->scales) + first + PANEL);
        tile->corrections[vector] = vector_load(scales->corrections + first);
        tile->scales[vector] = vector_load(scales->scales + first);
        tile->biases[vector] = bias ? vector_load_first(bias + first, count) : (Vector){0};
    }
}

KERNEL_INLINE void aim_at_row(Tile *tile, const GemmBlock *block, int64_t line, int64_t row,
                              int64_t column) {
    const GemmEpilogue *epilogue = &block->epilogue;
    tile->a = (const float *)block->a + (line * block->rows + row) * tile->pitch;
    tile->c = (float *)block->c + line * block->c_line_stride + row * block->c_stride + column;
    tile->addend = epilogue->addend
                       ? (const float *)epilogue->addend + line * epilogue->addend_line_stride +
                             row * epilogue->addend_stride + column
                       : NULL;
}

KERNEL_INLINE void prefetch_rows(const float *first, int64_t stride, int rows) {
    for (int row = 0; row < rows; row++) {
        __builtin_prefetch(first + row * stride);
        __builtin_prefetch(first + row * stride + LANES);
    }
}

/* Splits each line into tiles of nearly equal heights. */
static void multiply_panel(const GemmBlock *block, Tile *tile, int64_t column) {
    const int64_t tiles = divide_up(block->rows, MR);
    const int64_t height = block->rows / tiles;
    const int64_t taller = block->rows % tiles;
    const int64_t steps = block->k / 3;
    /* The tiles share the work of fetching the next panel. */
    tile->prefetch = column + PANEL < block->columns ? (const char *)(tile->b + PANEL * block->k)
                                                     : block->b_upcoming;
    tile->prefetch_stride =
        tile->prefetch ? divide_up(3 * PANEL * sizeof(float), tiles * block->line_count) : 0;
    tile->prefetch = tile->prefetch ? tile->prefetch : (const char *)tile->b;
    for (int64_t line = 0; line < block->line_count; line++) {
        for (int64_t index = 0, row = 0; index < tiles; index++, row += tile->rows) {
            tile->rows = (int)height + (index < taller);
            aim_at_row(tile, block, line, row, column);
            if (tile->addend) {
                prefetch_rows(tile->addend, tile->addend_stride, tile->rows);
            }
            if (block->c_is_cold) {
                prefetch_rows(tile->c, tile->c_stride, tile->rows);
            }
            if (block->prefetcher) {
                prefetcher_serve(block->prefetcher, tile->rows * block->k,
                                 block->b_is_cached ? steps : 0, FETCHED_LINES, &tile->prefetch,
                                 &tile->prefetch_stride);
            }
            tile_functions[minimum(MR - tile->rows, 2)][column + LANES < block->columns](tile);
            tile->prefetch += tile->prefetch_stride * steps;
        }
    }
}

static void multiply_in_pairs(const GemmBlock *block, const PairedScales *scales, Tile *tile) {
    for (int64_t column = 0; column < block->columns; column += PANEL) {
        aim_at_columns(tile, block, scales, column);
        multiply_panel(block, tile, column);
    }
}

/* A line of at most PLAIN_ROWS, by the ordinary microkernel. */
static void multiply_plainly(const GemmBlock *block, const PairedScales *scales, Tile *tile) {
    Vector sums[PLAIN_ROWS][PLAIN_COLUMNS / LANES];
    tile->rows = 1;
    for (int64_t first = 0; first < block->columns; first += PLAIN_COLUMNS) {
        int64_t columns = minimum(block->columns - first, PLAIN_COLUMNS);
        const float *b = (const float *)block->b + first * block->k;
        KERNEL_NAME(gemm_float32)
            .multiply(&(GemmBlock){block->rows, columns, block->k, block->a, tile->pitch, .b = b,
                                   .b_upcoming = first + columns < block->columns
                                                     ? b + columns * block->k
                                                     : block->b_upcoming,
                                   .c = sums, .c_stride = PLAIN_COLUMNS});
        for (int64_t column = 0; column < columns; column += LANES) {
            aim_at_columns(tile, block, scales, first + column);
            tile->last_count = (int)minimum(columns - column, LANES);
            for (int64_t row = 0; row < block->rows; row++) {
                aim_at_row(tile, block, 0, row, first + column);
                Vector sum = vector_load_first(&sums[row][column / LANES], tile->last_count);
                finish_tile(tile, (Vector[][2]){{sum}}, 1, 1);
            }
        }
    }
}

/* How many staged rows from `first` on, up to `most`, are finite; or are not. */
static int64_t count_alike(const float *first, int64_t pitch, int64_t most, bool finite) {
    int64_t count = 0;
    while (count < most && !isnan(first[(count + 1) * pitch + ROW_CORRECTION]) == finite) {
        count++;
    }
    return count;
}

/* Takes a line in runs of rows that can be paired, and of those that cannot. */
static void multiply_runs(const GemmBlock *block, const PairedScales *scales, Tile *tile,
                          int64_t line, bool plainly) {
    GemmBlock run = *block;
    run.line_count = 1;
    for (int64_t row = 0; row < block->rows; row += run.rows) {
        aim_at_row(tile, block, line, row, 0);
        run.a = tile->a;
        run.c = tile->c;
        run.epilogue.addend = tile->addend;
        run.rows = plainly ? 0 : count_alike(run.a, tile->pitch, block->rows - row, true);
        if (run.rows) {
            multiply_in_pairs(&run, scales, tile);
            continue;
        }
        int64_t most = minimum(block->rows - row, PLAIN_ROWS);
        run.rows = plainly ? most : count_alike(run.a, tile->pitch, most, false);
        multiply_plainly(&run, scales, tile);
    }
}

static void multiply(const GemmBlock *original, const PairedScales *scales, bool plainly) {
    GemmBlock block = *original;
    const GemmEpilogue *epilogue = &block.epilogue;
    block.line_count = maximum(block.line_count, 1);
    if (block.c_line_stride == block.rows * block.c_stride &&
        epilogue->addend_line_stride == block.rows * epilogue->addend_stride) {
        block.rows *= block.line_count;
        block.line_count = 1;
    }
    Tile tile;
    tile.last_count = 0;
    tile.pitch = paired_pitch(block.k);
    tile.k = block.k;
    tile.accumulates = block.accumulates;
    tile.c_stride = block.c_stride;
    tile.addend_stride = epilogue->addend_stride;
    tile.paired = paired_depth(block.k);
    tile.clamps = epilogue->clamps;
    tile.low = vector_splat(epilogue->low);
    tile.high = vector_splat(epilogue->high);
    int64_t rows = block.line_count * block.rows;
    if (!plainly && count_alike(block.a, tile.pitch, rows, true) == rows) {
        multiply_in_pairs(&block, scales, &tile);
        return;
    }
    for (int64_t line = 0; line < block.line_count; line++) {
        multiply_runs(&block, scales, &tile, line, plainly);
    }
}

const PairedKernels KERNEL_NAME(paired_kernels) = {MR, KERNEL_NAME(paired_balance),
                                                   KERNEL_NAME(paired_stage), multiply};

#else

const PairedKernels KERNEL_NAME(paired_kernels) = {0};

#endif
