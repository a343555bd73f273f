/* Pad and Resize: the core's geometry is turned into a table for each axis that changes. */
#include "cuda/kernels/resample.h"
#include "cuda/operators/operators.h"
#include "cuda/operators/walks.h"
#include "ops/image/resize_geometry.h"
#include "ops/shape/pad.h"

enum { PAD_VALUE = 2 };

typedef struct Resampling {
    union {
        PadAmounts pad;
        ResizeGeometry resize;
    };
    AxisSet changed;
    bool blends, fills;
    int tap_counts[MAX_RANK];
    const Tap *taps[MAX_RANK];
} Resampling;

/* Writes the taps of each output along the axis. */
typedef Status TableMaker(const Call *call, int axis, Tap *taps);

static Status upload_tables(Call *call, TableMaker *make) {
    Resampling *state = call->state;
    for (int axis = 0; axis < call->outputs[0]->rank; axis++) {
        if (!(state->changed >> axis & 1)) {
            continue;
        }
        int64_t count = saturating_multiply(call->outputs[0]->shape[axis], state->tap_counts[axis]);
        Tap *taps = call_temporary(call, count, sizeof *taps);
        TRY(taps ? make(call, axis, taps) : ONNXRUN_OUT_OF_MEMORY);
        Tensor table = tensor_of(ONNXRUN_UINT64, 1, &count, taps);
        Tensor twin = table;
        TRY(weights_settle(call->runtime, &twin, &table));
        state->taps[axis] = twin.data;
    }
    return ONNXRUN_OK;
}

static Status run(Call *call) {
    const Resampling *state = call->state;
    const Tensor *input = call->inputs[0];
    const Tensor *output = call->outputs[0];
    ResampleJob job = {.to = output->data,
                       .from = input->data,
                       .filler = state->fills ? call->inputs[PAD_VALUE]->data : NULL,
                       .type = input->type,
                       .element_size = (int)type_size(input->type),
                       .count = tensor_count(output),
                       .blends = state->blends,
                       .to_walk = walk_over(output, ALL_AXES, output)};
    Tensor compact = *output;
    tensor_order_like(&compact, output);
    Tensor unchanged = *input;
    int packet = full_packet(input->type);
    job.packed = job.count % packet == 0;
    for (int axis = 0; axis < input->rank; axis++) {
        if (state->changed >> axis & 1) {
            unchanged.shape[axis] = 1;
            job.axes[job.axis_count++] =
                (ResampledAxis){divisor_of(compact.strides[axis]), divisor_of(output->shape[axis]),
                                input->strides[axis], state->tap_counts[axis], state->taps[axis]};
            job.packed &= input->strides[axis] % packet == 0;
        }
    }
    job.from_walk = walk_over(output, ALL_AXES, &unchanged);
    job.packed &= walk_is_packed(&job.to_walk, output, packet) &&
                  walk_is_packed(&job.from_walk, input, packet);
    return check_launch(call, launch_resample(&job, stream_of(call)));
}

/* ---- Pad ------------------------------------------------------------------------------------- */

static bool accepts_pad(const Call *call, void *own) {
    Resampling *state = own;
    state->pad = *pad_amounts(call);
    const Tensor *value = call->inputs[PAD_VALUE];
    state->fills = state->pad.mode == PAD_CONSTANT && value && tensor_count(value) > 0;
    for (int axis = 0; axis < call->inputs[0]->rank; axis++) {
        state->changed |= (AxisSet)(state->pad.before[axis] || state->pad.after[axis]) << axis;
        state->tap_counts[axis] = 1;
    }
    return is_worth_moving(call) && tensor_count(call->inputs[0]) > 0 &&
           __builtin_popcount(state->changed) <= MAX_WALK_RANK;
}

/* Cropping comes first, so the other modes repeat only what is left. */
static Status make_pad_table(const Call *call, int axis, Tap *taps) {
    const PadAmounts *pad = &((const Resampling *)call->state)->pad;
    int64_t size = call->outputs[0]->shape[axis];
    int64_t begin = clamp(pad->before[axis], 0, size);
    int64_t end = clamp(pad->before[axis] + call->inputs[0]->shape[axis], begin, size);
    int64_t first = maximum(-pad->before[axis], 0);
    for (int64_t output = 0; output < size; output++) {
        bool filled = pad->mode == PAD_CONSTANT && (output < begin || output >= end);
        taps[output] =
            (Tap){filled ? -1 : first + pad_source(pad->mode, output - begin, end - begin)};
    }
    return ONNXRUN_OK;
}

static Status prepare_pad(Call *call) { return upload_tables(call, make_pad_table); }

const Implementation cuda_pad = {
    .names = NAMES("Pad"),
    .kernel = "cuda remap",
    .flags = OPERATOR_WRITES_SLICES | OPERATOR_READS_SLICES,
    .state_size = sizeof(Resampling),
    .accepts = accepts_pad,
    .layouts = layouts_like_input,
    .prepare = prepare_pad,
    .run = run,
};

/* ---- Resize ---------------------------------------------------------------------------------- */

/* The kernel is not separable, so a wide filter is better off on the CPU. */
enum { MAX_BLENDED_TAPS = 1024 };

static bool accepts_resize(const Call *call, void *own) {
    Resampling *state = own;
    const ResizeGeometry *geometry = &state->resize;
    state->resize = *resize_geometry(call);
    if (geometry->transform == RESIZE_CROP || !is_worth_moving(call)) {
        return false;
    }
    state->blends = geometry->mode != RESIZE_NEAREST;
    int64_t all_taps = 1;
    for (int axis = 0; axis < call->inputs[0]->rank; axis++) {
        if (!resize_axis_unchanged(geometry, axis)) {
            int64_t taps = state->blends ? resize_tap_count(geometry, axis) : 1;
            all_taps = saturating_multiply(all_taps, taps);
            state->tap_counts[axis] = (int)minimum(taps, MAX_BLENDED_TAPS);
            state->changed |= 1U << axis;
        }
    }
    int count = __builtin_popcount(state->changed);
    return state->blends ? holds_floats(call->inputs[0]) && count <= MAX_BLENDED_AXES &&
                               all_taps <= MAX_BLENDED_TAPS
                         : count <= MAX_WALK_RANK;
}

static Status make_resize_table(const Call *call, int axis, Tap *taps) {
    const Resampling *state = call->state;
    int count = state->tap_counts[axis];
    BlendTap *exact = call_temporary(call, count, sizeof *exact);
    for (int64_t output = 0; exact && output < call->outputs[0]->shape[axis]; output++) {
        if (state->blends) {
            resize_taps(&state->resize, axis, output, exact);
        } else {
            *exact = (BlendTap){resize_nearest_source(&state->resize, axis, output)};
        }
        for (int index = 0; index < count; index++) {
            *taps++ = (Tap){(int32_t)exact[index].offset, (float)exact[index].weight};
        }
    }
    return exact ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}

static Status prepare_resize(Call *call) {
    call->kernel = ((const Resampling *)call->state)->blends ? "cuda blend" : call->kernel;
    return upload_tables(call, make_resize_table);
}

const Implementation cuda_resize = {
    .names = NAMES("Resize"),
    .kernel = "cuda remap",
    .flags = OPERATOR_WRITES_SLICES | OPERATOR_READS_SLICES,
    .state_size = sizeof(Resampling),
    .accepts = accepts_resize,
    .layouts = layouts_like_input,
    .prepare = prepare_resize,
    .run = run,
};
