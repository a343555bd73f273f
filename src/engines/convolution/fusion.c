/* Decides which of its neighbours' work a convolution takes over, and notes it. */
#include "engines/convolution/algorithm.h"

enum {
    /* Pixels for each output channel, from which gating the weights is clearly less work than
     * gating the image. */
    FEWEST_GATED_PIXELS = 2,
    /* Lines are summed in float32, and so must not be long. */
    SHORTEST_AVERAGED_LINE = 7,
    LONGEST_AVERAGED_LINE = 512,
};

/* Which of the convolution's axes a spatial axis of X is. */
static int own_axis(const Convolution *convolution, int axis) {
    return convolution->batch_axis + (axis > 0 ? axis - 1 : 0);
}

static bool has_padding(const Convolution *convolution) {
    bool found = false;
    for (int axis = 0; axis < convolution->rank; axis++) {
        found |= convolution->axes[axis].pad_begin > 0 || convolution->axes[axis].pad_end > 0;
    }
    return found;
}

static bool can_pad(const Convolution *convolution, int rank, const Fusion *pad) {
    bool possible =
        convolution->fusions == 0 && (pad->mode == PAD_CONSTANT || !has_padding(convolution));
    for (int axis = 0; axis < rank; axis++) {
        const int64_t most = axis < 2 ? 0 : MAX_WINDOW_SIZE;
        const WindowAxis *own = &convolution->axes[own_axis(convolution, axis)];
        possible = possible && pad->before[axis] >= 0 && pad->after[axis] >= 0 &&
                   pad->before[axis] <= most - own->pad_begin &&
                   pad->after[axis] <= most - own->pad_end;
    }
    return possible;
}

/* For one image, gating X is the same as gating the weights. A gate that is not finite would spoil
 * the zeros of padding. */
static bool can_gate(const Convolution *convolution, const Tensor *x) {
    const Filter *filter = &convolution->filter;
    const bool by_weights =
        filter->kernel->scale_b && x->shape[0] == 1 &&
        tensor_count_between(x, 2, x->rank) >= FEWEST_GATED_PIXELS * filter->outputs;
    return filter->taps == 1 && filter->groups == 1 && tensor_count(x) > 0 &&
           !has_padding(convolution) && !has_fused(convolution, FUSE_NORM) &&
           (by_weights || filter->kernel->scales_a);
}

/* A smaller image is still in cache for its mean. */
static bool can_average(const Tensor *y) {
    const int64_t line = y->shape[y->rank - 1];
    return y->rank >= 4 && tensor_bytes(y) >= machine()->l2_bytes / 4 &&
           line >= SHORTEST_AVERAGED_LINE && line <= LONGEST_AVERAGED_LINE;
}

/* The kernel can store another type only if it applies all of the epilogue itself, in one run. */
static bool can_round_output(const Call *call, const Convolution *convolution) {
    float low = 0;
    float high = 0;
    bool clamps = epilogue_is_clamp(call, &low, &high);
    for (int index = 0; clamps && index < call->expression->count; index++) {
        clamps = call->expression->terms[index].type == ONNXRUN_FLOAT32;
    }
    return (clamps || !call->expression) &&
           convolution->filter.taps * convolution->parameters.inputs <= GEMM_RUN;
}

bool convolution_can_fuse(const Call *call, const Fusion *fusion) {
    const Convolution *convolution = call->state;
    /* Only if the preferred algorithm can, so that no fusion costs a layer its speed. */
    if (!convolution_parameters(call) || has_fused(convolution, fusion->kind) ||
        !(algorithms_first(convolution->filter.algorithms)->fusions & fusion->kind)) {
        return false;
    }
    const Tensor *x = call->inputs[INPUT_X];
    const Tensor *y = call->outputs[OUTPUT_Y];
    /* Each of these three needs float32 results to itself. */
    const bool is_free =
        y->type == ONNXRUN_FLOAT32 && !has_fused(convolution, FUSE_MOMENTS | FUSE_LINE_MEANS);
    switch (fusion->kind) {
    case FUSE_PAD:
        return can_pad(convolution, x->rank, fusion);
    case FUSE_UPSAMPLING: /* a pointwise layer reads X in place, which beats staging it */
        return convolution->filter.taps > 1 && fusion->factors[0] == 1 && fusion->factors[1] == 1 &&
               !has_fused(convolution, FUSE_GATE | FUSE_NORM);
    case FUSE_GATE:
        return can_gate(convolution, x);
    case FUSE_NORM:
        return x->type == ONNXRUN_FLOAT32 && !has_fused(convolution, FUSE_GATE);
    case FUSE_MOMENTS:
        return is_free && tensor_count(y) > 0;
    case FUSE_LINE_MEANS:
        return is_free && can_average(y);
    case FUSE_BFLOAT16_OUTPUT:
        return is_free && can_round_output(call, convolution);
    case FUSE_DEPTH_FIRST:
        return convolution->filter.packed && !has_fused(convolution, FUSE_MOMENTS);
    }
    return false;
}

bool convolution_fuse(Call *call, const Fusion *fusion) {
    if (!convolution_can_fuse(call, fusion)) {
        return false;
    }
    Convolution *convolution = call->state;
    convolution->fusions |= fusion->kind;
    for (int axis = 2; axis < call->inputs[INPUT_X]->rank; axis++) {
        WindowAxis *own = &convolution->axes[own_axis(convolution, axis)];
        if (fusion->kind == FUSE_PAD) {
            convolution->border = fusion->mode;
            own->input -= fusion->before[axis] + fusion->after[axis];
            own->pad_begin += fusion->before[axis];
            own->pad_end += fusion->after[axis];
        } else if (fusion->kind == FUSE_UPSAMPLING) {
            convolution->repeats[own_axis(convolution, axis)] = fusion->factors[axis];
        }
    }
    if (fusion->kind == FUSE_NORM) {
        convolution->activation =
            (Prologue){.slope = fusion->slope, .low = fusion->low, .high = fusion->high};
    }
    return true;
}

bool convolution_reads_x_unchanged(const Call *call) {
    return !has_fused(call->state, FUSE_GATE | FUSE_NORM);
}
