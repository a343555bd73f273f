/* Depthwise convolution: groups of one input channel, or of a few, which go side by side in the
 * vectors. The driver sees them as a single group. Float32 that is padded with zeros is read where
 * it lies. */
#include "kernels/convolution/depthwise.h"

#include <string.h>

#include "engines/convolution/algorithms/depthwise.h"
#include "engines/convolution/algorithms/implicit_gemm.h"
#include "engines/copy/copy.h"

enum {
    /* In vector multiply-adds: finishing a vector of results, starting on a line, and on a stack of
       tiles. */
    FINISH_COST = 6,
    LINE_COST = 100,
    STACK_COST = 50,
    /* Staged inputs are read from the first-level cache, so their footprint counts for more. */
    NEAR_CACHE_RATIO = 4,
    /* Beyond this, float32 cannot divide a column's number by it exactly. */
    MAX_MULTIPLIER = 1 << 16,
};

typedef struct DepthwisePlan {
    ImplicitGemm staged; /* of which only `in_place` and the patch matter */
    DepthwiseAxis axes[MAX_RANK];
    int64_t layers_offset; /* in scratch: see list_layers */
} DepthwisePlan;

bool is_depthwise(const Filter *filter) {
    return type_in(filter->source.a_type, TYPES_SINGLE_OR_HALF) && filter->groups > 1 &&
           filter->inputs == 1 && filter->outputs > 0 && filter->outputs <= MAX_MULTIPLIER;
}

/* A group as wide as a vector fills it in any algorithm, but only this one need not stage each. */
static bool has_small_groups(const Filter *filter) {
    const int lanes = filter->kernels->lanes;
    return type_in(filter->source.a_type, TYPES_SINGLE_OR_HALF) && filter->groups > 1 &&
           filter->inputs == filter->outputs && filter->inputs > 1 && lanes % filter->inputs == 0 &&
           (filter->inputs < lanes || filter->width == 3);
}

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    return !filter->parameters->transposed && (is_depthwise(filter) || has_small_groups(filter)) &&
           filter->taps <= GEMM_RUN * GEMM_FAN / filter->inputs;
}

void depthwise_describe(Filter *filter) {
    filter->kernel = filter->kernels->gemm->float32;
    filter->members = filter->inputs;
    filter->multiplier = filter->outputs / filter->inputs;
    filter->inputs *= filter->groups;
    filter->outputs *= filter->groups;
    filter->groups = 1;
    filter->group_bytes = round_up(filter->outputs, filter->kernel->lanes) * filter->members *
                          filter->taps * (int64_t)sizeof(float);
}

bool depthwise_pack(const Filter *filter, void *packed, const Tensor *weights) {
    int64_t lanes = filter->kernel->lanes;
    int64_t members = filter->members;
    int64_t k = members * filter->taps;
    memset(packed, 0, filter->group_bytes);
    for (int64_t column = 0; column < filter->outputs; column += lanes) {
        int64_t count = minimum(lanes, filter->outputs - column) / members;
        /* At each turn, output `own` of every group meets input own ^ turn. */
        for (int64_t pair = 0; pair < members * members; pair++) {
            int64_t own = pair % members;
            int64_t turn = pair / members;
            float *first = (float *)packed + column * k + turn * filter->taps * lanes + own;
            Tensor to = matrix_of(ONNXRUN_FLOAT32, first, filter->taps, count, lanes, members);
            int64_t offset = (column + own) * k + (own ^ turn) * filter->taps;
            Tensor from = matrix_of(weights->type, tensor_at(weights, offset), filter->taps, count,
                                    1, members * k);
            matrix_convert(filter->kernels, &to, &from);
        }
    }
    return true;
}

static const WeightForm form = {depthwise_describe, depthwise_pack};

static bool propose(const Call *call, Convolution *convolution) {
    DepthwisePlan *plan = convolution->schedule.state;
    plan->staged.in_place =
        convolution->border == PAD_CONSTANT && input_is_ready(call, convolution);
    convolution->schedule.units[2] = has_fused(convolution, FUSE_LINE_MEANS)
                                         ? convolution->axes[convolution->rank - 1].output
                                         : call->runtime->kernels->depthwise->tile_pixels;
    return true;
}

static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    const Filter *filter = &convolution->filter;
    const DepthwisePlan *plan = convolution->schedule.state;
    const DepthwiseKernels *kernels = filter->kernels->depthwise;
    int last = convolution->rank - 1;
    double input_bytes = (double)filter->inputs * sizeof(float);
    for (int axis = 0; axis <= last; axis++) {
        const WindowAxis *window = &convolution->axes[axis];
        input_bytes *=
            (double)minimum(window_reach(window, tile[axis]), tile[axis] * window->kernel);
    }
    double lines = (double)plane_count(last + 1, tile) * (double)tile[last - 1];
    double vectors = (double)round_up(tile[last], kernels->tile_pixels) *
                     (double)divide_up(filter->outputs, filter->kernel->lanes);
    double stacks =
        vectors / (double)kernels->tile_pixels *
        (double)(plane_count(last + 1, tile) * divide_up(tile[last - 1], kernels->stack_lines));
    double output_bytes = lines * (double)(tile[last] * filter->outputs) * sizeof(float);
    double revisited =
        convolution->epilogue.program || has_fused(convolution, FUSE_MOMENTS | FUSE_LINE_MEANS)
            ? output_bytes
            : 0;
    double staged = plan->staged.in_place ? 0 : input_bytes;
    return (TileCost){
        .load = traffic_cost(input_bytes + 2 * staged, NEAR_CACHE_RATIO * staged),
        .compute =
            lines * (LINE_COST + vectors * (double)(filter->members * filter->taps + FINISH_COST)) +
            traffic_cost(revisited, revisited + input_bytes) + stacks * STACK_COST};
}

static void load(Work *work) {
    const DepthwisePlan *plan = work->convolution->schedule.state;
    work->inputs = plan->staged.in_place ? work->call->inputs[INPUT_X]->data
                                         : implicit_gemm_stage(work, &plan->staged);
}

/* The axis with its start at the tile's output `index`. */
static DepthwiseAxis axis_from(const Work *work, int axis, int64_t index) {
    const DepthwisePlan *plan = work->convolution->schedule.state;
    DepthwiseAxis result = plan->axes[axis];
    result.start += (index + (plan->staged.in_place ? work->begin[axis] : 0)) * result.stride;
    return result;
}

/* Lists the planes of the input under one plane of the tile, in the order of their taps. */
static int64_t list_layers(const Work *work, int64_t plane, DepthwiseLayer *layers) {
    int rank = work->convolution->rank;
    const WindowAxis *windows = work->convolution->axes;
    int64_t taps = windows[rank - 2].kernel * windows[rank - 1].kernel;
    int64_t count = 1;
    layers[0] = (DepthwiseLayer){0};
    for (int axis = rank - 3; axis >= 0; plane /= work->size[axis--]) {
        DepthwiseAxis along = axis_from(work, axis, plane % work->size[axis]);
        Span inside = span_inside(along.start, along.dilation, along.kernel, along.size);
        /* Backwards, so that the list so far is overwritten last. */
        for (int64_t tap = inside.end - 1; tap >= inside.begin; tap--) {
            int64_t offset = (along.start + tap * along.dilation) * along.input_stride;
            for (int64_t index = 0; index < count; index++) {
                layers[(tap - inside.begin) * count + index] =
                    (DepthwiseLayer){layers[index].offset + offset, layers[index].tap + tap * taps};
            }
        }
        count *= inside.end - inside.begin;
        taps *= along.kernel;
    }
    return count;
}

/* Keeps up to `most` taps of the axis, from `first` on. */
static DepthwiseAxis some_taps(DepthwiseAxis axis, int64_t first, int64_t most) {
    axis.start += first * axis.dilation;
    axis.kernel = minimum(axis.kernel - first, most);
    return axis;
}

/* A long window is summed in parts of at most GEMM_RUN terms, each of which adds to the last. */
static void convolve_in_runs(const Kernels *kernels, const Depthwise *whole, GemmBlock block) {
    const int64_t most = GEMM_RUN / whole->members;
    const int64_t columns = minimum(whole->width.kernel, most);
    const int64_t rows = minimum(whole->height.kernel, most / columns);
    const int64_t layers = most / (rows * columns);
    const int64_t counts[] = {divide_up(whole->width.kernel, columns),
                              divide_up(whole->height.kernel, rows),
                              maximum(divide_up(whole->layer_count, layers), 1)};
    const GemmEpilogue epilogue = block.epilogue;
    for (int64_t index = 0, count = counts[0] * counts[1] * counts[2]; index < count; index++) {
        const int64_t x = index % counts[0] * columns;
        const int64_t y = index / counts[0] % counts[1] * rows;
        const int64_t layer = index / counts[0] / counts[1] * layers;
        Depthwise part = *whole;
        part.width = some_taps(whole->width, x, columns);
        part.height = some_taps(whole->height, y, rows);
        part.layers += layer;
        part.layer_count = minimum(whole->layer_count - layer, layers);
        part.weights += (y * whole->width.kernel + x) * kernels->lanes;
        block.epilogue.clamps = epilogue.clamps && index == count - 1;
        kernels->depthwise->convolve(&part, &block);
        block.epilogue = (GemmEpilogue){NULL,  block.c,      block.c_stride, block.c_line_stride,
                                        false, epilogue.low, epilogue.high};
    }
}

static void compute(const Work *work) {
    const Convolution *convolution = work->convolution;
    const DepthwisePlan *plan = convolution->schedule.state;
    DepthwiseLayer *layers = (DepthwiseLayer *)(work->scratch + plan->layers_offset);
    Depthwise depthwise = {.inputs = (const float *)work->inputs,
                           .layers = layers,
                           .height = axis_from(work, convolution->rank - 2, 0),
                           .width = axis_from(work, convolution->rank - 1, 0),
                           .first_column = work->column,
                           .multiplier = convolution->filter.multiplier,
                           .members = convolution->filter.members,
                           .weights = (const float *)work->weights,
                           .taps = convolution->filter.taps,
                           .narrows = convolution->schedule.stores_output_type};
    for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
        GemmBlock block = work_plane(work, plane);
        depthwise.layer_count = list_layers(work, plane, layers);
        const Kernels *kernels = convolution->filter.kernels;
        if (depthwise.taps * depthwise.members <= GEMM_RUN) {
            kernels->depthwise->convolve(&depthwise, &block);
        } else {
            convolve_in_runs(kernels, &depthwise, block);
        }
    }
}

static DepthwiseAxis describe_axis(const Convolution *convolution, const ImplicitGemm *staged,
                                   int axis) {
    const WindowAxis *window = &convolution->axes[axis];
    const Reach *reach = &staged->patch.reaches[axis];
    if (staged->in_place) {
        return (DepthwiseAxis){window->input,  -window->pad_begin,
                               window->stride, window->dilation,
                               window->kernel, convolution->schedule.input_strides[axis]};
    }
    return (DepthwiseAxis){reach->count * reach->runs,
                           0,
                           reach->run_step ? 1 : window->stride,
                           reach->run_step ? reach->count : window->dilation,
                           window->kernel,
                           staged->patch.strides[axis]};
}

static Status prepare(Call *call, Convolution *convolution) {
    const int rank = convolution->rank;
    DepthwisePlan *plan = convolution->schedule.state;
    if (!plan->staged.in_place) {
        TRY(implicit_gemm_plan(call, convolution, convolution->axes, convolution->schedule.tile,
                               &plan->staged));
    }
    for (int axis = 0; axis < rank; axis++) {
        plan->axes[axis] = describe_axis(convolution, &plan->staged, axis);
    }
    plan->layers_offset = plan->staged.patch.bytes;
    int64_t layers = convolution->filter.taps / convolution->axes[rank - 2].kernel /
                     convolution->axes[rank - 1].kernel;
    call->kernel = plan->staged.in_place ? ", in place" : NULL;
    call->scratch_size = plan->layers_offset + layers * sizeof(DepthwiseLayer);
    return ONNXRUN_OK;
}

const Algorithm depthwise_algorithm = {
    .name = "depthwise",
    .form = &form,
    .fusions = STAGED_FUSIONS | FUSE_LINE_MEANS | FUSE_BFLOAT16_OUTPUT | FUSE_DEPTH_FIRST,
    .state_size = sizeof(DepthwisePlan),
    .suits = suits,
    .propose = propose,
    .cost = cost,
    .prepare = prepare,
    .load = load,
    .compute = compute,
};
