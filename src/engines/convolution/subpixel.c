/* ConvTranspose for groups whose outputs do not fill their vectors. Outputs that lie a stride apart
 * form a phase, and get the same few taps, so each phase is a small depthwise convolution. A
 * depthwise filter is applied just so. In any other, each input pixel is first multiplied by all
 * taps at once, as columns, and the phases only add up those products. */
#include "engines/convolution/convolution.h"
#include "kernels/convolution/depthwise.h"

/* Of those that reach one output. A tile multiplies the inputs under its edge again for each. */
enum { MAX_PHASE_TAPS = 64 };

/* In multiply-adds: for a vector of one tap of one output, and for starting a phase. */
enum { TAP_COST = 3, PHASE_COST = 400 };

typedef struct Phases {
    Patch patch;
    int64_t pitch;             /* of the products, which follow the patch in scratch; or 0 */
    int64_t strides[MAX_RANK]; /* of what the phases read */
} Phases;

bool phases_suit(const Node *node, const Tensor *weights) {
    Attribute strides = attribute_get(node, "strides", ATTRIBUTE_INTS);
    Attribute dilations = attribute_get(node, "dilations", ATTRIBUTE_INTS);
    int64_t taps = 1;
    for (int axis = 0; axis < weights->rank - 2; axis++) {
        int64_t stride = axis < strides.count ? maximum(strides.ints[axis], 1) : 1;
        taps = saturating_multiply(taps, divide_up(weights->shape[axis + 2], stride));
        if (axis < dilations.count && dilations.ints[axis] != 1) {
            return false;
        }
    }
    return taps <= MAX_PHASE_TAPS;
}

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
    const Phases *phases = convolution->plan;
    int64_t start[MAX_RANK];
    for (int axis = 0; axis < convolution->rank; axis++) {
        start[axis] = first_input(&convolution->axes[axis], work->begin[axis]);
    }
    patch_fill(work, &phases->patch, start, work->scratch);
    work->inputs = work->scratch;
    if (phases->pitch) {
        work->inputs += phases->patch.bytes;
        convolution->filter.kernel->multiply(&(GemmBlock){
            .rows = phases->strides[0] / phases->pitch * phases->patch.reaches[0].count,
            .columns = phases->pitch,
            .k = convolution->filter.inputs,
            .a = work->scratch,
            .a_stride = phases->patch.pitch,
            .b = work->weights,
            .prefetcher = work->prefetcher,
            .c = work->scratch + phases->patch.bytes,
            .c_stride = phases->pitch});
    }
}

/* Narrows the work to one of its phases, and lists the taps of that phase's first output. */
static int64_t select_phase(Work *work, int64_t phase, DepthwiseLayer *layers) {
    const Convolution *convolution = work->convolution;
    const Phases *phases = convolution->plan;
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
                (DepthwiseLayer){layer.offset + (input - index / count) * phases->strides[axis],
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
    const Phases *phases = convolution->plan;
    const int last = convolution->rank - 1;
    Depthwise depthwise = {.layers = layers,
                           .layer_count = count,
                           .height = {work->size[last - 1], 0, 1, 1, 1, phases->strides[last - 1]},
                           .width = {work->size[last], 0, 1, 1, 1, phases->strides[last]},
                           .first_column = work->column,
                           .multiplier = maximum(filter->multiplier, 1),
                           .members = 1,
                           .weights = (const float *)work->weights,
                           .taps = filter->taps};
    float ones[MEMORY_ALIGNMENT / sizeof(float)];
    if (phases->pitch) {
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
                           plane_offset(last + 1, work->size, plane, phases->strides);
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

static TileCost cost(const TileSearch *search, const int64_t *tile) {
    const Convolution *convolution = search->convolution;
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

Status phases_prepare(Call *call, Convolution *convolution) {
    Phases *phases = call_allocate(call, 1, sizeof *phases);
    if (!phases) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    choose_tile(&(TileSearch){convolution, {1, 1, 1}, cost}, convolution->threads,
                convolution->tile);
    phases->pitch = products_pitch(&convolution->filter);
    phases->patch.pitch = convolution->filter.inputs;
    int64_t stride = phases->pitch ? phases->pitch : phases->patch.pitch;
    for (int axis = convolution->rank - 1; axis >= 0; axis--) {
        int64_t count = input_count(&convolution->axes[axis], convolution->tile[axis]);
        phases->patch.reaches[axis] = (Reach){count, 1, 1};
        phases->strides[axis] = stride;
        stride *= count;
    }
    patch_measure(convolution, &phases->patch);
    convolution->plan = phases;
    convolution->load = load;
    convolution->compute = compute;
    call->kernel = "transposed, by phases";
    call->scratch_size = phases->patch.bytes + (phases->pitch ? stride * sizeof(float) : 0);
    return ONNXRUN_OK;
}

static bool suits(const Filter *filter, const Node *node) {
    (void)node;
    return filter->has_phases && filter->kernel->type == ONNXRUN_FLOAT32 && filter->inputs > 0 &&
           filter->taps > 1 && filter->outputs < gemm_panel_columns(filter->kernel) &&
           filter->outputs % filter->kernel->lanes != 0;
}

static int64_t group_bytes(const Filter *filter) {
    return gemm_packed_bytes(filter->kernel, filter->inputs, filter->taps * filter->outputs);
}

static void pack(const Kernels *kernels, const Filter *filter, void *packed,
                 const Tensor *weights) {
    filter_pack_taps_as_columns(kernels, filter, packed, weights, filter->taps);
}

const Method phases_method = {suits, group_bytes, pack, phases_prepare};
