/* The npu operators may have their channels on the last axis. That is only a permuted view of the
 * [N, C, ...] that the engines take. */
#pragma once

#include "base/tensor.h"

/* The same elements, with axis `from` moved to position `to`. */
static inline Tensor with_axis_moved(const Tensor *tensor, int from, int to) {
    Tensor view = *tensor;
    int step = from < to ? 1 : -1;
    for (int axis = from; axis != to; axis += step) {
        view.shape[axis] = tensor->shape[axis + step];
        view.strides[axis] = tensor->strides[axis + step];
    }
    view.shape[to] = tensor->shape[from];
    view.strides[to] = tensor->strides[from];
    return view;
}

static inline Tensor channels_first(const Tensor *tensor, int channel_axis) {
    return with_axis_moved(tensor, channel_axis, 1);
}

/* Gives `tensor` the shape and strides of a view that channels_first made, and that has changed. */
static inline void channels_restore(Tensor *tensor, const Tensor *view, int channel_axis) {
    *tensor = with_axis_moved(view, 1, channel_axis);
}
