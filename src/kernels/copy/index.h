/* From indices to checked positions, and gathering within vectors. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Index k is indices[k * step]. It lies along an axis of `size`, and counts from the end if it is
 * negative. Its position is index * scale. */
typedef struct IndexRun {
    const void *indices;
    bool is_int32; /* otherwise int64 */
    int64_t step, count, size, scale;
} IndexRun;

enum { POSITION_OVERHANG = 8 };

/* A row whose every vector of elements comes from within two vectors of another row. The last
 * vector of a row that has several overlaps the one before. */
typedef struct RowPermutation {
    int64_t size;           /* of an element: 1, 2 or 4 */
    int64_t count;          /* of the row */
    int64_t reach;          /* how many elements are read from each start */
    const int32_t *starts;  /* where each vector's sources begin */
    const int32_t *sources; /* of each lane of each vector, from its start */
} RowPermutation;

typedef struct IndexKernels {
    /* Adds each index's position to positions[k]. False if any index is out of range. */
    bool (*add_positions)(const IndexRun *run, int64_t *positions);
    /* positions[r * columns + c] = start + r * row_step + c * column_step. It may write as far as
     * POSITION_OVERHANG past the end. */
    void (*count_positions)(int64_t *positions, int64_t rows, int64_t columns, int64_t start,
                            int64_t row_step, int64_t column_step);
    /* Writes adjacent rows, each from the one that starts offsets[row] bytes into `from`. NULL
     * where permuting lanes is slow. */
    void (*permute)(void *to, const void *from, const int64_t *offsets, int64_t rows,
                    const RowPermutation *permutation);
} IndexKernels;
