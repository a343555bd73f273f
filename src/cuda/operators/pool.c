/* MaxPool, MaxPool3D and AveragePool: chooses what a thread loads, and how far it walks. */
#include "cuda/operators/pool.h"

#include "cuda/operators/operators.h"
#include "cuda/operators/walks.h"
#include "cuda/operators/window.h"
#include "ops/pool/channels.h"
#include "ops/pool/pooling.h"

enum { MAX_POOLED_TAPS = 4096 };

/* A longer run of outputs along the depth repeats less of its first window, or has more to set
 * against the end of measuring. But a thread's sums are only float32. */
enum { LONGEST_OVERLAPPING_RUN = 16, LONGEST_OTHER_RUN = 2, MEASURED_RUN = 4 };

bool pool_takes(const Window *window) {
    return window_fits(window, false) && window_tap_count(window) <= MAX_POOLED_TAPS;
}

bool has_channels_last(const Tensor *tensor) {
    return tensor->shape[1] > 1 && tensor->strides[1] == 1;
}

void layouts_by_channels(Call *call, Layout *wanted, int channel_axis) {
    Tensor input = channels_first(call->inputs[0], channel_axis);
    Tensor output = channels_first(call->outputs[0], channel_axis);
    tensor_set_layout(&output, has_channels_last(&input) ? LAYOUT_CHANNELS_LAST : LAYOUT_DENSE);
    channels_restore(call->outputs[0], &output, channel_axis);
    wanted[0] = LAYOUT_ANY;
}

/* Whether `packet` elements along `axis` are one aligned access, wherever else they start. */
static bool packs_along(const Tensor *tensor, int axis, int64_t packet) {
    bool packs = tensor->strides[axis] == 1 && tensor->shape[axis] % packet == 0 &&
                 (uintptr_t)tensor->data % (packet * type_size(tensor->type)) == 0;
    for (int other = 0; other < tensor->rank; other++) {
        packs &= other == axis || tensor->shape[other] == 1 || tensor->strides[other] % packet == 0;
    }
    return packs;
}

static bool has_plain_taps(const SlidingAxis *axis, int taps) {
    return axis->kernel == taps && axis->dilation == 1 && axis->pad_begin < taps &&
           (axis->output - 1) * axis->stride - axis->pad_begin < axis->input;
}

static void choose_packing(PoolingJob *job, const Tensor *input, const Tensor *output) {
    const SlidingAxis *width = &job->axes[WIDTH];
    int packet = full_packet(input->type);
    int taps = width->kernel;
    bool plain = (taps == 2 || taps == 3) && has_plain_taps(width, taps) &&
                 has_plain_taps(&job->axes[HEIGHT], taps);
    bool is_centred =
        width->pad_begin == taps - 2 && (width->stride == 2 || width->stride == taps - 2);
    if (packs_along(input, 1, packet) && packs_along(output, 1, packet)) {
        job->packing = PACKING_CHANNELS;
    } else if (plain && is_centred && !job->averages &&
               width->output * width->stride == width->input &&
               packs_along(input, input->rank - 1, packet) &&
               packs_along(output, input->rank - 1, packet / width->stride)) {
        job->packing = PACKING_COLUMNS;
    }
    job->taps = plain && job->packing != PACKING_NONE ? taps : 0;
}

static bool halves_input(const PoolingJob *job) {
    bool possible = job->taps == 2 && job->axes[DEPTH].kernel == 2;
    for (const SlidingAxis *axis = job->axes; axis < job->axes + SLIDING_AXES; axis++) {
        possible &= axis->stride == 2 && axis->dilation == 1 && axis->pad_begin == 0 &&
                    axis->input == 2 * axis->output;
    }
    return possible;
}

static void share_work(PoolingJob *job, const Tensor *input, bool *measures) {
    const SlidingAxis *depth = &job->axes[DEPTH];
    int packet = full_packet(input->type);
    int64_t lanes = job->packing == PACKING_CHANNELS ? input->shape[1] / packet
                    : job->packing == PACKING_NONE && has_channels_last(input) ? input->shape[1]
                                                                               : 1;
    bool planar = job->packing != PACKING_CHANNELS && lanes == 1;
    int64_t columns =
        job->packing == PACKING_COLUMNS ? job->axes[WIDTH].input / packet : job->axes[WIDTH].output;
    int64_t in_plane = job->axes[HEIGHT].output * columns * lanes;
    int64_t threads = minimum(round_up(in_plane, WARP_THREADS), BLOCK_THREADS);
    job->batch = input->shape[0];
    job->groups = divisor_of(planar ? input->shape[1] : 1);
    job->lanes = divisor_of(lanes);
    job->columns = divisor_of(columns);
    int64_t blocks = divide_up(in_plane, threads) * job->batch * job->groups.value * depth->output;
    job->run_length =
        clamp(blocks / ENOUGH_BLOCKS, 1,
              depth->kernel > depth->stride ? LONGEST_OVERLAPPING_RUN : LONGEST_OTHER_RUN);
    /* Threads of one block that are `lanes` apart have to share their channels. */
    if (measures && job->halves && lanes <= BLOCK_THREADS) {
        *measures = true;
        threads = threads / lanes * lanes;
        job->run_length = MEASURED_RUN;
    }
    job->threads = threads;
    job->tiles = divisor_of(divide_up(in_plane, threads));
    job->runs = divisor_of(divide_up(depth->output, job->run_length));
}

void pool_describe(PoolingJob *job, const Window *window, const Tensor *input, const Tensor *output,
                   bool *measures) {
    job->to = output->data;
    job->from = input->data;
    job->type = input->type;
    job->from_batch_stride = input->strides[0];
    job->to_batch_stride = output->strides[0];
    job->from_channel_stride = input->strides[1];
    job->to_channel_stride = output->strides[1];
    window_describe(job->axes, window, input, output);
    choose_packing(job, input, output);
    job->halves = halves_input(job);
    share_work(job, input, measures);
}

static bool accepts(const Call *call, void *state) {
    PoolParameters *pooling = state;
    *pooling = pooling_parameters(call);
    bool has_indices = call->output_count > 1 && call->outputs[1];
    return holds_floats(call->inputs[0]) && !has_indices && pool_takes(pooling->window);
}

static void choose_layouts(Call *call, Layout *wanted) {
    const PoolParameters *pooling = call->state;
    layouts_by_channels(call, wanted, pooling->channel_axis);
    call->flops =
        (double)tensor_count(call->outputs[0]) * (double)window_tap_count(pooling->window);
}

static Status run(Call *call) {
    const PoolParameters *pooling = call->state;
    Tensor input = channels_first(call->inputs[0], pooling->channel_axis);
    Tensor output = channels_first(call->outputs[0], pooling->channel_axis);
    PoolingJob job = {.averages = pooling->function != POOL_MAX,
                      .counts_pads = pooling->function == POOL_MEAN_WITH_PADS};
    pool_describe(&job, pooling->window, &input, &output, NULL);
    return check_launch(call, launch_pool(&job, stream_of(call)));
}

const Implementation cuda_pool = {
    .names = NAMES("MaxPool", "MaxPool3D", "AveragePool"),
    .kernel = "cuda pool",
    .flags = OPERATOR_WRITES_SLICES | OPERATOR_READS_SLICES,
    .state_size = sizeof(PoolParameters),
    .accepts = accepts,
    .layouts = choose_layouts,
    .run = run,
};
