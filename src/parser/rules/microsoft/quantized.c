/* The operators that ONNX Runtime's quantiser and optimiser leave in files. */
#include <string.h>

#include "graph/quantized.h"
#include "parser/lower/rewrite.h"

static Value *dequantize(Rewrite *rewrite, int first) {
    Quantized input = quantized_input(rewrite, first);
    return EMIT(rewrite, "DequantizeLinear", input.values, input.scale, input.zero_point);
}

/* Finishes with the scale at input `first` and the zero point after it. Without one, the type is
 * that of input `like`. */
static void finish(Rewrite *rewrite, Value *y, int first, int like) {
    Value *zero_point = rewrite_input(rewrite, first + 1);
    if (!zero_point) {
        zero_point =
            EMIT(rewrite, "CastLike", rewrite_int(rewrite, 0), rewrite_input(rewrite, like));
    }
    rewrite_result(rewrite, 0,
                   EMIT(rewrite, "QuantizeLinear", y, rewrite_input(rewrite, first), zero_point));
}

static const char *plain_type(const Rewrite *rewrite) {
    return rewrite->node->type + strlen("QLinear");
}

/* A Transpose for any rank. */
static Value *emit_reordered(Rewrite *rewrite, Value *x, const char *equation) {
    x = EMIT(rewrite, "Einsum", x);
    rewrite_set_text(rewrite, "equation", equation);
    return x;
}

static void lower_unary(Rewrite *rewrite) {
    bool channels_last = rewrite_take_int(rewrite, "channels_last", 0) != 0;
    int64_t opset = rewrite_take_int(rewrite, "opset", NEWEST);
    rewrite_expect_arity(rewrite, 2, 5, 1);
    Value *x = dequantize(rewrite, 0);
    Value *y = EMIT(rewrite, plain_type(rewrite),
                    channels_last ? emit_reordered(rewrite, x, "n...c->nc...") : x);
    rewrite_pass_attributes(rewrite);
    if (opset < 13) {
        rewrite_set_int(rewrite, "through_last", 1);
    }
    finish(rewrite, channels_last ? emit_reordered(rewrite, y, "nc...->n...c") : y, 3, 0);
}

static void lower_binary(Rewrite *rewrite) {
    rewrite_expect(rewrite, 2, 8, 1);
    Value *a = dequantize(rewrite, 0);
    finish(rewrite, EMIT(rewrite, plain_type(rewrite), a, dequantize(rewrite, 3)), 6, 0);
}

static void lower_where(Rewrite *rewrite) {
    rewrite_expect(rewrite, 9, 9, 1);
    Value *a = dequantize(rewrite, 1);
    Value *b = dequantize(rewrite, 4);
    finish(rewrite, EMIT(rewrite, "Where", rewrite_input(rewrite, 0), a, b), 7, 1);
}

static void lower_concat(Rewrite *rewrite) {
    int count = rewrite->node->input_count / 3;
    rewrite_expect_arity(rewrite, count ? 2 + 3 * count : 5, 2 + 3 * count, 1);
    Value **parts = rewrite_allocate(rewrite, count + 1, sizeof *parts);
    for (int part = 0; parts && part < count; part++) {
        parts[part] = dequantize(rewrite, 2 + 3 * part);
    }
    Value *joined = rewrite_emit(rewrite, "Concat", count, parts);
    rewrite_pass_attributes(rewrite);
    finish(rewrite, joined, 0, 2);
}

static void lower_gemm(Rewrite *rewrite) {
    enum { BIAS = 6, OUTPUT_SCALE, OUTPUT_ZERO };
    Quantized a = quantized_input(rewrite, 0);
    Quantized b = quantized_input(rewrite, 3);
    float alpha = rewrite_take_float(rewrite, "alpha", 1);
    a.values =
        rewrite_take_int(rewrite, "transA", 0) ? EMIT(rewrite, "Transpose", a.values) : a.values;
    b.values =
        rewrite_take_int(rewrite, "transB", 0) ? EMIT(rewrite, "Transpose", b.values) : b.values;
    rewrite_expect(rewrite, BIAS, OUTPUT_ZERO + 1, 1);
    a.scale = EMIT(rewrite, "Mul", a.scale, rewrite_float(rewrite, alpha));
    ScaledSums product = quantized_matmul(rewrite, a, b);
    Value *bias = rewrite_input(rewrite, BIAS);
    product.sums = bias ? EMIT(rewrite, "Add", product.sums, bias) : product.sums;
    Value *scale = rewrite_input(rewrite, OUTPUT_SCALE);
    rewrite_result(
        rewrite, 0,
        scale ? quantized_to_bytes(rewrite, product, scale, rewrite_input(rewrite, OUTPUT_ZERO))
              : quantized_to_float(rewrite, product));
}

static void finish_as_float(Rewrite *rewrite, Quantized a, Quantized b, int bias_input) {
    Value *y = quantized_to_float(rewrite, quantized_matmul(rewrite, a, b));
    y = EMIT(rewrite, "CastLike", y, b.scale);
    Value *bias = rewrite_input(rewrite, bias_input);
    rewrite_result(rewrite, 0, bias ? EMIT(rewrite, "Add", y, bias) : y);
}

static void lower_integer_to_float(Rewrite *rewrite) {
    rewrite_expect(rewrite, 4, 7, 1);
    Quantized a = {rewrite_input(rewrite, 0), rewrite_input(rewrite, 2), rewrite_input(rewrite, 4)};
    Quantized b = {rewrite_input(rewrite, 1), rewrite_input(rewrite, 3), rewrite_input(rewrite, 5)};
    finish_as_float(rewrite, a, b, 6);
}

static void lower_dynamic_matmul(Rewrite *rewrite) {
    rewrite_expect(rewrite, 3, 5, 1);
    Quantized a = {EMIT(rewrite, "DynamicQuantizeLinear", rewrite_input(rewrite, 0))};
    a.scale = rewrite_next_output(rewrite);
    a.zero_point = rewrite_next_output(rewrite);
    finish_as_float(rewrite, a, quantized_input(rewrite, 1), 4);
}

static void lower_to_standard(Rewrite *rewrite) {
    rewrite_expect_arity(rewrite, 2, 3, 1);
    Quantized input = quantized_input(rewrite, 0);
    Value *y = EMIT(rewrite, rewrite->node->type, input.values, input.scale, input.zero_point);
    rewrite_pass_attributes(rewrite);
    rewrite_result(rewrite, 0, y);
}

const Rule microsoft_quantized_rules[] = {
    MICROSOFT_RULE("QuantizeLinear", lower_to_standard),
    MICROSOFT_RULE("DequantizeLinear", lower_to_standard),
    MICROSOFT_RULE("QLinearAdd", lower_binary),
    MICROSOFT_RULE("QLinearMul", lower_binary),
    MICROSOFT_RULE("QLinearSigmoid", lower_unary),
    MICROSOFT_RULE("QLinearLeakyRelu", lower_unary),
    MICROSOFT_RULE("QLinearSoftmax", lower_unary),
    MICROSOFT_RULE("QLinearAveragePool", lower_unary),
    MICROSOFT_RULE("QLinearGlobalAveragePool", lower_unary),
    MICROSOFT_RULE("QLinearConcat", lower_concat),
    MICROSOFT_RULE("QLinearWhere", lower_where),
    MICROSOFT_RULE("QGemm", lower_gemm),
    MICROSOFT_RULE("MatMulIntegerToFloat", lower_integer_to_float),
    MICROSOFT_RULE("DynamicQuantizeMatMul", lower_dynamic_matmul),
    {0},
};
