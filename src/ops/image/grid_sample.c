/* GridSample of any rank: the taps of a block of points are worked out once, for all channels. */
#include <string.h>

#include "engines/blend.h"
#include "engines/copy/copy.h"
#include "kernels/sampling/grid.h"

/* The taps in a block of points, unless even the smallest block has more. */
enum { BLOCK_TAPS = 1024 };

typedef struct GridSample {
    GridAxis settings;
    DataType type;
    bool channels_last;
    int64_t tap_count, block_points;
} GridSample;

static Status infer_grid_sample(Call *call) {
    const Tensor *input = call->inputs[0];
    const Tensor *grid = call->inputs[1];
    GridSample *sample = call->state;
    int mode = 0;
    int padding = 0;
    TRY(call_choice(call, "mode", "linear|nearest|cubic", &mode));
    TRY(call_choice(call, "padding_mode", "zeros|border|reflection", &padding));
    sample->settings = (GridAxis){mode, padding, attribute_int(call->node, "align_corners", 0) != 0,
                                  grid->type != ONNXRUN_FLOAT64};
    TRY(call_expect_rank(call, 0, 3, MAX_RANK));
    int rank = input->rank;
    if (grid->rank != rank || grid->shape[0] != input->shape[0] ||
        grid->shape[rank - 1] != rank - 2) {
        return call_fail(call, "a grid of shape %s does not fit an input of shape %s",
                         shape_text(grid).text, shape_text(input).text);
    }
    Tensor *output = call->outputs[0];
    tensor_copy_shape(output, input);
    sample->tap_count = 1;
    for (int axis = 2; axis < rank; axis++) {
        output->shape[axis] = grid->shape[axis - 1];
        sample->tap_count *= grid_taps_per_axis(mode);
    }
    if (sample->tap_count > MAX_GRID_TAPS) {
        return error_set(call->runtime->error, ONNXRUN_LIMIT_EXCEEDED,
                         "%" PRId64 " taps for each point are past the limit of %d",
                         sample->tap_count, MAX_GRID_TAPS);
    }
    if (tensor_count(input) == 0 && input->shape[1] > 0 && tensor_count(grid) > 0) {
        return call_fail(call, "an input of shape %s has nothing to sample",
                         shape_text(input).text);
    }
    call->flops = 2 * (double)tensor_count(grid) / (rank - 2) * (double)input->shape[1] *
                  (double)sample->tap_count;
    sample->type = blend_type(input->type);
    sample->block_points =
        round_up(divide_up(BLOCK_TAPS, maximum(sample->tap_count, 4)), GRID_POINT_MULTIPLE);
    return ONNXRUN_OK;
}

static void grid_sample_layouts(Call *call, Layout *wanted) {
    GridSample *sample = call->state;
    const Tensor *input = call->inputs[0];
    sample->channels_last = input->shape[1] >= MIN_BLEND_WIDTH || sample->type == ONNXRUN_FLOAT64 ||
                            tensor_count_between(input, 2, input->rank) >= INT32_MAX;
    wanted[0] = sample->channels_last ? LAYOUT_CHANNELS_LAST : LAYOUT_DENSE;
    tensor_set_layout(call->outputs[0], wanted[0]);
}

/* Scratch holds the kernel's two tables, the blend's table, and the coordinates. */
static Status prepare_grid_sample(Call *call) {
    const GridSample *sample = call->state;
    call->scratch_size =
        sample->block_points *
        (sample->tap_count * (2 * sizeof(double) + sizeof(BlendTap)) + MAX_RANK * sizeof(double));
    return ONNXRUN_OK;
}

typedef struct GridSampler {
    const Call *call;
    Tensor input, output; /* in the blend type */
    int64_t points;       /* in one image */
} GridSampler;

typedef struct Block {
    int64_t image, first, count;
    GridTaps taps;
    void *table;
} Block;

static void find_taps(const GridSampler *sampler, Block *block, double *coordinates) {
    const GridSample *sample = sampler->call->state;
    const Kernels *kernels = sampler->call->runtime->kernels;
    const Tensor *grid = sampler->call->inputs[1];
    int rank = sampler->input.rank - 2;
    convert_elements(kernels, coordinates, ONNXRUN_FLOAT64,
                     tensor_at(grid, (block->image * sampler->points + block->first) * rank),
                     grid->type, block->count * rank);
    memset(coordinates + block->count * rank, 0,
           (block->taps.points - block->count) * rank * sizeof(double));
    GridAxis along = sample->settings;
    along.step = rank;
    for (int index = 0; index < rank; index++) {
        int axis = sampler->input.rank - 1 - index;
        along.coordinates = coordinates + index;
        along.size = sampler->input.shape[axis];
        along.stride = sampler->input.strides[axis];
        kernels->grid->extend(&block->taps, &along);
    }
}

static void sample_pixels(const GridSampler *sampler, const Block *block) {
    const GridTaps *taps = &block->taps;
    BlendTap *next = block->table;
    for (int64_t point = 0; point < block->count; point++) {
        for (int64_t at = point; at < taps->tap_count * taps->points; at += taps->points) {
            *next++ = (BlendTap){(int64_t)taps->offsets[at], taps->weights[at]};
        }
    }
    int64_t channels = sampler->input.shape[1];
    RowBlend blend = {
        tensor_at(&sampler->output, (block->image * sampler->points + block->first) * channels),
        tensor_at(&sampler->input, block->image * sampler->input.strides[0]),
        block->table,
        taps->tap_count,
        block->count,
        channels};
    blend_rows(sampler->call->runtime->kernels, sampler->input.type, &blend);
}

static void sample_planes(const GridSampler *sampler, const Block *block) {
    const Kernels *kernels = sampler->call->runtime->kernels;
    const GridTaps *taps = &block->taps;
    int32_t *offsets = block->table;
    float *weights = (float *)(offsets + taps->tap_count * block->count);
    for (int64_t tap = 0; tap < taps->tap_count; tap++) {
        convert_elements(kernels, offsets + tap * block->count, ONNXRUN_INT32,
                         taps->offsets + tap * taps->points, ONNXRUN_FLOAT64, block->count);
        convert_elements(kernels, weights + tap * block->count, ONNXRUN_FLOAT32,
                         taps->weights + tap * taps->points, ONNXRUN_FLOAT64, block->count);
    }
    kernels->blend->columns(&(ColumnBlend){
        tensor_at(&sampler->output, block->image * sampler->output.strides[0] + block->first),
        tensor_at(&sampler->input, block->image * sampler->input.strides[0]), offsets, weights,
        taps->tap_count, block->count, sampler->input.shape[1], sampler->points,
        sampler->input.strides[1]});
}

static void sample_task(void *context, int64_t begin, int64_t end, int worker) {
    const GridSampler *sampler = context;
    const GridSample *sample = sampler->call->state;
    double *scratch = call_scratch(sampler->call, worker);
    int64_t table_size = sample->block_points * sample->tap_count;
    while (begin < end) {
        Block block = {begin / sampler->points, begin % sampler->points,
                       .table = scratch + 2 * table_size};
        block.count =
            minimum(minimum(end - begin, sampler->points - block.first), sample->block_points);
        block.taps = (GridTaps){scratch, scratch + table_size, 0,
                                round_up(block.count, GRID_POINT_MULTIPLE)};
        find_taps(sampler, &block, (double *)((BlendTap *)block.table + table_size));
        if (sample->channels_last) {
            sample_pixels(sampler, &block);
        } else {
            sample_planes(sampler, &block);
        }
        begin += block.count;
    }
}

static Status run_grid_sample(Call *call) {
    const GridSample *sample = call->state;
    const Tensor *output = call->outputs[0];
    Layout layout = sample->channels_last ? LAYOUT_CHANNELS_LAST : LAYOUT_DENSE;
    GridSampler sampler = {call, .points = tensor_count_between(output, 2, output->rank)};
    TRY(blend_operands(call, layout, &sampler.input, &sampler.output));
    int64_t cost = sample->block_points * sample->tap_count * (output->shape[1] + 4) / 4;
    call_parallel(call, output->shape[0] * sampler.points,
                  sample->block_points * parallel_grain(cost), sample_task, &sampler);
    call_write_back(call, output, sample->type, sampler.output.data);
    return ONNXRUN_OK;
}

const Operator grid_sample_operators[] = {
    {.name = "GridSample",
     .since = 16,
     .signature = "T,U->T",
     .types = {TYPES_NUMERIC | TYPE_BIT(BOOL), TYPES_FLOAT},
     .attributes = "align_corners:int mode:string padding_mode:string",
     .state_size = sizeof(GridSample),
     .infer = infer_grid_sample,
     .layouts = grid_sample_layouts,
     .prepare = prepare_grid_sample,
     .run = run_grid_sample},
    {0},
};
