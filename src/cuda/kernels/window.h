/* The window of a pool or a convolution, as kernels see it: always along three axes. */
#pragma once

#include "cuda/kernels/walk.h"

enum { DEPTH, HEIGHT, WIDTH, SLIDING_AXES };

typedef struct SlidingAxis {
    int input, output, kernel, stride, dilation, pad_begin, pad_end;
    int64_t from_stride, to_stride;
} SlidingAxis;
