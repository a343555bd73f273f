/* The tiles of a paired product, and the plain products that stand in for them. */
#include "kernels/gemm/paired/paired.h"
#include "kernels/gemm/rows.h"

#if defined(KERNELS_AVX512)

extern const GemmKernel KERNEL_NAME(gemm_float32);

enum {
    /* In each step of three rows of B: enough for two tiles to fetch the whole of the next panel.
     */
    PREFETCHED_LINES = 3,
    /* A plain product keeps MR rows of so many sums on the stack. */
    PLAIN_COLUMNS = 16 * PANEL,
};

/* Up to MR packed rows, by one panel. C and the addend start at that panel's column of row 0. */
typedef struct Tile {
    const float *a, *b, *addend;
    float *c;
    int64_t pitch, k, paired;
    int64_t c_stride, c_line_stride, addend_stride, addend_line_stride;
    const char *prefetch;
    int64_t prefetch_stride;
    int rows, last_count; /* the rows that are stored, and the columns of the last vector */
    bool accumulates, clamps;
    Vector corrections[2], scales[2], biases[2], low, high;
} Tile;

KERNEL_INLINE float *row_of_c(const Tile *tile, const RowTerms *terms) {
    return tile->c + terms->line * tile->c_line_stride + terms->row * tile->c_stride;
}

KERNEL_INLINE const float *row_of_addend(const Tile *tile, const RowTerms *terms) {
    return tile->addend + terms->line * tile->addend_line_stride + terms->row * tile->addend_stride;
}

KERNEL_INLINE Rows rows_of(const Tile *tile, int64_t place) {
    return rows_at(tile->a + place, tile->pitch * (int64_t)sizeof(float), MR);
}

KERNEL_INLINE Vector rows_read(const Rows *rows, int row, int ahead) {
    return vector_in_register(vector_splat(((const float *)rows_place(rows, row))[ahead]));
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
    rows_advance(a, 2 * sizeof(float), MR);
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
    rows_advance(a, sizeof(float), MR);
}

KERNEL_INLINE void store_row(const Tile *tile, const RowTerms *terms, Vector *sums,
                             const int vectors) {
    const int counts[] = {vectors == 2 ? LANES : tile->last_count, tile->last_count};
    float *c = row_of_c(tile, terms);
    UNROLLED
    for (int vector = 0; vector < vectors; vector++) {
        sums[vector] = vector_multiply_add(sums[vector] * tile->scales[vector],
                                           vector_splat(terms->scale), tile->biases[vector]);
    }
    if (tile->accumulates) {
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            sums[vector] += vector_load_first(c + vector * LANES, counts[vector]);
        }
    }
    if (tile->addend) {
        const float *addend = row_of_addend(tile, terms);
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            sums[vector] += vector_load_first(addend + vector * LANES, counts[vector]);
        }
    }
    UNROLLED
    for (int vector = 0; vector < vectors; vector++) {
        Vector result =
            tile->clamps ? vector_clamp_between(sums[vector], tile->low, tile->high) : sums[vector];
        vector_store_first(c + vector * LANES, result, counts[vector]);
    }
}

KERNEL_INLINE void multiply_tile(const Tile *tile, const int height, const int vectors) {
    Vector sums[MR][2];
    UNROLLED
    for (int index = 0; index < height * vectors; index++) {
        sums[index / vectors][index % vectors] =
            tile->corrections[index % vectors] +
            terms_of(tile->a + index / vectors * tile->pitch, tile->pitch)->correction;
    }
    Rows pairs = rows_of(tile, 0);
    Rows singles = rows_of(tile, tile->paired);
    const float *pair_weights = tile->b;
    const float *single_weights = tile->b + tile->paired * vectors * LANES;
    const float *const pairs_end = single_weights;
    const char *prefetch = tile->prefetch;
    const int64_t prefetch_stride = tile->prefetch_stride;
    for (; pair_weights != pairs_end; prefetch += prefetch_stride) {
        UNROLLED
        for (int line = 0; line < PREFETCHED_LINES; line++) {
            __builtin_prefetch(prefetch + line * CACHE_LINE, 0, 2);
        }
        add_pair(sums, &pairs, &pair_weights, height, vectors);
        add_single(sums, &singles, &single_weights, height, vectors);
    }
    while (single_weights != tile->b + tile->k * vectors * LANES) {
        add_single(sums, &singles, &single_weights, height, vectors);
    }
    KEEP_IN_REGISTER(tile);
    /* A copy, which the stores cannot be suspected of changing. */
    const Tile own = *tile;
    UNROLLED
    for (int row = 0; row < height; row++) {
        if (__builtin_expect(row < own.rows, true)) {
            store_row(&own, terms_of(own.a + row * own.pitch, own.pitch), sums[row], vectors);
        }
    }
}

static void tall_single(const Tile *tile) { multiply_tile(tile, MR, 1); }
static void tall_double(const Tile *tile) { multiply_tile(tile, MR, 2); }
static void low_single(const Tile *tile) { multiply_tile(tile, MR - 1, 1); }
static void low_double(const Tile *tile) { multiply_tile(tile, MR - 1, 2); }
static void lowest_double(const Tile *tile) { multiply_tile(tile, MR - 2, 2); }

static void (*const tile_functions[][2])(const Tile *tile) = {
    {tall_single, tall_double}, {low_single, low_double}, {low_single, lowest_double}};

/* `column` counts within the block. */
KERNEL_INLINE void aim_at_columns(Tile *tile, const GemmBlock *block, const Slice *slice,
                                  int64_t column) {
    const float *bias = block->epilogue.bias;
    const float *addend = block->epilogue.addend;
    const float *corrections = slice->corrections + block->b_column;
    const float *scales = slice->profile.scales + block->b_column;
    tile->c = (float *)block->c + column;
    tile->addend = addend ? addend + column : NULL;
    UNROLLED
    for (int vector = 0; vector < 2; vector++) {
        int count = (int)clamp(block->columns - column - vector * LANES, 0, LANES);
        int64_t first = column + (count ? vector * LANES : 0);
        tile->last_count = count ? count : tile->last_count;
        /* Those of the next panel are as far away as its weights. */
        __builtin_prefetch(corrections + first + PANEL);
        __builtin_prefetch(scales + first + PANEL);
        __builtin_prefetch((bias ? bias : scales) + first + PANEL);
        tile->corrections[vector] = vector_load(corrections + first);
        tile->scales[vector] = vector_load(scales + first);
        tile->biases[vector] = bias ? vector_load_first(bias + first, count) : (Vector){0};
    }
}

KERNEL_INLINE void prefetch_results(const Tile *tile, bool c_is_cold) {
    for (int row = 0; (tile->addend || c_is_cold) && row < tile->rows; row++) {
        const RowTerms *terms = terms_of(tile->a + row * tile->pitch, tile->pitch);
        const float *first = tile->addend ? row_of_addend(tile, terms) : row_of_c(tile, terms);
        const float *second = c_is_cold ? row_of_c(tile, terms) : first;
        __builtin_prefetch(first);
        __builtin_prefetch(first + LANES);
        __builtin_prefetch(second);
        __builtin_prefetch(second + LANES);
    }
}

/* Splits the rows into tiles of nearly equal heights, which share the prefetching of `upcoming`. */
static void multiply_in_pairs(const GemmBlock *block, Tile *tile, const float *rows, int64_t count,
                              bool is_double, const void *upcoming) {
    const int64_t tiles = divide_up(count, MR);
    const int64_t height = count / tiles;
    const int64_t taller = count % tiles;
    const int64_t steps = tile->k / 3;
    tile->prefetch = upcoming ? upcoming : (const void *)tile->b;
    tile->prefetch_stride = upcoming ? divide_up(3 * PANEL * sizeof(float), tiles) : 0;
    tile->a = rows;
    for (int64_t index = 0; index < tiles; index++, tile->a += tile->rows * tile->pitch) {
        tile->rows = (int)height + (index < taller);
        prefetch_results(tile, block->c_is_cold);
        if (block->prefetcher) {
            prefetcher_serve(block->prefetcher, tile->rows * tile->k,
                             block->b_is_cached ? steps : 0, PREFETCHED_LINES, &tile->prefetch,
                             &tile->prefetch_stride);
        }
        tile_functions[minimum(MR - tile->rows, 2)][is_double](tile);
        tile->prefetch += tile->prefetch_stride * steps;
    }
}

/* The rows that were set aside, by the plain kernel. `plain` has them, and the columns of B that
 * start at the block's `first`. */
static void multiply_plainly(const GemmBlock *block, const Slice *slice, Tile *tile,
                             GemmBlock plain, int64_t first) {
    Vector sums[MR][PLAIN_COLUMNS / LANES];
    plain.c = sums;
    plain.c_stride = PLAIN_COLUMNS;
    for (int64_t left = plain.rows; left > 0; left -= MR) {
        const float *rows = plain.a;
        plain.rows = minimum(left, MR);
        KERNEL_NAME(gemm_float32).multiply(&plain);
        for (int64_t column = 0; column < plain.columns; column += LANES) {
            aim_at_columns(tile, block, slice, first + column);
            tile->last_count = (int)minimum(plain.columns - column, LANES);
            for (int64_t row = 0; row < plain.rows; row++) {
                Vector sum = vector_load_first(&sums[row][column / LANES], tile->last_count);
                store_row(tile, terms_of(rows + row * tile->pitch, tile->pitch), &sum, 1);
            }
        }
        plain.a = rows + plain.rows * tile->pitch;
    }
}

/* Widens and scales one panel of 16-bit weights into the block's scratch. */
static void widen(const GemmBlock *block, const Slice *slice, int64_t column) {
    const int64_t width = panel_width(block->b_columns, column, LANES);
    const float *scales = slice->profile.scales + column;
    const Vector by_column[] = {power_inverse(vector_load(scales)),
                                power_inverse(vector_load(scales + width - LANES))};
    float by_row[MAX_SLICE_K];
    for (int64_t row = 0; row < slice->k; row += LANES) {
        vector_store(by_row + row, power_inverse(vector_load(slice->profile.factors + row)));
    }
    FOR_HALF_TYPE(half_type(block->b), widen_panel, block->scratch,
                  half_panels(block->b) +
                      panel_offset(block->b_rows, block->b_columns, LANES, slice->first, column),
                  slice->k, width, by_row, by_column);
}

/* The weights that are needed after those of the panel at the block's `column`, or NULL. */
static const void *find_upcoming(const GemmBlock *block, const Slice *slice, int64_t column,
                                 bool is_half) {
    const GemmBlock own = {0,
                           block->columns,
                           slice->k,
                           .b_rows = block->b_rows,
                           .b_columns = block->b_columns,
                           .b_row = slice->first,
                           .b_column = block->b_column};
    const int64_t offset = column + PANEL < block->columns
                               ? panel_offset(own.b_rows, own.b_columns, LANES, own.b_row,
                                              own.b_column + column + PANEL)
                               : panel_offset_after(&own, LANES);
    if (offset < 0) {
        return NULL;
    }
    return is_half ? (const void *)(half_panels(block->b) + offset)
                   : (const float *)block->b + offset;
}

static void start_tile(Tile *tile, const GemmBlock *block, int64_t k) {
    const GemmEpilogue *epilogue = &block->epilogue;
    tile->last_count = 0;
    tile->pitch = row_pitch(k);
    tile->k = k;
    tile->paired = paired_rows(k);
    tile->accumulates = block->accumulates;
    tile->c_stride = block->c_stride;
    tile->c_line_stride = block->c_line_stride;
    tile->addend_stride = epilogue->addend_stride;
    tile->addend_line_stride = epilogue->addend_line_stride;
    tile->clamps = epilogue->clamps;
    tile->low = vector_splat(epilogue->low);
    tile->high = vector_splat(epilogue->high);
}

void KERNEL_NAME(paired_multiply)(const GemmBlock *block, const Slice *slice, const float *packed,
                                  bool is_half) {
    Tile tile;
    start_tile(&tile, block, slice->k);
    const float *rows = packed + LANES;
    const int64_t kept = *(const int64_t *)packed;
    /* A few plain rows need several panels at once to keep the multipliers busy. */
    const int64_t step = kept || is_half ? PANEL : PLAIN_COLUMNS;
    for (int64_t column = 0; column < block->columns; column += step) {
        const int64_t own = block->b_column + column;
        GemmBlock plain = {block_rows(block) - kept,
                           minimum(block->columns - column, step),
                           slice->k,
                           rows + (kept + MR) * tile.pitch,
                           tile.pitch,
                           .b = block->scratch};
        if (is_half) {
            widen(block, slice, own);
            tile.b = block->scratch;
        } else {
            plain.b = block->b;
            plain.b_rows = block->b_rows;
            plain.b_row = slice->first;
            plain.b_column = own;
            tile.b = (const float *)block->b +
                     panel_offset(block->b_rows, block->b_columns, LANES, slice->first, own);
        }
        plain.b_upcoming = find_upcoming(block, slice, column + step - PANEL, is_half);
        if (kept) {
            aim_at_columns(&tile, block, slice, column);
            multiply_in_pairs(block, &tile, rows, kept, plain.columns > LANES, plain.b_upcoming);
        }
        multiply_plainly(block, slice, &tile, plain, column);
    }
}

#endif
