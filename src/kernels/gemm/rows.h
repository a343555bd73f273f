/* One place in each of a register tile's rows of A, which lie a stride apart. */
#pragma once

#include "kernels/vector.h"

enum {
    MOST_TILE_ROWS = 14,
    /* One pointer reaches this many rows through the processor's addressing modes. The fourth takes
     * another register, which only tall tiles win back. */
    ROWS_PER_POINTER = VECTOR_REGISTERS >= 32 ? 4 : 3,
};

typedef struct Rows {
    const char *pointers[(MOST_TILE_ROWS + ROWS_PER_POINTER - 1) / ROWS_PER_POINTER];
    int64_t stride; /* in bytes */
} Rows;

KERNEL_INLINE Rows rows_at(const void *first, int64_t stride, const int count) {
    Rows rows = {.stride = stride};
    UNROLLED
    for (int row = 0; row < count; row += ROWS_PER_POINTER) {
        rows.pointers[row / ROWS_PER_POINTER] = (const char *)first + row * stride;
    }
    return rows;
}

KERNEL_INLINE const char *rows_place(const Rows *rows, int row) {
    return rows->pointers[row / ROWS_PER_POINTER] + row % ROWS_PER_POINTER * rows->stride;
}

KERNEL_INLINE void rows_advance(Rows *rows, int64_t bytes, const int count) {
    UNROLLED
    for (int row = 0; row < count; row += ROWS_PER_POINTER) {
        rows->pointers[row / ROWS_PER_POINTER] += bytes;
        KEEP_IN_REGISTER(rows->pointers[row / ROWS_PER_POINTER]);
    }
}
