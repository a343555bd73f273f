/* Follows element types through a graph, for the few rules that depend on them. Unless it is listed
 * here, an operator of ONNX or CANN gives its first output the type of its first input. */
#include <string.h>

#include "parser/lower/lower.h"

static bool is_among(const char *type, const char *words) {
    size_t length = strlen(type);
    for (const char *found = strstr(words, type); found; found = strstr(found + 1, type)) {
        if (found > words && found[-1] == ' ' && found[length] == ' ') {
            return true;
        }
    }
    return false;
}

static DataType input_type(const Node *node, int index) {
    bool present = index < node->input_count && node->inputs[index];
    return present ? node->inputs[index]->type : ONNXRUN_UNDEFINED;
}

static DataType named_type(const Node *node, const char *attribute, DataType fallback) {
    int64_t number = attribute_int(node, attribute, fallback);
    return number > 0 && number < TYPE_COUNT ? (DataType)number : ONNXRUN_UNDEFINED;
}

static DataType first_output_type(const Node *node) {
    const char *type = node->type;
    if (is_among(type, " And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not Or Xor "
                       "OptionalHasElement RegexFullMatch ")) {
        return ONNXRUN_BOOL;
    }
    if (is_among(type, " ArgMax ArgMin NonMaxSuppression NonZero SequenceLength Shape Size ")) {
        return ONNXRUN_INT64;
    }
    if (is_among(type, " Cast BitCast ")) {
        return named_type(node, "to", ONNXRUN_UNDEFINED);
    }
    if (is_among(type, " Bernoulli EyeLike RandomNormalLike RandomUniformLike ")) {
        return named_type(node, "dtype", input_type(node, 0));
    }
    if (is_among(type, " RandomNormal RandomUniform ")) {
        return named_type(node, "dtype", ONNXRUN_FLOAT32);
    }
    if (is_among(type, " CastLike Where ")) {
        return input_type(node, 1);
    }
    if (is_among(type, " DequantizeLinear ")) {
        return named_type(node, "output_dtype", input_type(node, 1));
    }
    if (is_among(type, " OneHot Requantize ")) {
        return input_type(node, 2);
    }
    if (is_among(type, " QuantizeLinear ")) {
        bool has_zero_point = node->input_count > 2 && node->inputs[2];
        return has_zero_point ? input_type(node, 2)
                              : named_type(node, "output_dtype", ONNXRUN_UINT8);
    }
    if (is_among(type, " ConstantOfShape ")) {
        Attribute value = attribute_get(node, "value", ATTRIBUTE_TENSOR);
        return value.count ? value.tensor->tensor.type : ONNXRUN_FLOAT32;
    }
    bool other = is_among(
        type, " BlackmanWindow ConvInteger DynamicQuantizeLinear HammingWindow HannWindow "
              "ImageDecoder MatMulInteger MelWeightMatrix Multinomial Optional QLinearConv "
              "IntegerConv KeyMask MapValues QLinearMatMul RMSNormalization SequenceConstruct "
              "SequenceEmpty SequenceMap SplitToSequence TfIdfVectorizer ");
    return other ? ONNXRUN_UNDEFINED : input_type(node, 0);
}

/* If, Loop and Scan give the types of their subgraph's last outputs. */
static bool copy_subgraph_types(const Node *node) {
    Attribute body = attribute_get(node, "body", ATTRIBUTE_GRAPH);
    body = body.count ? body : attribute_get(node, "then_branch", ATTRIBUTE_GRAPH);
    if (!body.count || strcmp(node->type, "SequenceMap") == 0) {
        return false;
    }
    int skipped = body.graph->output_count - node->output_count;
    bool aligned = skipped == (strcmp(node->type, "Loop") == 0);
    for (int index = 0; aligned && index < node->output_count; index++) {
        if (node->outputs[index]) {
            node->outputs[index]->type = body.graph->outputs[skipped + index]->type;
        }
    }
    return true;
}

void propagate_types(const Node *node) {
    bool known = node->domain[0] == '\0' || strcmp(node->domain, "npu") == 0;
    if (!known || copy_subgraph_types(node)) {
        return;
    }
    DataType type = first_output_type(node);
    int count = is_among(node->type, " Split GRU LSTM RNN ") ? node->output_count : 1;
    for (int index = 0; index < minimum(count, node->output_count); index++) {
        if (node->outputs[index]) {
            node->outputs[index]->type = type;
        }
    }
}
