/* BatchNormalization, where it has been neither folded into weights nor made a formula. */
#include <math.h>

#include "engines/copy/copy.h"
#include "ops/norm/statistics.h"

enum { INPUT, SCALE, BIAS, GIVEN_MEAN, GIVEN_VARIANCE };

static bool is_training(const Call *call) { return attribute_int(call->node, "training_mode", 0); }

static Status infer(Call *call) {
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

static Status run(Call *call) {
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
        TRY(norm_measure(call, axes, true, &mean, &variance));
        update_running(call, call->outputs[1], parameters[GIVEN_MEAN].data, mean.data);
        update_running(call, call->outputs[2], parameters[GIVEN_VARIANCE].data, variance.data);
    }
    Tensor factor = variance;
    double *factors = factor.data = call_temporary(call, tensor_count(&factor), sizeof(double));
    if (!factors) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    double epsilon = norm_epsilon(call);
    for (int64_t channel = 0; channel < call->inputs[SCALE]->shape[0]; channel++) {
        factors[channel] = ((const double *)parameters[SCALE].data)[channel] /
                           sqrt(((const double *)variance.data)[channel] + epsilon);
    }
    DataType type = is_training(call) ? ONNXRUN_FLOAT64 : type_compute(input->type);
    return norm_apply(call, type, &mean, &factor, NULL, &parameters[BIAS]);
}

const Operator batch_norm_operators[] = {
    {.name = "BatchNormalization",
     .since = 1,
     .signature = "T,U,U,V,V->T,V?,V?",
     .types = {TYPES_FLOAT, TYPES_FLOAT, TYPES_FLOAT},
     .attributes = "epsilon:float momentum:float training_mode:int",
     .infer = infer,
     .layouts = norm_layouts,
     .run = run},
    {0},
};
