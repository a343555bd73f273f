/* Takes a tensor apart along an axis, and builds one from such items, for loops and sequences. */
#pragma once

#include "runtime/call.h"

/* The item at `position` along `axis`, which it lacks. It holds no reference. */
Tensor tensor_item(const Tensor *tensor, int axis, int64_t position);

/* Gives `stack` dense data for `count` tensors like `item`, along a new `axis`. */
Status stack_allocate(const Call *call, Tensor *stack, const Tensor *item, int axis, int64_t count);

/* Copies `item` into its place, or fails if it is not like the others. */
Status stack_store(const Call *call, const Tensor *stack, const Tensor *item, int axis,
                   int64_t position);

/* Makes `dense`, which holds nothing, a reference to `item` if that is dense, or else to a copy. */
Status tensor_share_or_copy(const Call *call, Tensor *dense, const Tensor *item);
