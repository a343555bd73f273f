/* Depthwise convolution on integers. Any window is staged and walked as the direct convolution's
 * is, with a kernel of its own; the commonest is read where it lies. */
#include <string.h>

#include "ops/quantize/convolution.h"
#include "ops/quantize/weights.h"

/* In vector multiply-adds: finishing a vector of depthwise sums, and starting on a line. */
enum { FINISH_COST = 6, LINE_COST = 100 };

/* A lane holds a group of taps, so the last group is filled up with weights of zero. */
static int64_t padded_taps(const Filter *filter) {
    return round_up(filter->taps, (int64_t)sizeof(int32_t) / type_size(filter->kernel->type));
}

/* Where a tap is among those. In a window of three rows of three, each column fills a lane. */
static int64_t place_of(const Filter *filter, int64_t tap) {
    bool by_columns = type_size(filter->kernel->type) == 1 && filter->width == SLIDING_SIZE &&
                      filter->taps == SLIDING_SIZE * SLIDING_SIZE;
    return by_columns ? tap % SLIDING_SIZE * (int64_t)sizeof(int32_t) + tap / SLIDING_SIZE : tap;
}

static int64_t group_bytes_of(const Filter *filter) {
    int64_t elements = saturating_multiply(filter_depth(filter), padded_taps(filter));
    return integer_packed_bytes(saturating_multiply(elements, type_size(filter->kernel->type)),
                                filter->outputs);
}

static void pack(const Kernels *kernels, const Filter *filter, void *packed,
                 const Tensor *weights) {
    const GemmKernel *kernel = filter->kernel;
    int64_t taps = padded_taps(filter);
    memset(packed, 0, filter->group_bytes);
    int32_t *sums = integer_sums(packed, filter->group_bytes, filter->outputs);
    for (int64_t column = 0; column < filter->outputs; column++) {
        int64_t first = column / kernel->group * kernel->group * taps + column % kernel->group;
        for (int64_t tap = 0; tap < filter->taps; tap++) {
            int64_t from = column * filter->taps + tap;
            int64_t to = first + place_of(filter, tap) * kernel->group;
            int weight = weights->type == ONNXRUN_INT16 ? ((const int16_t *)weights->data)[from]
                                                        : byte_at(weights, from);
            if (kernel->type == ONNXRUN_INT16) {
                ((int16_t *)packed)[to] = (int16_t)weight;
            } else {
                ((int8_t *)packed)[to] = (int8_t)weight;
            }
            sums[column] = (int32_t)((uint32_t)sums[column] + weight);
        }
    }
    integer_gemm_of(kernels, kernel->type)
        ->interleave_taps(packed, filter_depth(filter) / kernel->group * taps);
}

static TileCost cost(const TileSearch *search, const int64_t *tile) {
    const Convolution *convolution = search->convolution;
    const Filter *filter = &convolution->filter;
    int last = convolution->rank - 1;
    double inputs = 1;
    for (int axis = 0; axis <= last; axis++) {
        const WindowAxis *window = &convolution->axes[axis];
        inputs *= (double)minimum(window_reach(window, tile[axis]), tile[axis] * window->kernel);
    }
    double bytes = inputs * (double)(filter_depth(filter) * type_size(filter->kernel->type));
    double lines = (double)plane_count(last + 1, tile) * (double)tile[last - 1];
    double strips = (double)divide_up(filter->outputs, filter->kernel->group);
    double pixel = (double)(filter->taps + FINISH_COST) * sizeof(int32_t);
    return (TileCost){.load = 2 * inputs + 3 * patch_cost(bytes, lines * (double)tile[last]),
                      .compute = lines * strips * (LINE_COST + (double)tile[last] * pixel)};
}

static void load(Work *work) {
    work->inputs = direct_load(work, work->convolution->plan, work->scratch);
}

static void load_nothing(Work *work) { (void)work; }

static void compute_sliding(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    const Tensor *x = work->call->inputs[INPUT_X];
    const WindowAxis *axes = convolution->axes;
    const int64_t *strides = convolution->input_strides;
    for (int64_t image = 0; image < work->size[0]; image++) {
        GemmBlock block = work_plane(work, image);
        block.a = tensor_at(x, (work->begin[0] + image) * strides[0] + work->column);
        block.a_line_stride = strides[1];
        block.a_stride = strides[2];
        block.b = work->weights + work->column * padded_taps(filter);
        work->call->runtime->kernels->integer->sliding->convolve(&(SlidingWindows){
            &block, axes[1].input, axes[2].input, window_position(&axes[1], work->begin[1], 0),
            window_position(&axes[2], work->begin[2], 0), axes[1].stride, axes[2].stride,
            x->type != filter->kernel->type, convolution->padding,
            convolution->epilogue.requantization, work->column});
    }
}

static bool can_slide(const Call *call, const Convolution *convolution) {
    const WindowAxis *axes = convolution->axes;
    return call->runtime->kernels->integer->sliding->convolve &&
           convolution->epilogue.requantization &&
           type_size(convolution->filter.kernel->type) == 1 && convolution->rank == 3 &&
           call->inputs[INPUT_X]->strides[1] == 1 && tensor_count(call->inputs[INPUT_X]) > 0 &&
           axes[1].kernel == SLIDING_SIZE && axes[1].dilation == 1 &&
           axes[2].kernel == SLIDING_SIZE && axes[2].dilation == 1 && axes[2].stride <= 2;
}

static Status prepare(Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    convolution->finishes = convolution->epilogue.requantization != NULL;
    choose_tile(&(TileSearch){convolution, {1, 1, 1}, cost}, convolution->threads,
                convolution->tile);
    if (can_slide(call, convolution)) {
        convolution->load = load_nothing;
        convolution->compute = compute_sliding;
        call->kernel = "sliding, requantized";
        return ONNXRUN_OK;
    }
    Direct *direct = call_allocate(call, 1, sizeof *direct);
    int64_t *offsets = call_allocate(call, padded_taps(filter), sizeof *offsets);
    if (!direct || !offsets) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(direct_plan(call, convolution, convolution->axes, convolution->tile, direct));
    /* Taps that were joined into a longer one come apart again. */
    int64_t joined = filter->taps / direct->tap_count;
    for (int64_t tap = 0; tap < filter->taps; tap++) {
        offsets[place_of(filter, tap)] =
            saturating_add(direct->offsets[tap / joined], tap % joined * filter_depth(filter));
    }
    direct->offsets = offsets;
    direct->tap_count = padded_taps(filter);
    convolution->plan = direct;
    convolution->load = load;
    convolution->compute = integer_compute;
    call->kernel = convolution->epilogue.requantization ? "depthwise, requantized" : "depthwise";
    call->scratch_size = direct->patch.bytes;
    return ONNXRUN_OK;
}

const Method integer_depthwise_method = {NULL, group_bytes_of, pack, prepare};
