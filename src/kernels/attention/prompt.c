/* Both products are C = A B, where a row of B and of C is the panel's vectors: first the scores
 * [key, query] from the keys, and then the results [feature, query] from the values. */
#include "kernels/attention/prompt.h"

#include <float.h>

#include "base/arithmetic.h"
#include "kernels/gemm/gemm.h"
#include "kernels/vector/lanes.h"
#include "kernels/vector/maths.h"
#include "kernels/vector/transpose.h"

enum {
    CHUNK_KEYS = 64,
    ACCUMULATORS = VECTOR_REGISTERS * 3 / 4,
    TALLEST_TILE = PANEL_SPARE_ROWS,
    /* Keys whose weights are computed side by side, since each is a long chain of steps. */
    TOGETHER = 4,
};

typedef Vector Row[PANEL_VECTORS];

typedef struct Product {
    MapPlane a;
    int64_t rows, k;
    const Row *b;
    Row *c;             /* with PANEL_SPARE_ROWS */
    const Vector *kept; /* C is multiplied by this and added; or NULL */
    UpcomingRows *upcoming;
} Product;

/* Fetches two rows of each operand. */
static __attribute__((noinline)) void prefetch_rows(UpcomingRows *upcoming) {
    for (UpcomingRows *rows = upcoming; rows < upcoming + PANEL_OPERANDS; rows++) {
        for (int row = 0; row < 2 && rows->count > 0; row++) {
            for (int64_t byte = 0; byte < rows->bytes; byte += CACHE_LINE) {
                __builtin_prefetch(rows->first + byte, 0, 2);
            }
            rows->first += rows->stride;
            rows->count--;
        }
    }
}

/* Rows past the last repeat it. */
KERNEL_INLINE void multiply_tile(const Product *product, int64_t first, const int height,
                                 const int vectors) {
    const float *rows[TALLEST_TILE];
    Row sums[TALLEST_TILE];
    UNROLLED
    for (int row = 0; row < height; row++) {
        rows[row] = plane_from(product->a, minimum(first + row, product->rows - 1), 0, 4).data;
        KEEP_IN_REGISTER(rows[row]);
        UNROLLED
        for (int vector = 0; vector < vectors; vector++) {
            sums[row][vector] = (Vector){0};
        }
    }
    const int64_t step = product->a.column_stride;
    const Row *end = product->b + product->k;
    int64_t at = 0;
#if defined(KERNELS_AVX2)
#pragma GCC unroll 2
#endif
    for (const Row *b = product->b; b != end; b++, at += step) {
        KEEP_IN_REGISTER(at);
        UNROLLED
        for (int row = 0; row < height; row++) {
            const Vector a = vector_splat(rows[row][at]);
            UNROLLED
            for (int vector = 0; vector < vectors; vector++) {
                sums[row][vector] = vector_multiply_add(a, (*b)[vector], sums[row][vector]);
            }
        }
    }
    Row *c = product->c + first;
    if (product->kept) {
        UNROLLED
        for (int index = 0; index < height * vectors; index++) {
            Vector *sum = &sums[index / vectors][index % vectors];
            *sum = vector_multiply_add(c[index / vectors][index % vectors],
                                       product->kept[index % vectors], *sum);
        }
    }
    UNROLLED
    for (int index = 0; index < height * vectors; index++) {
        c[index / vectors][index % vectors] = sums[index / vectors][index % vectors];
    }
}

KERNEL_INLINE void multiply_tiles(const Product *product, const int vectors) {
    const int height = (int)minimum(ACCUMULATORS / vectors, TALLEST_TILE);
    for (int64_t first = 0; first < product->rows; first += height) {
        if (product->upcoming[0].count | product->upcoming[1].count) {
            prefetch_rows(product->upcoming);
        }
        multiply_tile(product, first, height, vectors);
    }
}

static __attribute__((noinline)) void multiply(const Product *product, int vectors) {
    if (vectors == PANEL_VECTORS) {
        multiply_tiles(product, PANEL_VECTORS);
    } else if (vectors == 2) {
        multiply_tiles(product, 2);
    } else {
        multiply_tiles(product, 1);
    }
}

/* One vector of queries, and the chunk of keys that it has reached. */
typedef struct Column {
    Vector *logits; /* one in each Row */
    int64_t first_query, first_key, keys;
} Column;

KERNEL_INLINE Vector *logit_at(Column column, int64_t key) {
    return column.logits + key * PANEL_VECTORS;
}

KERNEL_INLINE void mask_square(const PanelMask *mask, Column column, int64_t first,
                               const Vector *square) {
    if (mask->effect == MASK_ADDS) {
        UNROLLED
        for (int key = 0; key < LANES; key++) {
            *logit_at(column, first + key) += square[key];
        }
        return;
    }
    const Vector fill = vector_splat(mask->fill);
    const float blocking = mask->blocking;
    const bool multiplies = mask->effect == MASK_MULTIPLIES;
    /* Unrolling these rarer ones would take much room. */
    Vector numbers[LANES];
    UNROLLED
    for (int key = 0; key < LANES; key++) {
        numbers[key] = square[key];
    }
    for (int key = 0; key < LANES; key++) {
        Vector *logit = logit_at(column, first + key);
        *logit = multiplies ? *logit * numbers[key]
                            : vector_select(numbers[key] == blocking, fill, *logit);
    }
}

/* It goes on to a whole square of keys. Lanes past the last query repeat it. */
static void apply_mask(const PanelMask *mask, Column column, int64_t queries) {
    const float *rows[LANES];
    const float *row = mask->data + column.first_query * mask->query_stride + column.first_key;
    for (int lane = 0; lane < LANES; lane++) {
        rows[lane] = row;
        row += column.first_query + lane + 1 < queries ? mask->query_stride : 0;
    }
    /* So many short rows defeat the processor's own prefetching. These are the next panel's. */
    const int64_t ahead = queries * mask->query_stride;
    for (int64_t first = 0; first < column.keys; first += LANES) {
        const int keys = (int)minimum(column.keys - first, LANES);
        Vector square[LANES];
        if (mask->query_stride == 0 && keys == LANES) {
            UNROLLED
            for (int key = 0; key < LANES; key++) {
                square[key] = vector_splat(rows[0][first + key]);
            }
        } else {
            UNROLLED
            for (int lane = 0; lane < LANES; lane++) {
                square[lane] = vector_load_first(rows[lane] + first, keys);
                __builtin_prefetch(rows[lane] + first + ahead, 0, 2);
            }
            vectors_transpose(square);
        }
        mask_square(mask, column, first, square);
    }
}

static void hide_keys(Column column, IntVector begins, IntVector ends) {
    begins -= (int32_t)column.first_key;
    ends -= (int32_t)column.first_key;
    if (!mask_any((begins > 0) | (ends < (int32_t)column.keys))) {
        return;
    }
    for (int32_t key = 0; key < column.keys; key++) {
        Vector *logit = logit_at(column, key);
        *logit = vector_select((key < begins) | (key >= ends), vector_splat(-INFINITY), *logit);
    }
}

/* The softmax so far of a vector of queries: the sum of e^(logit - peak). The peak is never under
 * -FLT_MAX, so a logit of -infinity has no weight even if all do. */
typedef struct Softmax {
    IntVector begins, ends;
    Vector peak, total;
} Softmax;

/* Turns the logits into weights. Returns the factor that the earlier keys' weights now need. */
static Vector weigh(Column column, Softmax *softmax) {
    for (int64_t key = column.keys; key % TOGETHER; key++) {
        *logit_at(column, key) = vector_splat(-INFINITY);
    }
    /* A NaN is passed over here, and still spoils the total. */
    Vector peak = softmax->peak;
    for (int64_t key = 0; key < column.keys; key += TOGETHER) {
        Vector some[TOGETHER];
        UNROLLED
        for (int index = 0; index < TOGETHER; index++) {
            some[index] = *logit_at(column, key + index);
        }
        Vector lower = vector_larger(some[0], vector_larger(some[1], softmax->peak));
        peak = vector_larger(lower, vector_larger(some[2], vector_larger(some[3], peak)));
    }
    Vector total = {0};
    for (int64_t key = 0; key < column.keys; key += TOGETHER) {
        Vector some[TOGETHER];
        UNROLLED
        for (int index = 0; index < TOGETHER; index++) {
            some[index] = vector_exp_weight(*logit_at(column, key + index) - peak);
            *logit_at(column, key + index) = some[index];
        }
        total += (some[0] + some[1]) + (some[2] + some[3]);
    }
    const Vector kept = vector_exp_weight(softmax->peak - peak);
    softmax->total = vector_multiply_add(softmax->total, kept, total);
    softmax->peak = peak;
    return kept;
}

static Vector softmax_chunk(const QueryPanel *panel, Column column, Softmax *softmax) {
    for (int64_t key = 0; panel->softcap > 0 && key < column.keys; key++) {
        *logit_at(column, key) = vector_tanh(*logit_at(column, key)) * panel->softcap;
    }
    for (int64_t key = column.keys; panel->mask_count && key % LANES; key++) {
        *logit_at(column, key) = (Vector){0};
    }
    for (int mask = 0; mask < panel->mask_count; mask++) {
        apply_mask(&panel->masks[mask], column, panel->count);
    }
    hide_keys(column, softmax->begins, softmax->ends);
    return weigh(column, softmax);
}

/* Attention across channels has as many features as there are pixels, which need summing in runs.
 */
static void score_keys(QueryPanel *panel, int64_t first, int64_t keys, Row *scores) {
    const Row ones = {vector_splat(1), vector_splat(1), vector_splat(1)};
    for (int64_t done = 0; done < panel->depth; done += GEMM_RUN) {
        multiply(&(Product){plane_from(panel->keys, first, done, 4), keys,
                            minimum(panel->depth - done, GEMM_RUN),
                            (const Row *)panel->queries + done, scores, done ? ones : NULL,
                            panel->upcoming},
                 (int)divide_up(panel->count, LANES));
    }
}

/* Sums the weighted values of the keys from `begin` up to `end`. Chunks lie at fixed places, so
 * that neither of the two changes a bit. */
static void sum_values(QueryPanel *panel, Softmax *softmaxes, int64_t begin, int64_t end) {
    const int vectors = (int)divide_up(panel->count, LANES);
    for (int vector = 0; vector < vectors; vector++) {
        softmaxes[vector].peak = vector_at_least(vector_splat(panel->sink), -FLT_MAX);
        softmaxes[vector].total = vector_exp_weight(panel->sink - softmaxes[vector].peak);
    }
    const MapPlane values = panel->values;
    const int64_t start = begin / TOGETHER * TOGETHER;
    int64_t first = start;
    do {
        const int64_t keys = minimum(end - first, CHUNK_KEYS - first % CHUNK_KEYS);
        Row logits[CHUNK_KEYS + PANEL_SPARE_ROWS];
        Row kept;
        score_keys(panel, first, keys, logits);
        for (int vector = 0; vector < vectors; vector++) {
            const Column column = {&logits[0][vector], vector * LANES, first, keys};
            kept[vector] = softmax_chunk(panel, column, &softmaxes[vector]);
        }
        const MapPlane transposed = {plane_from(values, first, 0, 4).data, values.column_stride,
                                     values.row_stride};
        multiply(&(Product){transposed, panel->features, keys, logits, (Row *)panel->results,
                            first > start ? kept : NULL, panel->upcoming},
                 vectors);
        first += keys;
    } while (first < end);
}

/* Lanes from `lanes` on become zero. */
static __attribute__((noinline)) void multiply_rows(Row *rows, int64_t count, int vector,
                                                    Vector factor, int lanes) {
    const IntVector kept = vector_lane_numbers() < lanes;
    for (int64_t row = 0; row < count; row++) {
        rows[row][vector] = (Vector)((IntVector)rows[row][vector] & kept) * factor;
    }
}

/* Products of numbers up to the first are far smaller than the spacing of floats near the second.
 * So under a mask that low, a key has no weight at all beside one under any higher mask. */
#define LARGEST_BOUNDED 1e6F
#define HIDING_LOGIT (-1e30F)

static bool is_bounded(MapPlane plane, int64_t rows, int64_t columns) {
    IntVector fails = {0};
    for (int64_t row = 0; row < rows && plane.column_stride == 1; row++) {
        const float *from = plane_from(plane, row, 0, 4).data;
        for (int64_t at = 0; at < columns; at += LANES) {
            Vector x = vector_load_first(from + at, (int)minimum(columns - at, LANES));
            fails |= ~(vector_abs(x) <= LARGEST_BOUNDED);
        }
    }
    return plane.column_stride == 1 && !mask_any(fails);
}

/* Lane i is bit i, for that many keys. */
KERNEL_INLINE uint32_t find_shown(const PanelMask *mask, const float *row, int64_t keys) {
    const int lanes = (int)minimum(keys, LANES);
    const Vector x = vector_load_first(row, lanes);
    const IntVector hidden = mask->effect == MASK_ADDS ? x <= HIDING_LOGIT : x == mask->blocking;
    return ~mask_bits(hidden) & ((1U << lanes) - 1);
}

/* Narrows the keys to those that the mask shows to some query, if that changes no result. */
static void skip_hidden_keys(const QueryPanel *panel, int64_t *begin, int64_t *end) {
    const PanelMask *mask = panel->masks;
    if (panel->mask_count != 1 || mask->effect == MASK_MULTIPLIES ||
        (mask->effect == MASK_SELECTS && !(mask->fill <= HIDING_LOGIT))) {
        return;
    }
    int64_t first = *end;
    int64_t last = *begin;
    for (int64_t query = 0; query < panel->count; query++) {
        const float *row = mask->data + query * mask->query_stride;
        int64_t low = panel->begins[query];
        int64_t high = panel->ends[query];
        while (low < high && !find_shown(mask, row + low, high - low)) {
            low += LANES;
        }
        if (low >= high) {
            return; /* the query sees all hidden keys alike */
        }
        while (high - LANES > low && !find_shown(mask, row + high - LANES, LANES)) {
            high -= LANES;
        }
        first = minimum(first, low);
        last = maximum(last, high);
        if (first - *begin + *end - last < LANES) {
            return;
        }
    }
    if (*panel->boundedness == BOUNDS_UNKNOWN) {
        const bool holds = is_bounded(panel->keys, panel->key_count, panel->depth) &&
                           is_bounded(panel->values, panel->key_count, panel->features);
        *panel->boundedness = holds ? BOUNDS_HOLD : BOUNDS_FAIL;
    }
    const MapPlane queries = {panel->queries, PANEL_VECTORS * LANES, 1};
    if (*panel->boundedness == BOUNDS_HOLD && is_bounded(queries, panel->depth, panel->count)) {
        *begin = first;
        *end = last;
    }
}

static void attend(QueryPanel *panel) {
    const int vectors = (int)divide_up(panel->count, LANES);
    const float scale = panel->softcap > 0 ? panel->scale / panel->softcap : panel->scale;
    Softmax softmaxes[PANEL_VECTORS];
    int64_t begin = panel->begins[0];
    int64_t end = begin;
    for (int64_t query = 0; query < panel->count; query++) {
        begin = minimum(begin, panel->begins[query]);
        end = maximum(end, panel->ends[query]);
    }
    for (int vector = 0; vector < vectors; vector++) {
        softmaxes[vector].begins = (IntVector)vector_load(panel->begins + vector * LANES);
        softmaxes[vector].ends = (IntVector)vector_load(panel->ends + vector * LANES);
        multiply_rows((Row *)panel->queries, panel->depth, vector, vector_splat(scale),
                      (int)minimum(panel->count - vector * LANES, LANES));
    }
    skip_hidden_keys(panel, &begin, &end);
    sum_values(panel, softmaxes, begin, end);
    /* Weights of 0 still pass on a NaN among the values, so such a query has to go round again. */
    bool repeats = false;
    for (int vector = 0; panel->zeroes_nan && vector < vectors; vector++) {
        const IntVector is_number = softmaxes[vector].total >= 0;
        softmaxes[vector].ends &= is_number;
        repeats |= mask_any(~is_number);
    }
    if (repeats) {
        sum_values(panel, softmaxes, begin, end);
    }
    for (int vector = 0; vector < vectors; vector++) {
        Vector total = softmaxes[vector].total;
        total = panel->zeroes_masked ? vector_select(total == 0, vector_splat(1), total) : total;
        multiply_rows((Row *)panel->results, panel->features, vector, 1 / total, LANES);
    }
}

const PromptKernels KERNEL_NAME(prompt_kernels) = {attend};
