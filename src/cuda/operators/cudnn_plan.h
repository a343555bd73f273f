/* Convolutions through cuDNN's graph interface, which alone tells how its engines round. */
#pragma once

#include "engines/window.h"

enum { CUDNN_ALIGNMENT = 16 };

typedef struct CudnnPlan CudnnPlan;

/* For `prepare`: a plan for the call's input, weights and result, compact and channels-last. It is
 * NULL if cuDNN has no engine that gives the CPU's results. */
Status cudnn_prepare(const Call *call, const Window *window, bool transposed,
                     const CudnnPlan **result);

/* The three are aligned to CUDNN_ALIGNMENT. */
Status cudnn_run(const Call *call, const CudnnPlan *plan, void *input, void *weights, void *result);
