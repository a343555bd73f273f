/* Implicit GEMM: the microkernel's taps are the window's, and its rows are a line's pixels. */
#include "engines/convolution/algorithms/implicit_gemm.h"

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
                        ImplicitGemm *gemm) {
    /* Taps that follow each other in memory are one longer tap, which helps few channels most. */
    bool joins = steps[rank - 1] == gemm->k;
    gemm->k *= joins ? axes[rank - 1].kernel : 1;
    gemm->tap_count = 1;
    for (int axis = 0; axis < rank - joins; axis++) {
        gemm->tap_count *= gemm->k ? axes[axis].kernel : 1;
    }
    gemm->offsets = call_allocate(call, gemm->tap_count, sizeof *gemm->offsets);
    if (!gemm->offsets) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int64_t tap = 0; tap < gemm->tap_count; tap++) {
        int64_t rest = tap;
        for (int axis = rank - joins - 1; rest > 0; rest /= axes[axis--].kernel) {
            gemm->offsets[tap] = saturating_add(
                gemm->offsets[tap], saturating_multiply(rest % axes[axis].kernel, steps[axis]));
        }
    }
    return ONNXRUN_OK;
}

Status implicit_gemm_plan(const Call *call, const Convolution *convolution, const WindowAxis *axes,
                          const int64_t *tile, ImplicitGemm *gemm) {
    Patch *patch = &gemm->patch;
    int64_t element = type_size(convolution->filter.kernel->type);
    gemm->k = filter_k(&convolution->filter);
    gemm->in_place = reads_in_place(call, convolution);
    for (int axis = 0; axis < convolution->rank; axis++) {
        patch->reaches[axis] = reach_of(&axes[axis], tile[axis]);
    }
    bool crowds = gemm->k * element % CROWDING_BYTES == 0;
    patch->pitch = gemm->k + (crowds ? MEMORY_ALIGNMENT / element : 0);
    patch_measure(convolution, patch);
    patch->bytes = gemm->in_place ? 0 : patch->bytes;
    int64_t steps[MAX_RANK];
    for (int axis = 0; axis < convolution->rank; axis++) {
        const Reach *reach = &patch->reaches[axis];
        const WindowAxis *window = &axes[axis];
        int64_t stride =
            gemm->in_place ? convolution->schedule.input_strides[axis] : patch->strides[axis];
        bool has_runs = !gemm->in_place && reach->run_step;
        gemm->strides[axis] =
            tile[axis] == 1 ? 0 : saturating_multiply(stride, has_runs ? 1 : window->stride);
        steps[axis] = saturating_multiply(stride, has_runs ? reach->count : window->dilation);
    }
    return list_taps(call, convolution->rank, axes, steps, gemm);
}

const char *implicit_gemm_stage(const Work *work, const ImplicitGemm *gemm) {
    int64_t start[MAX_RANK];
    work_first_inputs(work, start);
    if (gemm->in_place) {
        return input_at(work, start);
    }
    patch_fill(work, &gemm->patch, start, work->scratch);
    return work->scratch;
}

void implicit_gemm_use_inputs(const Work *work, const ImplicitGemm *gemm, int64_t plane,
                              GemmBlock *block) {
    int rank = work->convolution->rank;
    block->a = work->inputs + plane_offset(rank, work->size, plane, gemm->strides) *
                                  type_size(work->convolution->filter.kernel->type);
    block->a_stride = gemm->strides[rank - 1];
    block->a_line_stride = gemm->strides[rank - 2];
    block->offsets = gemm->offsets;
    block->tap_count = gemm->tap_count;
    block->k = gemm->k;
}

/* Lines too short for a register tile, as in a picture that is one pixel wide, are taken across. */
static bool goes_across(const GemmKernel *kernel, int64_t lines, int64_t pixels) {
    return pixels < kernel->mr && lines > pixels;
}

static void exchange(int64_t *one, int64_t *other) {
    const int64_t held = *one;
    *one = *other;
    *other = held;
}

void implicit_gemm_multiply(const Work *work, const ImplicitGemm *gemm) {
    for (int64_t plane = 0; plane < plane_count(work->convolution->rank, work->size); plane++) {
        GemmBlock block = work_plane(work, plane);
        implicit_gemm_use_inputs(work, gemm, plane, &block);
        work_use_weights(work, &block);
        const GemmKernel *kernel = work->convolution->filter.kernel;
        if (goes_across(kernel, block.line_count, block.rows)) {
            exchange(&block.rows, &block.line_count);
            exchange(&block.a_stride, &block.a_line_stride);
            exchange(&block.c_stride, &block.c_line_stride);
            exchange(&block.epilogue.addend_stride, &block.epilogue.addend_line_stride);
        }
        kernel->multiply(&block);
    }
}

double implicit_gemm_traffic_cost(const Convolution *convolution, const int64_t *tile,
                                  double input_bytes) {
    const Filter *filter = &convolution->filter;
    double output_bytes =
        (double)filter->outputs * (convolution->epilogue.requantization ? 1 : sizeof(float));
    double all_output_bytes = output_bytes;
    for (int axis = 0; axis < convolution->rank; axis++) {
        output_bytes *= (double)tile[axis];
        all_output_bytes *= (double)convolution->schedule.spans[axis];
    }
    double panels = (double)divide_up(filter->outputs, gemm_panel_columns(filter->kernel));
    double weight_bytes = (double)filter->group_bytes;
    /* Fetching the weights overlaps with the work, but for the most part of their time. */
    double fetch = traffic_cost(weight_bytes, weight_bytes + input_bytes + output_bytes);
    double revisits = traffic_cost(input_bytes * panels + output_bytes,
                                   input_bytes + (2 * weight_bytes + output_bytes) / panels);
    bool waits = all_output_bytes > FAR_OUTPUT_BYTES &&
                 weight_bytes <= (double)cached_weight_bytes() &&
                 output_bytes > (double)most_prefetched_bytes() / 3;
    return (double)plane_count(convolution->rank, tile) * fetch / 2 + revisits +
           (waits ? traffic_cost(output_bytes, FAR_OUTPUT_BYTES) : 0);
}

TileCost implicit_gemm_cost(const Convolution *convolution, const int64_t *tile) {
    const Filter *filter = &convolution->filter;
    const GemmKernel *kernel = filter->kernel;
    int last = convolution->rank - 1;
    double inputs = 1;
    for (int axis = 0; axis <= last; axis++) {
        Reach reach = reach_of(&convolution->axes[axis], tile[axis]);
        inputs *= (double)(reach.count * reach.runs);
    }
    const bool across =
        !filter_is_integer(filter) && goes_across(kernel, tile[last - 1], tile[last]);
    const int64_t rows = tile[last - across];
    double lines = (double)plane_count(last + 1, tile) * (double)tile[last - !across];
    double steps = (double)(filter->taps * divide_up(filter->inputs, kernel->group));
    double input_bytes = inputs * (double)(filter->inputs * type_size(kernel->type));
    return (TileCost){.load = 2 * inputs + patch_cost(input_bytes, lines * (double)rows),
                      .compute = lines * multiply_cost(kernel, rows, filter->outputs, steps) +
                                 implicit_gemm_traffic_cost(convolution, tile, input_bytes)};
}

bool implicit_gemm_propose(const Call *call, Convolution *convolution) {
    (void)call;
    int last = convolution->rank - 1;
    WindowAxis *line = &convolution->axes[last];
    int first = keeps_images_apart(convolution) ? convolution->batch_axis + 1 : 0;
    for (int axis = last; axis >= first; axis--) {
        WindowAxis *window = &convolution->axes[axis];
        if (window->kernel != 1 || window->stride != 1 || window->pad_begin || window->pad_end ||
            convolution->repeats[axis] != 1) {
            break;
        }
        if (axis == last || window->input == 1) {
            continue;
        }
        if (convolution->schedule.input_strides[axis] !=
                convolution->schedule.input_strides[last] * line->input ||
            convolution->schedule.output_strides[axis] !=
                convolution->schedule.output_strides[last] * line->input) {
            break;
        }
        if (axis == convolution->schedule.band_axis) {
            convolution->schedule.band_axis = last;
            convolution->schedule.band_unit = line->input;
        }
        convolution->schedule.spans[last] *= convolution->schedule.spans[axis];
        convolution->schedule.spans[axis] = 1;
        line->input = line->output = line->input * window->input;
        window->input = window->output = 1;
    }
    return true;
}

Status implicit_gemm_prepare(Call *call, Convolution *convolution) {
    ImplicitGemm *gemm = convolution->schedule.state;
    TRY(implicit_gemm_plan(call, convolution, convolution->axes, convolution->schedule.tile, gemm));
    call->kernel = gemm->in_place ? ", in place" : NULL;
    call->scratch_size = gemm->patch.bytes;
    return ONNXRUN_OK;
}

void implicit_gemm_load(Work *work) {
    work->inputs = implicit_gemm_stage(work, work->convolution->schedule.state);
}

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    return !filter_is_integer(filter) && !filter->parameters->transposed;
}

/* A gate goes into a copy of the weights, which are fewer than the inputs. */
static Status begin(ConvolutionRun *run) {
    const Convolution *convolution = run->call->state;
    const Filter *filter = &convolution->filter;
    if (!has_fused(convolution, FUSE_GATE)) {
        return ONNXRUN_OK;
    }
    char *gated = call_temporary(run->call, filter->group_bytes, 1);
    if (!gated) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    filter->kernel->scale_b(gated, run->weights, filter->inputs, filter->outputs,
                            run->call->inputs[INPUT_GATE]->data);
    run->weights = gated;
    return ONNXRUN_OK;
}

static void compute(const Work *work) {
    implicit_gemm_multiply(work, work->convolution->schedule.state);
}

const Algorithm implicit_gemm_algorithm = {
    .name = "implicit GEMM",
    .form = &matrix_form,
    .fusions = STAGED_FUSIONS | FUSE_GATE | FUSE_DEPTH_FIRST,
    .state_size = sizeof(ImplicitGemm),
    .suits = suits,
    .propose = implicit_gemm_propose,
    .cost = implicit_gemm_cost,
    .prepare = implicit_gemm_prepare,
    .begin = begin,
    .load = implicit_gemm_load,
    .compute = compute,
};
