/* Max-pooling with the positions of the maxima, in vectors. The rows that lie under one row of
 * outputs are listed once, and serve a block of planes. Tiny planes are transposed side by side
 * instead, so that each has a lane, and every tap is a row. */
#include "base/machine.h"
#include "engines/copy/copy.h"
#include "engines/pool/pool.h"

enum { BLOCK_PLANES = 16 };
enum { TAP_COST = 5 }; /* in the unit of Pool.cost */
enum { TURNED_PLANES = 64, LARGEST_TURNED_PLANE = 256, WIDEST_TURNED_ROW = 8 };

typedef struct ArgmaxPooling {
    const Call *call;
    const DirectPool *pool;
    int64_t index_strides[MAX_WINDOW_RANK];
    int64_t plane_size, output_rows;
    int listed_axes; /* those that lead to a row */
    int64_t row_length;
    int64_t block, blocks; /* planes that go together; and the blocks of one batch */
} ArgmaxPooling;

static bool has_tiny_planes(const Window *window) {
    return window->axes[window->rank - 1].output <= WIDEST_TURNED_ROW &&
           maximum(window_plane_size(window, true), window_plane_size(window, false)) <=
               LARGEST_TURNED_PLANE;
}

static bool transposes_planes(const Window *window, int64_t channels) {
    return has_tiny_planes(window) && channels >= 2 * WIDEST_TURNED_ROW;
}

double pool_search_cost(const Kernels *kernels, const Window *window, const Tensor *input) {
    if (tensor_count(input) == 0 || !type_in(input->type, TYPES_SINGLE_OR_HALF) ||
        window_plane_size(window, true) > MAX_SEARCHED_PLANE) {
        return INFINITY;
    }
    const WindowAxis *width = &window->axes[window->rank - 1];
    int64_t together = minimum((2 * kernels->lanes - 1) / width->stride + 1, width->output);
    together = transposes_planes(window, input->shape[1]) ? kernels->lanes : together;
    return TAP_COST * (double)window_tap_count(window) * (double)window_plane_size(window, false) /
           (double)minimum(together, kernels->lanes);
}

typedef struct TransposedScratch {
    int64_t indices[LARGEST_TURNED_PLANE * TURNED_PLANES];
    float inputs[LARGEST_TURNED_PLANE * TURNED_PLANES],
        maxima[LARGEST_TURNED_PLANE * TURNED_PLANES];
    PoolRow taps[LARGEST_TURNED_PLANE];
} TransposedScratch;

size_t pool_search_scratch_size(const Window *window) {
    int64_t rows = 1;
    for (int axis = 0; axis < window->rank - 1; axis++) {
        rows *= minimum(window->axes[axis].kernel, window->axes[axis].input);
    }
    return has_tiny_planes(window) ? sizeof(TransposedScratch) : rows * sizeof(PoolRow);
}

/* Lists the rows in the windows at `place`, from `axis` inwards. Returns the end of the list. */
static PoolRow *list_rows(const ArgmaxPooling *pooling, PoolRow *list, const int64_t *place,
                          int axis, PoolRow row) {
    const Window *window = pooling->pool->window;
    if (axis == pooling->listed_axes) {
        *list = (PoolRow){row.offset * pooling->row_length, row.index};
        return list + 1;
    }
    const WindowAxis *along = &window->axes[axis];
    Span taps = window_taps_inside(along, place[axis]);
    for (int64_t tap = taps.begin; tap < taps.end; tap++) {
        int64_t position = window_position(along, place[axis], tap);
        list = list_rows(pooling, list, place, axis + 1,
                         (PoolRow){row.offset * along->input + position,
                                   row.index + position * pooling->index_strides[axis]});
    }
    return list;
}

static void search_row(const ArgmaxPooling *pooling, PoolRow *rows, int64_t block, int64_t number) {
    const DirectPool *pool = pooling->pool;
    const Tensor *output = pool->output;
    int last = pool->window->rank - 1;
    const WindowAxis *width = &pool->window->axes[last];
    int64_t batch = block / pooling->blocks;
    int64_t channel = block % pooling->blocks * pooling->block;
    int64_t plane = batch * output->shape[1] + channel;
    int64_t target = batch * output->strides[0] + channel * output->strides[1];
    int64_t place[MAX_WINDOW_RANK];
    int64_t rest = number;
    for (int axis = last - 1; axis >= 0; axis--) {
        place[axis] = rest % output->shape[axis + 2];
        rest /= output->shape[axis + 2];
        target += place[axis] * output->strides[axis + 2];
    }
    pooling->call->runtime->kernels->pool->search(
        &(PoolSearch){.type = output->type,
                      .from = tensor_at(pool->input, plane * pooling->plane_size),
                      .to = tensor_at(output, target),
                      .indices = tensor_at(pool->indices,
                                           (plane * pooling->output_rows + number) * width->output),
                      .planes = {minimum(pooling->block, output->shape[1] - channel),
                                 output->strides[1], pooling->plane_size},
                      .indices_stride = pooling->output_rows * width->output,
                      .first_index = plane * pooling->plane_size,
                      .rows = rows,
                      .row_count = list_rows(pooling, rows, place, 0, (PoolRow){0}) - rows,
                      .size = width->input,
                      .columns = width->output,
                      .start = -width->pad_begin,
                      .stride = width->stride,
                      .dilation = width->dilation,
                      .extent = window_extent(width),
                      .index_stride = pooling->index_strides[last]});
}

static void search_rows(void *context, int64_t begin, int64_t end, int worker) {
    const ArgmaxPooling *pooling = context;
    for (int64_t item = begin; item < end; item++) {
        search_row(pooling, call_scratch(pooling->call, worker), item / pooling->output_rows,
                   item % pooling->output_rows);
    }
}

/* Copies between `count` planes of a tensor and scratch, where they lie side by side. */
static void transpose_planes(const ArgmaxPooling *pooling, const Tensor *tensor, int64_t block,
                             int64_t count, void *scratch, bool back) {
    int64_t batch = block / pooling->blocks;
    int64_t channel = block % pooling->blocks * pooling->block;
    Tensor sides[] = {*tensor, *tensor};
    sides[0].shape[0] = sides[1].shape[0] = 1;
    sides[0].shape[1] = TURNED_PLANES;
    tensor_set_layout(&sides[0], LAYOUT_CHANNELS_LAST);
    sides[0].shape[1] = sides[1].shape[1] = count;
    sides[0].data = scratch;
    sides[1].data = tensor_at(tensor, batch * tensor->strides[0] + channel * tensor->strides[1]);
    copy_tensor(pooling->call->runtime->kernels, NULL, &sides[back], &sides[!back]);
}

static void search_transposed(const ArgmaxPooling *pooling, TransposedScratch *scratch,
                              int64_t block) {
    const DirectPool *pool = pooling->pool;
    const Window *window = pool->window;
    int64_t channels = pool->output->shape[1];
    int64_t channel = block % pooling->blocks * pooling->block;
    int64_t count = minimum(pooling->block, channels - channel);
    transpose_planes(pooling, pool->input, block, count, scratch->inputs, false);
    PoolSearch search = {.type = pool->output->type,
                         .from = scratch->inputs,
                         .to = scratch->maxima,
                         .indices = scratch->indices,
                         .planes = {1},
                         .first_index =
                             (block / pooling->blocks * channels + channel) * pooling->plane_size,
                         .rows = scratch->taps,
                         .size = count,
                         .columns = count,
                         .stride = 1,
                         .dilation = 1,
                         .extent = 1,
                         .index_stride = pooling->plane_size};
    int64_t place[MAX_WINDOW_RANK] = {0};
    for (int64_t left = window_plane_size(window, false); left > 0; left--) {
        search.row_count =
            list_rows(pooling, scratch->taps, place, 0, (PoolRow){0}) - scratch->taps;
        pooling->call->runtime->kernels->pool->search(&search);
        search.to = (char *)search.to + TURNED_PLANES * type_size(search.type);
        search.indices += TURNED_PLANES;
        for (int axis = window->rank - 1; axis >= 0 && ++place[axis] == window->axes[axis].output;
             axis--) {
            place[axis] = 0;
        }
    }
    transpose_planes(pooling, pool->output, block, count, scratch->maxima, true);
    transpose_planes(pooling, pool->indices, block, count, scratch->indices, true);
}

static void search_transposed_blocks(void *context, int64_t begin, int64_t end, int worker) {
    const ArgmaxPooling *pooling = context;
    for (int64_t block = begin; block < end; block++) {
        search_transposed(pooling, call_scratch(pooling->call, worker), block);
    }
}

void pool_search(const Call *call, const DirectPool *pool) {
    const Tensor *output = pool->output;
    const Window *window = pool->window;
    bool transposes = transposes_planes(window, output->shape[1]);
    ArgmaxPooling pooling = {call, pool};
    for (int64_t step = 0, stride = 1; step < window->rank; step++) {
        int64_t axis = pool->column_major ? step : window->rank - 1 - step;
        pooling.index_strides[axis] = stride;
        stride *= window->axes[axis].input;
    }
    pooling.plane_size = window_plane_size(window, true);
    pooling.output_rows = tensor_count_between(output, 2, output->rank - 1);
    pooling.listed_axes = transposes ? window->rank : window->rank - 1;
    pooling.row_length = transposes ? TURNED_PLANES : window->axes[window->rank - 1].input;
    int64_t cached_floats = machine()->l2_bytes / 2 / (int64_t)sizeof(float);
    pooling.block =
        transposes ? TURNED_PLANES : clamp(cached_floats / pooling.plane_size, 1, BLOCK_PLANES);
    pooling.blocks = divide_up(output->shape[1], pooling.block);
    int64_t outputs =
        transposes ? window_plane_size(window, false) : output->shape[output->rank - 1];
    int64_t grain =
        parallel_grain(saturating_multiply(window_tap_count(window), pooling.block * outputs));
    call_parallel(call, output->shape[0] * pooling.blocks * (transposes ? 1 : pooling.output_rows),
                  grain, transposes ? search_transposed_blocks : search_rows, &pooling);
}
