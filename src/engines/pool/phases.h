/* Pooling of a few long lines by long windows, in vectors and in a time that does not grow with the
 * window. It takes the types that pool_is_separable does. */
#pragma once

#include "engines/pool/pool.h"

/* In the unit of Pool.cost. It is infinite unless both tensors are dense, and the window is long
 * along their last axis alone, without dilation. The other two functions need it to be finite. */
double pool_phases_cost(const Kernels *kernels, const Window *window, const Tensor *input,
                        const Tensor *output);

size_t pool_phases_scratch_size(const Kernels *kernels, const Window *window);

void pool_phases(const Call *call, PoolFunction function, const Window *window, const Tensor *input,
                 const Tensor *output);
