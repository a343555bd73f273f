/* The two-dimensional piece of a tensor that the map and copy kernels work on. */
#pragma once

#include <stdint.h>

enum { CACHE_LINE_BYTES = 64 };

/* A matrix of elements. Strides are in elements; 0 broadcasts. */
typedef struct MapPlane {
    void *data;
    int64_t row_stride, column_stride;
} MapPlane;

/* The part of a plane that starts at a row and column, for elements of `size` bytes. */
static inline MapPlane plane_from(MapPlane plane, int64_t row, int64_t column, int64_t size) {
    plane.data =
        (char *)plane.data + (row * plane.row_stride + column * plane.column_stride) * size;
    return plane;
}
