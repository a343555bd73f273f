/* Models in QDQ form spell a quantised product as a float one between DequantizeLinear nodes. When
 * optimising, these rules make it an integer product, before folding would turn the weights into
 * floats. The sums are then exact, so results differ from the float ones only by their rounding. */
#include <math.h>
#include <string.h>

#include "parser/rules/quantized/quantized.h"

/* Longer sums of 8-bit products could overflow int32. */
enum { LONGEST_SUM = 32768 };

/* With fewer channels in a group than this, most of the integer kernel would idle. Depthwise
 * convolutions have a kernel of their own. */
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
    int64_t groups = attribute_int(rewrite->node, "group", 1);
    if (!shape || (groups > 1 && shape->shape[1] < FEWEST_GROUP_CHANNELS &&
                   (shape->shape[1] != 1 || shape->shape[0] != groups))) {
        return;
    }
    Value *bias = rewrite_input(rewrite, 2);
    ScaledSums product = quantized_conv(rewrite, x, weights, NULL);
    product.bias = bias ? quantized_per_channel(rewrite, bias, weights.values) : NULL;
    rewrite_result(rewrite, 0, quantized_to_float(rewrite, product));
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
    ScaledSums product = quantized_matmul(rewrite, a, b);
    product.bias = bias;
    rewrite_result(rewrite, 0, quantized_to_float(rewrite, product));
}

/* The producer, if it has that type and a rule made it of another operator. */
static const Node *emitted_producer(const Value *value, const char *type) {
    const Node *node = producer_of_type(value, type);
    return node && strcmp(node->origin.type, type) != 0 ? node : NULL;
}

/* Finds the parts of what the two rules above made. */
static bool match_product(const Value *value, ScaledSums *product) {
    const Node *sum = emitted_producer(value, "Add");
    const Node *scaling = emitted_producer(sum ? sum->inputs[0] : value, "Mul");
    const Node *cast = scaling ? emitted_producer(scaling->inputs[0], "Cast") : NULL;
    Value *sums = cast ? cast->inputs[0] : NULL;
    if ((!emitted_producer(sums, "IntegerConv") && !emitted_producer(sums, "MatMulInteger")) ||
        value->producer->origin.name != sums->producer->origin.name) {
        return false;
    }
    *product = (ScaledSums){sums, scaling->inputs[1], sum ? sum->inputs[1] : NULL};
    return true;
}

static bool is_positive_number(const Tensor *tensor) {
    return tensor && tensor->type == ONNXRUN_FLOAT32 && tensor_count(tensor) == 1 &&
           isnormal(*(const float *)tensor->data) && *(const float *)tensor->data > 0;
}

static bool same_number(const Value *first, const Value *second) {
    const Tensor *a = constant_of(first);
    const Tensor *b = constant_of(second);
    return a && b && a->type == b->type && tensor_count(a) == 1 && tensor_count(b) == 1 &&
           memcmp(a->data, b->data, type_size(a->type)) == 0;
}

/* Whether quantising only gives back the bytes that the value was dequantised from. */
static bool restores(Quantized y, Quantized *x) {
    return match_dequantized(y.values, x) && same_number(x->scale, y.scale) &&
           same_number(x->zero_point, y.zero_point) &&
           isfinite(*(const float *)constant_of(y.scale)->data * UINT8_MAX);
}

/* After a product, the output's scale joins the product's, which saves a division for each element.
 */
static void lower_quantize(Rewrite *rewrite) {
    const Node *node = rewrite->node;
    Quantized y = quantized_input(rewrite, 0);
    const Tensor *zero_point = constant_of(y.zero_point);
    if (!rewrite->optimize || node->input_count != 3 || node->output_count != 1 ||
        !is_positive_number(constant_of(y.scale)) || !zero_point || tensor_count(zero_point) != 1 ||
        (zero_point->type != ONNXRUN_INT8 && zero_point->type != ONNXRUN_UINT8) ||
        attribute_int(node, "precision", 0) ||
        attribute_int(node, "output_dtype", zero_point->type) != zero_point->type) {
        return;
    }
    ScaledSums product;
    Quantized x;
    if (match_product(y.values, &product) && y.values->use_count == 1) {
        rewrite_result(rewrite, 0, quantized_rescale(rewrite, product, y.scale, y.zero_point));
    } else if (restores(y, &x) && x.values->type == zero_point->type) {
        rewrite_result(rewrite, 0, EMIT(rewrite, "Identity", x.values));
    }
}

/* A window of padding alone gives -inf, which no byte stands for. */
static bool windows_meet_input(const Node *node) {
    Attribute kernel = attribute_get(node, "kernel_shape", ATTRIBUTE_INTS);
    Attribute pads = attribute_get(node, "pads", ATTRIBUTE_INTS);
    Attribute dilations = attribute_get(node, "dilations", ATTRIBUTE_INTS);
    bool meet = kernel.count > 0;
    for (int64_t index = 0; meet && index < pads.count; index++) {
        meet = pads.ints[index] < kernel.ints[index % kernel.count];
    }
    for (int64_t index = 0; meet && index < dilations.count; index++) {
        meet = dilations.ints[index] == 1;
    }
    return meet;
}

/* A positive scale keeps the order, so the bytes can be pooled. */
static void lower_max_pool(Rewrite *rewrite) {
    Quantized x;
    if (!match_input(rewrite, &x) || rewrite->node->input_count != 1 ||
        !windows_meet_input(rewrite->node) || !is_positive_number(constant_of(x.scale))) {
        return;
    }
    Value *pooled = EMIT(rewrite, "MaxPool", x.values);
    rewrite_pass_attributes(rewrite);
    rewrite_result(rewrite, 0, EMIT(rewrite, "DequantizeLinear", pooled, x.scale, x.zero_point));
}

const Rule dequantized_rules[] = {
    {"Conv", 10, NEWEST, lower_conv},
    {"MatMul", 10, NEWEST, lower_product},
    {"Gemm", 10, NEWEST, lower_product},
    {"MaxPool", 10, NEWEST, lower_max_pool},
    {"QuantizeLinear", 10, NEWEST, lower_quantize},
    {0},
};
