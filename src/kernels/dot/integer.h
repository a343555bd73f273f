/* The loops of integer products and convolutions. All are exact; sums wrap at 32 bits. */
#pragma once

#include "kernels/convolution/convolution.h"

typedef struct IntegerKernels {
    /* For B of int8, and A of the kernel's own type. NULL if the processor cannot run it. */
    const DotKernel *(*dot_bytes)(void);
    /* For int16, which holds any byte less any zero point. */
    const DotKernel *dot_pairs;
    /* Stages bytes with adjacent channels as `type`. Changing to the other type of byte moves them
     * by 128. `padding` is a value of `type`; without `from`, all is padding. */
    void (*stage)(const Staging *staging, DataType type, int padding);
    /* Widens [*low, *high] to hold the numbers, apart from NaN. */
    void (*widen_range)(const float *numbers, int64_t count, float *low, float *high);
} IntegerKernels;
