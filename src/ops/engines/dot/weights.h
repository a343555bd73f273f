/* What product.c and weights.c share. */
#pragma once

#include "ops/engines/dot/dot.h"

static inline bool dot_is_sliced(const DotWeights *weights) {
    return weights->slices || weights->halves;
}

/* The rows of each slice but the last. */
int64_t dot_slice_depth(int64_t depth);

/* The part of a block that gives up to `count` columns from `first` on. It leaves B as it is. */
DotBlock dot_columns(const DotKernel *kernel, const DotBlock *block, int64_t first, int64_t count);

/* Multiplies a block of A, which starts at depth `k`, by the weights from that column on. Halves
 * need scratch for a panel. */
void dot_multiply_weights(const Kernels *kernels, const DotProduct *product, DotBlock block,
                          int64_t k, int64_t column, void *scratch);
