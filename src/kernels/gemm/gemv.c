/* Vector-matrix products that read the matrix in the order of its memory. */
#include "kernels/gemm/gemv.h"

#include "kernels/gemm/gemm.h"
#include "kernels/isa/piecewise_store.h"
#include "kernels/vector/lanes.h"

enum {
    STREAMS = 4, /* independent sums, which hide the latency of an addition */
    LONG_RUN = 256,
    PREFETCHED_RUNS = 16,
    STRIP_COLUMNS = 2048,
    STREAMED_ROWS = 8, /* rows read side by side in a wide matrix: few enough for the prefetcher */
};

/* How far ahead to fetch, in a matrix whose runs of adjacent elements are `stride` apart. */
KERNEL_INLINE int64_t prefetch_offset(int64_t run, int64_t stride) {
    return run < LONG_RUN ? PREFETCHED_RUNS * stride : LONG_RUN / 2;
}

/* Adds the lanes that are `distance` apart: those of `a` into the lower, and of `b` the upper. */
KERNEL_INLINE Vector add_halves(Vector a, Vector b, int distance) {
    const IntVector is_upper = (vector_lane_numbers() & distance) != 0;
    return vector_select(is_upper, b, a) +
           vector_swap_lanes(vector_select(is_upper, a, b), distance);
}

/* Dot products of the vector with `count` columns, up to STREAMS, whose elements are adjacent. */
KERNEL_INLINE void dot_columns(const Gemv product, int64_t first, int count) {
    const float *matrix = product.matrix + first * product.count_stride;
    Vector sums[STREAMS] = {0};
    int64_t ahead = prefetch_offset(product.k, product.count_stride);
    int64_t step = 0;
    for (; step + LANES <= product.k; step += LANES) {
        Vector x = vector_load(product.vector + step);
        UNROLLED
        for (int stream = 0; stream < count; stream++) {
            __builtin_prefetch(matrix + stream * product.count_stride + step + ahead);
            Vector y = vector_load(matrix + stream * product.count_stride + step);
            sums[stream] = vector_multiply_add(x, y, sums[stream]);
        }
    }
    int rest = (int)(product.k - step);
    UNROLLED
    for (int stream = 0; stream < count; stream++) {
        if (rest) {
            Vector y = vector_load_first(matrix + stream * product.count_stride + step, rest);
            sums[stream] = vector_multiply_add(vector_load_first(product.vector + step, rest), y,
                                               sums[stream]);
        }
    }
    /* The total of each ends in the lane of its number. */
    Vector totals = add_halves(add_halves(sums[0], sums[2], 2), add_halves(sums[1], sums[3], 2), 1);
    UNROLLED
    for (int bit = 2; bit < LANE_BITS; bit++) {
        totals += vector_swap_lanes(totals, 1 << bit);
    }
    UNROLLED
    for (int stream = 0; stream < count; stream++) {
        float *result = product.result + (first + stream) * product.result_stride;
        *result = product.accumulates ? totals[stream] + *result : totals[stream];
    }
}

/* Adds rows [begin, end), each times its element of the vector, to `vectors` vectors of sums. */
KERNEL_INLINE void add_rows(const Gemv *product, int64_t begin, int64_t end, int64_t column,
                            Vector *totals, int vectors, int lanes) {
    Vector sums[STREAMS] = {0};
    UNROLLED
    for (int index = 0; index < vectors; index++) {
        sums[index] = begin % GEMM_RUN ? totals[index] : (Vector){0};
    }
    int64_t ahead = prefetch_offset(product->count, product->k_stride);
    for (int64_t step = begin; step < end; step++) {
        const float *row = product->matrix + step * product->k_stride + column;
        UNROLLED
        for (int index = 0; index < vectors; index++) {
            __builtin_prefetch(row + index * LANES + ahead);
            Vector y = vector_load_first(row + index * LANES, lanes);
            sums[index] = vector_multiply_add(vector_splat(product->vector[step]), y, sums[index]);
        }
    }
    const bool ends_run = end % GEMM_RUN == 0 || end == product->k;
    const bool adds = product->accumulates || end > GEMM_RUN;
    UNROLLED
    for (int index = 0; index < vectors; index++) {
        float *result = product->result + column + index * LANES;
        totals[index] = sums[index];
        if (ends_run) {
            vector_store_first(
                result, adds ? vector_load_first(result, lanes) + sums[index] : sums[index], lanes);
        }
    }
}

/* The columns [first, last) of a matrix whose rows are adjacent. */
static void combine_rows(const Gemv *product, int64_t first, int64_t last) {
    Vector totals[STRIP_COLUMNS / LANES];
    const int64_t rows = last - first <= STREAMS * LANES ? GEMM_RUN : STREAMED_ROWS;
    for (int64_t begin = 0; begin == 0 || begin < product->k; begin += rows) {
        const int64_t end = minimum(begin + rows, product->k);
        int64_t column = first;
        for (; column + STREAMS * LANES <= last; column += STREAMS * LANES) {
            add_rows(product, begin, end, column, totals + (column - first) / LANES, STREAMS,
                     LANES);
        }
        for (; column < last; column += LANES) {
            add_rows(product, begin, end, column, totals + (column - first) / LANES, 1,
                     (int)minimum(last - column, LANES));
        }
    }
}

static void floats(const Gemv *product) {
    const Gemv own = *product; /* which the stores cannot alias */
    const int64_t count = own.count;
    int64_t column = 0;
    for (; product->k_stride != 1 && column < count; column += STRIP_COLUMNS) {
        combine_rows(product, column, minimum(column + STRIP_COLUMNS, count));
    }
    for (; column + STREAMS <= count; column += STREAMS) {
        dot_columns(own, column, STREAMS);
    }
    for (; column < count; column++) {
        dot_columns(own, column, 1);
    }
}

static void update(float *restrict matrix, const float *decay, const float *column,
                   const float *row, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j++) {
            matrix[i * columns + j] = decay[i] * matrix[i * columns + j] + column[i] * row[j];
        }
    }
}

static void integers(uint64_t *restrict result, const uint64_t *vector, const uint64_t *matrix,
                     int64_t k, int64_t count) {
    memset(result, 0, count * sizeof *result);
    for (int64_t step = 0; step < k; step++) {
        for (int64_t column = 0; column < count; column++) {
            result[column] += vector[step] * matrix[step * count + column];
        }
    }
}

/* Up to a vector of a row of B. */
KERNEL_INLINE Vector load_row(MapPlane b, int64_t step, int64_t column, int count) {
    const float *row = plane_from(b, step, column, sizeof *row).data;
    Vector result = b.column_stride == 1 ? vector_load_first(row, count) : (Vector){0};
    for (int lane = 0; b.column_stride != 1 && lane < count; lane++) {
        result = vector_select(vector_lane_numbers() == lane,
                               vector_splat(row[lane * b.column_stride]), result);
    }
    return result;
}

/* Up to a vector of the columns of C. Each row of B is loaded or gathered once. */
static void multiply_tiny_strip(const TinyProduct *product, int64_t column, int count) {
    const TinyProduct own = *product; /* which the stores cannot alias */
    const float *a = own.a.data;
    Vector b[MAX_TINY_SIDE];
    for (int64_t step = 0; step < own.k; step++) {
        b[step] = load_row(own.b, step, column, count);
    }
    for (int64_t row = 0; row < own.rows; row++, a += own.a.row_stride) {
        Vector sums = {0};
        for (int64_t step = 0; step < own.k; step++) {
            sums = vector_multiply_add(vector_splat(a[step * own.a.column_stride]), b[step], sums);
        }
        vector_store_piecewise(own.c + row * own.columns + column, sums, count);
    }
}

static void tiny(const TinyProduct *product) {
    for (int64_t column = 0; column < product->columns; column += LANES) {
        multiply_tiny_strip(product, column, (int)minimum(product->columns - column, LANES));
    }
}

/* A vector holds several rows of A, and then of C. A whole one is stored while the next overwrites
 * its spare lanes. */
static void narrow(const TinyProduct *product) {
    const int k = (int)product->k;
    const int columns = (int)product->columns;
    const int together = LANES / (int)maximum(k, columns);
    const IntVector lanes = vector_lane_numbers();
    const IntVector rows =
        __builtin_convertvector(__builtin_convertvector(lanes, Vector) / (float)columns, IntVector);
    Vector b[LANES / 2];
    for (int step = 0; step < k; step++) {
        b[step] = vector_permute(load_row(product->b, step, 0, columns), lanes - rows * columns);
    }
    const float *a = product->a.data;
    float *c = product->c;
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

const GemvKernels KERNEL_NAME(gemv_kernels) = {floats, update, integers, tiny, narrow};
