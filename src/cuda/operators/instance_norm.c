/* Instance and group normalisation, with the activation and the max-pool that passes put behind it.
 * As on the CPU, that pool is done first, on the raw input, and only its results are normalised. */
#include "ops/norm/instance_norm.h"

#include <float.h>

#include "cuda/operators/operators.h"
#include "cuda/operators/pool.h"
#include "cuda/operators/program.h"
#include "cuda/operators/walks.h"
#include "engines/copy/copy.h"
#include "ops/pool/channels.h"

enum { GAMMA = 1, BETA = 2, MEAN = 1, VARIANCE = 2 };

/* The rows of one thread: enough to be worth a block, and few enough to be summed in float32. */
enum { FEWEST_ROWS = 4, MOST_ROWS = 32, MOST_NORMALIZED_ROWS = 8 };

typedef struct Norm {
    const NormParameters *settings;
    bool pools_first;
    Activation activation;
    Program chain; /* one that is more than an activation */
} Norm;

/* Takes the next instruction if it is that function of constants. Roundings between such functions
 * do not show after the last one, but for the product of a leaky ReLU. */
static const Instruction *match(const Program *chain, int *position, int function, DataType type) {
    const Instruction *line = &chain->instructions[*position];
    if (*position == chain->count || line->function != function ||
        (function == MAP_LEAKY_RELU && line->source != SOURCE_CONSTANT)) {
        return NULL;
    }
    ++*position;
    *position += *position < chain->count && line[1].function == MAP_CAST && line[1].index == type;
    return line;
}

static void find_activation(Norm *norm, DataType type) {
    const Activation none = {1, -INFINITY, INFINITY};
    Program *chain = &norm->chain;
    Activation found = none;
    int position = 1;
    if (chain->count > 0 && chain->instructions[0].source == SOURCE_INPUT &&
        chain->inputs[0] == 0) {
        const Instruction *line = match(chain, &position, MAP_LEAKY_RELU, type);
        found.slope = line ? line->first : 1;
        while ((line = match(chain, &position, MAP_CLAMP, type))) {
            found.low = fminf(fmaxf(found.low, line->first), line->second);
            found.high = fminf(fmaxf(found.high, line->first), line->second);
        }
        chain->count = position == chain->count ? 0 : chain->count;
    }
    norm->activation = chain->count == 0 ? found : none;
}

/* An infinite scale makes NaN of the elements that equal the mean, wherever they rank. Only a gamma
 * that is known has data yet. */
static bool has_finite_scales(const Call *call, double epsilon) {
    const Tensor *gamma = call->inputs[GAMMA];
    bool finite = gamma->data && epsilon > 0;
    for (int64_t index = 0; finite && index < tensor_count(gamma); index++) {
        finite = fabs(call_number_at(call, gamma, index)) / sqrt(epsilon) < FLT_MAX;
    }
    return finite;
}

static bool accepts(const Call *call, void *state) {
    Norm *norm = state;
    norm->settings = norm_parameters(call);
    const Window *window = norm->settings->window;
    if (!holds_floats(call->inputs[0]) || (window && !pool_takes(window)) ||
        !chain_compile(&norm->chain, call, NULL)) {
        return false;
    }
    find_activation(norm, call->inputs[0]->type);
    norm->pools_first = window && has_finite_scales(call, norm->settings->epsilon);
    return true;
}

static void choose_layouts(Call *call, Layout *wanted) {
    const NormParameters *settings = ((const Norm *)call->state)->settings;
    layouts_by_channels(call, wanted, settings->channel_axis);
    chain_layouts(call, wanted);
    call->flops = 5 * (double)tensor_count(call->inputs[0]);
    call->kernel = settings->window ? "cuda instance norm and pool" : call->kernel;
}

/* For a kernel that reads `from` and writes `to`. Both have one shape, with channels on axis 1. */
static NormJob describe(const Tensor *from, const Tensor *to, int64_t most_rows) {
    NormJob job = {.planar = !has_channels_last(from), .to = to->data};
    Tensor space = *from;
    tensor_set_layout(&space, job.planar ? LAYOUT_DENSE : LAYOUT_CHANNELS_LAST);
    job.from_walk = walk_over(&space, ALL_AXES, from);
    job.to_walk = walk_over(&space, ALL_AXES, to);
    int64_t channels = from->shape[1];
    int64_t pixels = tensor_count_between(from, 2, from->rank);
    int packet = full_packet(from->type);
    job.packed = (job.planar ? pixels : channels) % packet == 0 &&
                 walk_is_packed(&job.from_walk, from, packet) &&
                 walk_is_packed(&job.to_walk, to, packet);
    packet = job.packed ? packet : 1;
    job.groups = from->shape[0] * (job.planar ? channels : 1);
    job.rows = job.planar ? pixels / packet : pixels;
    job.width = job.planar ? 1 : channels / packet;
    job.tiles = divide_up(job.width, BLOCK_THREADS);
    job.lanes = divide_up(job.width, job.tiles);
    int64_t useful = maximum(divide_up(job.rows, FEWEST_ROWS), divide_up(WARP_THREADS, job.lanes));
    job.height = minimum(BLOCK_THREADS / job.lanes, power_of_two_from(useful));
    int64_t single_rows = divide_up(job.rows, job.height) * job.groups * job.tiles;
    job.part_rows =
        job.height * round_up(clamp(single_rows / ENOUGH_BLOCKS, 1, most_rows), FEWEST_ROWS);
    job.measurement =
        (Measurement){from->data,       from->type, from->strides[0],
                      from->strides[1], channels,   divide_up(job.rows, job.part_rows)};
    return job;
}

static Status find_partials(const Call *call, Measurement *measurement) {
    const NormParameters *settings = ((const Norm *)call->state)->settings;
    int64_t instances = call->inputs[0]->shape[0] * measurement->channels;
    measurement->sharing = divisor_of(maximum(settings->sharing, 1));
    return call_device_scratch(call, SCRATCH_WORK,
                               instances * measurement->parts * sizeof(PowerSums),
                               (void **)&measurement->partials);
}

/* Gathers the statistics and does the pool, if that comes first; in one read where that can be. */
static Status measure(const Call *call, const Tensor *input, const Tensor *output,
                      Measurement *result) {
    const Norm *norm = call->state;
    const Window *window = norm->pools_first ? norm->settings->window : NULL;
    NormJob job = describe(input, input, MOST_ROWS);
    PoolingJob pool = {.gamma = call->inputs[GAMMA]->data, .gamma_type = call->inputs[GAMMA]->type};
    bool pool_measures = false;
    if (window) {
        pool_describe(&pool, window, input, output, &pool_measures);
    }
    if (pool_measures) {
        job.measurement.parts = pool.runs.value * pool.tiles.value;
    }
    TRY(find_partials(call, &job.measurement));
    *result = job.measurement;
    if (pool_measures) {
        pool.measurement = job.measurement;
    } else {
        TRY(check_launch(call, launch_measure(&job, stream_of(call))));
    }
    return window ? check_launch(call, launch_pool(&pool, stream_of(call))) : ONNXRUN_OK;
}

static void *statistic(const Call *call, int index) {
    return index < call->output_count && call->outputs[index] ? call->outputs[index]->data : NULL;
}

static Status normalize(const Call *call, const ChannelScaling *scalings, const Tensor *from,
                        const Tensor *to) {
    NormJob job = describe(from, to, MOST_NORMALIZED_ROWS);
    job.scalings = scalings;
    job.activation = ((const Norm *)call->state)->activation;
    return check_launch(call, launch_normalize(&job, stream_of(call)));
}

static Status normalize_then_pool(const Call *call, const ChannelScaling *scalings,
                                  const Tensor *input, const Tensor *output) {
    Tensor normalized = *input;
    tensor_set_layout(&normalized, has_channels_last(input) ? LAYOUT_CHANNELS_LAST : LAYOUT_DENSE);
    TRY(call_device_scratch(call, SCRATCH_RESULT, tensor_bytes(input), &normalized.data));
    TRY(normalize(call, scalings, input, &normalized));
    PoolingJob pool = {0};
    pool_describe(&pool, ((const Norm *)call->state)->settings->window, &normalized, output, NULL);
    return check_launch(call, launch_pool(&pool, stream_of(call)));
}

static Status run(Call *call) {
    const Norm *norm = call->state;
    Tensor input = channels_first(call->inputs[0], norm->settings->channel_axis);
    Tensor output = channels_first(call->outputs[0], norm->settings->channel_axis);
    ScalingJob job = {.batch = input.shape[0],
                      .pixel_count = tensor_count_between(&input, 2, input.rank),
                      .pixels = walk_over(&input, axes_between(2, input.rank), &input),
                      .epsilon = norm->settings->epsilon,
                      .gamma = call->inputs[GAMMA]->data,
                      .beta = call->inputs[BETA]->data,
                      .mean = statistic(call, MEAN),
                      .variance = statistic(call, VARIANCE),
                      .small_type = call->inputs[GAMMA]->type};
    TRY(measure(call, &input, &output, &job.measurement));
    TRY(call_device_scratch(call, SCRATCH_STATISTICS,
                            input.shape[0] * input.shape[1] * sizeof(ChannelScaling),
                            (void **)&job.scalings));
    TRY(check_launch(call, launch_find_scalings(&job, stream_of(call))));
    TRY(norm->settings->window && !norm->pools_first
            ? normalize_then_pool(call, job.scalings, &input, &output)
            : normalize(call, job.scalings, norm->pools_first ? &output : &input, &output));
    return chain_run(call, &norm->chain, call->outputs[0], NULL);
}

const Implementation cuda_instance_norm = {
    .names = NAMES("InstanceNormalization", "InstanceNorm", "GroupNormalization"),
    .kernel = "cuda instance norm",
    .flags = OPERATOR_WRITES_SLICES | OPERATOR_READS_SLICES,
    .takes_chain = true,
    .state_size = sizeof(Norm),
    .accepts = accepts,
    .layouts = choose_layouts,
    .run = run,
};
