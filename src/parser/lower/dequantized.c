/* Models in QDQ form spell a quantised product as a float one between DequantizeLinear nodes. When
 * optimising, these rules make it an integer product, before folding would turn the weights into
 * floats. The sums are then exact, so results differ from the float ones only by their rounding. */
#include <string.h>

#include "parser/lower/quantized.h"

/* Longer sums of 8-bit products could overflow int32. */
enum { LONGEST_SUM = 32768 };

/* With fewer channels in a group than this, most of the integer kernel would idle. */
enum { FEWEST_GROUP_CHANNELS = 4 };

static const Node *producer_of_type(const Value *value, const char *type) {
    const Node *node = value ? value->producer : NULL;
    return node && !node->domain[0] && strcmp(node->type, type) == 0 ? node : NULL;
}

static const Tensor *constant_of(const Value *value) {
    return value && value->constant ? &value->constant->tensor : NULL;
}

/* Whether the value is dequantised from bytes to float32, with constant scales and no blocks. */
static bool match_dequantized(const Value *value, Quantized *result) {
    const Node *node = producer_of_type(value, "DequantizeLinear");
    if (!node || node->input_count < 2 || node->input_count > 3 || !node->inputs[0] ||
        value->type != ONNXRUN_FLOAT32 || attribute_int(node, "block_size", 0)) {
        return false;
    }
    *result = (Quantized){node->inputs[0], node->inputs[1],
                          node->input_count == 3 ? node->inputs[2] : NULL};
    const Tensor *scale = constant_of(result->scale);
    const Tensor *zeros = constant_of(result->zero_point);
    DataType type = zeros ? zeros->type : result->values->type;
    return scale && scale->type == ONNXRUN_FLOAT32 && scale->rank <= 1 &&
           (!result->zero_point || (zeros && tensor_count(zeros) == tensor_count(scale))) &&
           (type == ONNXRUN_INT8 || type == ONNXRUN_UINT8);
}

static bool match_input(const Rewrite *rewrite, Quantized *input) {
    const Node *node = rewrite->node;
    return rewrite->optimize && node->output_count == 1 && node->input_count <= 3 &&
           match_dequantized(rewrite_input(rewrite, 0), input) &&
           tensor_count(constant_of(input->scale)) == 1;
}

/* A tensor with the shape of input 1, if that is a quantised weight whose scales lie along
 * `axis`. Training leaves float weights, with a QuantizeLinear to fold. */
static const Tensor *match_weights(const Rewrite *rewrite, int axis, Quantized *weights) {
    const Value *value = rewrite_input(rewrite, 1);
    if (!match_dequantized(value, weights)) {
        return NULL;
    }
    const Node *quantizer = producer_of_type(weights->values, "QuantizeLinear");
    const Tensor *tensor =
        constant_of(quantizer && quantizer->input_count ? quantizer->inputs[0] : weights->values);
    if (!tensor || tensor->rank < 2 || tensor_count(tensor) == 0 ||
        tensor_count(tensor) / tensor->shape[axis] > LONGEST_SUM) {
        return NULL;
    }
    int64_t scales = tensor_count(constant_of(weights->scale));
    int64_t given = attribute_int(value->producer, "axis", 1);
    bool along = (given == axis || given == axis - tensor->rank) && scales == tensor->shape[axis];
    return scales == 1 || along ? tensor : NULL;
}

static void lower_conv(Rewrite *rewrite) {
    Quantized x;
    Quantized weights;
    const Tensor *shape = match_input(rewrite, &x) ? match_weights(rewrite, 0, &weights) : NULL;
    if (!shape ||
        (attribute_int(rewrite->node, "group", 1) > 1 && shape->shape[1] < FEWEST_GROUP_CHANNELS)) {
        return;
    }
    Value *bias = rewrite_input(rewrite, 2);
    bias = bias ? quantized_per_channel(rewrite, bias, weights.values) : NULL;
    Value *y = quantized_to_float(rewrite, quantized_conv(rewrite, x, weights, NULL));
    rewrite_result(rewrite, 0, bias ? EMIT(rewrite, "Add", y, bias) : y);
}

static void lower_product(Rewrite *rewrite) {
    const Node *node = rewrite->node;
    bool is_gemm = strcmp(node->type, "Gemm") == 0;
    bool transposed = is_gemm && attribute_int(node, "transB", 0);
    Quantized a;
    Quantized b;
    const Tensor *shape = match_input(rewrite, &a) ? match_weights(rewrite, !transposed, &b) : NULL;
    Value *bias = rewrite_input(rewrite, 2);
    if (!shape || shape->rank != 2 || (bias && !is_gemm) || attribute_int(node, "transA", 0) ||
        attribute_float(node, "alpha", 1) != 1 || attribute_float(node, "beta", 1) != 1) {
        return;
    }
    b.values = transposed ? EMIT(rewrite, "Transpose", b.values) : b.values;
    Value *y = quantized_to_float(rewrite, quantized_matmul(rewrite, a, b));
    rewrite_result(rewrite, 0, bias ? EMIT(rewrite, "Add", y, bias) : y);
}

const Rule dequantized_rules[] = {
    {"Conv", 10, NEWEST, lower_conv},
    {"MatMul", 10, NEWEST, lower_product},
    {"Gemm", 10, NEWEST, lower_product},
    {0},
};
