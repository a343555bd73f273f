/* The npu domain's MaxPool3D: ONNX's MaxPool with other attributes. */
#include "ops/pool/channels.h"
#include "ops/pool/pooling.h"

enum { RANK = 5, SPATIAL_RANK = 3 };

/* Reads a list of 1, 3 or 5 entries as depth, height and width. An absent one is all ones. */
static Status read_sizes(const Call *call, const char *name, bool only_spatial, int64_t *sizes) {
    int channel_axis = ((const Pooling *)call->state)->channel_axis;
    const Attribute *list = attribute_find(call->node, name);
    if (list && list->count != 1 && list->count != SPATIAL_RANK && list->count != RANK) {
        return call_fail(call, "%s has %" PRId64 " entries, but must have 1, 3 or 5", name,
                         list->count);
    }
    bool whole = list && list->count == RANK;
    if (whole && only_spatial && (list->ints[0] != 1 || list->ints[channel_axis] != 1)) {
        return call_fail(call, "the batch and channel entries of %s must be 1", name);
    }
    int first = !whole ? 0 : channel_axis == 1 ? 2 : 1;
    for (int axis = 0; axis < SPATIAL_RANK; axis++) {
        sizes[axis] = !list ? 1 : list->ints[list->count == 1 ? 0 : first + axis];
    }
    return ONNXRUN_OK;
}

static Status read_pads(const Call *call, Window *window) {
    const Attribute *pads = attribute_find(call->node, "pads");
    if (pads && pads->count != 2 * SPATIAL_RANK) {
        return call_fail(call, "pads has %" PRId64 " entries, but must have 6", pads->count);
    }
    for (int axis = 0; pads && axis < SPATIAL_RANK; axis++) {
        window->axes[axis].pad_begin = pads->ints[2 * axis];
        window->axes[axis].pad_end = pads->ints[2 * axis + 1];
    }
    return ONNXRUN_OK;
}

static Status check_window(const Call *call, const Window *window) {
    for (int index = 0; index < SPATIAL_RANK; index++) {
        const WindowAxis *axis = &window->axes[index];
        int64_t pad = maximum(axis->pad_begin, axis->pad_end);
        if (pad >= window_extent(axis)) {
            return call_fail(call,
                             "pads has %" PRId64 ", but must be less than the window's %" PRId64,
                             pad, window_extent(axis));
        }
        if (axis->output == 0) {
            return call_fail(call, "spatial axis %d is empty, so there is no output", index);
        }
    }
    return ONNXRUN_OK;
}

static Status infer_max_pool_3d(Call *call) {
    static const WindowPadding paddings[] = {WINDOW_VALID, WINDOW_SAME_UPPER, WINDOW_EXPLICIT};
    Pooling *state = call->state;
    int format = 0;
    int padding = 0;
    TRY(call_expect_rank(call, 0, RANK, RANK));
    TRY(call_choice(call, "data_format", "NDHWC|NCDHW", &format));
    TRY(call_choice(call, "padding", "VALID|SAME|CALCULATED", &padding));
    state->function = POOL_MAX;
    state->channel_axis = format == 0 ? RANK - 1 : 1;
    int64_t kernel[SPATIAL_RANK];
    int64_t strides[SPATIAL_RANK];
    int64_t dilations[SPATIAL_RANK];
    TRY(read_sizes(call, "ksize", true, kernel));
    TRY(read_sizes(call, "strides", true, strides));
    TRY(read_sizes(call, "dilation", false, dilations));
    Tensor input = channels_first(call->inputs[0], state->channel_axis);
    state->window.rank = SPATIAL_RANK;
    for (int axis = 0; axis < SPATIAL_RANK; axis++) {
        state->window.axes[axis] = (WindowAxis){.input = input.shape[axis + 2],
                                                .kernel = kernel[axis],
                                                .stride = strides[axis],
                                                .dilation = dilations[axis]};
    }
    TRY(read_pads(call, &state->window));
    TRY(window_resolve(call, &state->window, paddings[padding],
                       attribute_int(call->node, "ceil_mode", 0) != 0));
    TRY(check_window(call, &state->window));
    pooling_set_outputs(call);
    return ONNXRUN_OK;
}

const Operator max_pool_3d_operators[] = {
    {.name = "MaxPool3D",
     .domain = "npu",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_FLOAT | TYPE_BIT(INT8) | TYPE_BIT(UINT8)},
     .attributes = "ksize:ints! strides:ints! padding:string! pads:ints dilation:ints "
                   "ceil_mode:int data_format:string",
     .flags = OPERATOR_SELECTS | OPERATOR_WRITES_SLICES | OPERATOR_READS_SLICES,
     .state_size = sizeof(Pooling),
     .infer = infer_max_pool_3d,
     .layouts = pooling_layouts,
     .prepare = pooling_prepare,
     .run = pooling_run},
    {0},
};
