/* Depthwise convolution: groups of one input channel, or of a few, which go side by side in the
 * vectors. The driver sees them as a single group. Float32 that is padded with zeros is read where
 * it lies. */
#include "kernels/convolution/depthwise.h"

#include <string.h>

#include "engines/convolution/convolution.h"
#include "engines/copy/copy.h"

enum {
    /* In vector multiply-adds: finishing a vector of results, starting on a line, and on a stack of
       tiles. */
    FINISH_COST = 6,
    LINE_COST = 100,
    STACK_COST = 50,
    /* Staged inputs are read from the first-level cache, which holds this share of the second. */
    NEAR_CACHE_RATIO = 4,
    /* Beyond this, float32 cannot divide a column's number by it exactly. */
    MAX_MULTIPLIER = 1 << 16,
};

typedef struct DepthwisePlan {
    Direct staged; /* of which only `in_place` and the patch matter */
    DepthwiseAxis axes[MAX_RANK];
    int64_t layers_offset; /* in scratch: see list_layers */
} DepthwisePlan;

/* A group as wide as a vector fills it in any method, but only this one need not stage each. */
static bool has_small_groups(const Kernels *kernels, const Filter *filter) {
    return filter->inputs == filter->outputs && filter->inputs > 1 &&
           kernels->lanes % filter->inputs == 0 &&
           (filter->inputs < kernels->lanes || filter->width == 3);
}

void depthwise_join_groups(const Kernels *kernels, DataType type, Filter *filter) {
    bool single = filter->inputs == 1 && filter->outputs > 0 && filter->outputs <= MAX_MULTIPLIER;
    bool suits = filter->transposed ? single && filter->has_phases
                                    : single || has_small_groups(kernels, filter);
    if (suits && filter->groups > 1 && type_in(type, TYPES_SINGLE_OR_HALF)) {
        filter->kernel = kernels->gemm_float32;
        filter->members = filter->inputs;
        filter->multiplier = filter->outputs / filter->inputs;
        filter->inputs *= filter->groups;
        filter->outputs *= filter->groups;
        filter->groups = 1;
    }
}

static bool suits(const Filter *filter, const Node *node) {
    (void)node;
    return filter->multiplier > 0;
}

static int64_t group_bytes(const Filter *filter) {
    return round_up(filter->outputs, filter->kernel->lanes) * filter->members * filter->taps *
           (int64_t)sizeof(float);
}

static void pack(const Kernels *kernels, const Filter *filter, void *packed,
                 const Tensor *weights) {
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
            matrix_convert(kernels, &to, &from);
        }
    }
}

static bool reads_in_place(const Call *call, const Convolution *convolution) {
    return convolution->border == PAD_CONSTANT && input_is_ready(call, convolution);
}

static TileCost cost(const TileSearch *search, const int64_t *tile) {
    const Convolution *convolution = search->convolution;
    const Filter *filter = &convolution->filter;
    const Call *call = search->context;
    const DepthwiseKernels *kernels = call->runtime->kernels->depthwise;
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
        convolution->epilogue.program || convolution->measures || convolution->averages
            ? output_bytes
            : 0;
    double staged = reads_in_place(call, convolution) ? 0 : input_bytes;
    return (TileCost){
        .load = traffic_cost(input_bytes + 2 * staged, NEAR_CACHE_RATIO * staged),
        .compute =
            lines * (LINE_COST + vectors * (double)(filter->members * filter->taps + FINISH_COST)) +
            traffic_cost(revisited, revisited + input_bytes) + stacks * STACK_COST};
}

static void load(Work *work) {
    const DepthwisePlan *plan = work->convolution->plan;
    work->inputs = plan->staged.in_place ? work->call->inputs[INPUT_X]->data
                                         : direct_load(work, &plan->staged, work->scratch);
}

/* The axis with its start at the tile's output `index`. */
static DepthwiseAxis axis_from(const Work *work, int axis, int64_t index) {
    const DepthwisePlan *plan = work->convolution->plan;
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

static void compute(const Work *work) {
    const Convolution *convolution = work->convolution;
    const DepthwisePlan *plan = convolution->plan;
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
                           .narrows = convolution->finishes};
    for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
        GemmBlock block = work_plane(work, plane);
        depthwise.layer_count = list_layers(work, plane, layers);
        work->call->runtime->kernels->depthwise->convolve(&depthwise, &block);
    }
}

void depthwise_average_lines(const Work *work) {
    const Convolution *convolution = work->convolution;
    const int rank = convolution->rank;
    const int64_t width = work->size[rank - 1];
    const int64_t channels = convolution->filter.outputs;
    for (int64_t plane = 0; plane < plane_count(rank, work->size); plane++) {
        int64_t line =
            (work->row + plane_offset(rank, work->size, plane, work->row_strides)) / width;
        GemmBlock block = work_plane(work, plane);
        work->call->runtime->kernels->depthwise->average_lines(
            &block,
            tensor_at(work->call->outputs[OUTPUT_LINE_MEANS], line * channels + work->column),
            channels);
    }
}

static DepthwiseAxis describe_axis(const Convolution *convolution, const Direct *staged, int axis) {
    const WindowAxis *window = &convolution->axes[axis];
    const Reach *reach = &staged->patch.reaches[axis];
    if (staged->in_place) {
        return (DepthwiseAxis){window->input,  -window->pad_begin,
                               window->stride, window->dilation,
                               window->kernel, convolution->input_strides[axis]};
    }
    return (DepthwiseAxis){reach->count * reach->runs,
                           0,
                           reach->run_step ? 1 : window->stride,
                           reach->run_step ? reach->count : window->dilation,
                           window->kernel,
                           staged->patch.strides[axis]};
}

static Status prepare(Call *call, Convolution *convolution) {
    if (convolution->filter.transposed) {
        return phases_prepare(call, convolution);
    }
    const Runtime *runtime = call->runtime;
    int rank = convolution->rank;
    DepthwisePlan *plan = call_allocate(call, 1, sizeof *plan);
    if (!plan) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int64_t unit = convolution->averages ? convolution->axes[rank - 1].output
                                         : runtime->kernels->depthwise->tile_pixels;
    TileSearch search = {convolution, {1, 1, unit}, cost, call};
    choose_tile(&search, convolution->threads, convolution->tile);
    plan->staged.in_place = reads_in_place(call, convolution);
    if (!plan->staged.in_place) {
        TRY(direct_plan(call, convolution, convolution->axes, convolution->tile, &plan->staged));
    }
    for (int axis = 0; axis < rank; axis++) {
        plan->axes[axis] = describe_axis(convolution, &plan->staged, axis);
    }
    plan->layers_offset = plan->staged.patch.bytes;
    int64_t layers = convolution->filter.taps / convolution->axes[rank - 2].kernel /
                     convolution->axes[rank - 1].kernel;
    convolution->plan = plan;
    convolution->load = load;
    convolution->compute = compute;
    call->kernel = plan->staged.in_place ? "depthwise, in place" : "depthwise";
    call->scratch_size = plan->layers_offset + layers * sizeof(DepthwiseLayer);
    return ONNXRUN_OK;
}

const Method depthwise_method = {suits, group_bytes, pack, prepare};
