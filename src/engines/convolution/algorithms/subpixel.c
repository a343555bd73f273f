/* Sub-pixel convolution: ConvTranspose for groups whose outputs do not fill their vectors. Outputs
 * that lie a stride apart form a phase, and get the same few taps, so each phase is a small
 * depthwise convolution. A depthwise filter is applied just so. In any other, each input pixel is
 * first multiplied by all taps at once, as columns, and the phases only add up those products. */
#include "engines/convolution/algorithms/depthwise.h"
#include "engines/convolution/patch.h"
#include "kernels/convolution/depthwise.h"

/* Of those that reach one output. A tile multiplies the inputs under its edge again for each. */
enum { MAX_PHASE_TAPS = 64 };

/* In multiply-adds: for a vector of one tap of one output, and for starting a phase. */
enum { TAP_COST = 3, PHASE_COST = 400 };

typedef struct Subpixel {
    Patch patch;
    int64_t pitch;             /* of the products, which follow the patch in scratch; or 0 */
    int64_t strides[MAX_RANK]; /* of what the phases read */
} Subpixel;

static int64_t taps_per_phase(const WindowAxis *axis) {
    return divide_up(axis->kernel, axis->stride);
}

/* The last input that reaches an output, with the first tap of its phase. */
static int64_t last_input(const WindowAxis *axis, int64_t output) {
    int64_t position = output + axis->pad_begin;
    return position >= 0 ? position / axis->stride : -divide_up(-position, axis->stride);
}

static int64_t first_input(const WindowAxis *axis, int64_t output) {
    return last_input(axis, output) - taps_per_phase(axis) + 1;
}

static int64_t input_count(const WindowAxis *axis, int64_t outputs) {
    return divide_up(outputs - 1, axis->stride) + taps_per_phase(axis);
}

static int64_t products_pitch(const Filter *filter) {
    return filter->multiplier ? 0 : round_up(filter->taps * filter->outputs, filter->kernel->lanes);
}

static void load(Work *work) {
    const Convolution *convolution = work->convolution;
    const Subpixel *subpixel = convolution->schedule.state;
    int64_t start[MAX_RANK];
    for (int axis = 0; axis < convolution->rank; axis++) {
        start[axis] = first_input(&convolution->axes[axis], work->begin[axis]);
    }
    patch_fill(work, &subpixel->patch, start, work->scratch);
    work->inputs = work->scratch;
    if (subpixel->pitch) {
        work->inputs += subpixel->patch.bytes;
        convolution->filter.kernel->multiply(&(GemmBlock){
            .rows = subpixel->strides[0] / subpixel->pitch * subpixel->patch.reaches[0].count,
            .columns = subpixel->pitch,
            .k = convolution->filter.inputs,
            .a = work->scratch,
            .a_stride = subpixel->patch.pitch,
            .b = work->weights,
            .prefetcher = work->prefetcher,
            .c = work->scratch + subpixel->patch.bytes,
            .c_stride = subpixel->pitch});
    }
}

/* Narrows the work to one of its phases, and lists the taps of that phase's first output. */
static int64_t select_phase(Work *work, int64_t phase, DepthwiseLayer *layers) {
    const Convolution *convolution = work->convolution;
    const Subpixel *subpixel = convolution->schedule.state;
    int64_t count = 1;
    int64_t tap_stride = 1;
    layers[0] = (DepthwiseLayer){0};
    for (int axis = convolution->rank - 1; axis >= 0; axis--) {
        const WindowAxis *window = &convolution->axes[axis];
        int64_t choices = minimum(window->stride, work->size[axis]);
        int64_t first = phase % choices;
        int64_t input = last_input(window, work->begin[axis] + first);
        int64_t tap = work->begin[axis] + first + window->pad_begin - input * window->stride;
        int64_t taps = divide_up(maximum(window->kernel - tap, 0), window->stride);
        input -= first_input(window, work->begin[axis]);
        /* Backwards, so that the list so far is overwritten last. */
        for (int64_t index = taps * count - 1; index >= 0; index--) {
            DepthwiseLayer layer = layers[index % count];
            layers[index] =
                (DepthwiseLayer){layer.offset + (input - index / count) * subpixel->strides[axis],
                                 layer.tap + (tap + index / count * window->stride) * tap_stride};
        }
        int64_t outputs = divide_up(work->size[axis] - first, window->stride);
        work_narrow(work, axis, first, outputs, outputs > 1 ? window->stride : 1);
        count *= taps;
        tap_stride *= window->kernel;
        phase /= choices;
    }
    return count;
}

static void compute_phase(const Work *work, DepthwiseLayer *layers, int64_t count) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    const Subpixel *subpixel = convolution->schedule.state;
    const int last = convolution->rank - 1;
    Depthwise depthwise = {
        .layers = layers,
        .layer_count = count,
        .height = {work->size[last - 1], 0, 1, 1, 1, subpixel->strides[last - 1]},
        .width = {work->size[last], 0, 1, 1, 1, subpixel->strides[last]},
        .first_column = work->column,
        .multiplier = maximum(filter->multiplier, 1),
        .members = 1,
        .weights = (const float *)work->weights,
        .taps = filter->taps};
    float ones[MEMORY_ALIGNMENT / sizeof(float)];
    if (subpixel->pitch) {
        for (size_t lane = 0; lane < COUNT_OF(ones); lane++) {
            ones[lane] = 1;
        }
        for (int64_t index = 0; index < count; index++) {
            layers[index] =
                (DepthwiseLayer){layers[index].offset + layers[index].tap * filter->outputs};
        }
        depthwise.weights = ones;
        depthwise.taps = 0;
    }
    for (int64_t plane = 0; plane < plane_count(last + 1, work->size); plane++) {
        GemmBlock block = work_plane(work, plane);
        depthwise.inputs = (const float *)work->inputs +
                           plane_offset(last + 1, work->size, plane, subpixel->strides);
        work->call->runtime->kernels->depthwise->convolve(&depthwise, &block);
    }
}

static int64_t count_phases(const Convolution *convolution, const int64_t *size) {
    int64_t count = 1;
    for (int axis = 0; axis < convolution->rank; axis++) {
        count *= minimum(convolution->axes[axis].stride, size[axis]);
    }
    return count;
}

static void compute(const Work *work) {
    for (int64_t phase = count_phases(work->convolution, work->size) - 1; phase >= 0; phase--) {
        Work part = *work;
        DepthwiseLayer layers[MAX_PHASE_TAPS];
        int64_t count = select_phase(&part, phase, layers);
        compute_phase(&part, layers, count);
    }
}

static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    const Filter *filter = &convolution->filter;
    int64_t inputs = 1;
    double outputs = 1;
    double taps = 1;
    for (int axis = 0; axis < convolution->rank; axis++) {
        inputs *= input_count(&convolution->axes[axis], tile[axis]);
        outputs *= (double)tile[axis];
        taps *= (double)taps_per_phase(&convolution->axes[axis]);
    }
    int64_t pitch = products_pitch(filter);
    double bytes = (double)inputs * (double)(filter->inputs + pitch) * sizeof(float);
    double products =
        pitch ? multiply_cost(filter->kernel, inputs, pitch, (double)filter->inputs) +
                    traffic_cost((double)filter->group_bytes, (double)filter->group_bytes)
              : 0;
    double vectors = outputs * (double)divide_up(filter->outputs, filter->kernel->lanes);
    return (TileCost){.load = 2 * patch_cost(bytes, (double)inputs) + products,
                      .compute = (double)count_phases(convolution, tile) * PHASE_COST +
                                 vectors * taps * TAP_COST};
}

static Status prepare(Call *call, Convolution *convolution) {
    Subpixel *subpixel = convolution->schedule.state;
    subpixel->pitch = products_pitch(&convolution->filter);
    subpixel->patch.pitch = convolution->filter.inputs;
    int64_t stride = subpixel->pitch ? subpixel->pitch : subpixel->patch.pitch;
    for (int axis = convolution->rank - 1; axis >= 0; axis--) {
        int64_t count = input_count(&convolution->axes[axis], convolution->schedule.tile[axis]);
        subpixel->patch.reaches[axis] = (Reach){count, 1, 1};
        subpixel->strides[axis] = stride;
        stride *= count;
    }
    patch_measure(convolution, &subpixel->patch);
    call->scratch_size = subpixel->patch.bytes + (subpixel->pitch ? stride * sizeof(float) : 0);
    return ONNXRUN_OK;
}

/* Inputs beyond the edge are staged as zeros, which only a finite weight ignores. So the weights
 * have to be constant, and packing looks at them. */
static bool has_phases(const Filter *filter) {
    const Window *window = &filter->parameters->window;
    bool dense = filter->parameters->transposed && filter->is_constant;
    int64_t taps = 1;
    for (const WindowAxis *axis = window->axes; axis < window->axes + window->rank; axis++) {
        taps = saturating_multiply(taps, taps_per_phase(axis));
        dense = dense && axis->dilation == 1;
    }
    return dense && taps <= MAX_PHASE_TAPS;
}

static bool suits_depthwise(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    return has_phases(filter) && is_depthwise(filter);
}

static bool pack_depthwise(const Filter *filter, void *packed, const Tensor *weights) {
    return depthwise_pack(filter, packed, weights) && filter_is_finite(filter, packed, 1);
}

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    const int lanes = filter->kernels->lanes;
    return has_phases(filter) && filter_is_float32(filter) && filter->taps > 1 &&
           filter->outputs < 2 * lanes && filter->outputs % lanes != 0;
}

static void describe(Filter *filter) { filter_describe_panels(filter, filter->taps); }

static bool pack(const Filter *filter, void *packed, const Tensor *weights) {
    return filter_pack_panels(filter, packed, weights) && filter_is_finite(filter, packed, 1);
}

static const WeightForm depthwise_form = {depthwise_describe, pack_depthwise};
static const WeightForm form = {describe, pack};

#define SUBPIXEL_HOOKS                                                                             \
    .name = "sub-pixel", .fusions = FUSE_NORM | FUSE_MOMENTS, .state_size = sizeof(Subpixel),      \
    .cost = cost, .prepare = prepare, .load = load, .compute = compute

const Algorithm depthwise_subpixel_algorithm = {SUBPIXEL_HOOKS, .form = &depthwise_form,
                                                .suits = suits_depthwise};
const Algorithm subpixel_algorithm = {SUBPIXEL_HOOKS, .form = &form, .suits = suits};
