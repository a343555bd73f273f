/* Pools one tile after another: in up to three passes, through two buffers in scratch. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/pool/pool.h"
#include "kernels/copy/copy.h"

/* A strided 4-D view of a tensor or of scratch. Each point has `inner` adjacent elements. */
typedef struct View {
    char *data;
    DataType type;
    int64_t inner;
    int64_t sizes[POOL_AXES], strides[POOL_AXES];
} View;

/* The fewest loops, innermost first, that lead through two views around a run of elements. */
typedef struct LoopNest {
    int64_t columns;
    PoolLoop loops[POOL_AXES];
} LoopNest;

static LoopNest merge_loops(int64_t inner, const int64_t *sizes, const int64_t *to,
                            const int64_t *from) {
    LoopNest nest = {inner, {{1}, {1}, {1}, {1}}};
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
static inline bool nest_offsets(const LoopNest *nest, int first, int64_t index, int64_t *to,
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

static int64_t view_points(const View *view) {
    return view->sizes[0] * view->sizes[1] * view->sizes[2] * view->sizes[3];
}

static char *view_at(const View *view, int64_t offset) {
    return view->data + offset * type_size(view->type);
}

static View view_in_scratch(float *buffer, const int64_t *sizes, int64_t inner) {
    View view = {(char *)buffer, ONNXRUN_FLOAT32, inner};
    for (int axis = POOL_WIDTH; axis >= 0; axis--) {
        view.sizes[axis] = sizes[axis];
        view.strides[axis] = inner;
        inner *= sizes[axis];
    }
    return view;
}

static void convert_view(const PoolJob *job, const View *to, const View *from) {
    LoopNest nest = merge_loops(to->inner, to->sizes, to->strides, from->strides);
    int64_t target = 0;
    int64_t source = 0;
    for (int64_t index = 0; nest_offsets(&nest, 0, index, &target, &source); index++) {
        convert_elements(job->kernels, view_at(to, target), to->type, view_at(from, source),
                         from->type, nest.columns);
    }
}

static void stage_view(const PoolJob *job, int64_t first_group, const View *to, const View *from) {
    int64_t sizes[POOL_AXES] = {1, to->sizes[1], to->sizes[2], to->sizes[3]};
    LoopNest nest = merge_loops(to->inner, sizes, to->strides, from->strides);
    for (int64_t group = 0; group < to->sizes[0]; group++) {
        int64_t target = 0;
        int64_t source = 0;
        for (int64_t index = 0; nest_offsets(&nest, 1, index, &target, &source); index++) {
            Samples samples = {view_at(from, group * from->strides[0] + source), from->type,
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

/* One pass over a tile, along some neighbouring axes. Windows are in the tile's own coordinates. */
typedef struct Pass {
    const PoolJob *job;
    const WindowAxis *windows;
    int last_axis;
    View to, from;
    const void *from_end;
    int64_t prefetch_bytes;
    int64_t *offsets;
} Pass;

/* A block of a pass's outputs that all have the same taps. */
typedef struct Segment {
    int64_t to, from;
    int64_t sizes[POOL_AXES], from_strides[POOL_AXES];
    int64_t taps[POOL_AXES], tap_strides[POOL_AXES];
    double weight;
    bool halves; /* the results along the width are every other one of a stride of 1 */
} Segment;

static int64_t list_taps(const Segment *segment, int64_t *offsets) {
    int64_t count = 0;
    for (int64_t depth = 0; depth < segment->taps[1]; depth++) {
        for (int64_t height = 0; height < segment->taps[2]; height++) {
            int64_t row = depth * segment->tap_strides[1] + height * segment->tap_strides[2];
            for (int64_t width = 0; width < segment->taps[3]; width++) {
                offsets[count++] = row + width * segment->tap_strides[3];
            }
        }
    }
    return count;
}

static PoolLanes lanes_of(const Pass *pass) {
    const Pool *pool = pass->job->pool;
    const WindowAxis *width = &pass->windows[POOL_WIDTH];
    PoolLanes lanes = pool->lanes;
    lanes.start = (int32_t)(-width->pad_begin * pool->inner);
    lanes.size = lanes.counted_size = (int32_t)(width->input * pool->inner);
    if (pool->function == POOL_MEAN_WITH_PADS) {
        lanes.counted_start = lanes.start;
        int64_t padded = width->pad_begin + width->input + width->pad_end;
        lanes.counted_size =
            (int32_t)(minimum(padded, window_reach(width, width->output)) * pool->inner);
    }
    lanes.end = pass->from_end;
    return lanes;
}

/* With `lanes`, the kernel takes care of the width. */
static void sweep_segment(const Pass *pass, const Segment *segment, const PoolLanes *lanes) {
    const Pool *pool = pass->job->pool;
    const PoolKernels *kernels = pass->job->kernels->pool;
    const int64_t never_merged = -1;
    LoopNest nest = merge_loops(lanes ? never_merged : pass->to.inner, segment->sizes,
                                pass->to.strides, segment->from_strides);
    PoolSweep sweep = {.sums = pool->function != POOL_MAX,
                       .type = pass->from.type,
                       .outer = nest.loops[1],
                       .inner = nest.loops[0],
                       .columns = lanes ? pass->to.sizes[POOL_WIDTH] * pool->inner : nest.columns,
                       .taps = list_taps(segment, pass->offsets),
                       .offsets = pass->offsets,
                       .weight = (float)segment->weight,
                       .prefetch_bytes = pass->prefetch_bytes};
    int64_t target = 0;
    int64_t source = 0;
    for (int64_t index = 0; nest_offsets(&nest, 2, index, &target, &source); index++) {
        sweep.to = (float *)pass->to.data + segment->to + target;
        sweep.from = view_at(&pass->from, segment->from + source);
        if (segment->halves) {
            kernels->fold_halving(&sweep);
        } else if (lanes && sweep.taps > 0) {
            kernels->gather(&sweep, lanes);
        } else {
            kernels->fold(&sweep);
        }
    }
}

/* Splits a segment along `axis` and those after it: into the interior, and each other output. */
static void split_segment(const Pass *pass, int axis, Segment *segment) {
    const Pool *pool = pass->job->pool;
    if (axis > pass->last_axis) {
        sweep_segment(pass, segment, NULL);
        return;
    }
    if (axis == POOL_WIDTH && pool->lanes.sources && pass->windows[axis].input > 0) {
        PoolLanes lanes = lanes_of(pass);
        segment->sizes[axis] = 1;
        sweep_segment(pass, segment, &lanes);
        return;
    }
    const WindowAxis *window = &pass->windows[axis];
    int64_t step = pass->from.strides[axis];
    int64_t to = segment->to;
    int64_t from = segment->from;
    double weight = segment->weight;
    Span interior = window_interior(window);
    for (int64_t output = 0, count = 0; output < window->output; output += count) {
        count = output == interior.begin ? maximum(interior.end - output, 1) : 1;
        Span taps = window_taps_inside(window, output);
        segment->sizes[axis] = count;
        segment->halves = axis == POOL_WIDTH && pool->pads_rows && window->stride == 2;
        segment->from_strides[axis] = segment->halves ? step
                                      : count > 1     ? step * window->stride
                                                      : 0;
        segment->taps[axis] = taps.end - taps.begin;
        segment->tap_strides[axis] = segment->taps[axis] > 1 ? step * window->dilation : 0;
        segment->to = to + output * pass->to.strides[axis];
        segment->from = from;
        segment->from +=
            segment->taps[axis] ? window_position(window, output, taps.begin) * step : 0;
        segment->weight = weight * pool_weight(pool->function, window, output);
        split_segment(pass, axis + 1, segment);
    }
}

static void run_pass(const Pass *pass, int first_axis) {
    Segment segment = {.taps = {1, 1, 1, 1}, .weight = 1};
    memcpy(segment.sizes, pass->to.sizes, sizeof segment.sizes);
    memcpy(segment.from_strides, pass->from.strides, sizeof segment.from_strides);
    if (view_points(&pass->to) > 0) {
        split_segment(pass, first_axis, &segment);
    }
}

typedef struct Tile {
    View from, to;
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
    tile->from.inner = tile->to.inner = pool->inner;
    tile->from.type = tile->to.type = pool->type;
    tile->from.data = (char *)job->from + source * type_size(pool->type);
    tile->to.data = (char *)job->to + target * type_size(pool->type);
}

/* Copies between a view of whole planes and one that has those planes side by side. */
static void transpose_view(const PoolJob *job, const View *planes, const View *transposed,
                           bool back) {
    MapPlane sides[] = {{transposed->data, transposed->inner, 1},
                        {planes->data, 1, planes->strides[0]}};
    job->kernels->copy->plane(&sides[back], &sides[!back], view_points(transposed),
                              transposed->inner, type_size(transposed->type));
}

/* The two buffers in scratch, which take turns. */
typedef struct Buffers {
    float *both[2];
    int used;
} Buffers;

static View next_view(Buffers *buffers, const int64_t *sizes, int64_t inner) {
    return view_in_scratch(buffers->both[buffers->used++ % 2], sizes, inner);
}

/* A view for rows that have room for their padding, which this fills in. */
static View padded_view(Buffers *buffers, const int64_t *sizes, const WindowAxis *width) {
    const int64_t end = width->pad_begin + sizes[POOL_WIDTH];
    const int64_t length = maximum(window_reach(width, width->output), end) + 1;
    View view = next_view(buffers, (int64_t[]){sizes[0], sizes[1], sizes[2], length}, 1);
    float *rows = (float *)view.data;
    const int64_t count = view_points(&view);
    for (int64_t column = 0; column < length; column++) {
        column = column == width->pad_begin ? end : column;
        for (int64_t at = column; at < count; at += length) {
            rows[at] = -INFINITY;
        }
    }
    view.data = view_at(&view, width->pad_begin);
    view.sizes[POOL_WIDTH] = sizes[POOL_WIDTH];
    return view;
}

/* Makes the padding of such rows part of what the last pass reads. */
static void include_padding(View *view, WindowAxis *width) {
    view->data = view_at(view, -width->pad_begin);
    view->sizes[POOL_WIDTH] = width->input = view->strides[POOL_WIDTH - 1];
    width->pad_begin = width->pad_end = 0;
}

/* What the first pass reads. */
static View load_tile(const PoolJob *job, const Tile *tile, Buffers *buffers) {
    View view = tile->from;
    if (job->stage || !type_in(view.type, TYPES_SINGLE_OR_HALF)) {
        view = next_view(buffers, view.sizes, view.inner);
        if (view_points(&view) > 0) {
            job->stage ? stage_view(job, tile->first_group, &view, &tile->from)
                       : convert_view(job, &view, &tile->from);
        }
    }
    if (!job->pool->transposed_planes) {
        return view;
    }
    const int64_t plane[POOL_AXES] = {1, view.sizes[1], view.sizes[2], view.sizes[3]};
    View transposed = next_view(buffers, plane, view.sizes[0]);
    transposed.type = view.type;
    transpose_view(job, &view, &transposed, false);
    return transposed;
}

/* For results that the last pass has left in scratch. */
static void store_tile(const PoolJob *job, const Tile *tile, Buffers *buffers, View results) {
    bool converts = tile->to.type != ONNXRUN_FLOAT32;
    if (job->pool->transposed_planes) {
        View planes = converts ? next_view(buffers, tile->to.sizes, 1) : tile->to;
        transpose_view(job, &planes, &results, true);
        results = planes;
    }
    if (converts) {
        convert_view(job, &tile->to, &results);
    }
}

static void pool_tile(const PoolJob *job, Tile *tile, float *scratch) {
    const Pool *pool = job->pool;
    Buffers buffers = {{scratch, scratch + pool->buffer_floats}};
    Pass pass = {.job = job,
                 .windows = tile->windows,
                 .from = load_tile(job, tile, &buffers),
                 .from_end = (const char *)job->from + pool->from_end * type_size(pool->type),
                 .prefetch_bytes = pool->prefetch_bytes,
                 .offsets = (int64_t *)(scratch + 2 * pool->buffer_floats)};
    bool ends_in_place = pool->type == ONNXRUN_FLOAT32 && !pool->transposed_planes;
    int64_t sizes[POOL_AXES];
    memcpy(sizes, pass.from.sizes, sizeof sizes);
    for (int first = 1, axis = 1; axis < POOL_AXES; axis++) {
        sizes[axis] = tile->to.sizes[axis];
        if (!(pool->pass_ends >> axis & 1)) {
            continue;
        }
        pass.from_end = buffers.used ? pass.offsets : pass.from_end;
        pass.prefetch_bytes = buffers.used ? 0 : pass.prefetch_bytes;
        pass.last_axis = axis;
        bool pads = pool->pads_rows && axis == POOL_WIDTH - 1;
        pass.to = axis == POOL_WIDTH && ends_in_place ? tile->to
                  : pads ? padded_view(&buffers, sizes, &tile->windows[POOL_WIDTH])
                         : next_view(&buffers, sizes, pass.from.inner);
        run_pass(&pass, first);
        pass.from = pass.to;
        if (pads) {
            include_padding(&pass.from, &tile->windows[POOL_WIDTH]);
        }
        first = axis + 1;
    }
    store_tile(job, tile, &buffers, pass.from);
}

void pool_run_tiles(const PoolJob *job, int64_t begin, int64_t end, void *scratch) {
    const Pool *pool = job->pool;
    for (int64_t number = begin; number < end; number++) {
        int64_t place[POOL_AXES];
        int64_t rest = number;
        for (int axis = POOL_WIDTH; axis >= 0; axis--) {
            place[axis] = rest % pool->tile_counts[axis];
            rest /= pool->tile_counts[axis];
        }
        Tile tile;
        locate_tile(job, rest, place, &tile);
        pool_tile(job, &tile, scratch);
    }
}

typedef struct TiledPooling {
    const Call *call;
    PoolJob job;
} TiledPooling;

static void pool_range(void *context, int64_t begin, int64_t end, int worker) {
    const TiledPooling *pooling = context;
    pool_run_tiles(&pooling->job, begin, end, call_scratch(pooling->call, worker));
}

void pool_run(const Call *call, const Pool *pool, const void *from, void *to) {
    TiledPooling pooling = {call, {pool, call->runtime->kernels, from, to}};
    if (pool_takes_bytes(pool)) {
        pool_bytes(call, &pooling.job);
    } else {
        call_parallel(call, pool->tile_count, pool->grain, pool_range, &pooling);
    }
}
