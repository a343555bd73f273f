/* The packed weights of a depthwise filter, which its transposed form shares. */
#pragma once

#include "engines/convolution/algorithm.h"

/* Whether the filter has several groups, of float32 or 16-bit floats, with one input channel each.
 */
bool is_depthwise(const Filter *filter);

/* Makes one group of the filter's groups, which go side by side in the vectors. */
void depthwise_describe(Filter *filter);
bool depthwise_pack(const Filter *filter, void *packed, const Tensor *weights);
