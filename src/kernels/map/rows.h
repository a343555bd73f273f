/* The walk over a plane that most element-wise kernels share. A loop of their own would save them a
 * call for each row, and make them three times as large. */
#pragma once

#include "kernels/map/map.h"
#include "kernels/vector.h"

enum { MOST_OPERANDS = 4 };

/* Reads an operand along a row. One that is broadcast stays on a vector of copies. */
typedef struct Cursor {
    const char *at;
    int64_t step;
} Cursor;

/* Computes whole vectors, at least one. */
typedef void VectorLoop(char *to, const Cursor *operands, int64_t vectors);

/* The operands and the result all have elements of `size` bytes. */
void KERNEL_NAME(map_rows)(const MapPlane *planes, int64_t rows, int64_t columns, int arity,
                           int size, VectorLoop *loop);
