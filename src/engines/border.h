/* What lies beyond the edge of an axis, for Pad and for the convolutions that absorb one. */
#pragma once

#include "base/arithmetic.h"

typedef enum PadMode { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

/* The element that a mode other than PAD_CONSTANT puts at any position of an axis of size > 0. */
static inline int64_t pad_source(PadMode mode, int64_t position, int64_t size) {
    if (mode == PAD_EDGE || size == 1) {
        return clamp(position, 0, size - 1);
    }
    int64_t period = mode == PAD_WRAP ? size : 2 * size - 2;
    int64_t phase = position % period;
    phase += phase < 0 ? period : 0;
    return phase < size ? phase : period - phase;
}
