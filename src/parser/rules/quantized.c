/* ONNX's quantised products become an integer product and an element-wise chain, which is then
 * fused into it. */
#include "graph/quantized.h"
#include "parser/lower/rewrite.h"

static void lower_conv_integer(Rewrite *rewrite) {
    Quantized x = {rewrite_input(rewrite, 0), NULL, rewrite_input(rewrite, 2)};
    Quantized weights = {rewrite_input(rewrite, 1), NULL, rewrite_input(rewrite, 3)};
    if (rewrite_expect_arity(rewrite, 2, 4, 1)) {
        Value *sums = quantized_sum_windows(rewrite, x, weights, NULL);
        rewrite_result(rewrite, 0, rewrite_cast(rewrite, sums, ONNXRUN_INT32));
    }
}

enum { INPUT_SECOND = 3, INPUT_OUTPUT_SCALE = 6, INPUT_OUTPUT_ZERO, INPUT_BIAS };

static void finish_linear(Rewrite *rewrite, ScaledSums product) {
    rewrite_result(rewrite, 0,
                   quantized_to_bytes(rewrite, product, rewrite_input(rewrite, INPUT_OUTPUT_SCALE),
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
    values =
        EMIT(rewrite, "Sub", values, quantized_aligned_scale(rewrite, matrix.zero_point, axis));
    return EMIT(rewrite, "Mul", values, quantized_aligned_scale(rewrite, matrix.scale, axis));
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
