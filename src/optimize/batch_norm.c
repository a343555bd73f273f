/* Folds a BatchNormalization into the weights and the bias of the convolution before it; or the Mul
 * and the Add by channel that a frozen one is exported as. This has to happen at load time, before
 * those are packed. */
#include <math.h>

#include "graph/match.h"
#include "ops/norm/instance_norm.h"
#include "optimize/rewrites.h"

/* Inputs of the convolution, inputs of BatchNormalization, and the slots of the pattern. */
enum { WEIGHTS = 1, BIAS };
enum { SCALE = 1, SHIFT, MEAN, VARIANCE };
enum { CONVOLVED, OPERAND };

static const Pattern convolved = {
    PATTERN_NAMED, CONVOLVED, {EITHER(NODE("Conv", NULL), NODE("ConvTranspose", NULL))}};

static const Pattern *const foldable =
    EITHER(NODE("BatchNormalization", &convolved), NODE("Mul", &convolved, ANY(OPERAND)),
           NODE("Add", &convolved, ANY(OPERAND)));

typedef struct Fold {
    const Node *norm;
    const Tensor *operand; /* of a Mul or an Add */
    Node *convolution;
    const Tensor *weights;
    /* The weights as [groups, runs, outputs, rest]: a transposed filter has a run for each input.
     */
    int64_t runs, outputs, channels;
} Fold;

static const Tensor *floats_of(const Value *value) {
    bool fits = value && value->constant && value->constant->tensor.type == ONNXRUN_FLOAT32;
    return fits ? &value->constant->tensor : NULL;
}

static bool is_list(const Value *value, int64_t count) {
    const Tensor *tensor = floats_of(value);
    return tensor && tensor->rank == 1 && tensor->shape[0] == count;
}

static double element(const Node *node, int input, int64_t index) {
    return ((const float *)floats_of(node->inputs[input])->data)[index];
}

static double factor_of(const Fold *fold, int64_t channel) {
    if (fold->operand) {
        return node_is(fold->norm, "Mul") ? ((const float *)fold->operand->data)[channel] : 1;
    }
    return element(fold->norm, SCALE, channel) /
           sqrt(element(fold->norm, VARIANCE, channel) +
                attribute_float(fold->norm, "epsilon", 1e-5F));
}

/* What the node makes of the value `x` in that channel. */
static double apply(const Fold *fold, int64_t channel, double x) {
    if (fold->operand) {
        double operand = ((const float *)fold->operand->data)[channel];
        return node_is(fold->norm, "Mul") ? x * operand : x + operand;
    }
    return (x - element(fold->norm, MEAN, channel)) * factor_of(fold, channel) +
           element(fold->norm, SHIFT, channel);
}

static bool find_fold(const Node *norm, Fold *fold) {
    Match match = {0};
    if (norm->output_count != 1 || !match_pattern(&match, foldable, norm->outputs[0]) ||
        !match_is_closed(&match, norm->outputs[0]) || attribute_int(norm, "training_mode", 0)) {
        return false;
    }
    Node *convolution = match.values[CONVOLVED]->producer;
    const Tensor *weights = floats_of(convolution->inputs[WEIGHTS]);
    int64_t groups = attribute_int(convolution, "group", 1);
    /* Shared weights would have to be copied for each reader. */
    if (!weights || convolution->inputs[WEIGHTS]->constant->readers != 1 || weights->rank < 3 ||
        tensor_count(weights) == 0 || groups < 1 || weights->shape[0] % groups) {
        return false;
    }
    bool transposed = node_is(convolution, "ConvTranspose");
    int64_t outputs = transposed ? weights->shape[1] : weights->shape[0] / groups;
    *fold = (Fold){norm,
                   floats_of(match.values[OPERAND]),
                   convolution,
                   weights,
                   transposed ? weights->shape[0] / groups : 1,
                   outputs,
                   groups * outputs};
    bool fits =
        !node_input(convolution, BIAS) || is_list(convolution->inputs[BIAS], fold->channels);
    for (int index = SCALE; !match.values[OPERAND] && index <= VARIANCE; index++) {
        fits &= is_list(norm->inputs[index], fold->channels);
    }
    Tensor output = {.rank = weights->rank, .shape = {1, fold->channels}};
    return fits &&
           (!match.values[OPERAND] || (fold->operand && is_per_channel(fold->operand, &output)));
}

static void scale_weights(const Fold *fold, int64_t channel, float factor) {
    int64_t count = tensor_count(fold->weights) / fold->channels / fold->runs;
    int64_t first = channel / fold->outputs * fold->runs * fold->outputs + channel % fold->outputs;
    for (int64_t run = 0; run < fold->runs; run++) {
        float *weights = tensor_at(fold->weights, (first + run * fold->outputs) * count);
        for (int64_t index = 0; index < count; index++) {
            weights[index] *= factor;
        }
    }
}

static Status apply_fold(const Optimizer *optimizer, Graph *graph, const Fold *fold) {
    Node *node = fold->convolution;
    TRY(weights_read_for(optimizer, fold->norm));
    for (int64_t channel = 0; channel < fold->channels; channel++) {
        if (!isfinite((float)factor_of(fold, channel))) {
            return ONNXRUN_OK;
        }
    }
    Value *bias = NULL;
    TRY(weights_read_for(optimizer, node));
    TRY(graph_add_value(graph, node->outputs[0]->name, &bias));
    TRY(constant_create(graph->store, ONNXRUN_FLOAT32, 1, &fold->channels, NULL, &bias->constant));
    TRY(node->input_count > BIAS ? ONNXRUN_OK : node_add_input(graph->store, node, NULL));
    for (int64_t channel = 0; channel < fold->channels; channel++) {
        ((float *)bias->constant->tensor.data)[channel] =
            (float)apply(fold, channel, node->inputs[BIAS] ? element(node, BIAS, channel) : 0);
        scale_weights(fold, channel, (float)factor_of(fold, channel));
    }
    bias->type = ONNXRUN_FLOAT32;
    node->inputs[BIAS] = bias;
    node->outputs[0] = fold->norm->outputs[0];
    node->outputs[0]->producer = node;
    remove_node(graph, fold->norm);
    return ONNXRUN_OK;
}

Status fold_batch_norms(Optimizer *optimizer, Graph *graph) {
    for (int index = 0; index < graph->node_count; index++) {
        Fold fold;
        TRY(find_fold(graph->nodes[index], &fold) ? apply_fold(optimizer, graph, &fold)
                                                  : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}
