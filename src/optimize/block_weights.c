/* ONNX's own form of block-quantised weights is a DequantizeLinear with a block_size, before a
 * MatMul or a Gemm. This gives them the form of MatMulNBits, before folding would make floats of
 * them. Folding then does the rearranging, one matrix at a time. */
#include "optimize/rewrites.h"

enum { CODES, SCALES, ZEROS };
enum { BLOCK_UNIT = 16, LARGEST_BLOCK = 1024 };

typedef struct BlockWeights {
    const Node *node; /* the DequantizeLinear */
    int k_axis;
    int64_t k, columns, block_size, bits;
} BlockWeights;

static bool has_shape(const Value *value, const Tensor *expected) {
    return value->constant && tensor_same_shape(&value->constant->tensor, expected);
}

/* Whether the value is a matrix that is dequantised from constants, with blocks along `k_axis`. */
static bool find_weights(const Value *value, int k_axis, BlockWeights *weights) {
    if (value_transposed(value)) {
        value = value_transposed(value);
        k_axis = !k_axis;
    }
    const Node *node = value->producer;
    if (!node_is(node, "DequantizeLinear") || !node->inputs[CODES]->constant) {
        return false;
    }
    const Tensor *codes = &node->inputs[CODES]->constant->tensor;
    const Value *zeros = node_input(node, ZEROS);
    const int64_t block = attribute_int(node, "block_size", 0);
    const int64_t axis = attribute_int(node, "axis", 1);
    if (codes->rank != 2 || tensor_count(codes) == 0 ||
        !type_in(codes->type, TYPES_BYTE | TYPES_TINY_INTEGER) ||
        (axis != k_axis && axis != k_axis - 2) || block < 1 || block > LARGEST_BLOCK ||
        block % BLOCK_UNIT || value->type != node->inputs[SCALES]->type) {
        return false;
    }
    *weights = (BlockWeights){node,
                              k_axis,
                              codes->shape[k_axis],
                              codes->shape[!k_axis],
                              block,
                              type_facts[codes->type].bits};
    Tensor blocks = *codes;
    blocks.shape[k_axis] = divide_up(weights->k, block);
    return has_shape(node->inputs[SCALES], &blocks) &&
           (!zeros || (has_shape(zeros, &blocks) && zeros->type == codes->type));
}

static Value *emit_by_column(Rewrite *rewrite, const BlockWeights *weights, int input) {
    Value *value = weights->node->inputs[input];
    return weights->k_axis == 0 ? EMIT(rewrite, "Transpose", value) : value;
}

static bool is_signed(const BlockWeights *weights) {
    return type_in(weights->node->inputs[CODES]->type,
                   TYPE_BIT(INT8) | TYPE_BIT(INT4) | TYPE_BIT(INT2));
}

/* Codes or zero points, made unsigned, with `padding` more in each column, and packed. */
static Value *emit_packed(Rewrite *rewrite, const BlockWeights *weights, int input,
                          int64_t padding) {
    Value *x = rewrite_cast(rewrite, emit_by_column(rewrite, weights, input), ONNXRUN_UINT8);
    x = is_signed(weights) ? rewrite_with_number(rewrite, "Add", x, 1 << (weights->bits - 1)) : x;
    x = padding ? EMIT(rewrite, "Pad", x, INTS(rewrite, 0, 0, 0, padding)) : x;
    x = EMIT(rewrite, "Pack", x);
    rewrite_set_int(rewrite, "bits", weights->bits);
    return x;
}

/* The product's default is the middle of the range, which is where signed codes have their 0. */
static Value *emit_zero_points(Rewrite *rewrite, const BlockWeights *weights) {
    if (node_input(weights->node, ZEROS)) {
        return emit_packed(rewrite, weights, ZEROS, 0);
    }
    const int64_t bytes = divide_up(divide_up(weights->k, weights->block_size) * weights->bits, 8);
    return is_signed(weights) ? NULL
                              : rewrite_cast(rewrite,
                                             EMIT(rewrite, "ConstantOfShape",
                                                  INTS(rewrite, weights->columns, bytes)),
                                             ONNXRUN_UINT8);
}

static bool is_plain_product(const Node *node) {
    return node_is(node, "MatMul") ||
           (node_is(node, "Gemm") && !attribute_int(node, "transA", 0) &&
            attribute_float(node, "alpha", 1) == 1 && attribute_float(node, "beta", 1) == 1);
}

static void keep_blocks(Rewrite *rewrite) {
    const Node *node = rewrite->node;
    BlockWeights weights;
    if (!is_plain_product(node) ||
        !find_weights(node->inputs[1], attribute_int(node, "transB", 0) != 0, &weights)) {
        return;
    }
    Value *codes =
        emit_packed(rewrite, &weights, CODES, round_up(weights.k, weights.block_size) - weights.k);
    Value *scales = emit_by_column(rewrite, &weights, SCALES);
    Value *zeros = emit_zero_points(rewrite, &weights);
    Value *y = EMIT(rewrite, "BlockQuantizedMatMul", node->inputs[0], codes, scales, zeros);
    rewrite_set_int(rewrite, "K", weights.k);
    rewrite_set_int(rewrite, "N", weights.columns);
    rewrite_set_int(rewrite, "bits", weights.bits);
    rewrite_set_int(rewrite, "block_size", weights.block_size);
    Value *bias = rewrite_input(rewrite, 2);
    rewrite_result(rewrite, 0, bias ? EMIT(rewrite, "Add", y, bias) : y);
}

/* A device has no such product, and is better served by floats. */
Status keep_block_weights(Optimizer *optimizer, Graph *graph) {
    return optimizer->has_device ? ONNXRUN_OK : graph_rewrite(graph, keep_blocks, NULL);
}
