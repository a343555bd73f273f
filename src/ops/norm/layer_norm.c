/* LayerNormalization and RMSNormalization. The usual ones measure and scale a line while it is in
 * cache; those in float64, or whose scale differs from line to line, take the general way. */
#include <math.h>

#include "engines/copy/copy.h"
#include "engines/reduce/lines.h"
#include "ops/norm/statistics.h"

enum { INPUT, SCALE, BIAS };
enum { ROOT_MEAN_SQUARE, CENTRED };

typedef struct LayerNorm {
    LinePlan plan;
    bool by_lines, gives_statistics;
} LayerNorm;

/* Checks the scale or the bias, and notes if it differs from line to line. */
static Status infer_parameter(Call *call, const Tensor *parameter) {
    LayerNorm *state = call->state;
    const Tensor *input = call->inputs[INPUT];
    Tensor joined = *input;
    TRY(call_broadcast(call, &joined, parameter));
    if (!tensor_same_shape(&joined, input)) {
        return call_fail(call, "a scale or bias of shape %s does not broadcast to %s",
                         shape_text(parameter).text, shape_text(input).text);
    }
    int outer_axes = state->plan.begin - (input->rank - parameter->rank);
    state->by_lines &= tensor_count_between(parameter, 0, outer_axes) == 1;
    return ONNXRUN_OK;
}

static Status infer_layer(Call *call) {
    LayerNorm *state = call->state;
    const Tensor *input = call->inputs[INPUT];
    TRY(call_axis(call, attribute_int(call->node, "axis", -1), input->rank, &state->plan.begin));
    state->plan.end = input->rank;
    state->plan.type = ONNXRUN_FLOAT32;
    state->by_lines = input->type != ONNXRUN_FLOAT64 && call->outputs[0]->type != ONNXRUN_FLOAT64;
    for (int index = SCALE; index < call->input_count; index++) {
        TRY(call->inputs[index] ? infer_parameter(call, call->inputs[index]) : ONNXRUN_OK);
    }
    int64_t stash = attribute_int(call->node, "stash_type", ONNXRUN_FLOAT32);
    if (stash < 0 || stash >= TYPE_COUNT || !type_in((DataType)stash, TYPES_FLOAT)) {
        return call_fail(call, "stash_type is %" PRId64 ", which is not a float type", stash);
    }
    for (int index = 1; index < call->output_count; index++) {
        if (call->outputs[index]) {
            Tensor statistic =
                reduce_result(input, axes_between(state->plan.begin, input->rank), (DataType)stash);
            tensor_copy_shape(call->outputs[index], &statistic);
            call->outputs[index]->type = statistic.type;
            state->by_lines &= statistic.type != ONNXRUN_FLOAT64;
            state->gives_statistics = true;
        }
    }
    return infer_same_shape(call);
}

static void layer_layouts(Call *call, Layout *wanted) {
    const LayerNorm *state = call->state;
    if (state->by_lines && !state->gives_statistics) {
        lines_layouts(call, wanted);
    }
}

static Status prepare_layer(Call *call) {
    LayerNorm *state = call->state;
    state->by_lines &= tensor_count(call->inputs[INPUT]) > 0; /* or there would be no lines */
    return state->by_lines ? lines_prepare(call) : ONNXRUN_OK;
}

/* The scale or the bias as one float32 for each element of a line. */
static const float *spread_over_line(const Call *call, const Tensor *parameter) {
    const LinePlan *plan = call->state;
    if (tensor_count(parameter) == plan->length) {
        return call_read_as(call, parameter, ONNXRUN_FLOAT32);
    }
    Tensor line = reduce_result(call->inputs[INPUT], axes_between(0, plan->begin), parameter->type);
    tensor_set_layout(&line, LAYOUT_DENSE);
    line.data = call_temporary(call, tensor_bytes(&line), 1);
    if (!line.data) {
        return NULL;
    }
    copy_tensor(call->runtime->kernels, NULL, &line, parameter);
    return call_read_as(call, &line, ONNXRUN_FLOAT32);
}

static void standardize(const Call *call, const Lines *lines, const void *settings) {
    call->runtime->kernels->lines->standardize(lines, settings);
}

static Status run_by_lines(Call *call, bool centred, const Tensor *bias) {
    const LayerNorm *state = call->state;
    Standardization settings = {centred, norm_epsilon(call),
                                spread_over_line(call, call->inputs[SCALE]),
                                bias ? spread_over_line(call, bias) : NULL};
    if (state->gives_statistics) {
        settings.means = call_temporary(call, 2 * state->plan.outer, sizeof(float));
        settings.factors = settings.means ? settings.means + state->plan.outer : NULL;
    }
    if (!settings.scale || (bias && !settings.bias) ||
        (state->gives_statistics && !settings.means)) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    lines_run(call, standardize, &settings);
    for (int index = 1; index < call->output_count; index++) {
        if (call->outputs[index]) {
            call_write_back(call, call->outputs[index], ONNXRUN_FLOAT32,
                            index == 1 ? settings.means : settings.factors);
        }
    }
    return ONNXRUN_OK;
}

static Status run_layer(Call *call) {
    const LayerNorm *state = call->state;
    bool centred = call->op->variant == CENTRED;
    const Tensor *bias = centred ? call->inputs[BIAS] : NULL;
    if (state->by_lines) {
        return run_by_lines(call, centred, bias);
    }
    Tensor statistics[2];
    TRY(norm_measure(call, call->inputs[INPUT], axes_between(state->plan.begin, state->plan.end),
                     centred, &statistics[0], &statistics[1]));
    double *factors = statistics[1].data;
    double epsilon = norm_epsilon(call);
    for (int64_t index = 0, count = tensor_count(&statistics[1]); index < count; index++) {
        factors[index] = 1 / sqrt(factors[index] + epsilon);
    }
    for (int index = 1; index < call->output_count; index++) {
        if (call->outputs[index]) {
            convert_elements(call->runtime->kernels, call->outputs[index]->data,
                             call->outputs[index]->type, statistics[index - 1].data,
                             ONNXRUN_FLOAT64, tensor_count(call->outputs[index]));
        }
    }
    return norm_apply(call, ONNXRUN_FLOAT64, call->outputs[0],
                      (NormTerms){call->inputs[INPUT], centred ? &statistics[0] : NULL,
                                  &statistics[1], call->inputs[SCALE], bias});
}

#define LAYER_HOOKS                                                                                \
    .attributes = "axis:int epsilon:float stash_type:int", .state_size = sizeof(LayerNorm),        \
    .infer = infer_layer, .layouts = layer_layouts, .prepare = prepare_layer, .run = run_layer

const Operator layer_norm_operators[] = {
    {.name = "LayerNormalization",
     .since = 1, /* as ONNX Runtime's own operator, which files hold from before opset 17 */
     .signature = "T,T,T?->T,N?,N?",
     .types = {TYPES_FLOAT},
     .variant = CENTRED,
     LAYER_HOOKS},
    {.name = "RMSNormalization",
     .since = 23,
     .signature = "T,U->U",
     .types = {TYPES_FLOAT, TYPES_FLOAT},
     .variant = ROOT_MEAN_SQUARE,
     LAYER_HOOKS},
    {0},
};
