/* What product.c and weights.c share. */
#pragma once

#include "engines/gemm/gemm.h"

static inline bool gemm_is_sliced(const GemmWeights *weights) {
    return weights->slices || weights->halves;
}

/* The rows of each slice but the last. */
int64_t gemm_slice_depth(int64_t k);

/* The part of a block that gives up to `count` columns from `first` on. It leaves B as it is. */
GemmBlock gemm_columns(const GemmKernel *kernel, const GemmBlock *block, int64_t first,
                       int64_t count);

/* Multiplies a block of A, which starts at depth `k0`, by the weights from that column on. Halves
 * need scratch for a panel. */
void gemm_multiply_weights(const Kernels *kernels, const GemmProduct *product, GemmBlock block,
                           int64_t k0, int64_t column, void *scratch);
