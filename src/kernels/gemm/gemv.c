/* Vector-matrix products that read the matrix in the order of its memory. */
#include "kernels/gemm/gemv.h"

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/small.h"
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

const GemvKernels KERNEL_NAME(gemv_kernels) = {floats, update, integers,
                                               KERNEL_NAME(multiply_small)};
