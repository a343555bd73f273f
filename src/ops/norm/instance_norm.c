/* ONNX's InstanceNormalization and GroupNormalization, and npu's InstanceNorm, which adds formats
 * and the statistics. */
#include "ops/norm/instance_norm.h"

#include "engines/copy/copy.h"
#include "engines/reduce/instances.h"
#include "ops/pool/channels.h"
#include "ops/pool/pooling.h"

enum { MEAN = 1, VARIANCE = 2 };

typedef struct InstanceNorm {
    NormParameters parameters;
    Instances instances;
} InstanceNorm;

const NormParameters *norm_parameters(const Call *call) {
    return &((const InstanceNorm *)call->state)->parameters;
}

static Tensor *statistic(const Call *call, int index) {
    return index < call->output_count ? call->outputs[index] : NULL;
}

static Status infer_outputs(Call *call) {
    const InstanceNorm *state = call->state;
    const Tensor *input = call->inputs[0];
    TRY(call_expect_shape(call, 1, 1, &input->shape[state->parameters.channel_axis]));
    TRY(call_expect_shape(call, 2, 1, &input->shape[state->parameters.channel_axis]));
    for (int index = MEAN; index <= VARIANCE; index++) {
        Tensor *output = statistic(call, index);
        for (int axis = 0; output && axis < input->rank; axis++) {
            output->rank = input->rank;
            output->shape[axis] =
                axis == 0 || axis == state->parameters.channel_axis ? input->shape[axis] : 1;
        }
    }
    return infer_same_shape(call);
}

static Status infer_onnx(Call *call) {
    InstanceNorm *state = call->state;
    TRY(call_expect_rank(call, 0, 2, MAX_RANK));
    state->parameters.channel_axis = 1;
    state->parameters.epsilon = attribute_float(call->node, "epsilon", 1e-5F);
    return infer_outputs(call);
}

static Status infer_groups(Call *call) {
    TRY(infer_onnx(call));
    int64_t channels = call->inputs[0]->shape[1];
    int64_t groups = attribute_int(call->node, "num_groups", 0);
    if (groups < 1 || channels % groups) {
        return call_fail(call,
                         "num_groups is %" PRId64 ", which does not divide %" PRId64 " channels",
                         groups, channels);
    }
    ((InstanceNorm *)call->state)->parameters.sharing = channels / groups;
    return ONNXRUN_OK;
}

static Status read_format(const Call *call, int rank, int *channel_axis) {
    static const struct {
        int rank; /* 0 for any */
        bool channels_last;
    } formats[] = {{5, true}, {5, false}, {4, true}, {4, false}, {0, false}};
    if (!attribute_find(call->node, "data_format")) {
        *channel_axis = rank == 5 ? rank - 1 : 1;
        return rank == 4 ? call_fail(call, "an input of rank 4 could be NCHW or NHWC: say which "
                                           "with data_format")
                         : ONNXRUN_OK;
    }
    int format = 0;
    TRY(call_choice(call, "data_format", "NDHWC|NCDHW|NHWC|NCHW|ND", &format));
    if (formats[format].rank && formats[format].rank != rank) {
        return call_fail(call, "data_format %s is for rank %d, but the input has rank %d",
                         attribute_text(call->node, "data_format", ""), formats[format].rank, rank);
    }
    *channel_axis = formats[format].channels_last ? rank - 1 : 1;
    return ONNXRUN_OK;
}

static Status infer_npu(Call *call) {
    InstanceNorm *state = call->state;
    const Tensor *input = call->inputs[0];
    TRY(call_expect_rank(call, 0, 2, 8));
    TRY(read_format(call, input->rank, &state->parameters.channel_axis));
    if (input->shape[0] == 0 || input->shape[state->parameters.channel_axis] == 0) {
        return call_fail(call, "the batch and the channels of %s must not be empty",
                         shape_text(input).text);
    }
    DataType gamma = call->inputs[1]->type;
    if (gamma != input->type && gamma != ONNXRUN_FLOAT32) {
        return call_fail(call, "gamma and beta are %s, but must be float32 or the input's %s",
                         type_name(gamma), type_name(input->type));
    }
    state->parameters.epsilon = attribute_float(call->node, "epsilon", 1e-6F);
    return infer_outputs(call);
}

/* The state, unless the call is on float64. */
static InstanceNorm *vectorized(const Call *call) {
    return call->inputs[0]->type != ONNXRUN_FLOAT64 ? call->state : NULL;
}

bool is_per_channel(const Tensor *operand, const Tensor *tensor) {
    int axis = 1 - (tensor->rank - operand->rank);
    return axis >= 0 && operand->rank <= tensor->rank && operand->shape[axis] == tensor->shape[1] &&
           tensor_count(operand) == tensor->shape[1];
}

static bool fuses_chain(const Call *call, const Tensor *operand) {
    const InstanceNorm *state = vectorized(call);
    const Tensor *output = call->outputs[0];
    if (!state || !operand || tensor_count(operand) == 1) {
        return state != NULL;
    }
    return state->parameters.channel_axis == 1 &&
           (tensor_same_shape(operand, output) ||
            (output->shape[0] == 1 && is_per_channel(operand, output)));
}

static void norm_layouts(Call *call, Layout *wanted) {
    const InstanceNorm *state = vectorized(call);
    if (!state) {
        return;
    }
    Tensor input = channels_first(call->inputs[0], state->parameters.channel_axis);
    bool adjacent_channels = input.shape[1] > 1 && input.strides[1] == 1;
    Layout layout = adjacent_channels ? LAYOUT_CHANNELS_LAST : LAYOUT_DENSE;
    if (state->parameters.channel_axis != 1 && !tensor_has_layout(&input, layout)) {
        return;
    }
    wanted[0] = state->parameters.channel_axis == 1 ? layout : LAYOUT_ANY;
    for (int index = call->first_operand; call->expression && index < call->input_count; index++) {
        wanted[index] =
            tensor_same_shape(call->inputs[index], call->outputs[0]) ? layout : LAYOUT_DENSE;
    }
    Tensor output = channels_first(call->outputs[0], state->parameters.channel_axis);
    tensor_set_layout(&output, layout);
    channels_restore(call->outputs[0], &output, state->parameters.channel_axis);
}

static Status prepare_norm(Call *call) {
    InstanceNorm *state = vectorized(call);
    call->flops = 5 * (double)tensor_count(call->inputs[0]);
    if (!state) {
        return ONNXRUN_OK;
    }
    Tensor input = channels_first(call->inputs[0], state->parameters.channel_axis);
    Tensor output = channels_first(call->outputs[0], state->parameters.channel_axis);
    TRY(instances_prepare(call, &state->instances, &input, &output, state->parameters.window,
                          maximum(state->parameters.sharing, 1)));
    call->kernel = state->parameters.window       ? "instance norm and pool"
                   : state->instances.columns > 1 ? "instance norm, channels last"
                                                  : "instance norm";
    return ONNXRUN_OK;
}

/* The small operands of a call, in the type that it computes in. */
typedef struct NormOperands {
    const Call *call;
    const void *gamma, *beta;
    void *statistics[VARIANCE + 1];
} NormOperands;

static int64_t sharing_of(const Call *call) { return maximum(norm_parameters(call)->sharing, 1); }

static void note_double(const NormOperands *operands, int statistic, int64_t instance,
                        double number) {
    if (operands->statistics[statistic]) {
        ((double *)operands->statistics[statistic])[instance] = number;
    }
}

/* The mean of (x - shift - offset) to the power of 1 or 2. Two sums halve the wait for each. */
static inline double mean_power(const double *x, int64_t step, int64_t count, double shift,
                                double offset, int power) {
    double sums[2] = {0};
    for (int64_t index = 0; index < count; index++) {
        const double distance = x[index * step] - shift - offset;
        const double sum = sums[0] + (power == 1 ? distance : distance * distance);
        sums[0] = sums[1];
        sums[1] = sum;
    }
    return (sums[0] + sums[1]) / (double)count;
}

static void normalize_doubles(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const NormOperands *operands = context;
    const InstanceNorm *state = operands->call->state;
    Tensor input = channels_first(operands->call->inputs[0], state->parameters.channel_axis);
    int64_t sharing = sharing_of(operands->call);
    int64_t channels = input.shape[1];
    int64_t count = tensor_count_between(&input, 2, input.rank);
    int64_t step = state->parameters.channel_axis == 1 ? 1 : channels;
    const double *from = input.data;
    double *to = operands->call->outputs[0]->data;
    for (int64_t first = begin * sharing; first < end * sharing; first += sharing) {
        int64_t start = (first - first % step) * count + first % step;
        double shift = count ? from[start] : NAN;
        double offset = mean_power(from + start, step, sharing * count, shift, 0, 1);
        double variance = mean_power(from + start, step, sharing * count, shift, offset, 2);
        note_double(operands, MEAN, first, shift + offset);
        note_double(operands, VARIANCE, first, variance);
        for (int64_t plane = 0; plane < sharing; plane++) {
            int64_t channel = (first + plane) % channels;
            double scale = ((const double *)operands->gamma)[channel] /
                           sqrt(variance + state->parameters.epsilon);
            double beta = ((const double *)operands->beta)[channel];
            for (int64_t index = plane * count; index < (plane + 1) * count; index++) {
                int64_t at = start + index * step;
                to[at] = (from[at] - shift - offset) * scale + beta;
            }
        }
    }
}

static void normalize(Call *call, NormOperands *operands) {
    const InstanceNorm *state = call->state;
    if (vectorized(call)) {
        InstanceArguments arguments = {state->parameters.epsilon, operands->gamma, operands->beta,
                                       operands->statistics[MEAN], operands->statistics[VARIANCE]};
        instances_run(call, &state->instances, &arguments);
        return;
    }
    const Tensor *input = call->inputs[0];
    int64_t groups =
        input->shape[0] * input->shape[state->parameters.channel_axis] / sharing_of(call);
    call_parallel(call, groups, parallel_grain(tensor_count(input) / groups), normalize_doubles,
                  operands);
}

static Status run_norm(Call *call) {
    DataType type = type_compute(call->inputs[0]->type);
    NormOperands operands = {call, call_read_as(call, call->inputs[1], type),
                             call_read_as(call, call->inputs[2], type)};
    if (!operands.gamma || !operands.beta) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int index = MEAN; index <= VARIANCE; index++) {
        const Tensor *output = statistic(call, index);
        operands.statistics[index] = output ? call_write_as(call, output, type) : NULL;
        if (output && !operands.statistics[index]) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
    }
    normalize(call, &operands);
    for (int index = MEAN; index <= VARIANCE; index++) {
        if (operands.statistics[index]) {
            call_write_back(call, call->outputs[index], type, operands.statistics[index]);
        }
    }
    return ONNXRUN_OK;
}

const NormParameters *as_instance_norm(const Call *call) {
    bool is_one = call->op->run == run_norm && call->op->infer != infer_groups && vectorized(call);
    return is_one ? norm_parameters(call) : NULL;
}

bool instance_norm_fuse_pool(Call *call, const Call *pool) {
    InstanceNorm *state = as_instance_norm(call) ? call->state : NULL;
    const Window *window =
        state ? pooling_selecting_window(pool, state->parameters.channel_axis) : NULL;
    if (window) {
        state->parameters.window = window;
    }
    return window;
}

const Operator instance_norm_operators[] = {
    {.name = "InstanceNormalization",
     .since = 1,
     .signature = "T,T,T->T",
     .types = {TYPES_FLOAT},
     .attributes = "epsilon:float",
     .flags = OPERATOR_STANDARDIZES,
     .state_size = sizeof(InstanceNorm),
     .infer = infer_onnx,
     .fuses = fuses_chain,
     .layouts = norm_layouts,
     .prepare = prepare_norm,
     .run = run_norm},
    {.name = "GroupNormalization",
     .since = 18,
     .signature = "T,T,T->T",
     .types = {TYPES_FLOAT},
     .attributes = "epsilon:float num_groups:int! stash_type:int",
     .flags = OPERATOR_STANDARDIZES,
     .state_size = sizeof(InstanceNorm),
     .infer = infer_groups,
     .fuses = fuses_chain,
     .layouts = norm_layouts,
     .prepare = prepare_norm,
     .run = run_norm},
    {.name = "InstanceNorm",
     .domain = "npu",
     .since = 1,
     .signature = "T,U,U->T,U?,U?",
     .types = {TYPES_FLOAT, TYPES_FLOAT},
     .attributes = "data_format:string epsilon:float",
     .flags = OPERATOR_STANDARDIZES,
     .state_size = sizeof(InstanceNorm),
     .infer = infer_npu,
     .fuses = fuses_chain,
     .layouts = norm_layouts,
     .prepare = prepare_norm,
     .run = run_norm},
    {0},
};
