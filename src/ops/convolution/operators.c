/* Conv and ConvTranspose: what they mean, and the layouts that they work in.
 *
 * FusedConv and FusedConvTranspose are what the passes make of them and their neighbours. They can
 * normalise and activate their input with a `scaling` [3, N, C] of means, scales and shifts, and
 * give the Moments of each output channel as [N, C, 3]. FusedConv can also repeat each input pixel,
 * and pad with other values than zero. */
#include <math.h>

#include "ops/convolution/convolution.h"

/* Staging interleaves this many separate channels itself; more get a transposition first. */
enum { MAX_INTERLEAVED_CHANNELS = 4 };

static Status pack(Packing *packing) {
    const Tensor *weights = packing_constant(packing, INPUT_WEIGHTS);
    Filter described;
    if (!weights || !type_in(weights->type, TYPES_FLOAT) || tensor_count(weights) == 0 ||
        filter_describe(packing->node, weights, packing->kernels, packing->precision, &described,
                        NULL) != ONNXRUN_OK) {
        return ONNXRUN_OK;
    }
    Filter *filter = packing_allocate(packing, 1, sizeof *filter);
    char *packed = packing_allocate(packing, described.groups, described.group_bytes);
    if (!filter || !packed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    filter_pack(packing->kernels, &described, packed, weights);
    *filter = described;
    filter->packed = packed;
    packing->node->packed = filter;
    packing->node->packed_inputs = 1U << INPUT_WEIGHTS;
    return ONNXRUN_OK;
}

static const Tensor *scaling_of(const Call *call) {
    return call->op->flags & OPERATOR_INTERNAL ? call->inputs[INPUT_SCALING] : NULL;
}

static Status read_filter(const Call *call, Filter *filter) {
    const Runtime *runtime = call->runtime;
    const Tensor *x = call->inputs[INPUT_X];
    const Tensor *weights = call->inputs[INPUT_WEIGHTS];
    if (call->node->packed) {
        *filter = *(const Filter *)call->node->packed;
    } else {
        TRY(filter_describe(call->node, weights, runtime->kernels, runtime->precision, filter,
                            runtime->error));
    }
    if (saturating_multiply(filter->groups, filter->inputs) != x->shape[1]) {
        return call_fail(call,
                         "the input %s has %" PRId64 " channels, but the weights %s take %" PRId64
                         " in each of %" PRId64 " groups",
                         shape_text(x).text, x->shape[1], shape_text(weights).text, filter->inputs,
                         filter->groups);
    }
    int64_t channels = saturating_multiply(filter->groups, filter->outputs);
    return call_expect_shape(call, INPUT_BIAS, 1, &channels);
}

static Status read_window(const Call *call, Convolution *convolution, Window *window) {
    Tensor x = *call->inputs[INPUT_X];
    const Tensor *weights = call->inputs[INPUT_WEIGHTS];
    Attribute repeats = attribute_get(call->node, "repeats", ATTRIBUTE_INTS);
    convolution->rank = (int)maximum(x.rank - 1, 3);
    convolution->batch_axis = convolution->rank - (x.rank - 1);
    for (int axis = 0; axis < convolution->rank; axis++) {
        int spatial = axis - convolution->batch_axis - 1;
        bool repeated = spatial >= 0 && spatial < repeats.count;
        convolution->repeats[axis] = repeated ? repeats.ints[spatial] : 1;
        if (repeated) {
            x.shape[spatial + 2] = saturating_multiply(x.shape[spatial + 2], repeats.ints[spatial]);
        }
    }
    TRY(tensor_check_shape(&x, call->runtime->error));
    TRY(call->op->variant ? window_read_transposed(call, &x, weights, window)
                          : window_read(call, &x, weights, window));
    for (int axis = 0; axis < convolution->rank; axis++) {
        int spatial = axis - convolution->batch_axis - 1;
        int64_t size = axis == convolution->batch_axis ? x.shape[0] : 1;
        convolution->axes[axis] =
            spatial >= 0 ? window->axes[spatial] : (WindowAxis){size, size, 1, 1, 1};
    }
    return ONNXRUN_OK;
}

static Status infer(Call *call) {
    Convolution *convolution = call->state;
    const Filter *filter = &convolution->filter;
    const Tensor *x = call->inputs[INPUT_X];
    Window window;
    int border = BORDER_ZERO;
    TRY(call_expect_rank(call, INPUT_X, 3, MAX_RANK));
    TRY(read_window(call, convolution, &window));
    TRY(read_filter(call, &convolution->filter));
    TRY(call_choice(call, "border", "constant|reflect|edge|wrap", &border));
    if (border != BORDER_ZERO && tensor_count_between(x, 2, x->rank) == 0) {
        return call_fail(call, "the empty input %s has nothing to pad with", shape_text(x).text);
    }
    convolution->border = (Border)border;
    convolution->activation = (Prologue){.slope = attribute_float(call->node, "slope", 1),
                                         .low = attribute_float(call->node, "low", -INFINITY),
                                         .high = attribute_float(call->node, "high", INFINITY)};
    int64_t channels = saturating_multiply(filter->groups, filter->outputs);
    window_set_output_shape(&window, x->shape[0], channels, call->outputs[OUTPUT_Y]);
    if (!(call->op->flags & OPERATOR_INTERNAL)) {
        return ONNXRUN_OK;
    }
    if (call->outputs[OUTPUT_MOMENTS]) {
        call->outputs[OUTPUT_MOMENTS]->type = ONNXRUN_FLOAT64;
        tensor_set_shape(call->outputs[OUTPUT_MOMENTS], 3, (int64_t[]){x->shape[0], channels, 3});
    }
    return call_expect_shape(call, INPUT_SCALING, 3, (int64_t[]){3, x->shape[0], x->shape[1]});
}

static bool fuses(const Call *call, const Tensor *operand) {
    bool measures = (call->op->flags & OPERATOR_INTERNAL) && call->outputs[OUTPUT_MOMENTS];
    return !measures && epilogue_accepts(call, operand, 1);
}

static void arrange(Call *call, Layout *wanted) {
    const Tensor *x = call->inputs[INPUT_X];
    bool interleaves =
        x->type == ONNXRUN_FLOAT32 && x->shape[1] <= MAX_INTERLEAVED_CHANNELS && !scaling_of(call);
    bool adjacent = x->strides[1] == 1 || x->shape[1] == 1;
    wanted[INPUT_X] = adjacent || interleaves ? LAYOUT_ANY : LAYOUT_CHANNELS_LAST;
    tensor_set_layout(call->outputs[OUTPUT_Y], LAYOUT_CHANNELS_LAST);
    epilogue_arrange(call, 1, wanted);
}

#define WINDOW_ATTRIBUTES                                                                          \
    "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints"
#define TRANSPOSED_ATTRIBUTES WINDOW_ATTRIBUTES " output_padding:ints output_shape:ints"
#define ACTIVATION_ATTRIBUTES " slope:float low:float high:float"
#define SHARED_FIELDS                                                                              \
    .since = 1, .state_size = sizeof(Convolution), .pack = pack, .infer = infer, .fuses = fuses,   \
    .arrange = arrange, .prepare = convolution_prepare, .run = convolution_run

const Operator convolution_operators[] = {
    {.name = "Conv",
     .signature = "T,T,T?->T",
     .types = {TYPES_FLOAT},
     .attributes = WINDOW_ATTRIBUTES " depthwise:int",
     .flags = OPERATOR_WRITES_SLICES,
     SHARED_FIELDS},
    {.name = "ConvTranspose",
     .signature = "T,T,T?->T",
     .types = {TYPES_FLOAT},
     .attributes = TRANSPOSED_ATTRIBUTES,
     .flags = OPERATOR_WRITES_SLICES,
     .variant = true,
     SHARED_FIELDS},
    {.name = "FusedConv",
     .signature = "T,T,T?,F?->T,N?",
     .types = {TYPE_BIT(FLOAT32)},
     .attributes = WINDOW_ATTRIBUTES ACTIVATION_ATTRIBUTES " border:string repeats:ints",
     .flags = OPERATOR_WRITES_SLICES | OPERATOR_INTERNAL,
     SHARED_FIELDS},
    {.name = "FusedConvTranspose",
     .signature = "T,T,T?,F?->T,N?",
     .types = {TYPE_BIT(FLOAT32)},
     .attributes = TRANSPOSED_ATTRIBUTES ACTIVATION_ATTRIBUTES,
     .flags = OPERATOR_WRITES_SLICES | OPERATOR_INTERNAL,
     .variant = true,
     SHARED_FIELDS},
    {0},
};
