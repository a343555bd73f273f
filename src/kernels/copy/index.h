/* From indices to checked positions, for the index engine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Index k is indices[k * step]. It lies along an axis of `size`, and counts from the end if it is
 * negative. Its position is index * scale. */
typedef struct IndexRun {
    const void *indices;
    bool narrow; /* int32 rather than int64 */
    int64_t step, count, size, scale;
} IndexRun;

enum { POSITION_OVERHANG = 8 };

typedef struct IndexKernels {
    /* Adds each index's position to positions[k]. False if any index is out of range. */
    bool (*add_positions)(const IndexRun *run, int64_t *positions);
    /* positions[r * columns + c] = start + r * row_step + c * column_step. It may write as far as
     * POSITION_OVERHANG past the end. */
    void (*count_positions)(int64_t *positions, int64_t rows, int64_t columns, int64_t start,
                            int64_t row_step, int64_t column_step);
} IndexKernels;
