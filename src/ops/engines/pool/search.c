/* Max-pooling with the positions of the maxima, in vectors. The rows that lie under one row of
 * outputs are listed once, and serve a block of planes. */
#include "ops/engines/pool/pool.h"

enum { BLOCK_PLANES = 16, BLOCK_ELEMENTS = 1 << 17 };

typedef struct Work {
    const Call *call;
    const DirectPool *pool;
    int64_t index_strides[MAX_WINDOW_RANK];
    int64_t plane_size, output_rows;
    int64_t block, blocks; /* planes that go together; and the blocks of one batch */
} Work;

bool pool_can_search(const Tensor *input) {
    return tensor_count(input) > 0 && type_in(input->type, TYPES_SINGLE_OR_HALF) &&
           tensor_count_between(input, 2, input->rank) <= MAX_SEARCHED_PLANE;
}

size_t pool_search_scratch_size(const Window *window) {
    int64_t rows = 1;
    for (int axis = 0; axis < window->rank - 1; axis++) {
        rows *= minimum(window->axes[axis].kernel, window->axes[axis].input);
    }
    return rows * sizeof(PoolRow);
}

/* Lists the rows in the windows at `place`, from `axis` inwards. Returns the end of the list. */
static PoolRow *list_rows(const Work *work, PoolRow *list, const int64_t *place, int axis,
                          PoolRow row) {
    const Window *window = work->pool->window;
    const WindowAxis *along = &window->axes[axis];
    if (axis == window->rank - 1) {
        *list = (PoolRow){row.offset * along->input, row.index};
        return list + 1;
    }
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

void pool_search(const Call *call, const DirectPool *pool) {
    const Tensor *output = pool->output;
    Work work = {call, pool};
    pool_index_strides(pool, work.index_strides);
    work.plane_size = tensor_count_between(pool->input, 2, output->rank);
    work.output_rows = tensor_count_between(output, 2, output->rank - 1);
    work.block = clamp(BLOCK_ELEMENTS / work.plane_size, 1, BLOCK_PLANES);
    work.blocks = divide_up(output->shape[1], work.block);
    int64_t cost = saturating_multiply(window_tap_count(pool->window),
                                       work.block * output->shape[output->rank - 1]);
    call_parallel(call, output->shape[0] * work.blocks * work.output_rows, parallel_grain(cost),
                  search_rows, &work);
}
