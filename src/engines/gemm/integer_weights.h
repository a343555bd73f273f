/* The weights of integer products and convolutions.
 *
 * With W = B - zb, the sum of (A - za) W is that of A W, less za times the sum of W. So the weights
 * are packed without their zero points, and that of A only changes the bias. If W fits int8, as it
 * does for symmetric weights, the processor's dot product of bytes applies; otherwise W is int16.
 */
#pragma once

#include "engines/gemm/gemm.h"

/* Dense weights of bytes, whose `axis` has the output channels. */
typedef struct IntegerWeights {
    Tensor values;
    const Tensor *zero_points; /* NULL, one, or one per channel; adjacent, and of the same type */
    int axis;
} IntegerWeights;

/* The type that holds W, for weights that are not known yet. */
static inline DataType integer_weights_type(DataType type, bool has_zero_points) {
    return type == ONNXRUN_INT8 && !has_zero_points ? ONNXRUN_INT8 : ONNXRUN_INT16;
}

/* Makes `values` W, in `room` unless they are W already. Returns whether it fits int8. */
bool integer_weights_centre(IntegerWeights *weights, int16_t *room);

/* For `pack`: reads input 1 and its zero points, and centres it, in the packing's scratch if need
 * be. `type` is one that holds W; it is undefined if the weights are not constant, or look wrong.
 */
Status integer_weights_read(Packing *packing, int zero_point_input, int axis, Tensor *values,
                            DataType *type);

/* What must be added to a byte of `type` to stage it as `to`: 0 or ±128. */
int integer_shift(DataType type, DataType to);

/* bias - zero_point * sums. `bias` may be NULL. */
void integer_fold_bias(int32_t *result, const int32_t *bias, const int32_t *sums, int zero_point,
                       int64_t count);

/* The element of a dense tensor of bytes; 0 if there is no tensor. */
static inline int byte_at(const Tensor *tensor, int64_t offset) {
    int bits = tensor ? ((const uint8_t *)tensor->data)[offset] : 0;
    return tensor && tensor->type == ONNXRUN_INT8 ? (bits ^ 0x80) - 0x80 : bits;
}
