/* Products for which packing B, or passing ragged tiles through a buffer, would take longer than
 * the arithmetic. */
#include "kernels/gemm/small.h"

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/rows.h"
#include "kernels/isa/piecewise_store.h"

extern const GemvKernels KERNEL_NAME(gemv_kernels);

enum {
    TALL = LANES > 4 ? 8 : 4,
    LOW = 4,
    SHORTEST_DOT = 5,
    LONGEST_SHARED_ROW = LANES == 16 ? 5 : LANES / 2,
};

/* Takes as many tiles of that height as fit, from a product of one vector of columns and one run of
 * K, and leaves the rest in it. The first `spilling` rows may be stored as whole vectors. */
KERNEL_INLINE void multiply_tiles(SmallProduct *strip, int64_t spilling, const int height) {
    const int count = (int)strip->columns;
    for (; strip->rows >= height; strip->rows -= height, spilling -= height) {
        Vector sums[TALL];
        UNROLLED
        for (int row = 0; row < height; row++) {
            sums[row] = (Vector){0};
        }
        Rows a = rows_at(strip->a.data, strip->a.row_stride * (int64_t)sizeof(float), height);
        const float *b = strip->b.data;
        for (int64_t left = strip->k; left > 0; left--, b += strip->b.row_stride) {
            const Vector weights = vector_load_first(b, count);
            UNROLLED
            for (int row = 0; row < height; row++) {
                const Vector input = vector_splat(*(const float *)rows_place(&a, row));
                sums[row] = vector_multiply_add(input, weights, sums[row]);
            }
            rows_advance(&a, strip->a.column_stride * (int64_t)sizeof(float), height);
        }
        float *c = strip->c.data;
        const int64_t stride = strip->c.row_stride;
        UNROLLED
        for (int row = 0; row < height; row++, c += stride) {
            KEEP_IN_REGISTER(c);
            if (height == TALL && spilling >= height) {
                vector_store(c, sums[row]);
            } else {
                vector_store_piecewise(
                    c, strip->accumulates ? sums[row] + vector_load_first(c, count) : sums[row],
                    count);
            }
        }
        strip->c.data = c;
        strip->a = plane_from(strip->a, height, 0, sizeof(float));
    }
}

static __attribute__((noinline)) void multiply_strip(SmallProduct strip, int64_t spilling) {
    multiply_tiles(&strip, spilling, TALL);
    if (TALL > LOW) {
        multiply_tiles(&strip, 0, LOW);
    }
    LANES > 4 && strip.rows == 3 ? multiply_tiles(&strip, 0, 3) : multiply_tiles(&strip, 0, 1);
}

/* A masked store across two cache lines takes as long as a dozen steps. So the ragged columns of a
 * dense C go first, and spill into the rows that follow, which are written later. */
static __attribute__((noinline)) void multiply_strips(const SmallProduct *product) {
    const bool overwrites = !product->accumulates && product->k <= GEMM_RUN;
    const bool is_dense = product->c.row_stride == product->columns;
    for (int64_t column = (product->columns - 1) / LANES * LANES; column >= 0; column -= LANES) {
        for (int64_t begin = 0; begin == 0 || begin < product->k; begin += GEMM_RUN) {
            const int64_t count = minimum(product->columns - column, LANES);
            const int64_t spared = count == LANES ? 0
                                   : is_dense && product->rows > TALL
                                       ? (LANES - 1) / (int)product->columns + 1
                                       : product->rows;
            multiply_strip((SmallProduct){plane_from(product->a, 0, begin, sizeof(float)),
                                          plane_from(product->b, begin, column, sizeof(float)),
                                          plane_from(product->c, 0, column, sizeof(float)),
                                          product->rows, minimum(product->k - begin, GEMM_RUN),
                                          count, product->accumulates || begin > 0},
                           overwrites ? product->rows - spared : 0);
        }
    }
}

/* A vector holds several dense rows of A, and then of C. A whole one is stored while the next
 * overwrites its spare lanes. */
static __attribute__((noinline)) void multiply_short_rows(const SmallProduct *product) {
    const int k = (int)product->k;
    const int columns = (int)product->columns;
    const int together = LANES / (int)maximum(k, columns);
    const IntVector lanes = vector_lane_numbers();
    const IntVector rows =
        __builtin_convertvector(__builtin_convertvector(lanes, Vector) / (float)columns, IntVector);
    Vector b[LONGEST_SHARED_ROW];
    for (int step = 0; step < k; step++) {
        const void *row = plane_from(product->b, step, 0, sizeof(float)).data;
        b[step] = vector_permute(vector_load_first(row, columns), lanes - rows * columns);
    }
    const float *a = product->a.data;
    float *c = product->c.data;
    for (int64_t left = product->rows; left > 0; left -= together) {
        const int some = (int)minimum(left, together);
        const Vector inputs = left >= LANES ? vector_load(a) : vector_load_first(a, some * k);
        Vector sums = {0};
        IntVector sources = rows * k;
        for (int step = 0; step < k; step++, sources += 1) {
            sums = vector_multiply_add(vector_permute(inputs, sources), b[step], sums);
        }
        left >= LANES ? vector_store(c, sums) : vector_store_first(c, sums, some * columns);
        a += some * k;
        c += some * columns;
    }
}

/* For a B that fits the registers, whatever its strides. */
static __attribute__((noinline)) void multiply_tiny(const SmallProduct *given) {
    const SmallProduct product = *given; /* which the stores cannot alias */
    for (int64_t column = 0; column < product.columns; column += LANES) {
        const int count = (int)minimum(product.columns - column, LANES);
        const int64_t stride = product.b.column_stride;
        Vector b[MAX_TINY_SIDE];
        for (int64_t step = 0; step < product.k; step++) {
            const float *row = plane_from(product.b, step, column, sizeof *row).data;
            b[step] = stride == 1 ? vector_load_first(row, count) : (Vector){0};
            for (int lane = 0; stride != 1 && lane < count; lane++) {
                b[step] = vector_select(vector_lane_numbers() == lane,
                                        vector_splat(row[lane * stride]), b[step]);
            }
        }
        const float *a = product.a.data;
        float *c = (float *)product.c.data + column;
        for (int64_t row = 0; row < product.rows;
             row++, a += product.a.row_stride, c += product.c.row_stride) {
            Vector sums = {0};
            for (int64_t step = 0; step < product.k; step++) {
                sums = vector_multiply_add(vector_splat(a[step * product.a.column_stride]), b[step],
                                           sums);
            }
            vector_store_piecewise(c, sums, count);
        }
    }
}

/* All ways but the first add the same terms in the same order. */
void KERNEL_NAME(multiply_small)(const SmallProduct *product) {
    const int64_t k = product->k;
    const bool has_adjacent_terms = product->a.column_stride == 1 || k == 1;
    const bool is_gathered = product->b.column_stride != 1 && product->columns > 1;
    if (product->columns == 1 && k >= SHORTEST_DOT && has_adjacent_terms &&
        product->b.row_stride == 1) {
        KERNEL_NAME(gemv_kernels)
            .floats(&(Gemv){product->b.data, product->a.data, product->c.data, k, product->rows, 1,
                            product->a.row_stride, product->c.row_stride, product->accumulates});
    } else if (is_gathered || (product->rows <= LOW && k <= LOW && !product->accumulates)) {
        multiply_tiny(product);
    } else if (LANES > 4 && product->rows > MAX_TINY_SIDE && k > 0 &&
               maximum(k, product->columns) <= LONGEST_SHARED_ROW && has_adjacent_terms &&
               product->a.row_stride == k && product->c.row_stride == product->columns &&
               !product->accumulates) {
        multiply_short_rows(product);
    } else {
        multiply_strips(product);
    }
}
