/* The layers that ONNX Runtime's optimiser leaves in files, apart from attention. Fusion
 * puts their pieces together again. */
#include <math.h>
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

/* Makes output `index` the inverse deviation that a norm divides by, and gives the mean. */
static Value *emit_statistics(Rewrite *rewrite, Value *x, Value *axes, bool centred, float epsilon,
                              int index) {
    x = rewrite_cast(rewrite, x, ONNXRUN_FLOAT32);
    Value *mean = EMIT(rewrite, "ReduceMean", x, axes);
    mean = centred ? mean : EMIT(rewrite, "ConstantOfShape", EMIT(rewrite, "Shape", mean));
    x = EMIT(rewrite, "Sub", x, mean);
    Value *variance = EMIT(rewrite, "ReduceMean", EMIT(rewrite, "Mul", x, x), axes);
    Value *deviation =
        EMIT(rewrite, "Sqrt", rewrite_with_number(rewrite, "Add", variance, epsilon));
    rewrite_result(rewrite, index, EMIT(rewrite, "Reciprocal", deviation));
    return mean;
}

/* The optimiser writes this one into ONNX's own domain. */
static void lower_simplified_norm(Rewrite *rewrite) {
    int64_t axis = rewrite_take_int(rewrite, "axis", AXIS_LAST);
    float epsilon = rewrite_take_float(rewrite, "epsilon", 1e-5F);
    rewrite_take_int(rewrite, "stash_type", 0);
    rewrite_expect(rewrite, 2, 2, 2);
    if (rewrite_needs(rewrite, 1)) {
        Value *x = rewrite_input(rewrite, 0);
        Value *end =
            axis < 0 ? rewrite_int(rewrite, 0) : EMIT(rewrite, "Size", EMIT(rewrite, "Shape", x));
        Value *axes =
            EMIT(rewrite, "Range", rewrite_int(rewrite, axis), end, rewrite_int(rewrite, 1));
        emit_statistics(rewrite, x, axes, false, epsilon, 1);
    }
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
    if (rewrite_needs(rewrite, MEAN) || rewrite_needs(rewrite, INVERSE_DEVIATION)) {
        Value *axes = INTS(rewrite, AXIS_LAST);
        rewrite_result(rewrite, MEAN,
                       emit_statistics(rewrite, sum, axes, centred, epsilon, INVERSE_DEVIATION));
    }
}

static Value *count_along_sequence(Rewrite *rewrite, Value *mask, Value *tokens) {
    if (mask) {
        Value *ones =
            rewrite_cast(rewrite, rewrite_with_number(rewrite, "Equal", mask, 1), ONNXRUN_INT32);
        Value *counts = EMIT(rewrite, "ReduceSum", ones, INTS(rewrite, 1));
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

/* With transBatchA or transBatchB, an operand has the rows of its matrices before its batch. */
static Value *take_batch_order(Rewrite *rewrite, int input) {
    Value *operand = rewrite_input(rewrite, input);
    if (rewrite_take_int(rewrite, input ? "transBatchB" : "transBatchA", 0)) {
        operand = EMIT(rewrite, "Einsum", operand);
        rewrite_set_text(rewrite, "equation", "r...c->...rc");
    }
    return operand;
}

static void lower_fused_matmul(Rewrite *rewrite) {
    float alpha = rewrite_take_float(rewrite, "alpha", 1);
    int64_t transposes[] = {rewrite_take_int(rewrite, "transA", 0),
                            rewrite_take_int(rewrite, "transB", 0)};
    Value *a = take_batch_order(rewrite, 0);
    Value *b = take_batch_order(rewrite, 1);
    rewrite_expect(rewrite, 2, 2, 1);
    bool plain = !transposes[0] && !transposes[1];
    Value *product = EMIT(rewrite, plain ? "MatMul" : "TransposedMatMul", a, b);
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
    const char *parameters[2]; /* the names of its attributes */
} Activation;

/* FusedConv lists the parameters. FusedGemm has an attribute for each. */
static Attribute take_parameter(Rewrite *rewrite, const char *name, Attribute list, int index) {
    const char *own = name[0] == 'a'   ? "activation_alpha"
                      : name[0] == 'b' ? "activation_beta"
                                       : "activation_gamma";
    Attribute parameter = rewrite_take(rewrite, own, ATTRIBUTE_FLOAT);
    if (index < list.count) {
        parameter = (Attribute){.kind = ATTRIBUTE_FLOAT, .count = 1, .floats = list.floats + index};
    }
    parameter.name = name;
    return parameter;
}

static Value *emit_activation(Rewrite *rewrite, const char *name, Attribute *parameters, Value *x) {
    float first = parameters[0].count ? *parameters[0].floats : 1;
    float second = parameters[1].count ? *parameters[1].floats : 1;
    if (strcmp(name, "Clip") == 0) {
        Value *low = rewrite_number_like(rewrite, parameters[0].count ? first : -INFINITY, x);
        Value *high = rewrite_number_like(rewrite, parameters[1].count ? second : INFINITY, x);
        return EMIT(rewrite, "npu.ClipByValue", x, low, high);
    }
    if (strcmp(name, "ScaledTanh") == 0 || strcmp(name, "ParametricSoftplus") == 0) {
        x = rewrite_with_number(rewrite, "Mul", x, second);
        return rewrite_with_number(rewrite, "Mul",
                                   EMIT(rewrite, name[0] == 'S' ? "Tanh" : "Softplus", x), first);
    }
    x = EMIT(rewrite, name, x);
    for (int index = 0; index < 2; index++) {
        if (parameters[index].count) {
            rewrite_set(rewrite, parameters[index]);
        }
    }
    return x;
}

static const Activation *take_activation(Rewrite *rewrite, const char *name,
                                         Attribute *parameters) {
    static const Activation known[] = {{"Identity"},
                                       {"Relu"},
                                       {"Sigmoid"},
                                       {"Tanh"},
                                       {"Softplus"},
                                       {"Softsign"},
                                       {"HardSwish"},
                                       {"LeakyRelu", {"alpha"}},
                                       {"Elu", {"alpha"}},
                                       {"Celu", {"alpha"}},
                                       {"ThresholdedRelu", {"alpha"}},
                                       {"Selu", {"alpha", "gamma"}},
                                       {"HardSigmoid", {"alpha", "beta"}},
                                       {"Clip", {"alpha", "beta"}},
                                       {"ScaledTanh", {"alpha", "beta"}},
                                       {"ParametricSoftplus", {"alpha", "beta"}}};
    const Activation *found = known;
    while (strcmp(found->name, name) != 0) {
        if (++found == known + COUNT_OF(known)) {
            rewrite_unsupported(rewrite, "the activation '%.100s' is not supported", name);
            return known;
        }
    }
    Attribute list = rewrite_take(rewrite, "activation_params", ATTRIBUTE_FLOATS);
    for (int index = 0; index < 2 && found->parameters[index]; index++) {
        parameters[index] = take_parameter(rewrite, found->parameters[index], list, index);
    }
    for (const char *initial = "abg"; *initial; initial++) {
        take_parameter(rewrite, initial, list, 0); /* those that it has no use for */
    }
    return found;
}

/* FusedConv and FusedGemm: the plain operator, which gets the other attributes, then an addend and
 * an activation. */
static void lower_with_activation(Rewrite *rewrite) {
    Attribute parameters[2] = {0};
    const char *name = rewrite_take_text(rewrite, "activation", "");
    name = take_activation(rewrite, *name ? name : "Identity", parameters)->name;
    Value *result = EMIT(rewrite, rewrite->node->type + strlen("Fused"), rewrite_input(rewrite, 0),
                         rewrite_input(rewrite, 1), rewrite_input(rewrite, 2));
    rewrite_pass_attributes(rewrite);
    rewrite_expect(rewrite, 2, 4, 1);
    rewrite_result(rewrite, 0,
                   emit_activation(rewrite, name, parameters, plus_input(rewrite, result, 3)));
}

/* Experimental operators of ONNX's that only ONNX Runtime has kept. */
static void lower_scaled_activation(Rewrite *rewrite) {
    Attribute parameters[] = {rewrite_take(rewrite, "alpha", ATTRIBUTE_FLOAT),
                              rewrite_take(rewrite, "beta", ATTRIBUTE_FLOAT)};
    rewrite_expect(rewrite, 1, 1, 1);
    rewrite_result(
        rewrite, 0,
        emit_activation(rewrite, rewrite->node->type, parameters, rewrite_input(rewrite, 0)));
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
    MICROSOFT_RULE("TransposeMatMul", lower_fused_matmul),
    MICROSOFT_RULE("FusedGemm", lower_with_activation),
    MICROSOFT_RULE("FusedConv", lower_with_activation),
    {"SimplifiedLayerNormalization", 1, NEWEST, lower_simplified_norm, .only_form = true},
    {"ScaledTanh", 1, NEWEST, lower_scaled_activation, .only_form = true},
    {"ParametricSoftplus", 1, NEWEST, lower_scaled_activation, .only_form = true},
    {0},
};
