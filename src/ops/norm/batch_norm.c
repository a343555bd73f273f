/* BatchNormalization, where it has been neither folded into weights nor made a formula. */
#include <math.h>

#include "engines/copy/copy.h"
#include "ops/norm/batch_statistics.h"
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

static void choose_layouts(Call *call, Layout *wanted) {
    if (call->inputs[INPUT]->rank > 2 &&
        tensor_has_layout(call->inputs[INPUT], LAYOUT_CHANNELS_LAST)) {
        wanted[INPUT] = LAYOUT_CHANNELS_LAST;
        tensor_set_layout(call->outputs[0], LAYOUT_CHANNELS_LAST);
    }
}

static Batch batch_of(const Tensor *input) {
    const int64_t planes = tensor_count_between(input, 2, input->rank);
    const int64_t inner = tensor_has_layout(input, LAYOUT_DENSE) ? planes : 1;
    return (Batch){input->shape[0] * (inner == planes ? 1 : planes),
                   input->rank > 1 ? input->shape[1] : 1, inner};
}

/* Measures the batch, and gives the outputs running = given * momentum + measured * (1 - momentum).
 * The measured statistics then replace the given ones among the parameters. */
static Status train(const Call *call, Batch batch, const double **parameters) {
    double *measured = call_temporary(call, 3 * batch.channels, sizeof *measured);
    TRY(measured ? batch_measure(call, batch, measured, measured + batch.channels)
                 : ONNXRUN_OUT_OF_MEMORY);
    double *running = measured + 2 * batch.channels;
    const double momentum = attribute_float(call->node, "momentum", 0.9F);
    for (int index = 0; index < 2; index++, measured += batch.channels) {
        const double *given = parameters[GIVEN_MEAN + index];
        for (int64_t channel = 0; channel < batch.channels; channel++) {
            running[channel] = given[channel] * momentum + measured[channel] * (1 - momentum);
        }
        if (call->outputs[1 + index]) {
            call_write_back(call, call->outputs[1 + index], ONNXRUN_FLOAT64, running);
        }
        parameters[GIVEN_MEAN + index] = measured;
    }
    return ONNXRUN_OK;
}

/* y = (x - mean) * factor + shift. What rounding takes from the mean goes into the shift. */
static Status normalize(Call *call, Batch batch, const double *const *parameters) {
    const DataType type = type_compute(call->inputs[INPUT]->type);
    const int64_t repeats = batch_has_small_planes(batch) ? batch.inner : 1;
    const int64_t count = batch.channels * repeats;
    double *exact = call_temporary(call, 3 * count, sizeof *exact);
    if (!exact) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    const double epsilon = norm_epsilon(call);
    for (int64_t channel = 0, at = 0; channel < batch.channels; channel++) {
        double mean = parameters[GIVEN_MEAN][channel];
        double rounded = type == ONNXRUN_FLOAT32 ? (float)mean : mean;
        double factor =
            parameters[SCALE][channel] / sqrt(parameters[GIVEN_VARIANCE][channel] + epsilon);
        double lost = (mean - rounded) * factor;
        for (int64_t end = at + repeats; at < end; at++) {
            exact[at] = rounded;
            exact[count + at] = factor;
            exact[2 * count + at] = parameters[BIAS][channel] - (isfinite(lost) ? lost : 0);
        }
    }
    Tensor all = tensor_of(ONNXRUN_FLOAT64, 1, (int64_t[]){3 * count}, exact);
    const char *numbers = call_read_as(call, &all, type);
    if (!numbers) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    Tensor terms[3];
    for (int index = 0; index < 3; index++) {
        terms[index] = tensor_of(type, 2, (int64_t[]){batch.channels, repeats},
                                 (void *)(numbers + index * count * type_size(type)));
    }
    const int64_t shape[] = {batch.rows, batch.channels, batch.inner};
    const Tensor x = tensor_of(call->inputs[INPUT]->type, 3, shape, call->inputs[INPUT]->data);
    const Tensor y = tensor_of(x.type, 3, shape, call->outputs[0]->data);
    return norm_apply(call, type, &y, (NormTerms){&x, &terms[0], &terms[1], .bias = &terms[2]});
}

static Status run(Call *call) {
    const double *parameters[GIVEN_VARIANCE + 1] = {0};
    for (int index = SCALE; index <= GIVEN_VARIANCE; index++) {
        parameters[index] = call_read_as(call, call->inputs[index], ONNXRUN_FLOAT64);
        if (!parameters[index]) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
    }
    const Batch batch = batch_of(call->inputs[INPUT]);
    TRY(is_training(call) ? train(call, batch, parameters) : ONNXRUN_OK);
    return normalize(call, batch, parameters);
}

const Operator batch_norm_operators[] = {
    {.name = "BatchNormalization",
     .since = 1,
     .signature = "T,U,U,V,V->T,V?,V?",
     .types = {TYPES_FLOAT, TYPES_FLOAT, TYPES_FLOAT},
     .attributes = "epsilon:float momentum:float training_mode:int",
     .infer = infer,
     .layouts = choose_layouts,
     .run = run},
    {0},
};
