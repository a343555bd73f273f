/* Pooling window by window, for what separable passes in float32 cannot give: the positions of the
 * maxima, float64, and more than three spatial axes. */
#include "ops/engines/copy.h"
#include "ops/engines/pool.h"

typedef struct Work {
    const Call *call;
    const DirectPool *pool;
    int64_t index_strides[MAX_WINDOW_RANK];
} Work;

/* One row of outputs while the rows of its windows go by. */
typedef struct Row {
    double *inputs, *results;
    int64_t *positions;
} Row;

size_t pool_directly_scratch_size(const Window *window) {
    const WindowAxis *width = &window->axes[window->rank - 1];
    return (width->input + 2 * width->output) * sizeof(double);
}

/* Element k of the row of inputs has the index first_index + k * index_stride. */
static void absorb_row(const DirectPool *pool, const Row *row, int64_t first_index,
                       int64_t index_stride) {
    const WindowAxis width = pool->window->axes[pool->window->rank - 1];
    for (int64_t output = 0; output < width.output; output++) {
        Span taps = window_taps_inside(&width, output);
        double result = row->results[output];
        int64_t found = row->positions[output];
        for (int64_t tap = taps.begin; tap < taps.end; tap++) {
            int64_t position = window_position(&width, output, tap);
            double value = row->inputs[position];
            if (pool->function != POOL_MAX) {
                result += value;
                continue;
            }
            /* Masks rather than branches, which random data would defeat. */
            int64_t better = -(int64_t)((found < 0) | (!(value <= result) & !isnan(result)));
            found ^= (found ^ (first_index + position * index_stride)) & better;
            result = isnan(value) ? value : value > result ? value : result;
        }
        row->results[output] = result;
        row->positions[output] = found;
    }
}

/* Visits the rows of one plane that lie in the windows at `place`, from `axis` inwards. */
static void absorb_rows(const Work *work, const Row *row, const int64_t *place, int axis,
                        int64_t offset, int64_t index) {
    const DirectPool *pool = work->pool;
    const WindowAxis *along = &pool->window->axes[axis];
    if (axis == pool->window->rank - 1) {
        convert_elements(work->call->runtime->kernels, row->inputs, ONNXRUN_FLOAT64,
                         tensor_at(pool->input, offset * along->input), pool->input->type,
                         along->input);
        absorb_row(pool, row, index, work->index_strides[axis]);
        return;
    }
    Span taps = window_taps_inside(along, place[axis]);
    for (int64_t tap = taps.begin; tap < taps.end; tap++) {
        int64_t position = window_position(along, place[axis], tap);
        absorb_rows(work, row, place, axis + 1, offset * along->input + position,
                    index + position * work->index_strides[axis]);
    }
}

static void pool_row(const Work *work, Row row, int64_t number) {
    const DirectPool *pool = work->pool;
    const Tensor *output = pool->output;
    const WindowAxis *width = &pool->window->axes[pool->window->rank - 1];
    int64_t place[MAX_WINDOW_RANK];
    int64_t plane = number;
    int64_t target = 0;
    double weight = 1;
    for (int axis = pool->window->rank - 2; axis >= 0; axis--) {
        place[axis] = plane % output->shape[axis + 2];
        plane /= output->shape[axis + 2];
        target += place[axis] * output->strides[axis + 2];
        weight *= pool_weight(pool->function, &pool->window->axes[axis], place[axis]);
    }
    target += plane / output->shape[1] * output->strides[0];
    target += plane % output->shape[1] * output->strides[1];
    if (pool->indices) {
        row.positions = tensor_at(pool->indices, number * width->output);
    }
    for (int64_t index = 0; index < width->output; index++) {
        row.results[index] = pool->function == POOL_MAX ? -INFINITY : 0;
        row.positions[index] = -1;
    }
    absorb_rows(work, &row, place, 0, plane,
                plane * tensor_count_between(pool->input, 2, pool->input->rank));
    for (int64_t index = 0; pool->function != POOL_MAX && index < width->output; index++) {
        row.results[index] *= weight * pool_weight(pool->function, width, index);
    }
    convert_elements(work->call->runtime->kernels, tensor_at(output, target), output->type,
                     row.results, ONNXRUN_FLOAT64, width->output);
}

static void pool_rows(void *context, int64_t begin, int64_t end, int worker) {
    const Work *work = context;
    const WindowAxis *width = &work->pool->window->axes[work->pool->window->rank - 1];
    double *scratch = call_scratch(work->call, worker);
    Row row = {scratch, scratch + width->input,
               (int64_t *)(scratch + width->input + width->output)};
    for (int64_t number = begin; number < end; number++) {
        pool_row(work, row, number);
    }
}

void pool_directly(const Call *call, const DirectPool *pool) {
    const Window *window = pool->window;
    Work work = {call, pool};
    int64_t stride = 1;
    for (int step = 0; step < window->rank; step++) {
        int axis = pool->column_major ? step : window->rank - 1 - step;
        work.index_strides[axis] = stride;
        stride *= window->axes[axis].input;
    }
    int64_t cost =
        saturating_multiply(window_tap_count(window), window->axes[window->rank - 1].output);
    call_parallel(call, tensor_count_between(pool->output, 0, pool->output->rank - 1),
                  parallel_grain(cost), pool_rows, &work);
}
