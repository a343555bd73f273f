/* The layers that ONNX Runtime's optimiser leaves in files, apart from attention. Fusion
 * puts their pieces together again. */
#include <string.h>

#include "parser/lower/rewrite.h"

enum { AXIS_LAST = -1 };

/* `x`, plus input `index` if there is one. */
static Value *plus_input(Rewrite *rewrite, Value *x, int index) {
    Value *addend = rewrite_input(rewrite, index);
    return addend ? EMIT(rewrite, "Add", x, addend) : x;
}

static void lower_gelu(Rewrite *rewrite) {
    const char *type = rewrite->node->type;
    rewrite_expect(rewrite, 1, strcmp(type, "Gelu") == 0 ? 1 : 2, 1);
    Value *result = EMIT(rewrite, "Gelu", plus_input(rewrite, rewrite_input(rewrite, 0), 1));
    rewrite_set_text(rewrite, "approximate", strcmp(type, "FastGelu") == 0 ? "tanh" : "none");
    rewrite_result(rewrite, 0, result);
}

static void lower_quick_gelu(Rewrite *rewrite) {
    float alpha = rewrite_take_float(rewrite, "alpha", 1.702F);
    rewrite_expect(rewrite, 1, 1, 1);
    Value *result = EMIT(rewrite, "Swish", rewrite_input(rewrite, 0));
    rewrite_set_float(rewrite, "alpha", alpha);
    rewrite_result(rewrite, 0, result);
}

/* The optimiser writes this one into ONNX's own domain. */
static void lower_simplified_norm(Rewrite *rewrite) {
    int64_t axis = rewrite_take_int(rewrite, "axis", AXIS_LAST);
    float epsilon = rewrite_take_float(rewrite, "epsilon", 1e-5F);
    rewrite_take_int(rewrite, "stash_type", 0);
    rewrite_expect(rewrite, 2, 2, 1);
    Value *result =
        EMIT(rewrite, "RMSNormalization", rewrite_input(rewrite, 0), rewrite_input(rewrite, 1));
    rewrite_set_int(rewrite, "axis", axis);
    rewrite_set_float(rewrite, "epsilon", epsilon);
    rewrite_result(rewrite, 0, result);
}

static void lower_skip_norm(Rewrite *rewrite) {
    enum { INPUT, SKIP, SCALE, SHIFT };
    enum { OUTPUT, MEAN, INVERSE_DEVIATION, SUM };
    bool centred = strcmp(rewrite->node->type, "SkipLayerNormalization") == 0;
    float epsilon = rewrite_take_float(rewrite, "epsilon", 1e-12F);
    rewrite_expect(rewrite, 3, 4 + centred, 4);
    Value *biased = plus_input(rewrite, rewrite_input(rewrite, INPUT), SHIFT + centred);
    Value *sum = rewrite_result(rewrite, SUM, plus_input(rewrite, biased, SKIP));
    Value *inputs[] = {sum, rewrite_input(rewrite, SCALE), rewrite_input(rewrite, SHIFT)};
    Value *result = rewrite_emit(rewrite, centred ? "LayerNormalization" : "RMSNormalization",
                                 2 + centred, inputs);
    rewrite_set_float(rewrite, "epsilon", epsilon);
    rewrite_result(rewrite, OUTPUT, result);
    rewrite_refuse_output(rewrite, MEAN, "mean");
    rewrite_refuse_output(rewrite, INVERSE_DEVIATION, "inv_std_var");
}

static Value *count_along_sequence(Rewrite *rewrite, Value *mask, Value *tokens) {
    if (mask) {
        Value *counts = EMIT(rewrite, "ReduceSum", mask, INTS(rewrite, 1));
        rewrite_set_int(rewrite, "keepdims", 0);
        return counts;
    }
    Value *zero = rewrite_constant(rewrite, ONNXRUN_INT32, 0, 1, &(int32_t){0});
    return EMIT(rewrite, "Expand", zero, rewrite_dimension(rewrite, tokens, 0));
}

/* The inputs of EmbedLayerNormalization. Its quantised form has no positions, but a scale for each
 * of the five weights, and then a zero point for each. */
enum { TOKENS, SEGMENTS, WORDS, PLACES, SEGMENT_TABLE, GAMMA, BETA, MASK, POSITIONS };
enum { WEIGHT_COUNT = MASK - WORDS };

static bool is_quantized(const Rewrite *rewrite) { return rewrite->node->type[0] == 'Q'; }

/* The weights in input `index` as floats: their `rows`, or without those, all. */
static Value *emit_weights(Rewrite *rewrite, int index, Value *rows) {
    Value *weights = rewrite_input(rewrite, index);
    weights = rows ? EMIT(rewrite, "Gather", weights, rows) : weights;
    int scale = POSITIONS + index - WORDS;
    return is_quantized(rewrite)
               ? EMIT(rewrite, "DequantizeLinear", weights, rewrite_input(rewrite, scale),
                      rewrite_input(rewrite, scale + WEIGHT_COUNT))
               : weights;
}

static void lower_embedding_norm(Rewrite *rewrite) {
    enum { OUTPUT, MASK_INDEX, SUM };
    float epsilon = rewrite_take_float(rewrite, "epsilon", 1e-12F);
    rewrite_take_int(rewrite, "mask_index_type", 0);
    rewrite_expect(rewrite, 1, POSITIONS + (is_quantized(rewrite) ? 2 * WEIGHT_COUNT : 1), SUM + 1);
    Value *tokens = rewrite_input(rewrite, TOKENS);
    Value *segments = rewrite_input(rewrite, SEGMENTS);
    Value *positions = is_quantized(rewrite) ? NULL : rewrite_input(rewrite, POSITIONS);
    positions = positions ? positions : rewrite_positions(rewrite, tokens, 1);
    Value *sum = emit_weights(rewrite, WORDS, tokens);
    sum = EMIT(rewrite, "Add", sum, emit_weights(rewrite, PLACES, positions));
    if (segments) {
        sum = EMIT(rewrite, "Add", sum, emit_weights(rewrite, SEGMENT_TABLE, segments));
    }
    sum = rewrite_result(rewrite, SUM, sum);
    Value *gamma = emit_weights(rewrite, GAMMA, NULL);
    Value *result =
        EMIT(rewrite, "LayerNormalization", sum, gamma, emit_weights(rewrite, BETA, NULL));
    rewrite_set_float(rewrite, "epsilon", epsilon);
    rewrite_result(rewrite, OUTPUT, result);
    rewrite_result(rewrite, MASK_INDEX,
                   count_along_sequence(rewrite, rewrite_input(rewrite, MASK), tokens));
}

static void lower_fused_matmul(Rewrite *rewrite) {
    float alpha = rewrite_take_float(rewrite, "alpha", 1);
    int64_t transposes[] = {rewrite_take_int(rewrite, "transA", 0),
                            rewrite_take_int(rewrite, "transB", 0)};
    rewrite_expect_int(rewrite, "transBatchA", 0);
    rewrite_expect_int(rewrite, "transBatchB", 0);
    rewrite_expect(rewrite, 2, 2, 1);
    bool plain = !transposes[0] && !transposes[1];
    Value *product = EMIT(rewrite, plain ? "MatMul" : "TransposedMatMul", rewrite_input(rewrite, 0),
                          rewrite_input(rewrite, 1));
    for (int input = 0; !plain && input < 2; input++) {
        rewrite_set_int(rewrite, input ? "transB" : "transA", transposes[input]);
    }
    if (alpha != 1) {
        product = rewrite_with_number(rewrite, "Mul", product, alpha);
    }
    rewrite_result(rewrite, 0, product);
}

typedef struct Activation {
    const char *name;
    int count;
    float parameters[2];
} Activation;

static Value *emit_activation(Rewrite *rewrite, Activation activation, Value *x) {
    static const char *const known[] = {"Relu",        "LeakyRelu", "Sigmoid",
                                        "HardSigmoid", "Tanh",      "Elu"};
    if (strcmp(activation.name, "Clip") == 0 && activation.count == 2) {
        Value *low = rewrite_number_like(rewrite, activation.parameters[0], x);
        Value *high = rewrite_number_like(rewrite, activation.parameters[1], x);
        return EMIT(rewrite, "npu.ClipByValue", x, low, high);
    }
    for (size_t index = 0; index < COUNT_OF(known); index++) {
        if (strcmp(activation.name, known[index]) == 0) {
            x = EMIT(rewrite, known[index], x);
            for (int parameter = 0; parameter < activation.count; parameter++) {
                rewrite_set_float(rewrite, parameter ? "beta" : "alpha",
                                  activation.parameters[parameter]);
            }
            return x;
        }
    }
    if (*activation.name) {
        rewrite_fail(rewrite, "the activation '%.100s' is not supported", activation.name);
    }
    return x;
}

/* FusedConv and FusedGemm: the plain operator, which gets the other attributes, then an addend and
 * an activation. */
static void lower_with_activation(Rewrite *rewrite) {
    Node *node = rewrite->node;
    Activation activation = {rewrite_take_text(rewrite, "activation", "")};
    Attribute list = rewrite_take(rewrite, "activation_params", ATTRIBUTE_FLOATS);
    for (int index = 0; index < 2; index++) {
        Attribute single =
            rewrite_take(rewrite, index ? "activation_beta" : "activation_alpha", ATTRIBUTE_FLOAT);
        if (activation.count == index && (single.count || index < list.count)) {
            activation.parameters[activation.count++] =
                single.count ? *single.floats : list.floats[index];
        }
    }
    Value *result = EMIT(rewrite, node->type + strlen("Fused"), rewrite_input(rewrite, 0),
                         rewrite_input(rewrite, 1), rewrite_input(rewrite, 2));
    rewrite_pass_attributes(rewrite);
    rewrite_expect(rewrite, 2, 4, 1);
    rewrite_result(rewrite, 0,
                   emit_activation(rewrite, activation, plus_input(rewrite, result, 3)));
}

const Rule microsoft_layer_rules[] = {
    MICROSOFT_RULE("Gelu", lower_gelu),
    MICROSOFT_RULE("BiasGelu", lower_gelu),
    MICROSOFT_RULE("FastGelu", lower_gelu),
    MICROSOFT_RULE("QuickGelu", lower_quick_gelu),
    MICROSOFT_RULE("SkipLayerNormalization", lower_skip_norm),
    MICROSOFT_RULE("SkipSimplifiedLayerNormalization", lower_skip_norm),
    MICROSOFT_RULE("EmbedLayerNormalization", lower_embedding_norm),
    MICROSOFT_RULE("QEmbedLayerNormalization", lower_embedding_norm),
    MICROSOFT_RULE("FusedMatMul", lower_fused_matmul),
    MICROSOFT_RULE("FusedGemm", lower_with_activation),
    MICROSOFT_RULE("FusedConv", lower_with_activation),
    {"SimplifiedLayerNormalization", 1, NEWEST, lower_simplified_norm, .only_form = true},
    {0},
};
