/* A fold of a few elements for each of many results is an element-wise formula of the input's
 * slices. The map engine computes that without totals, and with every lane at work. */
#pragma once

#include "engines/reduce/reduce.h"

/* For `results` folds of `length` elements each. */
bool slices_suit(const Reduction *reduction, int64_t length, int64_t results);

/* As reduce_into, where the elements of each fold lie `stride` apart. */
Status slices_reduce(const Call *call, const Reduction *reduction, const Tensor *input,
                     const Tensor *result, int64_t stride);
