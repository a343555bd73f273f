/* Pooling without vectors, in float64, one axis after another. It serves what vectors of float32
 * cannot give or gain little on: float64, more than three spatial axes, a few long lines, and the
 * positions of the maxima in long windows.
 *
 * The window along a line is a queue made of two stacks. The older taps are held as suffixes, each
 * joined with all that follow it up to a pivot; the newer ones as one running total. When the
 * window has passed the pivot, the suffixes are made anew. So no element is joined more than twice,
 * whatever the window's length, and nothing is ever subtracted. */
#include "engines/copy/copy.h"
#include "engines/pool/pool.h"

/* Measured, in the unit of Pool.cost: of an element that a pass reads, and that it writes. */
enum { INPUT_COST = 3, OUTPUT_COST = 4 };

enum { SHORT_WINDOW = 3, LONG_WINDOW = 32 };

typedef enum Mode { SUMS, MAXIMA, POSITIONS } Mode;

/* The pool of some taps. The index is that of the first maximum in the plane, or -1 for no taps. */
typedef struct Pooled {
    double value;
    int64_t index;
} Pooled;

/* A plane between two passes. */
typedef struct Plane {
    double *values;
    int64_t *indices; /* NULL before the first pass: each element is its own maximum */
} Plane;

/* The pooling of one axis, of a plane that is [outer][along->input][inner]. */
typedef struct Pass {
    PoolFunction function;
    const WindowAxis *along;
    int64_t inner;
    Plane from, to;
    Pooled *suffixes;
    /* What all its lines have in common. The interior's windows have the same taps and weight. */
    Span interior;
    int64_t period, advance; /* in outputs and in taps: see sharing_period */
    double whole_weight;
} Pass;

static inline Pooled nothing(Mode mode) { return (Pooled){mode == SUMS ? 0 : -INFINITY, -1}; }

/* A NaN beats every number. */
static inline Pooled join(Mode mode, Pooled a, Pooled b) {
    if (mode == SUMS) {
        return (Pooled){a.value + b.value};
    }
    if (__builtin_expect(isunordered(a.value, b.value), 0)) {
        return isnan(a.value) && (!isnan(b.value) || a.index < b.index) ? a : b;
    }
    if (mode == POSITIONS && a.value == b.value) {
        return (uint64_t)a.index < (uint64_t)b.index ? a : b;
    }
    return (Pooled){a.value > b.value ? a.value : b.value, a.value > b.value ? a.index : b.index};
}

static inline Pooled element_at(Mode mode, Plane plane, int64_t at) {
    return (Pooled){plane.values[at], mode != POSITIONS ? 0
                                      : plane.indices   ? plane.indices[at]
                                                        : at};
}

/* With dilation, windows share taps only if they are a multiple of so many outputs apart. */
static int64_t sharing_period(const WindowAxis *along) {
    int64_t divisor = along->dilation;
    for (int64_t other = along->stride % divisor; other;) {
        int64_t rest = divisor % other;
        divisor = other;
        other = rest;
    }
    return along->dilation / divisor;
}

/* The taps of one window along a line. They are numbered along the line, `step` elements apart. */
typedef struct Queue {
    Plane plane;
    int64_t origin, step;
    bool is_long;
    Pooled *suffixes; /* from the tap before the pivot backwards */
    int64_t pivot, end;
    Pooled newer; /* of the taps from the pivot up to the end */
} Queue;

/* In a long window few taps beat all before them, so a branch that passes over the others pays. */
static inline Pooled absorb(Mode mode, const Queue *queue, Pooled total, int64_t tap) {
    int64_t at = queue->origin + tap * queue->step;
    if (mode == POSITIONS && queue->is_long && queue->plane.values[at] < total.value) {
        return total;
    }
    return join(mode, element_at(mode, queue->plane, at), total);
}

/* Moves the queue on to the taps from `begin` up to `end`, of which there are some. */
static inline __attribute__((always_inline)) Pooled queue_pool(Mode mode, Queue *queue,
                                                               int64_t begin, int64_t end) {
    if (__builtin_expect(begin >= queue->pivot, 0)) {
        Pooled suffix = queue->newer = nothing(mode);
        queue->pivot = queue->end = end;
        for (int64_t age = 0; age < end - begin; age++) {
            queue->suffixes[age] = suffix = absorb(mode, queue, suffix, end - 1 - age);
        }
        return suffix;
    }
    for (; queue->end < end; queue->end++) {
        queue->newer = absorb(mode, queue, queue->newer, queue->end);
    }
    return join(mode, queue->suffixes[queue->pivot - 1 - begin], queue->newer);
}

static inline void store_at(Mode mode, Plane plane, int64_t at, Pooled result, double weight) {
    plane.values[at] = mode == SUMS ? result.value * weight : result.value;
    if (mode == POSITIONS) {
        plane.indices[at] = result.index;
    }
}

/* So few taps are quicker to join anew. */
static inline Pooled pool_plainly(Mode mode, const Queue *queue, int64_t begin, int64_t end) {
    Pooled total = element_at(mode, queue->plane, queue->origin + --end * queue->step);
    while (end > begin) {
        total = absorb(mode, queue, total, --end);
    }
    return total;
}

/* Takes every `period`th output from `output` on. Taps are numbered from that one's first. */
static inline __attribute__((always_inline)) void slide(Mode mode, Pass pass, int64_t source,
                                                        int64_t target, int64_t output) {
    const WindowAxis along = *pass.along;
    Queue queue = {pass.from, source + window_position(&along, output, 0) * pass.inner,
                   along.dilation * pass.inner, along.kernel >= LONG_WINDOW, pass.suffixes};
    target += output * pass.inner;
    for (int64_t start = 0; output < along.output;) {
        const bool is_whole = output >= pass.interior.begin && output < pass.interior.end;
        const int64_t end = is_whole ? pass.interior.end : output + 1;
        const Span taps = is_whole ? (Span){0, along.kernel} : window_taps_inside(&along, output);
        const double weight = is_whole || mode != SUMS
                                  ? pass.whole_weight
                                  : pool_weight(pass.function, pass.along, output);
        for (; output < end;
             output += pass.period, start += pass.advance, target += pass.period * pass.inner) {
            store_at(mode, pass.to, target,
                     taps.begin == taps.end ? nothing(mode)
                     : mode == MAXIMA && along.kernel <= SHORT_WINDOW
                         ? pool_plainly(mode, &queue, start + taps.begin, start + taps.end)
                         : queue_pool(mode, &queue, start + taps.begin, start + taps.end),
                     weight);
        }
    }
}

static __attribute__((noinline)) void run_pass(Pass pass, int64_t outer_count) {
    const WindowAxis *along = pass.along;
    pass.interior = window_interior(along);
    pass.period = sharing_period(along);
    pass.advance = along->stride * pass.period / along->dilation;
    pass.whole_weight = pool_weight(pass.function, along, pass.interior.begin);
    for (int64_t outer = 0; outer < outer_count; outer++) {
        for (int64_t inner = 0; inner < pass.inner; inner++) {
            int64_t source = outer * along->input * pass.inner + inner;
            int64_t target = outer * along->output * pass.inner + inner;
            for (int64_t first = 0; first < minimum(pass.period, along->output); first++) {
                if (pass.function != POOL_MAX) {
                    slide(SUMS, pass, source, target, first);
                } else if (pass.to.indices) {
                    slide(POSITIONS, pass, source, target, first);
                } else {
                    slide(MAXIMA, pass, source, target, first);
                }
            }
        }
    }
}

/* ---- Planes ---------------------------------------------------------------------------------- */

static int64_t largest_plane(const Window *window) {
    return maximum(window_plane_size(window, true), window_plane_size(window, false));
}

/* Two planes that take turns, and then the suffixes. */
size_t pool_directly_scratch_size(const Window *window, bool with_indices) {
    int64_t longest = 0;
    for (const WindowAxis *along = window->axes; along < window->axes + window->rank; along++) {
        longest = maximum(longest, minimum(along->kernel, along->input));
    }
    return largest_plane(window) * (with_indices ? 4 : 2) * sizeof(double) +
           longest * sizeof(Pooled);
}

double pool_directly_cost(const Window *window) {
    double elements = (double)window_plane_size(window, true);
    double cost = elements;
    for (int axis = window->rank - 1; axis >= 0; axis--) {
        const WindowAxis *along = &window->axes[axis];
        cost += INPUT_COST * elements;
        elements *= (double)along->output / (double)maximum(along->input, 1);
        cost += OUTPUT_COST * elements;
    }
    return cost;
}

/* Copies between a plane of a tensor and `values`, through `spare` if its strides are not dense. */
static void move_plane(const Kernels *kernels, const Tensor *tensor, int64_t plane, double *values,
                       void *spare, bool stores) {
    Tensor own = *tensor;
    own.data = tensor_at(tensor, plane / tensor->shape[1] * tensor->strides[0] +
                                     plane % tensor->shape[1] * tensor->strides[1]);
    own.shape[0] = own.shape[1] = 1;
    const bool is_dense = tensor_has_layout(&own, LAYOUT_DENSE);
    const Tensor dense = tensor_of(own.type, own.rank, own.shape, is_dense ? own.data : spare);
    if (stores) {
        convert_elements(kernels, dense.data, own.type, values, ONNXRUN_FLOAT64,
                         tensor_count(&own));
    }
    if (!is_dense) {
        copy_tensor(kernels, NULL, stores ? &own : &dense, stores ? &dense : &own);
    }
    if (!stores) {
        convert_elements(kernels, values, ONNXRUN_FLOAT64, dense.data, own.type,
                         tensor_count(&own));
    }
}

static void store_indices(const DirectPool *pool, int64_t plane, const int64_t *indices) {
    const Window *window = pool->window;
    const int64_t count = window_plane_size(window, false);
    const int64_t first = plane * window_plane_size(window, true);
    int64_t *to = tensor_at(pool->indices, plane * count);
    for (int64_t output = 0; output < count; output++) {
        int64_t index = pool->column_major ? 0 : indices[output];
        for (int64_t axis = window->rank - 1, rest = indices[output];
             pool->column_major && rest >= 0 && axis >= 0; axis--) {
            index = index * window->axes[axis].input + rest % window->axes[axis].input;
            rest /= window->axes[axis].input;
        }
        to[output] = indices[output] < 0 ? -1 : first + index;
    }
}

static void pool_plane(const Kernels *kernels, const DirectPool *pool, int64_t plane,
                       double *scratch) {
    const Window *window = pool->window;
    const int64_t size = largest_plane(window);
    int64_t *indices = (int64_t *)scratch + 2 * size;
    const Plane planes[] = {{scratch, pool->indices ? indices : NULL},
                            {scratch + size, pool->indices ? indices + size : NULL}};
    Pass pass = {pool->function, .to = {scratch},
                 .suffixes = (Pooled *)(indices + (pool->indices ? 2 * size : 0))};
    Tensor shape = *pool->input;
    if (tensor_count(&shape) > 0) {
        move_plane(kernels, pool->input, plane, scratch, scratch + size, false);
    }
    /* Axes that padding makes longer come last, so that no plane outgrows both ends. */
    int passes = 0;
    for (int turn = 0; turn < 2 * window->rank; turn++) {
        const int axis = window->rank - 1 - turn % window->rank;
        pass.along = &window->axes[axis];
        if ((pass.along->output > pass.along->input) == (turn >= window->rank)) {
            pass.inner = tensor_count_between(&shape, axis + 3, shape.rank);
            pass.from = pass.to;
            pass.to = planes[++passes % 2];
            run_pass(pass, tensor_count_between(&shape, 2, axis + 2));
            shape.shape[axis + 2] = pass.along->output;
        }
    }
    move_plane(kernels, pool->output, plane, pass.to.values, pass.from.values, true);
    if (pool->indices) {
        store_indices(pool, plane, pass.to.indices);
    }
}

typedef struct DirectPooling {
    const Call *call;
    const DirectPool *pool;
} DirectPooling;

static void pool_planes(void *context, int64_t begin, int64_t end, int worker) {
    const DirectPooling *pooling = context;
    for (int64_t plane = begin; plane < end; plane++) {
        pool_plane(pooling->call->runtime->kernels, pooling->pool, plane,
                   call_scratch(pooling->call, worker));
    }
}

void pool_directly(const Call *call, const DirectPool *pool) {
    call_parallel(call, tensor_count_between(pool->output, 0, 2),
                  parallel_grain(4 * largest_plane(pool->window)), pool_planes,
                  &(DirectPooling){call, pool});
}
