/* Folds a BatchNormalization into the weights and the bias of the convolution before it; or the Mul
 * and the Add by channel that a frozen one is exported as. This has to happen at load time, before
 * those are packed. */
#include <math.h>
#include <string.h>

#include "engines/convolution/convolution.h"
#include "exec/load/model.h"
#include "ops/norm/instance_norm.h"

enum { SCALE = 1, SHIFT, MEAN, VARIANCE };

static const Tensor *float_constant(const Node *node, int index) {
    const Value *value = index < node->input_count ? node->inputs[index] : NULL;
    bool fits = value && value->constant && value->constant->tensor.type == ONNXRUN_FLOAT32;
    return fits ? &value->constant->tensor : NULL;
}

static float element(const Tensor *tensor, int64_t index) {
    return ((const float *)tensor->data)[index];
}

static bool is_list(const Tensor *tensor, int64_t count) {
    return tensor && tensor->rank == 1 && tensor->shape[0] == count;
}

static bool is_type(const Node *node, const char *type) {
    return !*node->domain && strcmp(node->type, type) == 0;
}

/* Which input of the node may come from the convolution. */
static int data_input(const Node *norm) {
    return norm->input_count == 2 && norm->inputs[0]->constant;
}

static const Tensor *other_operand(const Node *norm) {
    return float_constant(norm, !data_input(norm));
}

static double factor_of(const Node *norm, int64_t channel) {
    if (norm->input_count == 2) {
        return is_type(norm, "Mul") ? element(other_operand(norm), channel) : 1;
    }
    double variance = element(float_constant(norm, VARIANCE), channel);
    return element(float_constant(norm, SCALE), channel) /
           sqrt(variance + attribute_float(norm, "epsilon", 1e-5F));
}

/* What the node makes of the value `x` in that channel. */
static double apply(const Node *norm, int64_t channel, double x) {
    if (norm->input_count == 2) {
        double operand = element(other_operand(norm), channel);
        return is_type(norm, "Mul") ? x * operand : x + operand;
    }
    return (x - element(float_constant(norm, MEAN), channel)) * factor_of(norm, channel) +
           element(float_constant(norm, SHIFT), channel);
}

static bool has_channel_constants(const Node *norm, int rank, int64_t channels) {
    if (norm->input_count == 2) {
        Tensor output = {.rank = rank, .shape = {1, channels}};
        return other_operand(norm) && is_per_channel(other_operand(norm), &output);
    }
    bool fits = true;
    for (int index = SCALE; index <= VARIANCE; index++) {
        fits = fits && is_list(float_constant(norm, index), channels);
    }
    return fits;
}

static bool can_fold(const Model *model, const Node *norm, Filter *filter) {
    if (!(is_type(norm, "BatchNormalization") || is_type(norm, "Mul") || is_type(norm, "Add")) ||
        norm->output_count != 1 || attribute_int(norm, "training_mode", 0) ||
        norm->inputs[data_input(norm)]->use_count != 1) {
        return false;
    }
    const Node *node = norm->inputs[data_input(norm)]->producer;
    const Tensor *weights =
        node && node->op->run == convolution_run ? float_constant(node, INPUT_WEIGHTS) : NULL;
    /* Shared weights would have to be copied for each reader. */
    if (!weights || node->inputs[INPUT_WEIGHTS]->constant->readers != 1 ||
        tensor_count(weights) == 0 ||
        filter_describe(node, weights, model->kernels, model->precision, filter, NULL)) {
        return false;
    }
    int64_t channels = filter->groups * filter->outputs;
    bool has_bias = node->input_count > INPUT_BIAS && node->inputs[INPUT_BIAS];
    bool fits = !has_bias || is_list(float_constant(node, INPUT_BIAS), channels);
    return fits && has_channel_constants(norm, weights->rank, channels);
}

static bool has_finite_factors(const Node *norm, int64_t channels) {
    bool finite = true;
    for (int64_t channel = 0; finite && channel < channels; channel++) {
        finite = isfinite((float)factor_of(norm, channel));
    }
    return finite;
}

static Status own_constant_inputs(Store *store, const Node *node) {
    for (int index = 0; index < node->input_count; index++) {
        const Value *input = node->inputs[index];
        TRY(input && input->constant ? constant_own(store, input->constant) : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}

static Status replace_input(Graph *graph, Node *node, int index, Constant *constant) {
    Value *value = NULL;
    TRY(graph_add_value(graph, node->outputs[0]->name, &value));
    value->constant = constant;
    value->use_count = constant->readers = 1;
    TRY(index < node->input_count ? ONNXRUN_OK : node_add_input(graph->store, node, NULL));
    if (node->inputs[index]) {
        model_release_reader(node->inputs[index]->constant);
    }
    node->inputs[index] = value;
    return ONNXRUN_OK;
}

static void scale_weights(const Filter *filter, int64_t channel, float factor, float *weights) {
    /* A channel has one run of weights, or in a transposed filter one for each input. */
    int64_t runs = filter->transposed ? filter_fan_in(filter) : 1;
    int64_t count = filter_fan_in(filter) * filter->taps / runs;
    int64_t first = channel / filter->outputs * runs * filter->outputs + channel % filter->outputs;
    for (int64_t run = 0; run < runs; run++) {
        int64_t start = (first + run * filter->outputs) * count;
        for (int64_t index = start; index < start + count; index++) {
            weights[index] *= factor;
        }
    }
}

static Status fold(Graph *graph, const Node *norm, const Filter *filter) {
    Node *node = norm->inputs[data_input(norm)]->producer;
    const Tensor *weights = float_constant(node, INPUT_WEIGHTS);
    const Tensor *bias = float_constant(node, INPUT_BIAS);
    int64_t channels = filter->groups * filter->outputs;
    TRY(own_constant_inputs(graph->store, norm));
    if (!has_finite_factors(norm, channels)) {
        return ONNXRUN_OK;
    }
    TRY(own_constant_inputs(graph->store, node));
    Constant *new_bias = NULL;
    TRY(constant_create(graph->store, weights->type, 1, &channels, NULL, &new_bias));
    for (int64_t channel = 0; channel < channels; channel++) {
        ((float *)new_bias->tensor.data)[channel] =
            (float)apply(norm, channel, bias ? element(bias, channel) : 0);
        scale_weights(filter, channel, (float)factor_of(norm, channel), weights->data);
    }
    TRY(replace_input(graph, node, INPUT_BIAS, new_bias));
    node->outputs[0] = norm->outputs[0];
    node->outputs[0]->producer = node;
    model_remove_node(graph, norm);
    return ONNXRUN_OK;
}

Status model_fold_batch_norms(Model *model, Graph *graph) {
    for (int index = 0; index < graph->node_count; index++) {
        Filter filter;
        if (can_fold(model, graph->nodes[index], &filter)) {
            TRY(fold(graph, graph->nodes[index], &filter));
        }
    }
    graph_count_uses(graph);
    return ONNXRUN_OK;
}
