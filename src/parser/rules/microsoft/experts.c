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
static Routing take_routing(Rewrite *rewrite, Value *weights, bool always_normalizes) {
    int64_t k = rewrite_take_int(rewrite, "k", 1);
    bool normalizes =
        rewrite_take_int(rewrite, "normalize_routing_weights", 0) != 0 || always_normalizes;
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
    lower_mixture(rewrite, take_routing(rewrite, NULL, false), emit_float_layer);
    rewrite_expect(rewrite, 3, INPUT_COUNT, 1);
}

/* The inputs of QMoE. Each of three layers has codes, scales and a bias, and later zero points. */
enum {
    CODES = 2,
    SCALES,
    BIAS,
    PER_LAYER = BIAS + 1 - CODES,
    ZEROS = CODES + 3 * PER_LAYER,
    ROUTER_WEIGHTS = ZEROS + 3
};

/* What a whole column shares, repeated for each of its blocks. */
static Value *emit_for_blocks(Rewrite *rewrite, Value *per_column, Value *blocks) {
    return EMIT(rewrite, "Expand", EMIT(rewrite, "Unsqueeze", per_column, INTS(rewrite, 2)),
                blocks);
}

/* For weights without blocks, this chooses some, and spreads the scales and zero points over them.
 */
static int64_t make_blocks(Rewrite *rewrite, int layer, int64_t bits, Value **scales,
                           Value **zeros) {
    const Tensor *known = rewrite_initializer(rewrite, CODES + layer * PER_LAYER);
    int64_t k = known && known->rank == 3 ? known->shape[2] * 8 / bits : 16;
    int64_t block = k % 128 == 0 ? 128 : k % 32 == 0 ? 32 : 16;
    if (k % block) {
        rewrite_unsupported(rewrite, "the sizes of experts must be multiples of 16");
    }
    Value *bytes = rewrite_dimension(rewrite, rewrite_input(rewrite, CODES + layer * PER_LAYER), 2);
    Value *blocks = EMIT(rewrite, "Div", bytes, INTS(rewrite, block * bits / 8));
    if (*zeros) {
        *zeros = EMIT(rewrite, "Unpack", *zeros, rewrite_dimension(rewrite, *scales, 1));
        rewrite_set_int(rewrite, "bits", bits);
        *zeros = emit_for_blocks(rewrite, rewrite_cast(rewrite, *zeros, ONNXRUN_FLOAT32), blocks);
    }
    *scales = emit_for_blocks(rewrite, *scales, blocks);
    return block;
}

static Value *emit_coded_layer(Rewrite *rewrite, int layer, Value *rows, Value *experts) {
    const Node *node = rewrite->node;
    int64_t bits =
        rewrite_take_int(rewrite, layer ? "fc2_expert_weight_bits" : "fc1_expert_weight_bits",
                         attribute_int(node, "expert_weight_bits", 4));
    if (bits != 2 && bits != 4 && bits != 8) {
        rewrite_unsupported(rewrite, "only weights of 2, 4 or 8 bits are supported");
        return NULL;
    }
    int first = layer * PER_LAYER;
    Value *scales = rewrite_input(rewrite, first + SCALES);
    Value *zeros = rewrite_input(rewrite, ZEROS + layer);
    int64_t block = attribute_int(node, "block_size", 0);
    block = block > 0 ? block : make_blocks(rewrite, layer, bits, &scales, &zeros);
    rows = EMIT(rewrite, "GroupedBlockQuantizedMatMul", rows, rewrite_input(rewrite, first + CODES),
                experts, rewrite_input(rewrite, first + BIAS), scales, zeros);
    rewrite_set_int(rewrite, "bits", bits);
    rewrite_set_int(rewrite, "block_size", block);
    rewrite_set_int(rewrite, "accuracy_level", attribute_int(node, "accuracy_level", 0));
    return rows;
}

static void lower_quantized_mixture(Rewrite *rewrite) {
    enum { INPUT_COUNT = ROUTER_WEIGHTS + 7 }; /* the last six are for small floats */
    static const char *const shared[] = {"expert_weight_bits", "fc3_expert_weight_bits",
                                         "block_size", "accuracy_level"};
    if (strcmp(rewrite_take_text(rewrite, "quant_type", "int"), "int") != 0 ||
        rewrite_take_int(rewrite, "weights_prepacked", 0) > 0) {
        rewrite_unsupported(rewrite, "only integer weights that are not prepacked are supported");
    }
    refuse_third_layer(rewrite, CODES + 2 * PER_LAYER);
    /* ONNX Runtime's CPU takes the softmax of the chosen logits alone, whatever the attribute says.
     */
    Value *weights = rewrite_input(rewrite, ROUTER_WEIGHTS);
    lower_mixture(rewrite, take_routing(rewrite, weights, !weights), emit_coded_layer);
    for (size_t index = 0; index < COUNT_OF(shared); index++) {
        rewrite_take_int(rewrite, shared[index], 0);
    }
    rewrite_expect(rewrite, BIAS, INPUT_COUNT, 1);
}

const Rule microsoft_expert_rules[] = {
    MICROSOFT_RULE("MoE", lower_float_mixture),
    MICROSOFT_RULE("QMoE", lower_quantized_mixture),
    {0},
};
