/* ConvTranspose: each tap is a product of inputs that lands on evenly spaced outputs. Those of one
 * tile are added up in cache. Where every output gets exactly one tap, nothing needs adding. */
#include <math.h>

#include "engines/convolution/patch.h"

/* More taps than this that reach one output are added in groups, so that roundings do not pile up.
 */
enum { MAX_ADDED_TAPS = 64 };

typedef struct Transposed {
    bool in_place, overlaps;
    Patch patch;
    int64_t grouped_taps; /* or 0; the sums of a group follow the patch in scratch */
} Transposed;

/* The first input that can reach outputs from `begin` on. */
static int64_t first_input(const WindowAxis *axis, int64_t begin) {
    return divide_up(maximum(begin + axis->pad_begin - window_extent(axis) + 1, 0), axis->stride);
}

static int64_t input_count(const WindowAxis *axis, int64_t outputs) {
    return clamp(divide_up(outputs + window_extent(axis) - 1, axis->stride), 1,
                 maximum(axis->input, 1));
}

static void load(Work *work) {
    const Convolution *convolution = work->convolution;
    const Transposed *transposed = convolution->schedule.state;
    int64_t start[MAX_RANK];
    for (int axis = 0; !transposed->in_place && axis < convolution->rank; axis++) {
        start[axis] = first_input(&convolution->axes[axis], work->begin[axis]);
    }
    if (!transposed->in_place) {
        patch_fill(work, &transposed->patch, start, work->scratch);
    }
}

static void multiply_tap(const Work *work, int64_t tap) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    const Transposed *transposed = convolution->schedule.state;
    const int64_t *strides =
        transposed->in_place ? convolution->schedule.input_strides : transposed->patch.strides;
    const int rank = convolution->rank;
    Work part = *work;
    int64_t offset = 0;
    int64_t rest = tap;
    for (int axis = rank - 1; axis >= 0; rest /= convolution->axes[axis--].kernel) {
        const WindowAxis *window = &convolution->axes[axis];
        int64_t start = window_position(window, 0, rest % window->kernel) - work->begin[axis];
        Span inputs = span_inside(start, window->stride, window->input, work->size[axis]);
        int64_t count = inputs.end - inputs.begin;
        if (count == 0) {
            return;
        }
        work_narrow(&part, axis, start + inputs.begin * window->stride, count,
                    count > 1 ? window->stride : 1);
        int64_t origin = transposed->in_place ? 0 : first_input(window, work->begin[axis]);
        offset += (inputs.begin - origin) * strides[axis];
    }
    const char *inputs =
        transposed->in_place ? input_at(work, (int64_t[MAX_RANK]){0}) : work->scratch;
    for (int64_t plane = 0; plane < plane_count(rank, part.size); plane++) {
        GemmBlock block = work_plane(&part, plane);
        work_use_weights(work, &block);
        block.a = inputs + (offset + plane_offset(rank, part.size, plane, strides)) *
                               type_size(filter->kernel->type);
        block.a_stride = strides[rank - 1];
        block.a_line_stride = strides[rank - 2];
        block.k = filter_k(filter);
        block.b_row = tap * block.k;
        block.b_columns = 0; /* the next tap is not worth prefetching */
        block.accumulates = transposed->overlaps;
        block.c_is_cold =
            !transposed->overlaps && work->prefetcher->streams[PREFETCH_OUTPUTS].pace == 0;
        block.epilogue = transposed->overlaps ? (GemmEpilogue){0} : block.epilogue;
        filter->kernel->multiply(&block);
    }
}

/* A product of no depth zeroes its sums, or, if it accumulates, only finishes them. */
static void sweep(const Work *work, bool finishes) {
    for (int64_t plane = 0; plane < plane_count(work->convolution->rank, work->size); plane++) {
        GemmBlock block = work_plane(work, plane);
        block.a = block.b = work->weights;
        block.accumulates = finishes;
        block.epilogue = finishes ? block.epilogue : (GemmEpilogue){0};
        work->convolution->filter.kernel->multiply(&block);
    }
}

static void multiply_taps(const Work *work, int64_t begin, int64_t end) {
    for (int64_t tap = begin; work->convolution->filter.inputs && tap < end; tap++) {
        multiply_tap(work, tap);
    }
}

/* Sums those taps apart, and then adds their sums to the work's. */
static void add_group(const Work *work, int64_t begin, int64_t end) {
    const Convolution *convolution = work->convolution;
    const Transposed *transposed = convolution->schedule.state;
    Work group = *work;
    group.sums = work->scratch + transposed->patch.bytes;
    for (int64_t axis = convolution->rank - 1, stride = work->columns; axis >= 0; axis--) {
        group.sum_strides[axis] = stride;
        stride *= work->size[axis];
    }
    sweep(&group, false);
    multiply_taps(&group, begin, end);
    for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
        const GemmBlock own = work_plane(&group, plane);
        GemmBlock block = work_plane(work, plane);
        block.epilogue = (GemmEpilogue){NULL, own.c, own.c_stride, own.c_line_stride};
        gemm_apply_epilogue(convolution->filter.kernel, block);
    }
}

static void compute(const Work *work) {
    const Transposed *transposed = work->convolution->schedule.state;
    const int64_t taps = work->convolution->filter.taps;
    const int64_t grouped = transposed->grouped_taps;
    if (transposed->overlaps) {
        sweep(work, false);
    }
    multiply_taps(work, 0, grouped ? grouped : taps);
    for (int64_t first = grouped; grouped && first < taps; first += grouped) {
        add_group(work, first, minimum(first + grouped, taps));
    }
    if (transposed->overlaps) {
        sweep(work, true);
    }
}

static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    const Filter *filter = &convolution->filter;
    const int tap_cost = 300;
    int last = convolution->rank - 1;
    double inputs = 1;
    double outputs = 1;
    double lines = 1;
    for (int axis = 0; axis <= last; axis++) {
        inputs *= (double)input_count(&convolution->axes[axis], tile[axis]);
        outputs *= (double)tile[axis];
        lines *= axis < last ? (double)tile[axis] / (double)convolution->axes[axis].stride : 1;
    }
    double input_bytes = inputs * (double)filter->inputs * sizeof(float);
    double output_bytes = outputs * (double)filter->outputs * sizeof(float);
    double weight_bytes = (double)filter->group_bytes;
    double line =
        multiply_cost(filter->kernel, divide_up(tile[last], convolution->axes[last].stride),
                      filter->outputs, (double)filter->inputs);
    return (TileCost){.load = patch_cost(input_bytes, outputs),
                      .compute = (double)filter->taps * (lines * line + tap_cost) +
                                 traffic_cost(weight_bytes + 2 * output_bytes,
                                              weight_bytes + input_bytes + output_bytes)};
}

static Status prepare(Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    Transposed *transposed = convolution->schedule.state;
    int64_t reaching = 1;
    int64_t sum_bytes = filter->outputs * type_size(filter->kernel->c_type);
    transposed->overlaps = convolution->filter.inputs == 0;
    for (int axis = 0; axis < convolution->rank; axis++) {
        const WindowAxis *window = &convolution->axes[axis];
        bool tiles = window->kernel == window->stride && window_extent(window) == window->kernel &&
                     window->output + window->pad_begin <= window->input * window->stride;
        transposed->overlaps = transposed->overlaps || !tiles;
        reaching *= divide_up(window->kernel, window->dilation == 1 ? window->stride : 1);
        sum_bytes *= convolution->schedule.tile[axis];
        transposed->patch.reaches[axis] =
            (Reach){input_count(window, convolution->schedule.tile[axis]), 1, 1};
    }
    transposed->in_place = input_is_ready(call, convolution);
    transposed->patch.pitch = filter_k(&convolution->filter);
    patch_measure(convolution, &transposed->patch);
    transposed->patch.bytes = transposed->in_place ? 0 : transposed->patch.bytes;
    transposed->grouped_taps =
        reaching > MAX_ADDED_TAPS ? (int64_t)((double)filter->taps / sqrt((double)reaching)) : 0;
    call->kernel = transposed->overlaps ? ", overlapping" : NULL;
    call->scratch_size = transposed->patch.bytes + (transposed->grouped_taps ? sum_bytes : 0);
    return ONNXRUN_OK;
}

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    return filter->parameters->transposed;
}

const Algorithm transposed_algorithm = {
    .name = "transposed",
    .form = &matrix_form,
    .fusions = FUSE_NORM | FUSE_MOMENTS,
    .state_size = sizeof(Transposed),
    .suits = suits,
    .cost = cost,
    .prepare = prepare,
    .load = load,
    .compute = compute,
};
