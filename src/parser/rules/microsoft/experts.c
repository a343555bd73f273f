/* Mixtures of experts, as a choice of experts by TopK and two GroupedMatMuls. */
#include <math.h>
#include <string.h>

#include "parser/lower/rewrite.h"

enum { INPUT, ROUTER_LOGITS };

/* The experts that each token goes to, and what their results are weighted by: both [token, k]. */
typedef struct Routing {
    Value *experts, *weights;
} Routing;

/* `weights` is NULL where the softmax of the logits serves. */
static Routing take_routing(Rewrite *rewrite, Value *weights) {
    int64_t k = rewrite_take_int(rewrite, "k", 1);
    bool normalizes = rewrite_take_int(rewrite, "normalize_routing_weights", 0) != 0;
    rewrite_expect_int(rewrite, "use_sparse_mixer", 0);
    Value *logits = rewrite_cast(rewrite, rewrite_input(rewrite, ROUTER_LOGITS), ONNXRUN_FLOAT32);
    EMIT(rewrite, "TopK", logits, INTS(rewrite, k));
    Routing routing = {rewrite_next_output(rewrite)};
    weights = weights ? rewrite_cast(rewrite, weights, ONNXRUN_FLOAT32)
                      : EMIT(rewrite, "Softmax", logits);
    routing.weights = EMIT(rewrite, "GatherElements", weights, routing.experts);
    rewrite_set_int(rewrite, "axis", 1);
    if (normalizes) {
        Value *total = EMIT(rewrite, "ReduceSum", routing.weights, INTS(rewrite, 1));
        total = rewrite_with_number(rewrite, "Add", total, 0x1p-126); /* weights of 0 stay so */
        routing.weights = EMIT(rewrite, "Div", routing.weights, total);
    }
    return routing;
}

/* Each row holds gates and values in turn if `fusion` is 1, and as two halves if it is 2. */
static Value *emit_half(Rewrite *rewrite, Value *x, int64_t fusion, int half) {
    Value *width = rewrite_dimension(rewrite, x, -1);
    Value *middle = EMIT(rewrite, "Div", width, INTS(rewrite, 2));
    Value *start = fusion == 2 && half ? middle : INTS(rewrite, half);
    Value *end = fusion == 2 && !half ? middle : width;
    return EMIT(rewrite, "Slice", x, start, end, INTS(rewrite, -1),
                INTS(rewrite, fusion == 1 ? 2 : 1));
}

static Value *take_activation(Rewrite *rewrite, Value *x) {
    const char *name = rewrite_take_text(rewrite, "activation_type", "relu");
    float alpha = rewrite_take_float(rewrite, "activation_alpha", 1);
    float beta = rewrite_take_float(rewrite, "activation_beta", 0);
    float limit = rewrite_take_float(rewrite, "swiglu_limit", INFINITY);
    int64_t fusion = rewrite_take_int(rewrite, "swiglu_fusion", 0);
    rewrite_expect_int(rewrite, "swiglu_limit_after_activation", 0);
    if (strcmp(name, "swiglu") == 0 && (fusion == 1 || fusion == 2)) {
        Value *high = rewrite_number_like(rewrite, limit, x);
        Value *low = rewrite_number_like(rewrite, -limit, x);
        Value *gates = EMIT(rewrite, "npu.Minimum", emit_half(rewrite, x, fusion, 0), high);
        Value *values =
            EMIT(rewrite, "npu.ClipByValue", emit_half(rewrite, x, fusion, 1), low, high);
        x = EMIT(rewrite, "SwiGLU", gates, rewrite_with_number(rewrite, "Add", values, beta));
        rewrite_set_float(rewrite, "alpha", alpha);
    } else if (strcmp(name, "gelu") == 0) {
        x = EMIT(rewrite, "Gelu", x);
        rewrite_set_text(rewrite, "approximate", "tanh");
    } else if (strcmp(name, "relu") == 0 || strcmp(name, "silu") == 0) {
        x = EMIT(rewrite, name[0] == 'r' ? "Relu" : "Swish", x);
    } else if (strcmp(name, "identity") != 0) {
        rewrite_unsupported(rewrite,
                            "the activation '%.100s' is not supported with swiglu_fusion %d", name,
                            (int)fusion);
    }
    return x;
}

/* Layer 0 or 1 of the experts, on a row for each row of `experts`. */
typedef Value *EmitLayer(Rewrite *rewrite, int layer, Value *rows, Value *experts);

static void lower_mixture(Rewrite *rewrite, Routing routing, EmitLayer *emit_layer) {
    Value *x = rewrite_input(rewrite, INPUT);
    Value *rows = EMIT(rewrite, "Flatten", x);
    rewrite_set_int(rewrite, "axis", -1);
    rows = take_activation(rewrite, emit_layer(rewrite, 0, rows, routing.experts));
    rows = EMIT(rewrite, "Flatten", rows);
    rewrite_set_int(rewrite, "axis", -1);
    rows = emit_layer(rewrite, 1, rows,
                      EMIT(rewrite, "Reshape", routing.experts, INTS(rewrite, -1, 1)));
    Value *width = rewrite_dimension(rewrite, x, -1);
    Value *shape = rewrite_join(rewrite, EMIT(rewrite, "Shape", routing.experts), width);
    rows = rewrite_cast(rewrite, EMIT(rewrite, "Reshape", rows, shape), ONNXRUN_FLOAT32);
    rows =
        EMIT(rewrite, "Mul", rows, EMIT(rewrite, "Unsqueeze", routing.weights, INTS(rewrite, 2)));
    rows = EMIT(rewrite, "CastLike", EMIT(rewrite, "ReduceSum", rows, INTS(rewrite, 1)), x);
    rewrite_result(rewrite, 0, EMIT(rewrite, "Reshape", rows, EMIT(rewrite, "Shape", x)));
}

static void refuse_third_layer(Rewrite *rewrite, int input) {
    if (rewrite_input(rewrite, input)) {
        rewrite_unsupported(rewrite, "experts with separate weights for fc3 are not supported");
    }
}

static Value *emit_float_layer(Rewrite *rewrite, int layer, Value *rows, Value *experts) {
    int weights = 2 + 2 * layer;
    rows = EMIT(rewrite, "GroupedMatMul", rows, rewrite_input(rewrite, weights), experts,
                rewrite_input(rewrite, weights + 1));
    rewrite_set_int(rewrite, "transB", 1);
    return rows;
}

static void lower_float_mixture(Rewrite *rewrite) {
    enum { THIRD_LAYER = 6, INPUT_COUNT = 8 };
    refuse_third_layer(rewrite, THIRD_LAYER);
    lower_mixture(rewrite, take_routing(rewrite, NULL), emit_float_layer);
    rewrite_expect(rewrite, 3, INPUT_COUNT, 1);
}

const Rule microsoft_expert_rules[] = {
    MICROSOFT_RULE("MoE", lower_float_mixture),
    {0},
};
