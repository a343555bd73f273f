/* ConvTranspose: each tap is a product of inputs that lands on evenly spaced outputs. Those of one
 * tile are added up in cache. Where every output gets exactly one tap, nothing needs adding. */
#include "engines/convolution/convolution.h"

typedef struct Transposed {
    bool in_place, overlaps;
    Patch patch;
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
    const Transposed *transposed = convolution->plan;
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
    const Transposed *transposed = convolution->plan;
    const int64_t *strides =
        transposed->in_place ? convolution->input_strides : transposed->patch.strides;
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
        block.k = filter_depth(filter);
        block.b_row = tap * block.k;
        block.b_upcoming = NULL;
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

static void compute(const Work *work) {
    const Filter *filter = &work->convolution->filter;
    const Transposed *transposed = work->convolution->plan;
    if (transposed->overlaps) {
        sweep(work, false);
    }
    for (int64_t tap = 0; filter->inputs && tap < filter->taps; tap++) {
        multiply_tap(work, tap);
    }
    if (transposed->overlaps) {
        sweep(work, true);
    }
}

static TileCost cost(const TileSearch *search, const int64_t *tile) {
    const Convolution *convolution = search->convolution;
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
    Transposed *transposed = call_allocate(call, 1, sizeof *transposed);
    if (!transposed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TileSearch search = {convolution, {1, 1, 1}, cost};
    choose_tile(&search, convolution->threads, convolution->tile);
    transposed->overlaps = convolution->filter.inputs == 0;
    for (int axis = 0; axis < convolution->rank; axis++) {
        const WindowAxis *window = &convolution->axes[axis];
        bool tiles = window->kernel == window->stride && window_extent(window) == window->kernel &&
                     window->output + window->pad_begin <= window->input * window->stride;
        transposed->overlaps = transposed->overlaps || !tiles;
        transposed->patch.reaches[axis] =
            (Reach){input_count(window, convolution->tile[axis]), 1, 1};
    }
    transposed->in_place = input_is_ready(call, convolution);
    transposed->patch.pitch = filter_depth(&convolution->filter);
    patch_measure(convolution, &transposed->patch);
    convolution->plan = transposed;
    convolution->load = load;
    convolution->compute = compute;
    call->kernel = transposed->overlaps ? "transposed, overlapping" : "transposed";
    call->scratch_size = transposed->in_place ? 0 : transposed->patch.bytes;
    return ONNXRUN_OK;
}

static bool suits(const Filter *filter, const Node *node) {
    (void)node;
    return filter->transposed;
}

const Method transposed_method = {suits, filter_matrix_bytes, filter_pack_matrix, prepare};
