/* Pooling in a time that does not grow with the window, for windows that are long and overlap much.
 * It takes the types that pool_is_separable does, with any strides. */
#pragma once

#include "engines/pool/pool.h"

/* In the unit of Pool.cost. The other two functions need it to be finite. */
double pool_sliding_cost(const Kernels *kernels, const Window *window, const Tensor *input);

size_t pool_sliding_scratch_size(const Kernels *kernels, const Window *window);

Status pool_sliding(const Call *call, PoolFunction function, const Window *window,
                    const Tensor *input, const Tensor *output);
