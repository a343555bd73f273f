/* What IntegerConv shares with its methods and with the passes. */
#pragma once

#include "engines/convolution/convolution.h"

enum { INPUT_X_ZERO = INPUT_BIAS + 1, INPUT_WEIGHT_ZEROS, INTEGER_CONV_INPUTS };

/* Each group's packed weights end with their sums: see weights.h. */
extern const Method integer_dense_method, integer_depthwise_method;

/* dense.c */

/* Multiplies the windows of a Direct plan with either kernel, and requantizes if that is the chain.
 */
void integer_compute(const Work *work);

/* pipelined.c */

typedef struct PipelinedPlane PipelinedPlane;

/* For a prepared dense convolution: the size of that, or 0 if the kernel does not suit. */
int64_t pipelined_scratch_bytes(const Call *call, const Convolution *convolution);

/* Lists the rows and taps of any one plane of the work; all are alike. */
void pipelined_lay_out(const Work *work, const GemmBlock *block, PipelinedPlane *plane);

/* Multiplies and requantizes a block that is exactly as wide as the kernel. */
void pipelined_multiply(const Work *work, const GemmBlock *block, const PipelinedPlane *plane);
