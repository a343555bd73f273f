/* The format of half_weights.c, for the one that builds on it: a header that names the 16-bit type,
 * and then panels of that type. */
#pragma once

#include "kernels/gemm/panels.h"
#include "kernels/vector.h"

KERNEL_INLINE DataType half_type(const void *packed) { return *(const DataType *)packed; }

KERNEL_INLINE const uint16_t *half_panels(const void *packed) {
    return (const uint16_t *)((const char *)packed + CACHE_LINE);
}

/* Widens `rows` rows of a panel. Unless they are NULL, it multiplies each row by one of `by_row`,
 * and each vector of columns by one of `by_column`. */
KERNEL_INLINE void widen_panel(DataType type, float *to, const uint16_t *from, int64_t rows,
                               int64_t width, const float *by_row, const Vector *by_column) {
    for (int64_t row = 0; row < rows; row++, to += width, from += width) {
        Vector left = vector_load_as(type, from, 0, LANES);
        Vector right = vector_load_as(type, from, width - LANES, LANES);
        /* A lone vector is stored last, over the other. */
        vector_store(to + width - LANES, by_row ? right * by_column[1] * by_row[row] : right);
        vector_store(to, by_row ? left * by_column[0] * by_row[row] : left);
    }
}

#define FOR_HALF_TYPE(type, function, ...)                                                         \
    ((type) == ONNXRUN_FLOAT16 ? function(ONNXRUN_FLOAT16, __VA_ARGS__)                            \
                               : function(ONNXRUN_BFLOAT16, __VA_ARGS__))

DataType KERNEL_NAME(narrowest_float_type)(const void *floats, int64_t count);
