/* Products that packing would not repay: a matrix that is read once, a small one, and integers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "kernels/copy/plane.h"

/* result = vector * matrix, where the matrix has `k` rows and `count` columns, and one of its
 * strides is 1. The bits of a result do not depend on which others are computed with it. */
typedef struct Gemv {
    const float *vector, *matrix;
    float *result;
    int64_t k, count;
    int64_t k_stride, count_stride, result_stride;
    bool accumulates; /* adds to the result */
} Gemv;

enum { MAX_TINY_SIDE = 12 };

/* C = A B in float32, with B read where it lies. The bits of a row do not depend on the others. */
typedef struct SmallProduct {
    MapPlane a, b, c; /* C's columns are adjacent */
    int64_t rows, k, columns;
    bool accumulates; /* only if B needs no gathering */
} SmallProduct;

/* Whether the kernel can read such a B. */
static inline bool small_product_reads(int64_t k, int64_t columns, int64_t column_stride) {
    return column_stride == 1 || columns == 1 || (k <= MAX_TINY_SIDE && columns <= MAX_TINY_SIDE);
}

typedef struct GemvKernels {
    /* The result must be adjacent unless k_stride is 1. */
    void (*floats)(const Gemv *product);
    /* matrix[i][j] = decay[i] * matrix[i][j] + column[i] * row[j], for a dense matrix. */
    void (*update)(float *matrix, const float *decay, const float *column, const float *row,
                   int64_t rows, int64_t columns);
    /* For a dense matrix. Sums wrap around, so this serves signed integers too. */
    void (*integers)(uint64_t *result, const uint64_t *vector, const uint64_t *matrix, int64_t k,
                     int64_t count);
    void (*small)(const SmallProduct *product);
} GemvKernels;
