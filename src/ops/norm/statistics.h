/* What the general forms of the normalisations share. */
#pragma once

#include "engines/reduce/reduce.h"

/* The mean and the variance over `axes`, in temporaries of float64. Unless `centred`, there is no
 * mean, and the variance is the mean square. */
Status norm_measure(const Call *call, const Tensor *input, AxisSet axes, bool centred, Tensor *mean,
                    Tensor *variance);

/* (x - mean) * factor * scale + bias. All broadcast to x, and any of the others may be NULL. */
typedef struct NormTerms {
    const Tensor *x, *mean, *factor, *scale, *bias;
} NormTerms;

/* Computes that in `type`. */
Status norm_apply(Call *call, DataType type, const Tensor *output, NormTerms terms);

float norm_epsilon(const Call *call);
