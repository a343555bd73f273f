/* Staging: the copy of a piece of the input into scratch, in which the fusions before a convolution
 * happen. */
#pragma once

#include "engines/convolution/algorithm.h"

/* The inputs that a patch holds along one axis: `runs` runs of `count` each. */
typedef struct Reach {
    int64_t count, step, runs, run_step;
} Reach;

/* A piece of the input as staging leaves it: padded, channels-last and of the kernel's type. */
typedef struct Patch {
    Reach reaches[MAX_RANK];
    int64_t pitch, strides[MAX_RANK];
    int64_t bytes; /* of scratch; it saturates */
} Patch;

/* Completes a patch that has its reaches and its pitch. */
void patch_measure(const Convolution *convolution, Patch *patch);

/* Stages the work's group in `scratch`, starting at input `start`, which may lie in the padding. */
void patch_fill(const Work *work, const Patch *patch, const int64_t *start, char *scratch);

/* Has the inputs under the work's tile prefetched in the course of `multiply_steps`. */
void patch_prefetch(const Work *work, int64_t multiply_steps);

/* Whether the kernel can read the input where it lies, as long as it stays within it. */
bool input_is_ready(const Call *call, const Convolution *convolution);
const char *input_at(const Work *work, const int64_t *position);
