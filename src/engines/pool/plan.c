/* Chooses how the pooling engine sees a tensor, its passes and its tiles, by a rough count of the
 * vectors that each choice would load. */
#include "base/machine.h"
#include "engines/pool/pool.h"

enum {
    /* A tile reads at least so many elements. Above that, it is cut to share among threads. */
    SMALLEST_TILE = 16 << 10,
    WANTED_TILES = 16,
    /* Costs, in elements read: of starting on a tile, and on a separate run of the input. */
    TILE_COST = 4096,
    RUN_COST = 256,
    /* Costs, in vectors read: of finishing a vector of outputs, and of picking one tap from the
       lanes. */
    FINISH_COST = 2,
    PICK_COST = 2,
    /* Of starting on a run of output vectors, and of transposing one vector. */
    FOLDED_RUN_COST = 5,
    TRANSPOSE_COST = 3,
    /* In elements. Sixteen of the largest planes still fit the first-level cache. */
    LARGEST_TURNED_PLANE = 512,
    TURNED_TILE = 4096,
    /* The gathering kernel counts in 32 bits. */
    MOST_GATHERED_PADDING = 1 << 16,
    /* Float32 sums with more roundings than this would break the promise of accuracy. */
    LONGEST_SUM = 480,
    NEAREST_PREFETCH = 4096,
    FURTHEST_PREFETCH = 64 << 10,
};

/* In floats. What a tile reads stays in the second-level cache, beside two buffers that hold what
 * one pass hands to the next. */
static int64_t largest_tile(void) { return machine()->l2_bytes / 2 / (int64_t)sizeof(float); }
static int64_t largest_buffer(void) { return maximum(largest_tile() / 4, SMALLEST_TILE); }

bool pool_is_separable(DataType type, const Window *window) {
    const TypeSet exact_in_float32 = TYPES_SINGLE_OR_HALF | TYPE_BIT(INT8) | TYPE_BIT(UINT8);
    return window->rank < POOL_AXES && type_in(type, exact_in_float32);
}

static bool has_adjacent_channels(const Tensor *tensor) {
    return tensor->shape[1] > 1 && tensor->strides[1] == 1;
}

bool pool_keep_layout(const Tensor *input, Tensor *output) {
    int last = input->rank - 1;
    if (has_adjacent_channels(input)) {
        tensor_set_layout(output, LAYOUT_CHANNELS_LAST);
    } else if (input->strides[last] == 1 || input->shape[last] == 1) {
        tensor_set_layout(output, LAYOUT_DENSE);
    } else {
        return false;
    }
    return true;
}

static void set_axes(Pool *pool, const Window *window, const Tensor *input, const Tensor *output) {
    Window wide = window_widen(window, POOL_AXES);
    for (int axis = 0; axis < POOL_AXES; axis++) {
        pool->axes[axis] = wide.axes[axis];
        int source = input->rank - POOL_AXES + axis;
        pool->from_strides[axis] = source >= 2 ? input->strides[source] : 0;
        pool->to_strides[axis] = source >= 2 ? output->strides[source] : 0;
    }
    bool channels_last = has_adjacent_channels(input) && has_adjacent_channels(output);
    int group_axis = channels_last || input->shape[1] == 1 ? 0 : 1;
    int64_t groups = input->shape[group_axis];
    pool->inner = channels_last ? input->shape[1] : 1;
    pool->from_strides[0] = input->strides[group_axis];
    pool->to_strides[0] = output->strides[group_axis];
    pool->batches = group_axis == 1 ? input->shape[0] : 1;
    pool->from_batch_stride = input->strides[0];
    pool->to_batch_stride = output->strides[0];
    if (input->strides[0] == groups * pool->from_strides[0] &&
        output->strides[0] == groups * pool->to_strides[0]) {
        groups *= pool->batches;
        pool->batches = 1;
    }
    pool->axes[0].input = pool->axes[0].output = groups;
    pool->from_end = 1;
    for (int axis = 0; axis < input->rank; axis++) {
        pool->from_end += maximum((input->shape[axis] - 1) * input->strides[axis], 0);
    }
}

static double tap_count(const WindowAxis *axis) {
    return (double)clamp(axis->input, 1, axis->kernel);
}

/* How many outputs along the width have all their taps within `sources` vectors. */
static int64_t gathered_outputs(const Pool *pool, int64_t lanes, int sources) {
    const WindowAxis *width = &pool->axes[POOL_WIDTH];
    int64_t room = sources * lanes / pool->inner;
    int64_t most = minimum(lanes / pool->inner, width->output);
    if (pool->from_strides[POOL_WIDTH] != pool->inner ||
        pool->to_strides[POOL_WIDTH] != pool->inner || width->stride > room ||
        (width->kernel == 1 && width->stride == 1) || width->input == 0 ||
        maximum(width->pad_begin, width->pad_end) > MOST_GATHERED_PADDING) {
        return 0;
    }
    if (width->input <= room) {
        return most;
    }
    int64_t slack = room - window_extent(width);
    return slack < 0 ? 0 : minimum(most, slack / width->stride + 1);
}

/* How many whole rows of outputs the gathering kernel finds room for in one vector, on
 * average. Those that meet padding above or below have one each. */
static double rows_together(const Pool *pool, int64_t lanes, int sources, int64_t outputs) {
    const WindowAxis *width = &pool->axes[POOL_WIDTH];
    const WindowAxis *height = width - 1;
    if (outputs < width->output) {
        return 1;
    }
    int64_t size = width->input * pool->inner;
    int64_t spare = maximum(sources * lanes - size, 0);
    int64_t step = height->output > 1 ? height->stride : height->input;
    int64_t most = minimum(lanes / (outputs * pool->inner), spare / size / maximum(step, 1) + 1);
    Span interior = window_interior(height);
    int64_t rows = interior.end - interior.begin;
    return height->output == 1
               ? (double)most
               : (double)height->output / (double)(height->output - rows + divide_up(rows, most));
}

/* For one row of outputs, each of which has `taps` along the other axes. */
static double row_cost(const Pool *pool, int64_t lanes, int sources, double taps) {
    const WindowAxis *width = &pool->axes[POOL_WIDTH];
    if (sources) {
        int64_t outputs = gathered_outputs(pool, lanes, sources);
        /* Only the widest vectors pick from two sources in one instruction. */
        int pick_cost = PICK_COST + (sources == 2 && lanes < MAX_POOL_LANES);
        return outputs == 0
                   ? INFINITY
                   : (double)divide_up(width->output, outputs) *
                         (sources * taps + pick_cost * (double)width->kernel + FINISH_COST) /
                         rows_together(pool, lanes, sources, outputs);
    }
    Span interior = window_interior(width);
    int64_t merged = width->stride == 1 ? interior.end - interior.begin : 0;
    double vectors = (double)(width->output - merged) * (double)divide_up(pool->inner, lanes) +
                     ceil((double)merged * (double)pool->inner / (double)lanes);
    double runs = (double)(width->output - merged + (merged > 0));
    return vectors * (taps * tap_count(width) + FINISH_COST) + runs * FOLDED_RUN_COST;
}

/* The same for rows that have their padding. */
static double padded_row_cost(const Pool *pool, int64_t lanes) {
    const WindowAxis *width = &pool->axes[POOL_WIDTH];
    if (pool->function != POOL_MAX || pool->inner > 1 || lanes == MAX_POOL_LANES ||
        pool->to_strides[POOL_WIDTH] != 1 || width->stride > 2 || width->input < lanes ||
        window_extent(width) > 2 * lanes ||
        maximum(width->pad_begin, width->pad_end) >= window_extent(width)) {
        return INFINITY;
    }
    return (double)(divide_up(width->output, lanes) * width->stride *
                        (width->kernel + FINISH_COST) +
                    2 * FOLDED_RUN_COST + width->pad_begin + width->pad_end);
}

/* Stands for pool->pads_rows among the numbers of sources. */
enum { PADDED = 3 };

/* `ends` has a bit for each axis that is the last of a pass. */
static double passes_cost(const Pool *pool, int64_t lanes, unsigned ends, int sources) {
    const WindowAxis *height = &pool->axes[POOL_WIDTH - 1];
    double row_vectors = (double)pool->axes[POOL_WIDTH].input * (double)pool->inner / (double)lanes;
    double cost = 0;
    double taps = 1;
    for (int axis = 1; axis < POOL_WIDTH; axis++) {
        taps *= tap_count(&pool->axes[axis]);
        if (ends >> axis & 1) {
            double rows = axis == 1 ? (double)height->input / (double)height->output : 1;
            cost += (axis == 1 ? rows * row_vectors : ceil(row_vectors)) * taps;
            taps = 1;
        }
    }
    if (sources == PADDED) {
        return ends >> (POOL_WIDTH - 1) & 1 ? cost + padded_row_cost(pool, lanes) : INFINITY;
    }
    return cost + row_cost(pool, lanes, sources, taps);
}

static void set_lanes(Pool *pool, int64_t lanes, int sources) {
    const WindowAxis *width = &pool->axes[POOL_WIDTH];
    int64_t outputs = gathered_outputs(pool, lanes, sources);
    int64_t results = outputs * pool->inner;
    pool->lanes = (PoolLanes){.sources = sources,
                              .results = (int32_t)results,
                              .step = (int32_t)(results * width->stride),
                              .taps = (int32_t)width->kernel,
                              .tap_step = (int32_t)(width->dilation * pool->inner),
                              .averages = pool->function != POOL_MAX && pool->function != POOL_SUM};
    for (int64_t lane = 0; lane < lanes; lane++) {
        int64_t output = lane % results / pool->inner;
        pool->lanes.places[lane] =
            (int32_t)(output * width->stride * pool->inner + lane % pool->inner);
        pool->lanes.runs[lane] = (int32_t)(lane / results);
    }
}

/* A pass for each axis loads least, but only the first pass overlaps with the wait for memory.
 * Returns the cost of a row of outputs. */
static double choose_passes(Pool *pool, int64_t lanes) {
    double best = INFINITY;
    int best_sources = 0;
    for (unsigned ends = 1 << POOL_WIDTH; ends < 1 << POOL_AXES; ends += 2) {
        for (int sources = 0; sources <= PADDED; sources++) {
            double cost = passes_cost(pool, lanes, ends, sources);
            if (cost < best) {
                best = cost;
                best_sources = sources;
                pool->pass_ends = ends;
            }
        }
    }
    pool->pads_rows = best_sources == PADDED;
    if (best_sources && !pool->pads_rows) {
        set_lanes(pool, lanes, best_sources);
    }
    return best;
}

/* The elements of a plane of the input or the output, or 0 if there are gaps between them. */
static int64_t compact_plane(const Pool *pool, bool of_input) {
    int64_t count = 1;
    for (int axis = POOL_WIDTH; axis > 0; axis--) {
        int64_t size = of_input ? pool->axes[axis].input : pool->axes[axis].output;
        int64_t stride = (of_input ? pool->from_strides : pool->to_strides)[axis];
        count = size == 1 || stride == count ? count * size : 0;
    }
    return count;
}

/* Tiny planes leave most lanes idle, unless they are transposed so that each plane has a lane. */
static void consider_transposing(Pool *pool, int64_t lanes, double *row_cost) {
    int64_t inputs = compact_plane(pool, true);
    int64_t outputs = compact_plane(pool, false);
    if (pool->inner > 1 || pool->axes[0].output < lanes || minimum(inputs, outputs) == 0 ||
        maximum(inputs, outputs) > LARGEST_TURNED_PLANE) {
        return;
    }
    Pool transposed = *pool;
    transposed.inner = round_up(TURNED_TILE / maximum(inputs, outputs), MAX_POOL_LANES);
    transposed.from_strides[POOL_WIDTH] = 0; /* which rules out gathering */
    double rows = (double)(pool->axes[1].output * pool->axes[2].output);
    double cost = choose_passes(&transposed, lanes) * rows / (double)transposed.inner +
                  (double)(TRANSPOSE_COST * (divide_up(inputs, lanes) + divide_up(outputs, lanes)));
    if (cost < *row_cost * rows) {
        *row_cost = cost / rows;
        pool->transposed_planes = transposed.inner;
        pool->pass_ends = transposed.pass_ends;
        pool->lanes.sources = 0;
        pool->pads_rows = false;
    }
}

typedef struct Estimate {
    double input,
        between; /* floats that a tile reads, and the most that a pass leaves in scratch */
    double taps, all_taps; /* the most in one pass, and the sum over the passes */
    double cost;           /* for each output */
} Estimate;

static Estimate estimate(const Pool *pool) {
    double sizes[POOL_AXES];
    double runs = 1;
    double floats = 1;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        const WindowAxis *along = &pool->axes[axis];
        bool whole = pool->tile[axis] == along->output;
        int64_t reach = whole ? along->input : window_reach(along, pool->tile[axis]);
        sizes[axis] = (double)maximum(minimum(reach, along->input), 1);
        runs = whole ? runs : floats;
        floats *= sizes[axis];
    }
    floats *= (double)pool->inner;
    Estimate result = {.input = floats, .cost = TILE_COST + RUN_COST * runs + floats};
    double taps = 1;
    for (int axis = 1; axis < POOL_AXES; axis++) {
        floats = floats / sizes[axis] * (double)pool->tile[axis];
        taps *= tap_count(&pool->axes[axis]);
        if (pool->pass_ends >> axis & 1) {
            bool kept =
                axis < POOL_WIDTH || pool->type != ONNXRUN_FLOAT32 || pool->transposed_planes;
            /* The last window may overhang the pads, and one more element is read beside it. */
            int64_t padding = 2 * window_extent(&pool->axes[POOL_WIDTH]) + 1;
            double growth =
                pool->pads_rows && axis < POOL_WIDTH ? 1 + (double)padding / sizes[POOL_WIDTH] : 1;
            result.between = fmax(result.between, kept ? floats * growth : 0);
            result.taps = fmax(result.taps, taps);
            result.all_taps += taps;
            result.cost += floats * (taps + 1);
            taps = 1;
        }
    }
    result.cost /= floats;
    return result;
}

/* How many times too large a tile is. Padding can make its output larger than its input. */
static double excess(const Pool *pool, Estimate estimate, int64_t limit) {
    double output = (double)pool->inner;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        output *= (double)pool->tile[axis];
    }
    return fmax(fmax(estimate.input, output) / (double)limit,
                estimate.between / (double)largest_buffer());
}

/* The axis along which halving the tile costs least for the room that it gains, or -1. Ties go to
 * the outermost, which keeps the input in one piece. */
static int cheapest_split(Pool *pool, int64_t limit) {
    Estimate now = estimate(pool);
    double room = excess(pool, now, limit);
    int best = -1;
    double best_price = INFINITY;
    for (int axis = 0; room > 1 && axis < POOL_AXES; axis++) {
        int64_t size = pool->tile[axis];
        pool->tile[axis] = divide_up(size, 2);
        Estimate next = estimate(pool);
        double gain = room / excess(pool, next, limit) - 1;
        pool->tile[axis] = size;
        double price = gain > 0 ? (next.cost - now.cost) / gain : INFINITY;
        if (size > 1 && (best < 0 || price < best_price - 1e-9 * now.cost)) {
            best = axis;
            best_price = price;
        }
    }
    return best;
}

static void choose_tile(Pool *pool, int64_t limit) {
    for (int axis = 0; axis < POOL_AXES; axis++) {
        pool->tile[axis] = pool->axes[axis].output;
    }
    if (pool->transposed_planes) {
        pool->tile[0] = minimum(pool->transposed_planes, pool->tile[0]);
    }
    for (int axis = 0; !pool->transposed_planes && (axis = cheapest_split(pool, limit)) >= 0;) {
        pool->tile[axis] = divide_up(pool->tile[axis], 2);
    }
    pool->tile_count = pool->batches;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        pool->tile_counts[axis] = divide_up(pool->axes[axis].output, pool->tile[axis]);
        pool->tile_count *= pool->tile_counts[axis];
    }
}

/* From a tap to the same tap of a later output: in another plane if that is near, or another row.
 */
static int64_t prefetch_distance(const Pool *pool) {
    for (int axis = 1; axis < POOL_WIDTH; axis++) {
        int64_t step = saturating_multiply(pool->axes[axis].stride,
                                           pool->from_strides[axis] * type_size(pool->type));
        if (step > 0 && step <= FURTHEST_PREFETCH) {
            return round_up(NEAREST_PREFETCH, step);
        }
    }
    return NEAREST_PREFETCH;
}

static int64_t scratch_count(double count) {
    return round_up((int64_t)fmin(count + 1, MAX_TENSOR_BYTES), MAX_POOL_LANES);
}

void pool_plan(Pool *pool, const Kernels *kernels, PoolFunction function, const Window *window,
               const Tensor *input, const Tensor *output, bool may_stage) {
    *pool = (Pool){.function = function, .type = input->type};
    set_axes(pool, window, input, output);
    double cost_per_row = choose_passes(pool, kernels->lanes);
    consider_transposing(pool, kernels->lanes, &cost_per_row);
    bool stages =
        may_stage || pool->transposed_planes || !type_in(pool->type, TYPES_SINGLE_OR_HALF);
    choose_tile(pool, clamp(tensor_count(input) / WANTED_TILES, SMALLEST_TILE,
                            stages ? largest_buffer() : largest_tile()));
    /* Prefetching gains a quarter on an input that comes from memory, and costs one in cache. But
     * narrow vectors keep too few loads in flight for the last level, if a pass does little else.
     */
    bool only_folds = kernels->lanes < MAX_POOL_LANES && pool->pass_ends != 1 << POOL_WIDTH;
    int64_t far_bytes = only_folds ? 4 * machine()->l2_bytes : machine()->last_level_bytes / 2;
    pool->prefetch_bytes = tensor_bytes(input) >= far_bytes ? prefetch_distance(pool) : 0;
    Estimate tile = estimate(pool);
    /* The first count sees idle lanes, and the second what neighbouring tiles both compute. */
    int64_t row = maximum(pool->axes[POOL_WIDTH].output * pool->inner, 1);
    pool->cost =
        (double)tensor_count(output) *
        fmax(cost_per_row / (double)row, pool->transposed_planes ? 0 : tile.cost / kernels->lanes);
    pool->cost = function != POOL_MAX && tile.all_taps > LONGEST_SUM ? INFINITY : pool->cost;
    pool->buffer_floats = scratch_count(fmax(tile.between, stages ? tile.input : 0));
    pool->grain = parallel_grain(scratch_count(tile.input) / 4);
    pool->scratch_size =
        2 * pool->buffer_floats * sizeof(float) + scratch_count(tile.taps) * sizeof(int64_t);
}
