/* The index engine: turns indices into checked positions, and moves items by position.
 *
 * An item is a run of bytes: one element, or everything inside the indexed axes. */
#pragma once

#include "kernels/copy/index.h"
#include "runtime/call.h"

/* How many positions a task works out at a time, on its stack. */
enum { POSITION_BLOCK = 512 };

/* Describes `count` adjacent indices of a dense tensor, from element `first` on, that index an axis
 * of `size` items with a stride of 1. */
static inline IndexRun index_run(const Tensor *indices, int64_t first, int64_t count,
                                 int64_t size) {
    bool is_int32 = indices->type == ONNXRUN_INT32;
    return (IndexRun){
        (const char *)indices->data + first * (is_int32 ? 4 : 8), is_int32, 1, count, size, 1};
}

/* Fails, and names the first index of the run that is out of range, if there is one. */
Status index_check(const Call *call, IndexRun run);

/* Item k of `to` becomes item positions[k] of `from`; and the reverse, in order. */
void gather_items(void *to, const void *from, const int64_t *positions, int64_t count,
                  int64_t item_bytes);
void scatter_items(void *to, const void *from, const int64_t *positions, int64_t count,
                   int64_t item_bytes);

/* gather_items along `axis` of a dense tensor, on the session's threads. */
void gather_along(const Call *call, void *to, const Tensor *from, int axis,
                  const int64_t *positions, int64_t count);

/* Input 0 and the attribute "axis"; without that, the flattened input and axis 0. */
Status along_axis_or_flat(const Call *call, Tensor *input, int *axis);

/* How many of the bytes are not zero, and where the first `found` of those are. */
int64_t mask_count(const uint8_t *mask, int64_t size);
void mask_positions(const uint8_t *mask, int64_t size, int64_t *positions, int64_t found);
