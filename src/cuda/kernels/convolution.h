/* A plain convolution, for the few that cuDNN has no exact engine for. All three tensors are
 * channels-last. */
#pragma once

#include "cuda/kernels/window.h"

typedef struct ConvolutionJob {
    void *to;
    const void *from, *weights;
    DataType type;
    bool transposed;
    uint32_t count;
    int groups, inputs, outputs; /* channels are counted per group */
    SlidingAxis axes[SLIDING_AXES];
} ConvolutionJob;

LAUNCHER launch_convolution(const ConvolutionJob *job, cudaStream_t stream);
