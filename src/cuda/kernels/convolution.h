/* A plain convolution, for the few that cuDNN has no exact engine for. All three tensors are
 * channels-last. */
#pragma once

#include "cuda/kernels/walk.h"

enum { CONVOLVED_AXES = 3 };

typedef struct ConvolvedAxis {
    int input, output, kernel, stride, dilation, pad_begin;
} ConvolvedAxis;

typedef struct ConvolutionJob {
    void *to;
    const void *from, *weights;
    DataType type;
    bool transposed;
    uint32_t count;
    int groups, inputs, outputs; /* channels are counted per group */
    ConvolvedAxis axes[CONVOLVED_AXES];
} ConvolutionJob;

LAUNCHER launch_convolution(const ConvolutionJob *job, cudaStream_t stream);
