/* Models in QDQ form spell a quantised product as a float one between DequantizeLinear and
 * QuantizeLinear. These rewrites make it an integer product, before folding would turn the weights
 * into floats. The sums are then exact, so results differ from the float ones only by rounding. */
#include <math.h>
#include <string.h>

#include "graph/match.h"
#include "graph/quantized.h"
#include "optimize/rewrites.h"

/* Longer sums of 8-bit products could overflow int32. */
enum { LONGEST_SUM = 32768 };

/* With fewer channels in a group than this, most of the integer kernel would idle. Depthwise
 * convolutions have a kernel of their own. */
enum { FEWEST_GROUP_CHANNELS = 4 };

static const Tensor *constant_of(const Value *value) {
    return value && value->constant ? &value->constant->tensor : NULL;
}

static bool is_positive_number(const Value *value) {
    const Tensor *tensor = constant_of(value);
    return tensor && tensor->type == ONNXRUN_FLOAT32 && tensor_count(tensor) == 1 &&
           isnormal(*(const float *)tensor->data) && *(const float *)tensor->data > 0;
}

/* Whether the value is dequantised from bytes to float32, with constant scales and no blocks. */
static bool is_dequantized(const Value *value, Quantized *result) {
    const Node *node = value->producer;
    if (!node_is(node, "DequantizeLinear") || value->type != ONNXRUN_FLOAT32 ||
        attribute_int(node, "block_size", 0)) {
        return false;
    }
    *result = (Quantized){node->inputs[0], node->inputs[1], node_input(node, 2)};
    const Tensor *scale = constant_of(result->scale);
    const Tensor *zeros = constant_of(result->zero_point);
    return scale && scale->type == ONNXRUN_FLOAT32 && scale->rank <= 1 &&
           (!result->zero_point || (zeros && tensor_count(zeros) == tensor_count(scale))) &&
           type_in(zeros ? zeros->type : result->values->type, TYPES_BYTE);
}

/* Whether the node's input 0 is dequantised with one scale. */
static bool reads_bytes(const Node *node, Quantized *x) {
    return is_dequantized(node->inputs[0], x) && tensor_count(constant_of(x->scale)) == 1;
}

/* Whether the node quantises to bytes with one constant scale and zero point. */
static bool writes_bytes(const Node *node) {
    const Tensor *zero_point =
        node_is(node, "QuantizeLinear") ? constant_of(node_input(node, 2)) : NULL;
    return zero_point && tensor_count(zero_point) == 1 && type_in(zero_point->type, TYPES_BYTE) &&
           is_positive_number(node->inputs[1]) && !attribute_int(node, "precision", 0) &&
           attribute_int(node, "output_dtype", zero_point->type) == zero_point->type;
}

/* ---- Steps that can stay on bytes ---- */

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

static bool same_number(const Value *first, const Value *second) {
    const Tensor *a = constant_of(first);
    const Tensor *b = constant_of(second);
    return a && b && a->type == b->type && memcmp(a->data, b->data, type_size(a->type)) == 0;
}

void stay_on_bytes(Rewrite *rewrite) {
    const Node *node = rewrite->node;
    Quantized x;
    if (node_is(node, "MaxPool") && node->output_count == 1 && reads_bytes(node, &x) &&
        is_positive_number(x.scale) && windows_meet_input(node)) {
        /* A positive scale keeps the order, so the bytes can be pooled. */
        Value *pooled = EMIT(rewrite, "MaxPool", x.values);
        rewrite_pass_attributes(rewrite);
        rewrite_result(rewrite, 0,
                       EMIT(rewrite, "DequantizeLinear", pooled, x.scale, x.zero_point));
    } else if (writes_bytes(node) && reads_bytes(node, &x) &&
               same_number(x.scale, node->inputs[1]) &&
               same_number(x.zero_point, node->inputs[2]) &&
               x.values->type == node->inputs[2]->type &&
               isfinite(*(const float *)constant_of(x.scale)->data * UINT8_MAX)) {
        /* Quantising only gives back the bytes that the value was dequantised from. */
        rewrite_result(rewrite, 0, EMIT(rewrite, "Identity", x.values));
    }
}

/* ---- Products ---- */

enum { STORED };

/* Training leaves float weights, with a QuantizeLinear to fold. */
static const Pattern *const dequantized =
    NODE("DequantizeLinear", EITHER(NODE("QuantizeLinear", ANY(STORED)), ANY(STORED)));

/* A tensor with the shape of input 1, if that is a quantised weight whose scales lie along
 * `axis`. */
static const Tensor *find_weights(const Node *node, int axis, Quantized *weights) {
    Match match = {0};
    const Value *value = node->inputs[1];
    const Tensor *tensor =
        match_pattern(&match, dequantized, value) ? constant_of(match.values[STORED]) : NULL;
    if (!tensor || !is_dequantized(value, weights) || tensor->rank < 2 ||
        tensor_count(tensor) == 0 || tensor_count(tensor) / tensor->shape[axis] > LONGEST_SUM) {
        return NULL;
    }
    int64_t scales = tensor_count(constant_of(weights->scale));
    int64_t given = attribute_int(value->producer, "axis", 1);
    bool along = (given == axis || given == axis - tensor->rank) && scales == tensor->shape[axis];
    return scales == 1 || along ? tensor : NULL;
}

static bool emit_conv(Rewrite *rewrite, Quantized x, ScaledSums *product) {
    Quantized weights;
    const Tensor *shape = find_weights(rewrite->node, 0, &weights);
    int64_t groups = attribute_int(rewrite->node, "group", 1);
    if (!shape || attribute_find(rewrite->node, "depthwise") ||
        (groups > 1 && shape->shape[1] < FEWEST_GROUP_CHANNELS &&
         (shape->shape[1] != 1 || shape->shape[0] != groups))) {
        return false;
    }
    Value *bias = rewrite_input(rewrite, 2);
    *product = quantized_conv(rewrite, x, weights, NULL);
    product->bias = bias ? quantized_per_channel(rewrite, bias, weights.values) : NULL;
    return true;
}

static bool emit_matmul(Rewrite *rewrite, Quantized a, ScaledSums *product) {
    const Node *node = rewrite->node;
    bool transposed = attribute_int(node, "transB", 0);
    Quantized b;
    const Tensor *shape = find_weights(node, !transposed, &b);
    if (!shape || shape->rank != 2 || attribute_int(node, "transA", 0) ||
        attribute_float(node, "alpha", 1) != 1 || attribute_float(node, "beta", 1) != 1) {
        return false;
    }
    b.values = transposed ? EMIT(rewrite, "Transpose", b.values) : b.values;
    *product = quantized_matmul(rewrite, a, b);
    product->bias = rewrite_input(rewrite, 2);
    return true;
}

/* Emits the integer form of the node, which may be NULL, if it is a product that has one. */
static bool emit_product(Rewrite *rewrite, Node *node, ScaledSums *product) {
    bool convolves = node_is(node, "Conv");
    Quantized x;
    if (!(convolves || node_is(node, "MatMul") || node_is(node, "Gemm")) ||
        !reads_bytes(node, &x)) {
        return false;
    }
    Node *own = rewrite->node;
    rewrite->node = node; /* whose name and attributes the new nodes get */
    bool emitted = (convolves ? emit_conv : emit_matmul)(rewrite, x, product);
    rewrite->node = own;
    return emitted;
}

/* The output's scale joins the product's, and all that follows the sums is one Requantize. */
void fuse_products_to_bytes(Rewrite *rewrite) {
    Value *const *inputs = rewrite->node->inputs;
    ScaledSums product;
    if (writes_bytes(rewrite->node) && inputs[0]->use_count == 1 &&
        emit_product(rewrite, inputs[0]->producer, &product)) {
        rewrite_result(rewrite, 0, quantized_to_bytes(rewrite, product, inputs[1], inputs[2]));
    }
}

void fuse_products_to_floats(Rewrite *rewrite) {
    ScaledSums product;
    if (emit_product(rewrite, rewrite->node, &product)) {
        rewrite_result(rewrite, 0, quantized_to_float(rewrite, product));
    }
}
