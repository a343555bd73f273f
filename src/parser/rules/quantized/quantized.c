/* ONNX's quantised products become an integer product and an element-wise chain, which is then
 * fused into it. */
#include "parser/rules/quantized/quantized.h"

Quantized quantized_input(const Rewrite *rewrite, int first) {
    return (Quantized){rewrite_input(rewrite, first), rewrite_input(rewrite, first + 1),
                       rewrite_input(rewrite, first + 2)};
}

static Value *align(Rewrite *rewrite, Value *vector, Value *like, int axis) {
    Value *aligned = EMIT(rewrite, "AlignVector", vector, like);
    rewrite_set_int(rewrite, "axis", axis);
    return aligned;
}

static Value *aligned_scale(Rewrite *rewrite, Value *scale, int axis) {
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
    Value *row_scale = aligned_scale(rewrite, a.scale, -2);
    Value *column_scale = aligned_scale(rewrite, b.scale, -1);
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

/* Gives float32 sums if that is exact and faster. */
static Value *sum_windows(Rewrite *rewrite, Quantized x, Quantized weights, Value *bias) {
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
    return (ScaledSums){sum_windows(rewrite, x, weights, bias), scale};
}

Value *quantized_to_float(Rewrite *rewrite, ScaledSums product) {
    Value *sums = rewrite_cast(rewrite, product.sums, ONNXRUN_FLOAT32);
    Value *scaled = EMIT(rewrite, "Mul", sums, product.scale);
    return product.bias ? EMIT(rewrite, "Add", scaled, product.bias) : scaled;
}

Value *quantized_rescale(Rewrite *rewrite, ScaledSums product, Value *scale, Value *zero_point) {
    scale = aligned_scale(rewrite, scale, -1);
    Value *multiplier = EMIT(rewrite, "Div", product.scale, scale);
    Value *offset = product.bias ? EMIT(rewrite, "Div", product.bias, scale) : NULL;
    zero_point = align(rewrite, zero_point, NULL, -1);
    return EMIT(rewrite, "Requantize", product.sums, multiplier, zero_point, offset);
}

static void lower_conv_integer(Rewrite *rewrite) {
    Quantized x = {rewrite_input(rewrite, 0), NULL, rewrite_input(rewrite, 2)};
    Quantized weights = {rewrite_input(rewrite, 1), NULL, rewrite_input(rewrite, 3)};
    if (rewrite_expect_arity(rewrite, 2, 4, 1)) {
        Value *sums = sum_windows(rewrite, x, weights, NULL);
        rewrite_result(rewrite, 0, rewrite_cast(rewrite, sums, ONNXRUN_INT32));
    }
}

enum { INPUT_SECOND = 3, INPUT_OUTPUT_SCALE = 6, INPUT_OUTPUT_ZERO, INPUT_BIAS };

static void finish_linear(Rewrite *rewrite, ScaledSums product) {
    rewrite_result(rewrite, 0,
                   quantized_rescale(rewrite, product, rewrite_input(rewrite, INPUT_OUTPUT_SCALE),
                                     rewrite_input(rewrite, INPUT_OUTPUT_ZERO)));
}

static void lower_linear_conv(Rewrite *rewrite) {
    if (rewrite_expect_arity(rewrite, INPUT_BIAS, INPUT_BIAS + 1, 1)) {
        finish_linear(rewrite, quantized_conv(rewrite, quantized_input(rewrite, 0),
                                              quantized_input(rewrite, INPUT_SECOND),
                                              rewrite_input(rewrite, INPUT_BIAS)));
    }
}

static bool is_float8(const Rewrite *rewrite, int index) {
    return type_in(rewrite_input(rewrite, index)->type, TYPES_FLOAT8);
}

static Value *real_matrix(Rewrite *rewrite, Quantized matrix, int axis) {
    Value *values = rewrite_cast(rewrite, matrix.values, ONNXRUN_FLOAT32);
    values = EMIT(rewrite, "Sub", values, aligned_scale(rewrite, matrix.zero_point, axis));
    return EMIT(rewrite, "Mul", values, aligned_scale(rewrite, matrix.scale, axis));
}

/* float8 has no integer product, so it is multiplied as float32. */
static void lower_float8_matmul(Rewrite *rewrite) {
    Value *a = real_matrix(rewrite, quantized_input(rewrite, 0), -2);
    Value *b = real_matrix(rewrite, quantized_input(rewrite, INPUT_SECOND), -1);
    Value *scale =
        rewrite_cast(rewrite, rewrite_input(rewrite, INPUT_OUTPUT_SCALE), ONNXRUN_FLOAT32);
    Value *y = EMIT(rewrite, "QuantizeLinear", EMIT(rewrite, "MatMul", a, b), scale,
                    rewrite_input(rewrite, INPUT_OUTPUT_ZERO));
    rewrite_set_int(rewrite, "axis", -1);
    rewrite_result(rewrite, 0, y);
}

static void lower_linear_matmul(Rewrite *rewrite) {
    if (!rewrite_expect(rewrite, INPUT_BIAS, INPUT_BIAS, 1)) {
        return;
    }
    if (is_float8(rewrite, 2) || is_float8(rewrite, INPUT_SECOND + 2) ||
        is_float8(rewrite, INPUT_OUTPUT_ZERO)) {
        lower_float8_matmul(rewrite);
    } else {
        finish_linear(rewrite, quantized_matmul(rewrite, quantized_input(rewrite, 0),
                                                quantized_input(rewrite, INPUT_SECOND)));
    }
}

const Rule quantized_rules[] = {
    {"ConvInteger", 10, NEWEST, lower_conv_integer, .only_form = true},
    {"QLinearConv", 10, NEWEST, lower_linear_conv, .only_form = true},
    {"QLinearMatMul", 10, NEWEST, lower_linear_matmul, .only_form = true},
    {0},
};
