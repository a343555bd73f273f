/* Max-pooling with the positions of the maxima, in vectors. The rows that lie under one row of
 * outputs are listed once, and serve a block of planes. Tiny planes are turned side by side
 * instead, so that each has a lane, and every tap is a row. */
#include "base/machine.h"
#include "engines/copy/copy.h"
#include "engines/pool/pool.h"

enum { BLOCK_PLANES = 16 };
enum { TURNED_PLANES = 64, LARGEST_TURNED_PLANE = 256, WIDEST_TURNED_ROW = 8 };

typedef struct Work {
    const Call *call;
    const DirectPool *pool;
    int64_t index_strides[MAX_WINDOW_RANK];
    int64_t plane_size, output_rows;
    int listed_axes; /* those that lead to a row */
    int64_t row_length;
    int64_t block, blocks; /* planes that go together; and the blocks of one batch */
} Work;

bool pool_can_search(const Tensor *input) {
    return tensor_count(input) > 0 && type_in(input->type, TYPES_SINGLE_OR_HALF) &&
           tensor_count_between(input, 2, input->rank) <= MAX_SEARCHED_PLANE;
}

static int64_t count_elements(const Window *window, bool of_input) {
    int64_t count = 1;
    for (int axis = 0; axis < window->rank; axis++) {
        count *= of_input ? window->axes[axis].input : window->axes[axis].output;
    }
    return count;
}

static bool has_tiny_planes(const Window *window) {
    return window->axes[window->rank - 1].output <= WIDEST_TURNED_ROW &&
           maximum(count_elements(window, true), count_elements(window, false)) <=
               LARGEST_TURNED_PLANE;
}

typedef struct TurnedScratch {
    int64_t indices[LARGEST_TURNED_PLANE * TURNED_PLANES];
    float inputs[LARGEST_TURNED_PLANE * TURNED_PLANES],
        maxima[LARGEST_TURNED_PLANE * TURNED_PLANES];
    PoolRow taps[LARGEST_TURNED_PLANE];
} TurnedScratch;

size_t pool_search_scratch_size(const Window *window) {
    int64_t rows = 1;
    for (int axis = 0; axis < window->rank - 1; axis++) {
        rows *= minimum(window->axes[axis].kernel, window->axes[axis].input);
    }
    return has_tiny_planes(window) ? sizeof(TurnedScratch) : rows * sizeof(PoolRow);
}

/* Lists the rows in the windows at `place`, from `axis` inwards. Returns the end of the list. */
static PoolRow *list_rows(const Work *work, PoolRow *list, const int64_t *place, int axis,
                          PoolRow row) {
    const Window *window = work->pool->window;
    if (axis == work->listed_axes) {
        *list = (PoolRow){row.offset * work->row_length, row.index};
        return list + 1;
    }
    const WindowAxis *along = &window->axes[axis];
    Span taps = window_taps_inside(along, place[axis]);
    for (int64_t tap = taps.begin; tap < taps.end; tap++) {
        int64_t position = window_position(along, place[axis], tap);
        list = list_rows(work, list, place, axis + 1,
                         (PoolRow){row.offset * along->input + position,
                                   row.index + position * work->index_strides[axis]});
    }
    return list;
}

static void search_row(const Work *work, PoolRow *rows, int64_t block, int64_t number) {
    const DirectPool *pool = work->pool;
    const Tensor *output = pool->output;
    int last = pool->window->rank - 1;
    const WindowAxis *width = &pool->window->axes[last];
    int64_t batch = block / work->blocks;
    int64_t channel = block % work->blocks * work->block;
    int64_t plane = batch * output->shape[1] + channel;
    int64_t target = batch * output->strides[0] + channel * output->strides[1];
    int64_t place[MAX_WINDOW_RANK];
    int64_t rest = number;
    for (int axis = last - 1; axis >= 0; axis--) {
        place[axis] = rest % output->shape[axis + 2];
        rest /= output->shape[axis + 2];
        target += place[axis] * output->strides[axis + 2];
    }
    work->call->runtime->kernels->pool->search(&(PoolSearch){
        .type = output->type,
        .from = tensor_at(pool->input, plane * work->plane_size),
        .to = tensor_at(output, target),
        .indices = tensor_at(pool->indices, (plane * work->output_rows + number) * width->output),
        .planes = {minimum(work->block, output->shape[1] - channel), output->strides[1],
                   work->plane_size},
        .indices_stride = work->output_rows * width->output,
        .first_index = plane * work->plane_size,
        .rows = rows,
        .row_count = list_rows(work, rows, place, 0, (PoolRow){0}) - rows,
        .size = width->input,
        .columns = width->output,
        .start = -width->pad_begin,
        .stride = width->stride,
        .dilation = width->dilation,
        .extent = window_extent(width),
        .index_stride = work->index_strides[last]});
}

static void search_rows(void *context, int64_t begin, int64_t end, int worker) {
    const Work *work = context;
    for (int64_t item = begin; item < end; item++) {
        search_row(work, call_scratch(work->call, worker), item / work->output_rows,
                   item % work->output_rows);
    }
}

/* Copies between `count` planes of a tensor and scratch, where they lie side by side. */
static void turn_planes(const Work *work, const Tensor *tensor, int64_t block, int64_t count,
                        void *scratch, bool back) {
    int64_t batch = block / work->blocks;
    int64_t channel = block % work->blocks * work->block;
    Tensor sides[] = {*tensor, *tensor};
    sides[0].shape[0] = sides[1].shape[0] = 1;
    sides[0].shape[1] = TURNED_PLANES;
    tensor_set_layout(&sides[0], LAYOUT_CHANNELS_LAST);
    sides[0].shape[1] = sides[1].shape[1] = count;
    sides[0].data = scratch;
    sides[1].data = tensor_at(tensor, batch * tensor->strides[0] + channel * tensor->strides[1]);
    copy_tensor(work->call->runtime->kernels, NULL, &sides[back], &sides[!back]);
}

static void search_turned(const Work *work, TurnedScratch *scratch, int64_t block) {
    const DirectPool *pool = work->pool;
    const Window *window = pool->window;
    int64_t channels = pool->output->shape[1];
    int64_t channel = block % work->blocks * work->block;
    int64_t count = minimum(work->block, channels - channel);
    turn_planes(work, pool->input, block, count, scratch->inputs, false);
    PoolSearch search = {.type = pool->output->type,
                         .from = scratch->inputs,
                         .to = scratch->maxima,
                         .indices = scratch->indices,
                         .planes = {1},
                         .first_index =
                             (block / work->blocks * channels + channel) * work->plane_size,
                         .rows = scratch->taps,
                         .size = count,
                         .columns = count,
                         .stride = 1,
                         .dilation = 1,
                         .extent = 1,
                         .index_stride = work->plane_size};
    int64_t place[MAX_WINDOW_RANK] = {0};
    for (int64_t left = count_elements(window, false); left > 0; left--) {
        search.row_count = list_rows(work, scratch->taps, place, 0, (PoolRow){0}) - scratch->taps;
        work->call->runtime->kernels->pool->search(&search);
        search.to = (char *)search.to + TURNED_PLANES * type_size(search.type);
        search.indices += TURNED_PLANES;
        for (int axis = window->rank - 1; axis >= 0 && ++place[axis] == window->axes[axis].output;
             axis--) {
            place[axis] = 0;
        }
    }
    turn_planes(work, pool->output, block, count, scratch->maxima, true);
    turn_planes(work, pool->indices, block, count, scratch->indices, true);
}

static void search_turned_blocks(void *context, int64_t begin, int64_t end, int worker) {
    const Work *work = context;
    for (int64_t block = begin; block < end; block++) {
        search_turned(work, call_scratch(work->call, worker), block);
    }
}

void pool_search(const Call *call, const DirectPool *pool) {
    const Tensor *output = pool->output;
    const Window *window = pool->window;
    bool turns = has_tiny_planes(window) && output->shape[1] >= 2 * WIDEST_TURNED_ROW;
    Work work = {call, pool};
    pool_index_strides(pool, work.index_strides);
    work.plane_size = count_elements(window, true);
    work.output_rows = tensor_count_between(output, 2, output->rank - 1);
    work.listed_axes = turns ? window->rank : window->rank - 1;
    work.row_length = turns ? TURNED_PLANES : window->axes[window->rank - 1].input;
    int64_t cached_floats = machine()->l2_bytes / 2 / (int64_t)sizeof(float);
    work.block = turns ? TURNED_PLANES : clamp(cached_floats / work.plane_size, 1, BLOCK_PLANES);
    work.blocks = divide_up(output->shape[1], work.block);
    int64_t outputs = turns ? count_elements(window, false) : output->shape[output->rank - 1];
    int64_t grain =
        parallel_grain(saturating_multiply(window_tap_count(window), work.block * outputs));
    call_parallel(call, output->shape[0] * work.blocks * (turns ? 1 : work.output_rows), grain,
                  turns ? search_turned_blocks : search_rows, &work);
}
