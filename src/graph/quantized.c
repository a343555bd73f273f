/* Spells a quantised product as an integer product and an element-wise chain, which planning fuses
 * into it. */
#include "graph/quantized.h"

Quantized quantized_input(const Rewrite *rewrite, int first) {
    return (Quantized){rewrite_input(rewrite, first), rewrite_input(rewrite, first + 1),
                       rewrite_input(rewrite, first + 2)};
}

static Value *align(Rewrite *rewrite, Value *vector, Value *like, int axis) {
    Value *aligned = EMIT(rewrite, "AlignVector", vector, like);
    rewrite_set_int(rewrite, "axis", axis);
    return aligned;
}

Value *quantized_aligned_scale(Rewrite *rewrite, Value *scale, int axis) {
    return align(rewrite, rewrite_cast(rewrite, scale, ONNXRUN_FLOAT32), NULL, axis);
}

Value *quantized_per_channel(Rewrite *rewrite, Value *vector, Value *weights) {
    /* Folding a node that reads the weights would copy them. */
    if (weights && weights->constant) {
        return align(rewrite, vector, NULL, 1 - weights->constant->tensor.rank);
    }
    return align(rewrite, vector, weights, 1);
}

ScaledSums quantized_matmul(Rewrite *rewrite, Quantized a, Quantized b) {
    Value *row_scale = quantized_aligned_scale(rewrite, a.scale, -2);
    Value *column_scale = quantized_aligned_scale(rewrite, b.scale, -1);
    Value *scale = EMIT(rewrite, "Mul", row_scale, column_scale);
    return (ScaledSums){
        EMIT(rewrite, "MatMulInteger", a.values, b.values, a.zero_point, b.zero_point), scale};
}

/* The integer kernels sum over channels, or give one output for each. A small depthwise window
 * with more outputs is exact in float32, which holds 256 products of 8-bit differences. */
static bool is_small_depthwise(const Rewrite *rewrite, const Value *weights) {
    const Tensor *tensor = weights->constant ? &weights->constant->tensor : NULL;
    int64_t groups = attribute_int(rewrite->node, "group", 1);
    return tensor && tensor->rank > 2 && tensor->shape[1] == 1 && groups > 1 &&
           groups < tensor->shape[0] && tensor_count_between(tensor, 2, tensor->rank) <= 256;
}

static Value *centred(Rewrite *rewrite, Quantized tensor) {
    Value *ones = rewrite_float(rewrite, 1);
    if (tensor.zero_point) {
        ones = EMIT(rewrite, "Expand", ones, EMIT(rewrite, "Shape", tensor.zero_point));
    }
    Value *result = EMIT(rewrite, "DequantizeLinear", tensor.values, ones, tensor.zero_point);
    rewrite_set_int(rewrite, "axis", 0);
    return result;
}

Value *quantized_sum_windows(Rewrite *rewrite, Quantized x, Quantized weights, Value *bias) {
    if (!is_small_depthwise(rewrite, weights.values)) {
        Value *sums = EMIT(rewrite, "IntegerConv", x.values, weights.values, bias, x.zero_point,
                           weights.zero_point);
        rewrite_pass_attributes(rewrite);
        return sums;
    }
    Value *inputs = centred(rewrite, x);
    Value *sums = EMIT(rewrite, "Conv", inputs, centred(rewrite, weights));
    rewrite_pass_attributes(rewrite);
    if (!bias) {
        return sums;
    }
    Value *offsets = rewrite_cast(rewrite, bias, ONNXRUN_FLOAT32);
    return EMIT(rewrite, "Add", sums, quantized_per_channel(rewrite, offsets, weights.values));
}

ScaledSums quantized_conv(Rewrite *rewrite, Quantized x, Quantized weights, Value *bias) {
    Value *scale = EMIT(rewrite, "Mul", x.scale, weights.scale);
    scale = quantized_per_channel(rewrite, scale, weights.values);
    return (ScaledSums){quantized_sum_windows(rewrite, x, weights, bias), scale};
}

Value *quantized_to_float(Rewrite *rewrite, ScaledSums product) {
    Value *sums = rewrite_cast(rewrite, product.sums, ONNXRUN_FLOAT32);
    Value *scaled = EMIT(rewrite, "Mul", sums, product.scale);
    return product.bias ? EMIT(rewrite, "Add", scaled, product.bias) : scaled;
}

Value *quantized_to_bytes(Rewrite *rewrite, ScaledSums product, Value *scale, Value *zero_point) {
    scale = quantized_aligned_scale(rewrite, scale, -1);
    Value *multiplier = EMIT(rewrite, "Div", product.scale, scale);
    Value *offset = product.bias ? EMIT(rewrite, "Div", product.bias, scale) : NULL;
    zero_point = align(rewrite, zero_point, NULL, -1);
    return EMIT(rewrite, "Requantize", product.sums, multiplier, zero_point, offset);
}
