/* Pad and Resize: along some axes, a table says which inputs each output comes from. */
#pragma once

#include "cuda/kernels/walk.h"

enum { MAX_BLENDED_AXES = 3 };

typedef struct Tap {
    int32_t source; /* a position along the axis, or -1 for the filler */
    float weight;   /* 0 adds nothing, even to an element that is not finite */
} Tap;

typedef struct ResampledAxis {
    Divisor inner, size; /* an output's position is its number / inner % size */
    int64_t stride;      /* of the input */
    int tap_count;
    const Tap *taps; /* [size][tap_count] */
} ResampledAxis;

typedef struct ResampleJob {
    void *to;
    const void *from;
    const void *filler; /* one element; NULL is zero */
    DataType type;
    int element_size;
    uint32_t count;
    bool packed; /* the innermost axis is unchanged, and both sides allow full packets */
    bool blends; /* otherwise there is one tap, whose element is copied */
    Walk to_walk, from_walk; /* the second stands still along the resampled axes */
    int axis_count;
    ResampledAxis axes[MAX_WALK_RANK];
} ResampleJob;

LAUNCHER launch_resample(const ResampleJob *job, cudaStream_t stream);
