/* The weights of integer products and convolutions.
 *
 * With W = B - zb, the sum of (A - za) W is that of A W, less za times the sum of W. So the weights
 * are packed without their zero points, and that of A only changes the bias. If W fits int8, as it
 * does for symmetric weights, the processor's dot product of bytes applies; otherwise W is int16.
 */
#pragma once

#include "ops/engines/dot/dot.h"

/* Dense weights of bytes, whose `axis` has the output channels. */
typedef struct IntegerWeights {
    Tensor values;
    const Tensor *zero_points; /* NULL, one, or one per channel; adjacent, and of the same type */
    int axis;
} IntegerWeights;

/* The kernel for weights that are not known yet. */
const DotKernel *integer_kernel_for(const Kernels *kernels, DataType type, bool has_zero_points);

/* Whether `values` must be centred, or can be packed as they are. */
bool integer_weights_have_offset(const IntegerWeights *weights);

/* Writes W to `room`, and makes `values` that. Returns whether it fits int8. */
bool integer_weights_centre(IntegerWeights *weights, int16_t *room);

/* For `pack`: reads input 1 and its zero points, centres it in memory from `region` if need be, and
 * picks the kernel. That is NULL if the weights are not constant, or look wrong. */
Status integer_weights_read(const Packing *packing, int zero_point_input, int axis, Region *region,
                            Tensor *values, const DotKernel **kernel);

/* The sums of the columns of a packed matrix. */
void integer_sum_columns(const DotKernel *kernel, const void *packed, int64_t depth,
                         int64_t columns, int32_t *sums);

/* What must be added to an input of `type` to give the kernel's type: 0 or ±128. */
int integer_input_shift(const DotKernel *kernel, DataType type);

/* bias - zero_point * sums. `bias` may be NULL. */
void integer_fold_bias(int32_t *result, const int32_t *bias, const int32_t *sums, int zero_point,
                       int64_t count);

/* The element of a dense tensor of bytes; 0 if there is no tensor. */
static inline int byte_at(const Tensor *tensor, int64_t offset) {
    int bits = tensor ? ((const uint8_t *)tensor->data)[offset] : 0;
    return tensor && tensor->type == ONNXRUN_INT8 ? (bits ^ 0x80) - 0x80 : bits;
}
