/* What IntegerConv shares with its methods and with the passes. */
#pragma once

#include "ops/convolution/convolution.h"

enum { INPUT_X_ZERO = INPUT_BIAS + 1, INPUT_WEIGHT_ZEROS, INTEGER_CONV_INPUTS };

/* Gives a described filter the method that suits it, on `kernel` or on its twin for depthwise. Each
 * group's packed weights then end with their sums: see weights.h. */
void filter_use_integers(const Kernels *kernels, const DotKernel *kernel, Filter *filter);
