/* Conv and ConvTranspose: what they mean, and the layouts that they work in. */
#include "engines/convolution/convolution.h"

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
    return paired_adopt(packing, filter, packed);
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
        return call_fail(
            call,
            "the input %s has %" PRId64 " channels, but the weights %s take %" PRId64
            " in each of %" PRId64 " groups",
            shape_text(x).text, x->shape[1], shape_text(weights).text, filter_fan_in(filter),
            filter->multiplier ? filter->inputs / filter_fan_in(filter) : filter->groups);
    }
    int64_t channels = saturating_multiply(filter->groups, filter->outputs);
    return call_expect_shape(call, INPUT_BIAS, 1, &channels);
}

static void set_axes(Convolution *convolution, const Window *window, int64_t batch) {
    convolution->rank = (int)maximum(window->rank + 1, 3);
    convolution->batch_axis = convolution->rank - window->rank - 1;
    for (int axis = 0; axis < convolution->rank; axis++) {
        int spatial = axis - convolution->batch_axis - 1;
        int64_t size = axis == convolution->batch_axis ? batch : 1;
        convolution->axes[axis] =
            spatial >= 0 ? window->axes[spatial] : (WindowAxis){size, size, 1, 1, 1};
        convolution->repeats[axis] = 1;
    }
}

static Status infer(Call *call) {
    Convolution *convolution = call->state;
    const Filter *filter = &convolution->filter;
    const Tensor *x = call->inputs[INPUT_X];
    const Tensor *weights = call->inputs[INPUT_WEIGHTS];
    Window window;
    TRY(call->op->variant ? window_read_transposed(call, x, weights, &window)
                          : window_read(call, x, weights, &window));
    TRY(read_filter(call, &convolution->filter));
    set_axes(convolution, &window, x->shape[0]);
    window_set_output_shape(&window, x->shape[0],
                            saturating_multiply(filter->groups, filter->outputs),
                            call->outputs[OUTPUT_Y]);
    return ONNXRUN_OK;
}

Convolution *as_convolution(const Call *call) {
    return call->op->infer == infer ? call->state : NULL;
}

static bool fuses(const Call *call, const Tensor *operand) {
    return epilogue_accepts(call, operand, 1);
}

static void choose_layouts(Call *call, Layout *wanted) {
    const Tensor *x = call->inputs[INPUT_X];
    bool interleaves = x->type == ONNXRUN_FLOAT32 && x->shape[1] <= MAX_INTERLEAVED_CHANNELS &&
                       !as_convolution(call)->normalizes;
    bool adjacent = x->strides[1] == 1 || x->shape[1] == 1;
    wanted[INPUT_X] = adjacent || interleaves ? LAYOUT_ANY : LAYOUT_CHANNELS_LAST;
    tensor_set_layout(call->outputs[OUTPUT_Y], LAYOUT_CHANNELS_LAST);
    if (as_convolution(call)->averages) {
        tensor_set_layout(call->outputs[OUTPUT_LINE_MEANS], LAYOUT_CHANNELS_LAST);
    }
    epilogue_layouts(call, 1, wanted);
}

#define WINDOW_ATTRIBUTES                                                                          \
    "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints"
#define SHARED_FIELDS                                                                              \
    .since = 1, .signature = "T,T,T?->T", .types = {TYPES_FLOAT},                                  \
    .flags = OPERATOR_WRITES_SLICES | OPERATOR_READS_SLICES, .state_size = sizeof(Convolution),    \
    .pack = pack, .infer = infer, .fuses = fuses, .layouts = choose_layouts,                       \
    .prepare = convolution_prepare, .run = convolution_run

const Operator convolution_operators[] = {
    {.name = "Conv",
     .attributes = WINDOW_ATTRIBUTES,
     .private_attributes = "depthwise:int",
     SHARED_FIELDS},
    {.name = "ConvTranspose",
     .attributes = WINDOW_ATTRIBUTES " output_padding:ints output_shape:ints",
     .variant = true,
     SHARED_FIELDS},
    {0},
};
