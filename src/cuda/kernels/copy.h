/* Copies between any strides, for elements of any type. */
#pragma once

#include "cuda/kernels/walk.h"

/* The same axes, in two tensors. */
typedef struct CopyAxes {
    uint32_t count;
    Walk to, from;
} CopyAxes;

typedef struct CopyJob {
    void *to;
    const void *from;
    int element_size;
    int packet; /* so many elements are adjacent and aligned on both sides */
    CopyAxes axes;
} CopyJob;

/* For tensors whose innermost axes differ. Tiles pass through shared memory, so that both are
 * accessed in runs. */
typedef struct TransposeJob {
    void *to;
    const void *from;
    int element_size;
    CopyAxes written, read; /* those that are innermost in `to`, and in `from` */
    CopyAxes others;
} TransposeJob;

LAUNCHER launch_copy(const CopyJob *job, cudaStream_t stream);
LAUNCHER launch_transpose(const TransposeJob *job, cudaStream_t stream);
