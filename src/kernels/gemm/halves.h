/* Float32 products by panels that are stored as float16 or bfloat16. The panels have the layout of
 * gemm_float32's, and the results its bits. */
#pragma once

#include "kernels/gemm/paired.h"

enum { MAX_HALVES_DEPTH = 768 };

/* All NULL where widening has no instruction, and would take longer than reading twice as much. */
typedef struct HalvesKernels {
    /* The type of 16 bits that holds each of the floats exactly, or else float32. They may be
     * misaligned. */
    DataType (*narrowest)(const void *floats, int64_t count);

    /* One panel, `width` columns wide. Given the `scales` that balancing found, from the panel's
     * first column on, it is balanced as well. */
    void (*widen)(float *panel, const uint16_t *halves, DataType type, int64_t k, int64_t width,
                  const PairedScales *scales);

    /* For very few rows, and without the block's finish: multiplies as the panels are read. It
     * takes only whole ones, and returns the number of columns done. */
    int64_t (*multiply)(const GemmBlock *block, DataType type);
} HalvesKernels;
