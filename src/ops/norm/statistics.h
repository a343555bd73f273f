/* Normalising input 0 by its statistics over any axes: the reduce engine measures, and the map
 * engine applies. */
#pragma once

#include "engines/reduce/reduce.h"

/* In float64. Uncentred, the mean is left without data. */
Status norm_measure(const Call *call, AxisSet axes, bool centred, Tensor *mean, Tensor *variance);

/* Output 0 = (input - mean) * factor * scale + bias, computed in `type`. Any may be NULL. */
Status norm_apply(Call *call, DataType type, const Tensor *mean, const Tensor *factor,
                  const Tensor *scale, const Tensor *bias);

float norm_epsilon(const Call *call);

/* A `layouts` hook: the output follows the input's layout, whatever that is. */
void norm_layouts(Call *call, Layout *wanted);
