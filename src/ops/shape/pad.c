/* Pad, on the remap engine. */
#include "ops/shape/pad.h"

#include "engines/copy/remap.h"
#include "ops/shape/lists.h"

typedef struct Pad {
    PadAmounts amounts; /* first, for a device's back end */
    Layout layout;
    RemapAxis axes[MAX_RANK];
} Pad;

static Status resolve_axis(Call *call, int axis) {
    Pad *pad = call->state;
    int64_t size = call->inputs[0]->shape[axis];
    int64_t before = pad->amounts.before[axis];
    int64_t after = pad->amounts.after[axis];
    bool bounded = before == clamp(before, -MAX_TENSOR_BYTES, MAX_TENSOR_BYTES) &&
                   after == clamp(after, -MAX_TENSOR_BYTES, MAX_TENSOR_BYTES);
    if (!bounded || size + before + after < 0) {
        return call_fail(call, "pads of %" PRId64 " and %" PRId64 " do not fit axis %d of %s",
                         before, after, axis, shape_text(call->inputs[0]).text);
    }
    int64_t padded = size + before + after;
    RemapAxis *map = &pad->axes[axis];
    map->begin = clamp(before, 0, padded);
    map->end = clamp(before + size, map->begin, padded);
    map->first = maximum(-before, 0);
    call->outputs[0]->shape[axis] = padded;
    return ONNXRUN_OK;
}

static Status infer_pad(Call *call) {
    const Tensor *input = call->inputs[0];
    Pad *pad = call->state;
    int mode = 0;
    TRY(call_choice(call, "mode", "constant|reflect|edge|wrap", &mode));
    pad->amounts.mode = mode;
    AxisList listed;
    TRY(read_axes(call, call->inputs[3], input->rank, &listed));
    TRY(expect_length(call, 1, "pads", 2 * listed.count));
    if (mode == PAD_CONSTANT && call->inputs[2] && tensor_count(call->inputs[2]) > 0) {
        TRY(call_expect_scalar(call, 2));
    }
    for (int index = 0; index < listed.count; index++) {
        pad->amounts.before[listed.axes[index]] = tensor_index_at(call->inputs[1], index);
        pad->amounts.after[listed.axes[index]] =
            tensor_index_at(call->inputs[1], listed.count + index);
    }
    call->outputs[0]->rank = input->rank;
    bool empty = false;
    int bare_axis = -1;
    for (int axis = 0; axis < input->rank; axis++) {
        TRY(resolve_axis(call, axis));
        empty |= call->outputs[0]->shape[axis] == 0;
        bare_axis = pad->axes[axis].begin == pad->axes[axis].end ? axis : bare_axis;
    }
    if (mode != PAD_CONSTANT && bare_axis >= 0 && !empty) {
        return call_fail(call, "axis %d of %s has no elements left to pad with", bare_axis,
                         shape_text(input).text);
    }
    return ONNXRUN_OK;
}

const PadAmounts *pad_amounts(const Call *call) { return &((const Pad *)call->state)->amounts; }

static void pad_layouts(Call *call, Layout *wanted) {
    ((Pad *)call->state)->layout = keep_layout(call, wanted);
}

static Status prepare_pad(Call *call) {
    Pad *pad = call->state;
    const Tensor *output = call->outputs[0];
    for (int axis = 0; pad->amounts.mode != PAD_CONSTANT && axis < output->rank; axis++) {
        RemapAxis *map = &pad->axes[axis];
        int64_t kept = map->end - map->begin;
        int64_t count = output->shape[axis] - kept;
        if (count == 0) {
            continue;
        }
        int64_t *sources = call_allocate(call, count, sizeof(int64_t));
        if (!sources) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        for (int64_t index = 0; index < count; index++) {
            int64_t position = index - map->begin + (index < map->begin ? 0 : kept);
            sources[index] = map->first + pad_source(pad->amounts.mode, position, kept);
        }
        map->sources = sources;
    }
    return ONNXRUN_OK;
}

static Status run_pad(Call *call) {
    const Pad *pad = call->state;
    const Tensor *value = call->inputs[2];
    remap_run(call, pad->layout, pad->axes, value && tensor_count(value) > 0 ? value->data : NULL);
    return ONNXRUN_OK;
}

const Operator pad_operators[] = {
    {.name = "Pad",
     .since = 1,
     .signature = "T,L,T?,I?->T",
     .types = {TYPES_ALL},
     .attributes = "mode:string",
     .shape_inputs = 1 << 1 | 1 << 3,
     .state_size = sizeof(Pad),
     .flags = OPERATOR_SELECTS,
     .infer = infer_pad,
     .layouts = pad_layouts,
     .prepare = prepare_pad,
     .run = run_pad},
    {0},
};
