/* Broadcasts operands, and pads the end of each row to a whole vector. */
#include "kernels/map/rows.h"

#include "kernels/isa/bytes.h"

KERNEL_INLINE void walk_rows(const MapPlane *planes, int64_t rows, int64_t columns, int arity,
                             int size, VectorLoop *loop) {
    int rest = (int)(columns * size % VECTOR_BYTES);
    int64_t whole = columns * size - rest;
    for (int64_t row = 0; row < rows; row++) {
        Cursor cursors[MOST_OPERANDS];
        Cursor ends[MOST_OPERANDS];
        Vector copies[MOST_OPERANDS];
        for (int index = 0; index < arity; index++) {
            const char *first = plane_from(planes[index + 1], row, 0, size).data;
            bool varies = planes[index + 1].column_stride != 0;
            copies[index] = !varies     ? element_repeated(size, first)
                            : size >= 4 ? vector_load_first(first + whole, rest / 4)
                                        : vector_load_bytes(first + whole, rest);
            ends[index] = (Cursor){(const char *)&copies[index], 0};
            cursors[index] = varies ? (Cursor){first, VECTOR_BYTES} : ends[index];
        }
        char *to = plane_from(planes[0], row, 0, size).data;
        if (whole) {
            loop(to, cursors, whole / VECTOR_BYTES);
        }
        if (rest) {
            Vector last;
            loop((char *)&last, ends, 1);
            size >= 4 ? vector_store_first(to + whole, last, rest / 4)
                      : vector_store_bytes(to + whole, last, rest);
        }
    }
}

void KERNEL_NAME(map_rows)(const MapPlane *planes, int64_t rows, int64_t columns, int arity,
                           int size, VectorLoop *loop) {
    if (size == 4) {
        walk_rows(planes, rows, columns, arity, 4, loop);
    } else if (size == 8) {
        walk_rows(planes, rows, columns, arity, 8, loop);
    } else {
        walk_rows(planes, rows, columns, arity, size == 1 ? 1 : 2, loop);
    }
}
