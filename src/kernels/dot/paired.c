/* The three parts of a paired product: balancing B, staging A, and the tiles. */
#include "kernels/dot/paired.h"

#include <math.h>

#include "kernels/vector/lanes.h"

#if defined(KERNELS_AVX512)

extern const DotKernel KERNEL_NAME(dot_float32);

enum {
    PANEL = 2 * LANES,
    TILE_ROWS = 8,
    ROW_LANES = LANES / TILE_ROWS,
    ROWS_PER_POINTER = 4,
    /* In each step of three rows of B: enough for two tiles to fetch the whole of the next panel.
     */
    FETCHED_LINES = 3,
    /* B is measured in bands this deep, which are read in the order of memory. */
    BAND_ROWS = 32,
    /* Of the weights, one in so many may be negligible: of a row's or a column's, and of all. */
    LINE_TOLERANCE = 4,
    MATRIX_TOLERANCE = 16,
    /* The sums that a plain product keeps on the stack. */
    PLAIN_ROWS = 4,
    PLAIN_COLUMNS = 16 * PANEL,
    /* Where a staged row's terms are, from its end. */
    ROW_CORRECTION = -2,
    ROW_SCALE = -1,
};

/* The first so many rows of B are in pairs. */
KERNEL_INLINE int64_t paired_depth(int64_t depth) { return depth / 3 * 2; }

KERNEL_INLINE Vector power_below(Vector x) { return (Vector)((BitsVector)x & 0x7f800000); }

/* Of a power of two. That of 0 is finite. */
KERNEL_INLINE Vector power_inverse(Vector x) { return (Vector)((254U << 23) - (BitsVector)x); }

/* ---- B --------------------------------------------------------------------------------------- */

/* The power of two nearest to the root mean square of normal numbers with that mean magnitude. */
KERNEL_INLINE Vector typical_size(Vector total, int64_t count) {
    Vector mean = total * (1.77F / (float)count);
    return vector_select(total == 0, total, power_below(vector_at_least(mean, 0x1p-60F)));
}

KERNEL_INLINE Vector magnitude_of(Vector x) { return (Vector)((IntVector)x & INT32_MAX); }

/* One vector of columns of a packed matrix. */
typedef struct Strip {
    float *first;
    int64_t stride;
} Strip;

KERNEL_INLINE Strip strip_at(float *packed, int64_t depth, int64_t columns, int64_t column) {
    int64_t panel = column / PANEL * PANEL;
    return (Strip){packed + panel * depth + column - panel,
                   columns - panel > LANES ? PANEL : LANES};
}

static bool measure_columns(float *packed, int64_t depth, int64_t columns, float *scales) {
    Vector fractions = {0};
    for (int64_t column = 0; column < columns; column += LANES) {
        Strip strip = strip_at(packed, depth, columns, column);
        Vector total = {0};
        for (int64_t row = 0; row < depth; row++) {
            Vector size = magnitude_of(vector_load(strip.first + row * strip.stride));
            total += size;
            fractions += magnitude_of(size - vector_round(size));
        }
        if (mask_any(~(total < 0x1p50F))) {
            return false;
        }
        vector_store(scales + column, typical_size(total, depth));
    }
    return mask_any(fractions > 0);
}

/* Finds the sizes of `count` rows. Then counts the weights that are far below the size of their row
 * and column, by column in scales->corrections. False if a row has too many. */
static bool measure_band(float *packed, int64_t depth, int64_t columns, const PairedScales *scales,
                         int64_t first, int count) {
    Vector totals[BAND_ROWS] = {0};
    for (int64_t column = 0; column < columns; column += LANES) {
        Strip strip = strip_at(packed, depth, columns, column);
        Vector inverse = power_inverse(vector_load(scales->scales + column));
        for (int row = 0; row < count; row++) {
            Vector weights = vector_load(strip.first + (first + row) * strip.stride);
            totals[row] = vector_multiply_add(magnitude_of(weights), inverse, totals[row]);
        }
    }
    float *factors = scales->factors + first;
    for (int row = 0; row < count; row++) {
        factors[row] = typical_size(vector_sum_lanes(totals[row]), columns)[0];
        totals[row] = (Vector){0};
    }
    for (int64_t column = 0; column < columns; column += LANES) {
        Strip strip = strip_at(packed, depth, columns, column);
        Vector bound = vector_load(scales->scales + column) * 0x1p-8F;
        Vector total = first ? vector_load(scales->corrections + column) : (Vector){0};
        for (int row = 0; row < count; row++) {
            Vector weights = vector_load(strip.first + (first + row) * strip.stride);
            Vector negligible = vector_select(magnitude_of(weights) < bound * factors[row],
                                              vector_splat(1), (Vector){0});
            total += negligible;
            totals[row] += negligible;
        }
        vector_store(scales->corrections + column, total);
    }
    bool dense = true;
    for (int row = 0; row < count; row++) {
        dense &= vector_sum_lanes(totals[row])[0] * LINE_TOLERANCE <= (float)columns;
    }
    return dense;
}

/* Returns the largest factor, or 0 if too many weights are negligible. Every other pair has a
 * negative factor, so that the corrections of positive inputs cancel instead of growing with the
 * depth. */
static float measure_rows(float *packed, int64_t depth, int64_t columns,
                          const PairedScales *scales) {
    for (int64_t first = 0; first < depth; first += BAND_ROWS) {
        int count = (int)minimum(depth - first, BAND_ROWS);
        if (!measure_band(packed, depth, columns, scales, first, count)) {
            return 0;
        }
    }
    int64_t negligible = 0;
    for (int64_t column = 0; depth && column < columns; column++) {
        int64_t count = (int64_t)scales->corrections[column];
        if (count * LINE_TOLERANCE > depth) {
            return 0;
        }
        negligible += count;
    }
    float largest = 0;
    for (int64_t row = 0; row < depth; row++) {
        largest = scales->factors[row] > largest ? scales->factors[row] : largest;
        scales->factors[row] *= row % 4 == 3 ? -1 : 1;
    }
    return negligible * MATRIX_TOLERANCE <= depth * columns ? largest : 0;
}

static bool balance(float *packed, int64_t depth, int64_t columns, const PairedScales *scales) {
    bool suits = measure_columns(packed, depth, columns, scales->scales);
    float largest = suits ? measure_rows(packed, depth, columns, scales) : 0;
    if (largest == 0) {
        return false;
    }
    for (int64_t column = 0; column < columns; column += LANES) {
        Strip strip = strip_at(packed, depth, columns, column);
        Vector scale = vector_load(scales->scales + column);
        Vector correction = {0};
        Vector previous = {0};
        for (int64_t row = 0; row < depth; row++) {
            float *place = strip.first + row * strip.stride;
            Vector weights = vector_load(place) * power_inverse(scale) *
                             power_inverse(vector_splat(scales->factors[row]));
            vector_store(place, weights);
            if (row % 2 == 1 && row < paired_depth(depth)) {
                correction = vector_multiply_add(-previous, weights, correction);
            }
            previous = weights;
        }
        vector_store(scales->corrections + column, correction);
        vector_store(scales->scales + column, scale * largest);
    }
    /* With no factor above 1, staging cannot overflow. */
    for (int64_t row = 0; row < depth; row++) {
        scales->factors[row] /= largest;
    }
    return true;
}

/* ---- A --------------------------------------------------------------------------------------- */

/* Rows are staged TILE_ROWS at a time. The sum of each one's lanes ends in ROW_LANES of one vector.
 */
KERNEL_INLINE Vector sum_each(Vector *rows) {
    IntVector evens = 2 * vector_lane_numbers();
    UNROLLED
    for (int merge = 0; merge < TILE_ROWS - 1; merge++) {
        Vector left = rows[2 * merge % TILE_ROWS];
        Vector right = rows[(2 * merge + 1) % TILE_ROWS];
        rows[merge] =
            vector_permute_two(left, right, evens) + vector_permute_two(left, right, evens + 1);
    }
    return rows[TILE_ROWS - 2] + vector_swap_lanes(rows[TILE_ROWS - 2], 1);
}

KERNEL_INLINE void gather_vectors(Vector *squares, float *to, int64_t pitch,
                                  const float *const *rows, int64_t offset, const float *factors,
                                  int count) {
    Vector factor = vector_load_first(factors, count);
    UNROLLED
    for (int row = 0; row < TILE_ROWS; row++) {
        Vector x = vector_load_first(rows[row] + offset, count) * factor;
        vector_store(to, x);
        squares[row] = vector_multiply_add(x, x, squares[row]);
        to += pitch;
        KEEP_IN_REGISTER(to);
    }
}

/* Returns the sums of the squares. A row's last vector is filled up with zeros. */
KERNEL_INLINE Vector gather_rows(const DotBlock *block, const float *const *rows,
                                 const float *factors, float *to, int64_t pitch) {
    const int64_t depth = block->depth;
    Vector squares[TILE_ROWS] = {0};
    for (int64_t tap = 0; tap < block->tap_count; tap++, factors += depth, to += depth) {
        const int64_t offset = block->offsets[tap];
        int64_t done = 0;
        for (; done + LANES <= depth; done += LANES) {
            gather_vectors(squares, to + done, pitch, rows, offset + done, factors + done, LANES);
        }
        if (done < depth) {
            gather_vectors(squares, to + done, pitch, rows, offset + done, factors + done,
                           (int)(depth - done));
        }
    }
    return sum_each(squares);
}

/* What is known of the rows that are being staged, in ROW_LANES for each. */
typedef struct RowTerms {
    Vector squares, scales, corrections;
} RowTerms;

KERNEL_INLINE IntVector squares_are_exact(Vector squares) {
    return (squares > 0x1p-60F) & (squares < 0x1p60F);
}

/* Brings rows whose squares have left the range of float32 back into it. One that is not finite
 * gets NaN for its correction. */
static __attribute__((noinline)) void rescue_rows(RowTerms *terms, float *rows, int64_t depth) {
    IntVector exact = squares_are_exact(terms->squares);
    for (int lane = 0; lane < LANES; lane += ROW_LANES, rows += paired_pitch(depth)) {
        if (exact[lane]) {
            continue;
        }
        float scale = terms->squares[lane] < 1 ? 0x1p-90F : 0x1p80F;
        Vector squares = {0};
        for (int64_t done = 0; done < depth; done += LANES) {
            Vector x = vector_load(rows + done) * (1 / scale);
            vector_store(rows + done, x);
            squares = vector_multiply_add(x, x, squares);
        }
        float total = vector_sum_lanes(squares)[0];
        terms->squares[lane] = total > 0 && total < INFINITY ? total : 1;
        terms->scales[lane] = total == 0 ? 0 : scale;
        terms->corrections[lane] = total * 0;
    }
}

KERNEL_INLINE void scale_vectors(Vector *products, float *place, int64_t pitch,
                                 const Vector *inverses, int paired) {
    UNROLLED
    for (int row = 0; row < TILE_ROWS; row++) {
        Vector x = vector_load(place) * inverses[row];
        vector_store(place, x);
        if (!__builtin_constant_p(paired) || paired > 0) {
            Vector partners = vector_keep_first(vector_swap_lanes(x, 1), paired, (Vector){0});
            products[row] = vector_multiply_add(x, partners, products[row]);
        }
        place += pitch;
        KEEP_IN_REGISTER(place);
    }
}

KERNEL_INLINE void scale_rows(RowTerms terms, float *rows, int64_t depth, int64_t pitch) {
    /* Halving the exponent takes the root. */
    BitsVector means = (BitsVector)(terms.squares * (1 / (float)depth));
    Vector scales = power_below((Vector)((means + (128U << 23)) >> 1));
    Vector inverses[TILE_ROWS];
    UNROLLED
    for (int row = 0; row < TILE_ROWS; row++) {
        inverses[row] = vector_permute(power_inverse(scales), row * ROW_LANES - (IntVector){0});
    }
    const int64_t paired = paired_depth(depth);
    Vector products[TILE_ROWS] = {0};
    int64_t done = 0;
    for (; done + LANES <= paired; done += LANES) {
        scale_vectors(products, rows + done, pitch, inverses, LANES);
    }
    scale_vectors(products, rows + done, pitch, inverses, (int)(paired - done));
    for (done += LANES; done < depth; done += LANES) {
        scale_vectors(products, rows + done, pitch, inverses, 0);
    }
    /* Both lanes of a pair have its product. */
    Vector corrections = terms.corrections - 0.5F * sum_each(products);
    float ends[LANES];
    vector_store(ends, vector_select((vector_lane_numbers() & 1) == 0, corrections,
                                     vector_swap_lanes(scales * terms.scales, 1)));
    UNROLLED
    for (int row = 0; row < TILE_ROWS; row++) {
        memcpy(rows + (row + 1) * pitch + ROW_CORRECTION, ends + row * ROW_LANES, 2 * sizeof *ends);
    }
}

static void stage(const DotBlock *block, const float *factors, float *staged) {
    const int64_t depth = block->depth * block->tap_count;
    const int64_t pitch = paired_pitch(depth);
    const int64_t count = block->rows * maximum(block->line_count, 1);
    const float *line = block->a;
    for (int64_t first = 0, place = 0; first < count; first += TILE_ROWS) {
        const float *rows[TILE_ROWS];
        for (int row = 0; row < TILE_ROWS; row++) {
            rows[row] = line + place * block->a_stride;
            /* The last row is repeated. */
            if (first + row + 1 < count && ++place == block->rows) {
                place = 0;
                line += block->a_line_stride;
            }
        }
        float *to = staged + first * pitch;
        RowTerms terms = {gather_rows(block, rows, factors, to, pitch), vector_splat(1)};
        if (__builtin_expect(mask_any(~squares_are_exact(terms.squares)), false)) {
            rescue_rows(&terms, to, depth);
        }
        scale_rows(terms, to, depth, pitch);
    }
}

/* ---- C --------------------------------------------------------------------------------------- */

/* Up to TILE_ROWS rows of one panel. */
typedef struct Tile {
    const float *a, *b, *addend;
    float *c;
    int64_t pitch, depth, paired, c_stride, addend_stride;
    const char *prefetch;
    int64_t prefetch_stride;
    int rows, last_count; /* the rows that are stored, and the columns of the last vector */
    bool accumulates;
    Vector corrections[2], scales[2], biases[2], low, high;
} Tile;

/* One place in each row of A. */
typedef struct Rows {
    const char *pointers[(TILE_ROWS + ROWS_PER_POINTER - 1) / ROWS_PER_POINTER];
    int64_t stride;
} Rows;

KERNEL_INLINE Rows rows_at(const Tile *tile, int64_t place) {
    Rows rows = {.stride = tile->pitch * (int64_t)sizeof(float)};
    UNROLLED
    for (int row = 0; row < TILE_ROWS; row += ROWS_PER_POINTER) {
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
    for (int row = 0; row < TILE_ROWS; row += ROWS_PER_POINTER) {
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
        if (__builtin_expect(row == own.rows, false)) {
            break;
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
            vector_store_first(c + vector * LANES,
                               vector_clamp_between(sums[row][vector], own.low, own.high),
                               counts[vector]);
        }
    }
}

KERNEL_INLINE void multiply_tile(const Tile *tile, const int height, const int vectors) {
    Vector sums[TILE_ROWS][2];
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
    while (single_weights != tile->b + tile->depth * vectors * LANES) {
        add_single(sums, &singles, &single_weights, height, vectors);
    }
    KEEP_IN_REGISTER(tile);
    finish_tile(tile, sums, height, vectors);
}

static void low_narrow(const Tile *tile) { multiply_tile(tile, TILE_ROWS - 1, 1); }
static void low_wide(const Tile *tile) { multiply_tile(tile, TILE_ROWS - 1, 2); }
static void tall_narrow(const Tile *tile) { multiply_tile(tile, TILE_ROWS, 1); }
static void tall_wide(const Tile *tile) { multiply_tile(tile, TILE_ROWS, 2); }

static void (*const tile_functions[2][2])(const Tile *tile) = {{low_narrow, low_wide},
                                                               {tall_narrow, tall_wide}};

KERNEL_INLINE void aim_at_columns(Tile *tile, const DotBlock *block, const PairedScales *scales,
                                  int64_t column) {
    const float *bias = block->finish.bias;
    tile->b = (const float *)block->b + column * block->depth;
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

KERNEL_INLINE void aim_at_row(Tile *tile, const DotBlock *block, int64_t line, int64_t row,
                              int64_t column) {
    const DotFinish *finish = &block->finish;
    tile->a = (const float *)block->a + (line * block->rows + row) * tile->pitch;
    tile->c = (float *)block->c + line * block->c_line_stride + row * block->c_stride + column;
    tile->addend = finish->addend
                       ? (const float *)finish->addend + line * finish->addend_line_stride +
                             row * finish->addend_stride + column
                       : NULL;
}

KERNEL_INLINE void prefetch_rows(const float *first, int64_t stride, int rows) {
    for (int row = 0; row < rows; row++) {
        __builtin_prefetch(first + row * stride);
        __builtin_prefetch(first + row * stride + LANES);
    }
}

static void multiply_panel(const DotBlock *block, Tile *tile, int64_t column) {
    const int64_t tiles = divide_up(block->rows, TILE_ROWS);
    const int64_t taller = block->rows - tiles * (TILE_ROWS - 1);
    const int64_t steps = block->depth / 3;
    /* The tiles share the work of fetching the next panel. */
    tile->prefetch = column + PANEL < block->columns
                         ? (const char *)(tile->b + PANEL * block->depth)
                         : block->b_upcoming;
    tile->prefetch_stride =
        tile->prefetch ? divide_up(3 * PANEL * sizeof(float), tiles * block->line_count) : 0;
    tile->prefetch = tile->prefetch ? tile->prefetch : (const char *)tile->b;
    for (int64_t line = 0; line < block->line_count; line++) {
        for (int64_t index = 0, row = 0; index < tiles; index++, row += tile->rows) {
            tile->rows =
                index < taller ? TILE_ROWS : (int)minimum(block->rows - row, TILE_ROWS - 1);
            aim_at_row(tile, block, line, row, column);
            if (tile->addend) {
                prefetch_rows(tile->addend, tile->addend_stride, tile->rows);
            }
            if (block->c_is_cold) {
                prefetch_rows(tile->c, tile->c_stride, tile->rows);
            }
            if (block->lookahead) {
                lookahead_serve(block->lookahead, tile->rows * block->depth,
                                block->b_is_cached ? steps : 0, FETCHED_LINES, &tile->prefetch,
                                &tile->prefetch_stride);
            }
            tile_functions[index < taller][column + LANES < block->columns](tile);
            tile->prefetch += tile->prefetch_stride * steps;
        }
    }
}

static void multiply_in_pairs(const DotBlock *block, const PairedScales *scales, Tile *tile) {
    for (int64_t column = 0; column < block->columns; column += PANEL) {
        aim_at_columns(tile, block, scales, column);
        multiply_panel(block, tile, column);
    }
}

/* A line of at most PLAIN_ROWS, by the ordinary microkernel. */
static void multiply_plainly(const DotBlock *block, const PairedScales *scales, Tile *tile) {
    Vector sums[PLAIN_ROWS][PLAIN_COLUMNS / LANES];
    tile->rows = 1;
    for (int64_t first = 0; first < block->columns; first += PLAIN_COLUMNS) {
        int64_t columns = minimum(block->columns - first, PLAIN_COLUMNS);
        const float *b = (const float *)block->b + first * block->depth;
        KERNEL_NAME(dot_float32)
            .multiply(&(DotBlock){block->rows, columns, block->depth, block->a, tile->pitch, .b = b,
                                  .b_upcoming = first + columns < block->columns
                                                    ? b + columns * block->depth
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
static void multiply_runs(const DotBlock *block, const PairedScales *scales, Tile *tile,
                          int64_t line, bool plainly) {
    DotBlock run = *block;
    run.line_count = 1;
    for (int64_t row = 0; row < block->rows; row += run.rows) {
        aim_at_row(tile, block, line, row, 0);
        run.a = tile->a;
        run.c = tile->c;
        run.finish.addend = tile->addend;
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

static void multiply(const DotBlock *original, const PairedScales *scales, bool plainly) {
    DotBlock block = *original;
    const DotFinish *finish = &block.finish;
    block.line_count = maximum(block.line_count, 1);
    if (block.c_line_stride == block.rows * block.c_stride &&
        finish->addend_line_stride == block.rows * finish->addend_stride) {
        block.rows *= block.line_count;
        block.line_count = 1;
    }
    Tile tile;
    tile.last_count = 0;
    tile.pitch = paired_pitch(block.depth);
    tile.depth = block.depth;
    tile.accumulates = block.accumulates;
    tile.c_stride = block.c_stride;
    tile.addend_stride = finish->addend_stride;
    tile.paired = paired_depth(block.depth);
    tile.low = vector_splat(finish->clamps ? finish->low : -INFINITY);
    tile.high = vector_splat(finish->clamps ? finish->high : INFINITY);
    int64_t rows = block.line_count * block.rows;
    if (!plainly && count_alike(block.a, tile.pitch, rows, true) == rows) {
        multiply_in_pairs(&block, scales, &tile);
        return;
    }
    for (int64_t line = 0; line < block.line_count; line++) {
        multiply_runs(&block, scales, &tile, line, plainly);
    }
}

const PairedKernels KERNEL_NAME(paired_kernels) = {TILE_ROWS, balance, stage, multiply};

#else

const PairedKernels KERNEL_NAME(paired_kernels) = {0};

#endif
