/* What is left of a normalisation whose statistics another step has gathered. */
#pragma once

#include "ops/norm/instance_norm.h"

enum { SCALING_ARRAYS = 3 };

/* From Moments [N, C], gamma and beta to the mean, scale and shift of each instance, as
 * three float32 tensors. Only a pass makes such steps. */
extern const Operator scalings_operator;

/* In place of `infer`. */
void scalings_start(Call *call, const NormParameters *parameters);
