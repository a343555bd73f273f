/* Pooling window by window, for what vectors of float32 cannot give: float64, integers, more than
 * three spatial axes, and the positions of the maxima in huge planes. */
#include "engines/copy/copy.h"
#include "engines/pool/pool.h"

typedef struct DirectPooling {
    const Call *call;
    const DirectPool *pool;
    int64_t index_strides[MAX_WINDOW_RANK];
} DirectPooling;

/* One row of outputs while the rows of its windows go by. */
typedef struct Row {
    double *inputs, *results;
    int64_t *positions;
    Span *taps; /* where each window lies in a row of inputs, without its padding */
} Row;

size_t pool_directly_scratch_size(const Window *window) {
    const WindowAxis *width = &window->axes[window->rank - 1];
    return (width->input + 2 * width->output) * sizeof(double) + width->output * sizeof(Span);
}

/* A row of inputs, of float32 or of float64. Element k has the index first_index + k *
 * index_stride. */
typedef struct Line {
    const void *inputs;
    int64_t first_index, index_stride, dilation;
} Line;

static inline double line_at(const Line *line, bool single, int64_t position) {
    return single ? ((const float *)line->inputs)[position]
                  : ((const double *)line->inputs)[position];
}

/* The choices are written as masks, since random data would defeat a branch. */
static inline void find_maximum(const Line *line, bool single, Span taps, double *result,
                                int64_t *index) {
    double best = *result;
    int64_t found = *index < 0 ? taps.begin : -1;
    for (int64_t position = taps.begin; position < taps.end; position += line->dilation) {
        double value = line_at(line, single, position);
        if (__builtin_expect(isunordered(value, best), 0)) {
            found = isnan(best) ? found : position;
            best = isnan(best) ? best : value;
        }
        found ^= (found ^ position) & -(int64_t)(value > best);
        best = value > best ? value : best;
    }
    *result = best;
    *index ^= (*index ^ (line->first_index + found * line->index_stride)) & ~(found >> 63);
}

static inline __attribute__((always_inline)) void absorb_row(const DirectPooling *pooling, Row row,
                                                             Line line, bool single) {
    const WindowAxis *width = &pooling->pool->window->axes[pooling->pool->window->rank - 1];
    bool sums = pooling->pool->function != POOL_MAX;
    for (int64_t output = 0, count = width->output; output < count; output++) {
        Span taps = row.taps[output];
        for (int64_t position = taps.begin; sums && position < taps.end;
             position += line.dilation) {
            row.results[output] += line_at(&line, single, position);
        }
        if (!sums && taps.begin < taps.end) {
            find_maximum(&line, single, taps, &row.results[output], &row.positions[output]);
        }
    }
}

/* Visits the rows of one plane that lie in the windows at `place`, from `axis` inwards. */
static void absorb_rows(const DirectPooling *pooling, const Row *row, const int64_t *place,
                        int axis, int64_t offset, int64_t index) {
    const DirectPool *pool = pooling->pool;
    const WindowAxis *along = &pool->window->axes[axis];
    if (axis == pool->window->rank - 1) {
        Line line = {tensor_at(pool->input, offset * along->input), index,
                     pooling->index_strides[axis], along->dilation};
        if (pool->input->type == ONNXRUN_FLOAT32) {
            absorb_row(pooling, *row, line, true);
            return;
        }
        convert_elements(pooling->call->runtime->kernels, row->inputs, ONNXRUN_FLOAT64, line.inputs,
                         pool->input->type, along->input);
        line.inputs = row->inputs;
        absorb_row(pooling, *row, line, false);
        return;
    }
    Span taps = window_taps_inside(along, place[axis]);
    for (int64_t tap = taps.begin; tap < taps.end; tap++) {
        int64_t position = window_position(along, place[axis], tap);
        absorb_rows(pooling, row, place, axis + 1, offset * along->input + position,
                    index + position * pooling->index_strides[axis]);
    }
}

static void pool_row(const DirectPooling *pooling, Row row, int64_t number) {
    const DirectPool *pool = pooling->pool;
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
    absorb_rows(pooling, &row, place, 0, plane,
                plane * tensor_count_between(pool->input, 2, pool->input->rank));
    for (int64_t index = 0; pool->function != POOL_MAX && index < width->output; index++) {
        row.results[index] *= weight * pool_weight(pool->function, width, index);
    }
    convert_elements(pooling->call->runtime->kernels, tensor_at(output, target), output->type,
                     row.results, ONNXRUN_FLOAT64, width->output);
}

static void pool_rows(void *context, int64_t begin, int64_t end, int worker) {
    const DirectPooling *pooling = context;
    const WindowAxis *width = &pooling->pool->window->axes[pooling->pool->window->rank - 1];
    double *scratch = call_scratch(pooling->call, worker);
    Row row = {scratch, scratch + width->input,
               (int64_t *)(scratch + width->input + width->output)};
    row.taps = (Span *)(row.positions + width->output);
    for (int64_t output = 0; output < width->output; output++) {
        Span taps = window_taps_inside(width, output);
        row.taps[output] = (Span){window_position(width, output, taps.begin),
                                  window_position(width, output, taps.end)};
    }
    for (int64_t number = begin; number < end; number++) {
        pool_row(pooling, row, number);
    }
}

void pool_index_strides(const DirectPool *pool, int64_t *strides) {
    const Window *window = pool->window;
    int64_t stride = 1;
    for (int step = 0; step < window->rank; step++) {
        int axis = pool->column_major ? step : window->rank - 1 - step;
        strides[axis] = stride;
        stride *= window->axes[axis].input;
    }
}

void pool_directly(const Call *call, const DirectPool *pool) {
    const Window *window = pool->window;
    DirectPooling pooling = {call, pool};
    pool_index_strides(pool, pooling.index_strides);
    int64_t cost =
        saturating_multiply(window_tap_count(window), window->axes[window->rank - 1].output);
    call_parallel(call, tensor_count_between(pool->output, 0, pool->output->rank - 1),
                  parallel_grain(cost), pool_rows, &pooling);
}
