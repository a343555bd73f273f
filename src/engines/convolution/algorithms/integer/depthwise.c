/* Depthwise convolution on integers. Any window is staged and walked as implicit GEMM's
 * is, with a kernel of its own; the commonest is read where it lies. */
#include <string.h>

#include "engines/convolution/algorithms/integer/integer.h"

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

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    return filter_is_integer(filter) && filter->groups > 1 && filter->inputs == 1 &&
           filter->outputs == 1 && filter->taps > 0;
}

/* The twin of the GEMM kernel that such weights would get. */
static const ByChannelKernel *by_channel(const Filter *filter) {
    const IntegerKernels *kernels = filter->kernels->integer;
    const bool is_wide = gemm_choose(filter->kernels, &filter->source, NULL)->type == ONNXRUN_INT16;
    return is_wide ? kernels->by_channel_int16 : kernels->by_channel_int8;
}

/* The sum of each channel's weights follows them. */
static int64_t sums_offset(const Filter *filter) {
    return saturating_multiply(filter_k(filter) * type_size(filter->kernel->type),
                               padded_taps(filter));
}

static const int32_t *column_sums(const Filter *filter, const void *packed) {
    return (const int32_t *)((const char *)packed + sums_offset(filter));
}

static void describe(Filter *filter) {
    filter->kernel = &by_channel(filter)->kernel;
    filter->inputs = filter->outputs = filter->groups;
    filter->groups = filter->multiplier = filter->members = 1;
    filter->group_bytes =
        saturating_add(sums_offset(filter), filter->outputs * (int64_t)sizeof(int32_t));
}

static bool pack(const Filter *filter, void *packed, const Tensor *weights) {
    const GemmKernel *kernel = filter->kernel;
    int64_t taps = padded_taps(filter);
    memset(packed, 0, filter->group_bytes);
    int32_t *sums = (int32_t *)column_sums(filter, packed);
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
    by_channel(filter)->interleave_taps(packed, filter_k(filter) / kernel->group * taps);
    return true;
}

static const WeightForm form = {describe, pack, column_sums};

static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    const Filter *filter = &convolution->filter;
    int last = convolution->rank - 1;
    double inputs = 1;
    for (int axis = 0; axis <= last; axis++) {
        const WindowAxis *window = &convolution->axes[axis];
        inputs *= (double)minimum(window_reach(window, tile[axis]), tile[axis] * window->kernel);
    }
    double bytes = inputs * (double)(filter_k(filter) * type_size(filter->kernel->type));
    double lines = (double)plane_count(last + 1, tile) * (double)tile[last - 1];
    double strips = (double)divide_up(filter->outputs, filter->kernel->group);
    double pixel = (double)(filter->taps + FINISH_COST) * sizeof(int32_t);
    return (TileCost){.load = 2 * inputs + 3 * patch_cost(bytes, lines * (double)tile[last]),
                      .compute = lines * strips * (LINE_COST + (double)tile[last] * pixel)};
}

static void compute_sliding(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    const Tensor *x = work->call->inputs[INPUT_X];
    const WindowAxis *axes = convolution->axes;
    const int64_t *strides = convolution->schedule.input_strides;
    for (int64_t image = 0; image < work->size[0]; image++) {
        GemmBlock block = work_plane(work, image);
        block.a = tensor_at(x, (work->begin[0] + image) * strides[0] + work->column);
        block.a_line_stride = strides[1];
        block.a_stride = strides[2];
        block.b = work->weights + work->column * padded_taps(filter);
        work->call->runtime->kernels->integer->sliding->convolve(&(SlidingWindows){
            &block, axes[1].input, axes[2].input, window_position(&axes[1], work->begin[1], 0),
            window_position(&axes[2], work->begin[2], 0), axes[1].stride, axes[2].stride,
            x->type != filter->kernel->type, work->run->padding,
            convolution->epilogue.requantization, work->column});
    }
}

static bool propose_sliding(const Call *call, Convolution *convolution) {
    const WindowAxis *axes = convolution->axes;
    return call->runtime->kernels->integer->sliding->convolve &&
           convolution->epilogue.requantization &&
           type_size(convolution->filter.kernel->type) == 1 && convolution->rank == 3 &&
           call->inputs[INPUT_X]->strides[1] == 1 && tensor_count(call->inputs[INPUT_X]) > 0 &&
           axes[1].kernel == SLIDING_SIZE && axes[1].dilation == 1 &&
           axes[2].kernel == SLIDING_SIZE && axes[2].dilation == 1 && axes[2].stride <= 2;
}

/* It stages nothing. */
static TileCost sliding_cost(const Convolution *convolution, const int64_t *tile) {
    const TileCost staged = cost(convolution, tile);
    return (TileCost){staged.load / 2, staged.compute / 2};
}

static Status prepare(Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    ImplicitGemm *gemm = convolution->schedule.state;
    int64_t *offsets = call_allocate(call, padded_taps(filter), sizeof *offsets);
    TRY(offsets ? implicit_gemm_prepare(call, convolution) : ONNXRUN_OUT_OF_MEMORY);
    /* Taps that were joined into a longer one come apart again. */
    int64_t joined = filter->taps / gemm->tap_count;
    for (int64_t tap = 0; tap < filter->taps; tap++) {
        offsets[place_of(filter, tap)] =
            saturating_add(gemm->offsets[tap / joined], tap % joined * filter_k(filter));
    }
    gemm->offsets = offsets;
    gemm->tap_count = padded_taps(filter);
    return ONNXRUN_OK;
}

const Algorithm sliding_depthwise_algorithm = {
    .name = "sliding depthwise",
    .form = &form,
    .suits = suits,
    .propose = propose_sliding,
    .cost = sliding_cost,
    .begin = integer_begin,
    .compute = compute_sliding,
};

const Algorithm integer_depthwise_algorithm = {
    .name = "depthwise",
    .form = &form,
    .state_size = sizeof(ImplicitGemm),
    .suits = suits,
    .cost = cost,
    .prepare = prepare,
    .begin = integer_begin,
    .load = implicit_gemm_load,
    .compute = integer_compute,
};
