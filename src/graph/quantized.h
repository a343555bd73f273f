/* Emits quantised products: for the operators that are such, and for the QDQ patterns. */
#pragma once

#include "graph/builder.h"

/* Stands for (values - zero_point) * scale. The zero point may be NULL. */
typedef struct Quantized {
    Value *values, *scale, *zero_point;
} Quantized;

/* Inputs `first` to `first` + 2 of the node. */
Quantized quantized_input(const Rewrite *rewrite, int first);

/* The integer sums of a product, and the float32 scale that broadcasts against them. The bias, or
 * NULL, is added after scaling. */
typedef struct ScaledSums {
    Value *sums, *scale, *bias;
} ScaledSums;

ScaledSums quantized_matmul(Rewrite *rewrite, Quantized a, Quantized b);

/* Takes the node's attributes. `bias` is int32, or NULL. */
ScaledSums quantized_conv(Rewrite *rewrite, Quantized x, Quantized weights, Value *bias);

/* The sums of that alone. They are float32 if that is exact and faster. */
Value *quantized_sum_windows(Rewrite *rewrite, Quantized x, Quantized weights, Value *bias);

/* A scale, or a vector of them, as float32 and shaped to broadcast along a negative axis. */
Value *quantized_aligned_scale(Rewrite *rewrite, Value *scale, int axis);

/* A vector with one number per output channel, shaped to broadcast against a convolution. */
Value *quantized_per_channel(Rewrite *rewrite, Value *vector, Value *weights);

/* These finish a product as float32, and as the quantised type of `zero_point`. */
Value *quantized_to_float(Rewrite *rewrite, ScaledSums product);
Value *quantized_to_bytes(Rewrite *rewrite, ScaledSums product, Value *scale, Value *zero_point);
