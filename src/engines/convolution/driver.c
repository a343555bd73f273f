/* Spreads the blocks of a convolution over the threads, and applies the epilogue to each while it
 * is in cache.
 *
 * The unit of work is one panel of columns for one tile and group. A thread that gets neighbouring
 * units loads their inputs once. */
#include <string.h>

#include "engines/convolution/patch.h"
#include "engines/copy/copy.h"
#include "engines/gemm/integer_weights.h"
#include "kernels/convolution/depthwise.h"
#include "kernels/reduce/moments.h"

enum {
    /* With this many tiles for each thread, no tile is shared. */
    TILES_PER_THREAD = 8,
    MIN_TASK_FLOPS = 1 << 20,
};

static void count_tiles(ConvolutionRun *run) {
    const Convolution *convolution = run->call->state;
    run->tile_count = 1;
    for (int axis = 0; axis < convolution->rank; axis++) {
        run->tile_count *= divide_up(run->outputs[axis].end - run->outputs[axis].begin,
                                     convolution->schedule.tile[axis]);
    }
}

static void select_tile(const ConvolutionRun *run, Work *work, int64_t tile) {
    const Convolution *convolution = work->convolution;
    work->row = 0;
    for (int axis = convolution->rank - 1; axis >= 0; axis--) {
        Span outputs = run->outputs[axis];
        int64_t count = divide_up(outputs.end - outputs.begin, convolution->schedule.tile[axis]);
        work->begin[axis] = outputs.begin + tile % count * convolution->schedule.tile[axis];
        work->size[axis] =
            minimum(outputs.end - work->begin[axis], convolution->schedule.tile[axis]);
        work->row += work->begin[axis] * convolution->schedule.row_strides[axis];
        work->row_strides[axis] = convolution->schedule.row_strides[axis];
        tile /= count;
    }
}

/* Converts the sums, applies the epilogue and gathers the moments, a run of pixels at a time. */
static void run_epilogue(const Work *work, char *output, Moments *moments) {
    const Call *call = work->call;
    const Convolution *convolution = work->convolution;
    const Kernels *kernels = call->runtime->kernels;
    const int64_t *strides = convolution->schedule.output_strides;
    DataType type = call->outputs[OUTPUT_Y]->type;
    int last = convolution->rank - 1;
    int64_t channel = work->group * convolution->filter.outputs + work->column;
    bool joins = work->size[last] == convolution->axes[last].output &&
                 strides[last - 1] == strides[last] * work->size[last] &&
                 work->row_strides[last] == 1;
    bool revisits = sums_go_to_scratch(call) || convolution->epilogue.program;
    int64_t lines = joins ? 1 : work->size[last - 1];
    int64_t pixels = work->size[last] * (joins ? work->size[last - 1] : 1);
    for (int64_t plane = 0; plane < plane_count(last + 1, work->size); plane++) {
        char *sums = revisits ? work_plane(work, plane).c : NULL;
        int64_t offset = plane_offset(last + 1, work->size, plane, strides);
        int64_t row = work->row + plane_offset(last + 1, work->size, plane, work->row_strides);
        for (int64_t line = 0; revisits && line < lines; line++) {
            Tensor run = matrix_of(type, output, pixels, work->columns, strides[last], 1);
            run.data = tensor_at(&run, offset + line * strides[last - 1]);
            Tensor from = matrix_of(convolution->filter.kernel->c_type, sums, pixels, work->columns,
                                    work->sum_strides[last], 1);
            from.data = tensor_at(&from, line * work->sum_strides[last - 1]);
            epilogue_finish(call, &convolution->epilogue, &run, &from,
                            row + line * work->row_strides[last - 1], work->row_strides[last],
                            channel);
        }
        if (moments) {
            Samples samples = {output + offset * type_size(type),
                               type,
                               pixels,
                               work->columns,
                               strides[last],
                               lines,
                               strides[last - 1]};
            kernels->moments->add_columns(moments + channel, &samples);
        }
    }
}

static void average_lines(const Work *work) {
    const Convolution *convolution = work->convolution;
    const int rank = convolution->rank;
    const int64_t width = work->size[rank - 1];
    const int64_t channels = convolution->filter.outputs;
    for (int64_t plane = 0; plane < plane_count(rank, work->size); plane++) {
        int64_t line =
            (work->row + plane_offset(rank, work->size, plane, work->row_strides)) / width;
        GemmBlock block = work_plane(work, plane);
        work->call->runtime->kernels->depthwise->average_lines(
            &block,
            tensor_at(work->call->outputs[OUTPUT_LINE_MEANS], line * channels + work->column),
            channels);
    }
}

static void run_block(const ConvolutionRun *run, Work *work, Moments *moments) {
    const Convolution *convolution = work->convolution;
    int64_t channel = work->group * convolution->filter.outputs + work->column;
    bool staged = sums_go_to_scratch(run->call);
    int64_t stride = work->columns;
    for (int axis = convolution->rank - 1; axis >= 0; axis--) {
        work->sum_strides[axis] = staged ? stride : convolution->schedule.output_strides[axis];
        stride *= work->size[axis];
    }
    char *output = work_output(work);
    work->sums = staged ? work->scratch + convolution->schedule.sums_offset : output;
    work->bias =
        run->bias ? run->bias + channel * type_size(convolution->filter.kernel->c_type) : NULL;
    convolution->schedule.algorithm->compute(work);
    if (staged || convolution->epilogue.program || moments) {
        run_epilogue(work, output, moments);
    }
    if (has_fused(convolution, FUSE_LINE_MEANS)) {
        average_lines(work);
    }
}

/* A "load" is a tile and a group, and has the number tile * groups + group. */
static void select_load(const ConvolutionRun *run, Work *work, int64_t load) {
    const Filter *filter = &work->convolution->filter;
    select_tile(run, work, load / filter->groups);
    work->group = load % filter->groups;
    work->weights = run->weights + work->group * filter->group_bytes;
}

/* A tile is taken to last as long as the one before it did. */
static void prefetch_next(const ConvolutionRun *run, const Work *work, int64_t next_load) {
    const Convolution *convolution = work->convolution;
    int64_t last_work = work->prefetcher->work;
    *work->prefetcher = (Prefetcher){0};
    if (last_work > 0 && next_load < run->tile_count && convolution->filter.groups == 1 &&
        !convolution->schedule.band) {
        Work next = *work;
        select_load(run, &next, next_load);
        patch_prefetch(&next, last_work);
        if (!convolution->schedule.prefetches_outputs) {
            next.column = 0;
            next.columns = convolution->filter.outputs;
            work_prefetch(&next, last_work);
        }
    }
}

static int64_t count_panels(const Filter *filter) {
    return divide_up(filter->outputs, gemm_panel_columns(filter->kernel));
}

static void run_units(const ConvolutionRun *run, int64_t begin, int64_t end, char *scratch) {
    const Convolution *convolution = run->call->state;
    const Filter *filter = &convolution->filter;
    int64_t panel = gemm_panel_columns(filter->kernel);
    int64_t panels = count_panels(filter);
    Prefetcher prefetcher = {0};
    Work work = {run->call, convolution, run, .prefetcher = &prefetcher, .scratch = scratch};
    /* A lone thread gets all tiles as one task. */
    for (int64_t load = begin / panels; load * panels < end && !call_is_cancelled(run->call);
         load++) {
        int64_t tile = load / filter->groups;
        select_load(run, &work, load);
        if (convolution->schedule.algorithm->load) {
            convolution->schedule.algorithm->load(&work);
        }
        prefetch_next(run, &work, load + 1);
        int64_t last_column = minimum((end - load * panels) * panel, filter->outputs);
        for (work.column = maximum(begin - load * panels, 0) * panel; work.column < last_column;
             work.column += work.columns) {
            work.columns = minimum(last_column - work.column, convolution->schedule.block_columns);
            run_block(run, &work,
                      run->moments ? run->moments + tile * filter->groups * filter->outputs : NULL);
        }
    }
}

static void run_task(void *context, int64_t begin, int64_t end, int worker) {
    const ConvolutionRun *run = context;
    run_units(run, begin, end, call_scratch(run->call, worker));
}

void convolution_run_band(ConvolutionRun *run, int64_t image, Span rows, char *scratch) {
    const Convolution *convolution = run->call->state;
    const Filter *filter = &convolution->filter;
    run->outputs[convolution->batch_axis] = (Span){image, image + 1};
    run->outputs[convolution->schedule.band_axis] = (Span){
        rows.begin * convolution->schedule.band_unit, rows.end * convolution->schedule.band_unit};
    count_tiles(run);
    run_units(run, 0, run->tile_count * filter->groups * count_panels(filter), scratch);
}

/* Tiles do not span images when there are moments, so each image has a run of them. */
static void merge_moments(const ConvolutionRun *run, Tensor *output) {
    Moments *totals = output->data;
    int64_t channels = output->shape[1];
    int64_t tiles_per_image = run->tile_count / output->shape[0];
    memset(totals, 0, tensor_bytes(output));
    for (int64_t tile = 0; tile < run->tile_count; tile++) {
        for (int64_t channel = 0; channel < channels; channel++) {
            moments_merge(&totals[tile / tiles_per_image * channels + channel],
                          run->moments[tile * channels + channel]);
        }
    }
}

static int64_t choose_grain(const Call *call, int64_t loads, int64_t panels) {
    int64_t threads = thread_pool_size(call->runtime->threads);
    int64_t units = loads * panels;
    int64_t grain = loads >= threads * TILES_PER_THREAD
                        ? divide_up(loads, threads == 1 ? 1 : threads * TILES_PER_THREAD) * panels
                        : divide_up(units, threads);
    return maximum(grain,
                   (int64_t)((double)units * MIN_TASK_FLOPS / (call->flops + MIN_TASK_FLOPS)));
}

static Status pack_for_one_run(ConvolutionRun *run, const Filter *filter) {
    const Call *call = run->call;
    IntegerWeights weights = {*call->inputs[INPUT_WEIGHTS]};
    char *packed = call_temporary(call, filter->groups, filter->group_bytes);
    int16_t *room = filter_is_integer(filter)
                        ? call_temporary(call, tensor_count(&weights.values), sizeof *room)
                        : NULL;
    if (!packed || (filter_is_integer(filter) && !room)) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    if (room) {
        weights.zero_points = call->inputs[INPUT_WEIGHT_ZERO_POINTS];
        integer_weights_centre(&weights, room);
    }
    filter_pack(filter, packed, &weights.values);
    run->weights = packed;
    return ONNXRUN_OK;
}

Status convolution_begin(const Call *call, ConvolutionRun *run) {
    const Convolution *convolution = call->state;
    const Filter *filter = &convolution->filter;
    const Algorithm *algorithm = convolution->schedule.algorithm;
    const Tensor *bias = call->inputs[INPUT_BIAS];
    *run = (ConvolutionRun){call, filter->packed,
                            bias ? call_read_as(call, bias, filter->kernel->c_type) : NULL};
    TRY(bias && !run->bias ? ONNXRUN_OUT_OF_MEMORY : ONNXRUN_OK);
    for (int axis = 0; axis < convolution->rank; axis++) {
        run->outputs[axis].end = convolution->axes[axis].output;
    }
    count_tiles(run);
    TRY(filter->packed ? ONNXRUN_OK : pack_for_one_run(run, filter));
    return algorithm->begin ? algorithm->begin(run) : ONNXRUN_OK;
}

Status convolution_run(Call *call) {
    const Convolution *convolution = call->state;
    Tensor *moments = has_fused(convolution, FUSE_MOMENTS) ? call->outputs[OUTPUT_MOMENTS] : NULL;
    ConvolutionRun run;
    TRY(convolution_begin(call, &run));
    if (moments) {
        int64_t count = run.tile_count * moments->shape[1];
        run.moments = call_temporary(call, count, sizeof(Moments));
        if (!run.moments) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        memset(run.moments, 0, count * sizeof(Moments));
    }
    int64_t loads = run.tile_count * convolution->filter.groups;
    int64_t panels = count_panels(&convolution->filter);
    call_parallel(call, loads * panels, choose_grain(call, loads, panels), run_task, &run);
    if (moments) {
        merge_moments(&run, moments);
    }
    return ONNXRUN_OK;
}
