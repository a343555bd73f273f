/* Direct convolution: the microkernel's taps are the window's, and its rows are a line's pixels. */
#include "engines/convolution/convolution.h"

/* Pixels whose size is a multiple of this would crowd into a few sets of the cache. */
enum { CROWDING_BYTES = 1024 };

/* Outputs this large go to memory, and wait for it unless tiles are small enough to fetch ahead. */
enum { FAR_OUTPUT_BYTES = 3 << 20 };

/* All that lies under the windows; or, if that is mostly gaps, a run for each tap. */
static Reach reach_of(const WindowAxis *axis, int64_t outputs) {
    int64_t span = window_reach(axis, outputs);
    return span <= axis->kernel * outputs
               ? (Reach){span, 1, 1, 0}
               : (Reach){outputs, axis->stride, axis->kernel, axis->dilation};
}

static bool reads_in_place(const Call *call, const Convolution *convolution) {
    bool inside = true;
    for (int axis = 0; axis < convolution->rank; axis++) {
        const WindowAxis *window = &convolution->axes[axis];
        inside = inside && window->pad_begin == 0 &&
                 window_reach(window, window->output) <= window->input;
    }
    return inside && input_is_ready(call, convolution);
}

static Status list_taps(const Call *call, int rank, const WindowAxis *axes, const int64_t *steps,
                        Direct *direct) {
    /* Taps that follow each other in memory are one longer tap, which helps few channels most. */
    bool joins = steps[rank - 1] == direct->k;
    direct->k *= joins ? axes[rank - 1].kernel : 1;
    direct->tap_count = 1;
    for (int axis = 0; axis < rank - joins; axis++) {
        direct->tap_count *= direct->k ? axes[axis].kernel : 1;
    }
    direct->offsets = call_allocate(call, direct->tap_count, sizeof *direct->offsets);
    if (!direct->offsets) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int64_t tap = 0; tap < direct->tap_count; tap++) {
        int64_t rest = tap;
        for (int axis = rank - joins - 1; rest > 0; rest /= axes[axis--].kernel) {
            direct->offsets[tap] = saturating_add(
                direct->offsets[tap], saturating_multiply(rest % axes[axis].kernel, steps[axis]));
        }
    }
    return ONNXRUN_OK;
}

Status direct_plan(const Call *call, const Convolution *convolution, const WindowAxis *axes,
                   const int64_t *tile, Direct *direct) {
    Patch *patch = &direct->patch;
    int64_t element = type_size(convolution->filter.kernel->type);
    direct->k = filter_depth(&convolution->filter);
    direct->in_place = reads_in_place(call, convolution);
    for (int axis = 0; axis < convolution->rank; axis++) {
        patch->reaches[axis] = reach_of(&axes[axis], tile[axis]);
    }
    bool crowds = direct->k * element % CROWDING_BYTES == 0;
    patch->pitch = direct->k + (crowds ? MEMORY_ALIGNMENT / element : 0);
    patch_measure(convolution, patch);
    patch->bytes = direct->in_place ? 0 : patch->bytes;
    int64_t steps[MAX_RANK];
    for (int axis = 0; axis < convolution->rank; axis++) {
        const Reach *reach = &patch->reaches[axis];
        const WindowAxis *window = &axes[axis];
        int64_t stride = direct->in_place ? convolution->input_strides[axis] : patch->strides[axis];
        bool has_runs = !direct->in_place && reach->run_step;
        direct->strides[axis] =
            tile[axis] == 1 ? 0 : saturating_multiply(stride, has_runs ? 1 : window->stride);
        steps[axis] = saturating_multiply(stride, has_runs ? reach->count : window->dilation);
    }
    return list_taps(call, convolution->rank, axes, steps, direct);
}

const char *direct_load(const Work *work, const Direct *direct, char *scratch) {
    int64_t start[MAX_RANK];
    work_first_inputs(work, start);
    if (direct->in_place) {
        return input_at(work, start);
    }
    patch_fill(work, &direct->patch, start, scratch);
    return scratch;
}

void direct_use_inputs(const Work *work, const Direct *direct, int64_t plane, GemmBlock *block) {
    int rank = work->convolution->rank;
    block->a = work->inputs + plane_offset(rank, work->size, plane, direct->strides) *
                                  type_size(work->convolution->filter.kernel->type);
    block->a_stride = direct->strides[rank - 1];
    block->a_line_stride = direct->strides[rank - 2];
    block->offsets = direct->offsets;
    block->tap_count = direct->tap_count;
    block->k = direct->k;
}

void direct_compute(const Work *work, const Direct *direct) {
    for (int64_t plane = 0; plane < plane_count(work->convolution->rank, work->size); plane++) {
        GemmBlock block = work_plane(work, plane);
        direct_use_inputs(work, direct, plane, &block);
        work_use_weights(work, &block);
        work->convolution->filter.kernel->multiply(&block);
    }
}

double direct_traffic_cost(const Convolution *convolution, const int64_t *tile,
                           double input_bytes) {
    const Filter *filter = &convolution->filter;
    double output_bytes =
        (double)filter->outputs * (convolution->epilogue.requantization ? 1 : sizeof(float));
    double all_output_bytes = output_bytes;
    for (int axis = 0; axis < convolution->rank; axis++) {
        output_bytes *= (double)tile[axis];
        all_output_bytes *= (double)convolution->spans[axis];
    }
    double panels = (double)divide_up(filter->outputs, gemm_panel_columns(filter->kernel));
    double weight_bytes = (double)filter->group_bytes;
    /* Fetching the weights overlaps with the work, but for the most part of their time. */
    double fetch = traffic_cost(weight_bytes, weight_bytes + input_bytes + output_bytes);
    double revisits = traffic_cost(input_bytes * panels + output_bytes,
                                   input_bytes + (2 * weight_bytes + output_bytes) / panels);
    bool waits = all_output_bytes > FAR_OUTPUT_BYTES && weight_bytes <= CACHED_WEIGHT_BYTES &&
                 output_bytes > MAX_PREFETCH_BYTES / 3.0;
    return (double)plane_count(convolution->rank, tile) * fetch / 2 + revisits +
           (waits ? traffic_cost(output_bytes, FAR_OUTPUT_BYTES) : 0);
}

TileCost direct_cost(const TileSearch *search, const int64_t *tile) {
    const Convolution *convolution = search->convolution;
    const Filter *filter = &convolution->filter;
    const GemmKernel *kernel = filter->kernel;
    int last = convolution->rank - 1;
    double inputs = 1;
    for (int axis = 0; axis <= last; axis++) {
        Reach reach = reach_of(&convolution->axes[axis], tile[axis]);
        inputs *= (double)(reach.count * reach.runs);
    }
    double lines = (double)plane_count(last + 1, tile) * (double)tile[last - 1];
    double steps = (double)(filter->taps * divide_up(filter->inputs, kernel->group));
    double input_bytes = inputs * (double)(filter->inputs * type_size(kernel->type));
    return (TileCost){.load = 2 * inputs + patch_cost(input_bytes, lines * (double)tile[last]),
                      .compute = lines * multiply_cost(kernel, tile[last], filter->outputs, steps) +
                                 direct_traffic_cost(convolution, tile, input_bytes)};
}

void direct_join_axes(Convolution *convolution) {
    int last = convolution->rank - 1;
    WindowAxis *line = &convolution->axes[last];
    int first = keeps_images_apart(convolution) ? convolution->batch_axis + 1 : 0;
    for (int axis = last; axis >= first; axis--) {
        WindowAxis *window = &convolution->axes[axis];
        if (window->kernel != 1 || window->stride != 1 || window->pad_begin || window->pad_end ||
            convolution->repeats[axis] != 1) {
            return;
        }
        if (axis == last || window->input == 1) {
            continue;
        }
        if (convolution->input_strides[axis] != convolution->input_strides[last] * line->input ||
            convolution->output_strides[axis] != convolution->output_strides[last] * line->input) {
            return;
        }
        if (axis == convolution->band_axis) {
            convolution->band_axis = last;
            convolution->band_unit = line->input;
        }
        convolution->spans[last] *= convolution->spans[axis];
        convolution->spans[axis] = 1;
        line->input = line->output = line->input * window->input;
        window->input = window->output = 1;
    }
}

static void load(Work *work) {
    work->inputs = direct_load(work, work->convolution->plan, work->scratch);
}

static void compute(const Work *work) { direct_compute(work, work->convolution->plan); }

static Status prepare(Call *call, Convolution *convolution) {
    direct_join_axes(convolution);
    TileSearch search = {convolution, {1, 1, 1}, direct_cost};
    /* The algorithm decides the bits, so it is chosen as for one thread. */
    TRY(winograd_prepare(call, convolution, choose_tile(&search, 1, convolution->tile)));
    if (convolution->plan) {
        return ONNXRUN_OK;
    }
    if (convolution->threads > 1) {
        choose_tile(&search, convolution->threads, convolution->tile);
    }
    Direct *direct = call_allocate(call, 1, sizeof *direct);
    if (!direct) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(direct_plan(call, convolution, convolution->axes, convolution->tile, direct));
    convolution->plan = direct;
    convolution->load = load;
    convolution->compute = compute;
    call->kernel = direct->in_place ? "direct, in place" : "direct";
    call->scratch_size = direct->patch.bytes;
    return ONNXRUN_OK;
}

static bool suits(const Filter *filter, const Node *node) {
    (void)filter;
    (void)node;
    return true;
}

const Method dense_method = {suits, filter_matrix_bytes, filter_pack_matrix, prepare};
