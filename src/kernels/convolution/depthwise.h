/* Depthwise convolution of one plane of channels-last float32. */
#pragma once

#include "kernels/gemm/gemm.h"

/* Tap t of output o is input start + o * stride + t * dilation. Inputs outside [0, size) are zero.
 */
typedef struct DepthwiseAxis {
    int64_t size, start, stride, dilation, kernel;
    int64_t input_stride;
} DepthwiseAxis;

/* A plane of the input that lies under the plane of outputs, and the first of its taps. */
typedef struct DepthwiseLayer {
    int64_t offset, tap;
} DepthwiseLayer;

/* Strides and offsets are in elements. */
typedef struct Depthwise {
    const float *inputs; /* channel 0 */
    const DepthwiseLayer *layers;
    int64_t layer_count;
    DepthwiseAxis height, width;
    int64_t first_column; /* a multiple of the lanes; column c reads channel c / multiplier */
    int64_t multiplier;
    /* Or, in turn t of so many, channel c ^ t. It is a power of two, and at most the lanes. */
    int64_t members;
    const float *weights; /* [vectors of columns, turns, taps, lanes], from column 0 */
    int64_t taps;
    bool narrows; /* C is bfloat16; only where there is a GEMM of that type */
} Depthwise;

typedef struct DepthwiseKernels {
    int tile_pixels, stack_lines; /* blocks do best with multiples of these */
    /* Makes and finishes the block's C. Each sum runs in the order of its taps. */
    void (*convolve)(const Depthwise *depthwise, const GemmBlock *block);
    /* Stores the mean of the rows of each line of C; lines are `stride` apart there. */
    void (*average_lines)(const GemmBlock *block, float *means, int64_t stride);
} DepthwiseKernels;
