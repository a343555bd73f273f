/* From indices to checked positions, for the index engine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Index k is indices[k * step]. It lies along an axis of `size`, and counts from the end if it is
 * negative. Its position is index * scale + start + k * drift. */
typedef struct IndexRun {
    const void *indices;
    bool narrow; /* int32 rather than int64 */
    int64_t step, count, size;
    int64_t scale, start, drift;
} IndexRun;

typedef struct IndexKernels {
    /* Adds each index's position to positions[k]. False if any index is out of range. */
    bool (*add_positions)(const IndexRun *run, int64_t *positions);
} IndexKernels;
