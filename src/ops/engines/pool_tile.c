/* Pools one tile after another: a pass for each axis, between two buffers in scratch. */
#include "ops/engines/pool_tile.h"

#include "ops/engines/copy.h"

/* Part of a tensor or of scratch. Each point has pool->inner adjacent elements. */
typedef struct Box {
    char *data;
    DataType type;
    int64_t sizes[POOL_AXES], strides[POOL_AXES];
} Box;

/* The fewest loops, innermost first, that lead through two boxes around a run of elements. */
typedef struct Nest {
    int64_t columns;
    PoolLoop loops[POOL_AXES];
} Nest;

static Nest nest_of(int64_t inner, const int64_t *sizes, const int64_t *to, const int64_t *from) {
    Nest nest = {inner, {{1}, {1}, {1}, {1}}};
    PoolLoop *last = NULL;
    for (int axis = POOL_WIDTH; axis >= 0; axis--) {
        if (sizes[axis] == 1) {
            continue;
        }
        if (!last && to[axis] == nest.columns && from[axis] == nest.columns) {
            nest.columns *= sizes[axis];
        } else if (last && to[axis] == last->count * last->to_stride &&
                   from[axis] == last->count * last->from_stride) {
            last->count *= sizes[axis];
        } else {
            last = last ? last + 1 : nest.loops;
            *last = (PoolLoop){sizes[axis], to[axis], from[axis]};
        }
    }
    return nest;
}

/* The offsets at the start of repetition `index` of the loops from `first` outwards. False once
 * they are done. */
static inline bool nest_offsets(const Nest *nest, int first, int64_t index, int64_t *to,
                                int64_t *from) {
    *to = *from = 0;
    for (int level = first; level < POOL_AXES && index > 0; level++) {
        const PoolLoop *loop = &nest->loops[level];
        int64_t rest = index < loop->count ? 0 : loop->count == 1 ? index : index / loop->count;
        *to += (index - rest * loop->count) * loop->to_stride;
        *from += (index - rest * loop->count) * loop->from_stride;
        index = rest;
    }
    return index == 0;
}

static int64_t box_points(const Box *box) {
    return box->sizes[0] * box->sizes[1] * box->sizes[2] * box->sizes[3];
}

static char *box_at(const Box *box, int64_t offset) {
    return box->data + offset * type_size(box->type);
}

static Box box_in_scratch(float *buffer, const int64_t *sizes, int64_t inner) {
    Box box = {(char *)buffer, ONNXRUN_FLOAT32};
    for (int axis = POOL_WIDTH; axis >= 0; axis--) {
        box.sizes[axis] = sizes[axis];
        box.strides[axis] = inner;
        inner *= sizes[axis];
    }
    return box;
}

static bool box_is_dense(const Box *box, int64_t inner) {
    Box dense = box_in_scratch(NULL, box->sizes, inner);
    return nest_of(inner, box->sizes, box->strides, dense.strides).loops[0].count == 1;
}

static void convert_box(const PoolJob *job, const Box *to, const Box *from) {
    Nest nest = nest_of(job->pool->inner, to->sizes, to->strides, from->strides);
    int64_t target = 0;
    int64_t source = 0;
    for (int64_t index = 0; nest_offsets(&nest, 0, index, &target, &source); index++) {
        convert_elements(job->kernels, box_at(to, target), to->type, box_at(from, source),
                         from->type, nest.columns);
    }
}

static void stage_box(const PoolJob *job, int64_t first_group, const Box *to, const Box *from) {
    int64_t sizes[POOL_AXES] = {1, to->sizes[1], to->sizes[2], to->sizes[3]};
    Nest nest = nest_of(job->pool->inner, sizes, to->strides, from->strides);
    for (int64_t group = 0; group < to->sizes[0]; group++) {
        int64_t target = 0;
        int64_t source = 0;
        for (int64_t index = 0; nest_offsets(&nest, 1, index, &target, &source); index++) {
            Samples samples = {box_at(from, group * from->strides[0] + source), from->type,
                               nest.loops[0].count, nest.columns, nest.loops[0].from_stride};
            job->stage(job->context, first_group + group,
                       (float *)to->data + group * to->strides[0] + target, nest.loops[0].to_stride,
                       &samples);
        }
    }
}

double pool_weight(PoolFunction function, const WindowAxis *axis, int64_t output) {
    if (function == POOL_MAX || function == POOL_SUM) {
        return 1;
    }
    Span taps = function == POOL_MEAN
                    ? window_taps_inside(axis, output)
                    : span_inside(output * axis->stride, axis->dilation, axis->kernel,
                                  axis->pad_begin + axis->input + axis->pad_end);
    return 1 / (double)(taps.end - taps.begin);
}

/* One pass over a tile. The window is in the tile's own coordinates. */
typedef struct Pass {
    const PoolJob *job;
    int axis;
    const WindowAxis *window;
    const Box *to, *from;
} Pass;

/* For `count` outputs from `first` on, which all have the same taps. */
static void fold_outputs(const Pass *pass, int64_t first, int64_t count) {
    const Pool *pool = pass->job->pool;
    const WindowAxis *window = pass->window;
    Span taps = window_taps_inside(window, first);
    int64_t step = pass->from->strides[pass->axis];
    int64_t start = taps.begin < taps.end ? window_position(window, first, taps.begin) : 0;
    Box from = *pass->from;
    from.sizes[pass->axis] = count;
    from.strides[pass->axis] = count > 1 ? step * window->stride : 0;
    Nest nest = nest_of(pool->inner, from.sizes, pass->to->strides, from.strides);
    PoolSweep sweep = {.sums = pool->function != POOL_MAX,
                       .type = from.type,
                       .outer = nest.loops[1],
                       .inner = nest.loops[0],
                       .columns = nest.columns,
                       .taps = taps.end - taps.begin,
                       .tap_stride = taps.end - taps.begin > 1 ? step * window->dilation : 0,
                       .weight = (float)pool_weight(pool->function, window, first)};
    int64_t target = 0;
    int64_t source = 0;
    for (int64_t index = 0; nest_offsets(&nest, 2, index, &target, &source); index++) {
        sweep.to = (float *)pass->to->data + first * pass->to->strides[pass->axis] + target;
        sweep.from = box_at(&from, start * step + source);
        pass->job->kernels->pool->fold(&sweep);
    }
}

static void fold_pass(const Pass *pass) {
    Span interior = window_interior(pass->window);
    for (int64_t output = 0, count = 0; output < pass->window->output; output += count) {
        count = output == interior.begin ? maximum(interior.end - output, 1) : 1;
        fold_outputs(pass, output, count);
    }
}

static void weigh_lanes(const Pool *pool, const WindowAxis *window, int64_t first, int64_t outputs,
                        PoolLanes *lanes) {
    int64_t lane = 0;
    for (int64_t output = 0; output < outputs; output++) {
        float weight = (float)pool_weight(pool->function, window, first + output);
        for (int64_t index = 0; index < pool->inner; index++) {
            lanes->weights[lane++] = weight;
        }
    }
    for (int64_t row_lanes = lane; lane < MAX_POOL_LANES; lane++) {
        lanes->weights[lane] = lanes->weights[lane - row_lanes];
    }
}

/* For `vectors` vectors in each row, from output `first` on, whose lanes all have the same taps. */
static void gather_outputs(const Pass *pass, int64_t first, int64_t vectors, PoolLanes *lanes) {
    const Pool *pool = pass->job->pool;
    const WindowAxis *window = pass->window;
    int64_t inner = pool->inner;
    int64_t outputs = minimum(pool->lane_outputs, window->output - first);
    /* The taps that any lane needs: those from the last lane's first to the first lane's last. */
    int64_t spread = (outputs - 1) * window->stride;
    Span taps = span_inside(window_position(window, first, 0) + spread, window->dilation,
                            window->kernel, window->input + spread);
    lanes->start = taps.begin < taps.end ? (int32_t)window_position(window, first, taps.begin) : 0;
    if (pool->function != POOL_MAX) {
        weigh_lanes(pool, window, first, outputs, lanes);
    }
    int64_t rows = box_points(pass->to) / window->output;
    PoolLoop along = {vectors, outputs * inner, outputs * window->stride * inner};
    for (int64_t row = 0; row < rows;) {
        int64_t together = minimum(pool->lane_rows, rows - row);
        PoolLoop down = {(rows - row) / together, together * window->output * inner,
                         together * window->input * inner};
        PoolSweep sweep = {.sums = pool->function != POOL_MAX,
                           .to = (float *)pass->to->data + (row * window->output + first) * inner,
                           .from = (float *)pass->from->data +
                                   (row * window->input + lanes->start) * inner,
                           .outer = vectors < down.count ? along : down,
                           .inner = vectors < down.count ? down : along,
                           .columns = together * outputs * inner,
                           .taps = taps.end - taps.begin,
                           .tap_stride = window->dilation * inner};
        pass->job->kernels->pool->gather(&sweep, lanes);
        row += down.count * together;
    }
}

/* Along the width, between dense boxes. */
static void gather_pass(const Pass *pass) {
    const Pool *pool = pass->job->pool;
    PoolLanes lanes = pool->lanes;
    lanes.dilation = (int32_t)pass->window->dilation;
    lanes.size = (int32_t)pass->window->input;
    Span interior = window_interior(pass->window);
    for (int64_t output = 0; output < pass->window->output;) {
        bool inside = output >= interior.begin && output + pool->lane_outputs <= interior.end;
        int64_t vectors = inside ? (interior.end - output) / pool->lane_outputs : 1;
        gather_outputs(pass, output, vectors, &lanes);
        output += vectors * pool->lane_outputs;
    }
}

typedef struct Tile {
    Box from, to;
    WindowAxis windows[POOL_AXES];
    int64_t first_group;
} Tile;

/* `place` is the tile's number along each axis. */
static void locate_tile(const PoolJob *job, int64_t batch, const int64_t *place, Tile *tile) {
    const Pool *pool = job->pool;
    int64_t source = batch * pool->from_batch_stride;
    int64_t target = batch * pool->to_batch_stride;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        const WindowAxis *whole = &pool->axes[axis];
        WindowAxis *part = &tile->windows[axis];
        int64_t first = place[axis] * pool->tile[axis];
        int64_t start = window_position(whole, first, 0);
        int64_t begin = clamp(start, 0, whole->input);
        *part = *whole;
        part->output = minimum(pool->tile[axis], whole->output - first);
        /* An axis that is not split keeps any unused end, so that its rows stay adjacent. */
        if (part->output < whole->output) {
            part->input = clamp(start + window_reach(whole, part->output), 0, whole->input) - begin;
            part->pad_begin = begin - start;
            part->pad_end = whole->pad_end + whole->input - begin - part->input;
        }
        tile->from.sizes[axis] = part->input;
        tile->from.strides[axis] = pool->from_strides[axis];
        tile->to.sizes[axis] = part->output;
        tile->to.strides[axis] = pool->to_strides[axis];
        source += begin * pool->from_strides[axis];
        target += first * pool->to_strides[axis];
    }
    tile->first_group = batch * pool->axes[0].output + place[0] * pool->tile[0];
    tile->from.type = tile->to.type = pool->type;
    tile->from.data = (char *)job->from + source * type_size(pool->type);
    tile->to.data = (char *)job->to + target * type_size(pool->type);
}

static void pool_tile(const PoolJob *job, const Tile *tile, float *const *buffers) {
    const Pool *pool = job->pool;
    Box from = tile->from;
    int next = 0;
    if (pool->stages || job->stage) {
        from = box_in_scratch(buffers[next++], from.sizes, pool->inner);
        if (job->stage && box_points(&from) > 0) {
            stage_box(job, tile->first_group, &from, &tile->from);
        } else if (box_points(&from) > 0) {
            convert_box(job, &from, &tile->from);
        }
    }
    int last = POOL_WIDTH;
    while (last > 0 && !pool_has_pass(&pool->axes[last])) {
        last--;
    }
    bool direct = last > 0 && pool->type == ONNXRUN_FLOAT32 &&
                  (!pool->gathers || box_is_dense(&tile->to, pool->inner));
    for (int axis = 1; axis <= last; axis++) {
        if (!pool_has_pass(&pool->axes[axis])) {
            continue;
        }
        int64_t sizes[POOL_AXES] = {from.sizes[0], from.sizes[1], from.sizes[2], from.sizes[3]};
        sizes[axis] = tile->to.sizes[axis];
        Box to = axis == last && direct ? tile->to
                                        : box_in_scratch(buffers[next++ % 2], sizes, pool->inner);
        Pass pass = {job, axis, &tile->windows[axis], &to, &from};
        if (axis == POOL_WIDTH && pool->gathers) {
            gather_pass(&pass);
        } else if (box_points(&to) > 0) {
            fold_pass(&pass);
        }
        from = to;
    }
    if (!direct) {
        convert_box(job, &tile->to, &from);
    }
}

void pool_run_tiles(const PoolJob *job, int64_t begin, int64_t end, void *scratch) {
    const Pool *pool = job->pool;
    float *first = (float *)scratch + POOL_MARGIN;
    float *buffers[] = {first, first + pool->buffer_floats + POOL_MARGIN};
    for (int64_t number = begin; number < end; number++) {
        int64_t place[POOL_AXES];
        int64_t rest = number;
        for (int axis = POOL_WIDTH; axis >= 0; axis--) {
            place[axis] = rest % pool->tile_counts[axis];
            rest /= pool->tile_counts[axis];
        }
        Tile tile;
        locate_tile(job, rest, place, &tile);
        pool_tile(job, &tile, buffers);
    }
}

typedef struct Work {
    const Call *call;
    PoolJob job;
} Work;

static void pool_range(void *context, int64_t begin, int64_t end, int worker) {
    const Work *work = context;
    pool_run_tiles(&work->job, begin, end, call_scratch(work->call, worker));
}

void pool_run(const Call *call, const Pool *pool, const void *from, void *to) {
    Work work = {call, {pool, call->runtime->kernels, from, to}};
    call_parallel(call, pool->tile_count, parallel_grain(pool->buffer_floats / 2), pool_range,
                  &work);
}
