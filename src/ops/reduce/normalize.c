/* The normalisations by statistics over some axes. In general the reduce engine measures, and the
 * map engine applies. The usual LayerNormalization and RMSNormalization do both on a line in cache.
 */
#include <math.h>

#include "ops/engines/copy/copy.h"
#include "ops/engines/map/map.h"
#include "ops/engines/reduce/lines.h"
#include "ops/engines/reduce/reduce.h"

enum { INPUT, SCALE, BIAS, GIVEN_MEAN, GIVEN_VARIANCE };
enum { ROOT_MEAN_SQUARE, CENTRED };

/* In float64. Uncentred, the mean is left without data. */
static Status measure(const Call *call, AxisSet axes, bool centred, Tensor *mean,
                      Tensor *variance) {
    Reduction reduction = {FOLD_SUM, FINISH_MEAN, axes, ONNXRUN_FLOAT64};
    mean->data = NULL;
    if (centred) {
        TRY(reduce_to_temporary(call, &reduction, call->inputs[INPUT], mean));
    }
    reduction.fold = FOLD_SQUARES;
    reduction.centres = mean->data;
    return reduce_to_temporary(call, &reduction, call->inputs[INPUT], variance);
}

/* Output 0 = (input - mean) * factor * scale + bias, computed in `type`. Any may be NULL. */
static Status apply(Call *call, DataType type, const Tensor *mean, const Tensor *factor,
                    const Tensor *scale, const Tensor *bias) {
    static const MapFunction functions[] = {MAP_INPUT, MAP_SUBTRACT, MAP_MULTIPLY, MAP_MULTIPLY,
                                            MAP_ADD};
    const Tensor *operands[] = {call->inputs[INPUT], mean, factor, scale, bias};
    const Tensor *inputs[COUNT_OF(operands)];
    Expression formula = {0};
    int result = 0;
    for (int index = 0, count = 0; index < (int)COUNT_OF(operands); index++) {
        if (operands[index]) {
            int term = expression_input(&formula, count, operands[index]->type);
            term = expression_cast(&formula, term, type);
            result = index ? expression_binary(&formula, functions[index], result, term) : term;
            inputs[count++] = operands[index];
        }
    }
    expression_cast(&formula, result, call->outputs[0]->type);
    return map_tensors(call, &formula, call->outputs[0], inputs);
}

static float epsilon_of(const Call *call) { return attribute_float(call->node, "epsilon", 1e-5F); }

static void arrange_like_input(Call *call, Layout *wanted) {
    wanted[INPUT] = LAYOUT_ANY;
    tensor_order_like(call->outputs[0], call->inputs[INPUT]);
}

/* ---- LayerNormalization and RMSNormalization ---- */

typedef struct LayerNorm {
    LinePlan plan;
    bool by_lines;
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
            state->by_lines = false;
        }
    }
    return infer_same_shape(call);
}

static void arrange_layer(Call *call, Layout *wanted) {
    if (((const LayerNorm *)call->state)->by_lines) {
        lines_arrange(call, wanted);
    }
}

static Status prepare_layer(Call *call) {
    return ((const LayerNorm *)call->state)->by_lines ? lines_prepare(call) : ONNXRUN_OK;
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

static Status run_layer(Call *call) {
    const LayerNorm *state = call->state;
    bool centred = call->op->variant == CENTRED;
    const Tensor *bias = centred ? call->inputs[BIAS] : NULL;
    if (state->by_lines) {
        Standardization settings = {centred, epsilon_of(call),
                                    spread_over_line(call, call->inputs[SCALE]),
                                    bias ? spread_over_line(call, bias) : NULL};
        if (!settings.scale || (bias && !settings.bias)) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        lines_run(call, standardize, &settings);
        return ONNXRUN_OK;
    }
    Tensor statistics[2];
    TRY(measure(call, axes_between(state->plan.begin, state->plan.end), centred, &statistics[0],
                &statistics[1]));
    double *factors = statistics[1].data;
    double epsilon = epsilon_of(call);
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
    return apply(call, ONNXRUN_FLOAT64, centred ? &statistics[0] : NULL, &statistics[1],
                 call->inputs[SCALE], bias);
}

/* ---- BatchNormalization ---- */

static bool is_training(const Call *call) { return attribute_int(call->node, "training_mode", 0); }

static Status infer_batch(Call *call) {
    const Tensor *input = call->inputs[INPUT];
    TRY(call_expect_rank(call, INPUT, 1, MAX_RANK));
    int64_t channels = input->rank > 1 ? input->shape[1] : 1;
    for (int index = SCALE; index <= GIVEN_VARIANCE; index++) {
        TRY(call_expect_shape(call, index, 1, &channels));
    }
    for (int index = 1; index < call->output_count; index++) {
        if (call->outputs[index] && !is_training(call)) {
            return call_fail(call, "the running statistics are outputs only with training_mode");
        }
        if (call->outputs[index]) {
            tensor_set_shape(call->outputs[index], 1, &channels);
        }
    }
    return infer_same_shape(call);
}

/* running = given * momentum + measured * (1 - momentum) */
static void update_running(const Call *call, const Tensor *running, const double *given,
                           const double *measured) {
    double momentum = attribute_float(call->node, "momentum", 0.9F);
    for (int64_t channel = 0; running && channel < running->shape[0]; channel++) {
        double value = given[channel] * momentum + measured[channel] * (1 - momentum);
        convert_elements(call->runtime->kernels, tensor_at(running, channel), running->type, &value,
                         ONNXRUN_FLOAT64, 1);
    }
}

static Status run_batch(Call *call) {
    const Tensor *input = call->inputs[INPUT];
    AxisSet axes = axes_between(0, input->rank) & ~(1U << 1);
    Tensor parameters[GIVEN_VARIANCE + 1];
    for (int index = SCALE; index <= GIVEN_VARIANCE; index++) {
        parameters[index] = reduce_result(input, axes, ONNXRUN_FLOAT64);
        parameters[index].data = (void *)call_read_as(call, call->inputs[index], ONNXRUN_FLOAT64);
        if (!parameters[index].data) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
    }
    Tensor mean = parameters[GIVEN_MEAN];
    Tensor variance = parameters[GIVEN_VARIANCE];
    if (is_training(call)) {
        TRY(measure(call, axes, true, &mean, &variance));
        update_running(call, call->outputs[1], parameters[GIVEN_MEAN].data, mean.data);
        update_running(call, call->outputs[2], parameters[GIVEN_VARIANCE].data, variance.data);
    }
    Tensor factor = variance;
    double *factors = factor.data = call_temporary(call, tensor_count(&factor), sizeof(double));
    if (!factors) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    double epsilon = epsilon_of(call);
    for (int64_t channel = 0; channel < call->inputs[SCALE]->shape[0]; channel++) {
        factors[channel] = ((const double *)parameters[SCALE].data)[channel] /
                           sqrt(((const double *)variance.data)[channel] + epsilon);
    }
    DataType type = is_training(call) ? ONNXRUN_FLOAT64 : type_compute(input->type);
    return apply(call, type, &mean, &factor, NULL, &parameters[BIAS]);
}

/* ---- LpNormalization ---- */

static Status infer_lp(Call *call) {
    Reduction *reduction = call->state;
    const Tensor *input = call->inputs[INPUT];
    int axis = 0;
    TRY(call_axis(call, attribute_int(call->node, "axis", -1), input->rank, &axis));
    int64_t power = attribute_int(call->node, "p", 2);
    if (power != 1 && power != 2) {
        return call_fail(call, "p is %" PRId64 ", but must be 1 or 2", power);
    }
    *reduction = (Reduction){power == 1 ? FOLD_MAGNITUDES : FOLD_SQUARES,
                             power == 1 ? FINISH_NOTHING : FINISH_ROOT, 1U << axis,
                             type_compute(input->type)};
    return infer_same_shape(call);
}

static Status run_lp(Call *call) {
    const Reduction *reduction = call->state;
    Tensor norms = reduce_result(call->inputs[INPUT], reduction->axes, ONNXRUN_FLOAT64);
    norms.data = call_temporary(call, tensor_count(&norms), sizeof(double));
    if (!norms.data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(reduce_into(call, reduction, call->inputs[INPUT], &norms));
    Expression factor = {0}; /* 1 / norm, but 0 for a norm of 0 */
    int norm = expression_input(&factor, 0, ONNXRUN_FLOAT64);
    int one = expression_constant(&factor, 1, ONNXRUN_FLOAT64);
    int inverse = expression_binary(&factor, MAP_DIVIDE, one, norm);
    expression_ternary(&factor, MAP_SELECT, norm, inverse, norm);
    TRY(map_tensors(call, &factor, &norms, (const Tensor *[]){&norms}));
    return apply(call, reduction->type, NULL, &norms, NULL, NULL);
}

#define LAYER_HOOKS                                                                                \
    .attributes = "axis:int epsilon:float stash_type:int", .state_size = sizeof(LayerNorm),        \
    .infer = infer_layer, .arrange = arrange_layer, .prepare = prepare_layer, .run = run_layer

const Operator normalize_operators[] = {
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
    {.name = "BatchNormalization",
     .since = 1,
     .signature = "T,U,U,V,V->T,V?,V?",
     .types = {TYPES_FLOAT, TYPES_FLOAT, TYPES_FLOAT},
     .attributes = "epsilon:float momentum:float training_mode:int",
     .infer = infer_batch,
     .arrange = arrange_like_input,
     .run = run_batch},
    {.name = "LpNormalization",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_FLOAT},
     .attributes = "axis:int p:int",
     .state_size = sizeof(Reduction),
     .infer = infer_lp,
     .arrange = arrange_like_input,
     .run = run_lp},
    {0},
};
