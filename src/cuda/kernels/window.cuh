/* Where the taps of a window lie. */
#pragma once

#include "cuda/kernels/common.cuh"
#include "cuda/kernels/window.h"

DEVICE_INLINE int position_of(const SlidingAxis &axis, int output, int tap) {
    return output * axis.stride + tap * axis.dilation - axis.pad_begin;
}

DEVICE_INLINE bool is_inside(const SlidingAxis &axis, int position) {
    return position >= 0 && position < axis.input;
}
