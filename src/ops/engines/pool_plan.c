/* Chooses how the pooling engine sees a tensor, its tiles, and what a vector of results holds. */
#include "ops/engines/pool_tile.h"

enum {
    /* The results of a tile's first pass stay in the first-level cache. */
    TILE_FLOATS = 8192,
    /* Costs, in elements read: of starting on a tile, and on a separate run of the input. */
    TILE_COST = 4096,
    RUN_COST = 256,
};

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
}

typedef struct Estimate {
    double floats; /* in the largest buffer */
    double cost;   /* for each output */
} Estimate;

static Estimate estimate(const Pool *pool, const int64_t *tile, bool staged) {
    double sizes[POOL_AXES];
    double floats = (double)pool->inner;
    double runs = 1;
    double outer = 1;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        const WindowAxis *along = &pool->axes[axis];
        bool whole = tile[axis] == along->output;
        int64_t size =
            whole ? along->input : minimum(window_reach(along, tile[axis]), along->input);
        sizes[axis] = (double)maximum(size, 1);
        runs = whole ? runs : outer;
        outer *= sizes[axis];
    }
    floats *= outer;
    Estimate result = {staged ? floats : 0,
                       TILE_COST + RUN_COST * runs + (staged ? 2 * floats : 0)};
    for (int axis = 0; axis < POOL_AXES; axis++) {
        if (pool_has_pass(&pool->axes[axis])) {
            floats = floats / sizes[axis] * (double)tile[axis];
            result.floats = fmax(result.floats, floats);
            result.cost += floats * (fmin((double)pool->axes[axis].kernel, sizes[axis]) + 1);
        }
    }
    result.cost /= floats;
    return result;
}

/* Halves the tile until it fits, each time along the axis where that costs least for the room that
 * it gains. Ties go to the outermost, which keeps the input in one piece. */
static void choose_tile(Pool *pool) {
    for (int axis = 0; axis < POOL_AXES; axis++) {
        pool->tile[axis] = pool->axes[axis].output;
    }
    Estimate now = estimate(pool, pool->tile, pool->stages);
    while (now.floats > TILE_FLOATS) {
        int best = -1;
        double best_price = INFINITY;
        for (int axis = 0; axis < POOL_AXES; axis++) {
            int64_t size = pool->tile[axis];
            pool->tile[axis] = divide_up(size, 2);
            Estimate next = estimate(pool, pool->tile, pool->stages);
            pool->tile[axis] = size;
            double price = next.floats < now.floats
                               ? (next.cost - now.cost) / (now.floats / next.floats - 1)
                               : HUGE_VALF;
            if (size > 1 && (best < 0 || price < best_price - 1e-9 * now.cost)) {
                best = axis;
                best_price = price;
            }
        }
        if (best < 0) {
            return;
        }
        pool->tile[best] = divide_up(pool->tile[best], 2);
        now = estimate(pool, pool->tile, pool->stages);
    }
}

/* Fills a vector with as many outputs as start within two vectors of input. */
static void choose_lanes(Pool *pool, int64_t lanes) {
    const WindowAxis *width = &pool->axes[POOL_WIDTH];
    int64_t inner = pool->inner;
    int64_t room = 2 * lanes / inner - 1;
    int64_t outputs = minimum(minimum(lanes / inner, room / width->stride + 1), width->output);
    int64_t rows = 1;
    if (outputs == width->output && pool->tile[POOL_WIDTH] == outputs) {
        int64_t spare = room - (outputs - 1) * width->stride;
        rows = minimum(lanes / inner / outputs, spare / maximum(width->input, 1) + 1);
    }
    pool->lane_outputs = outputs;
    pool->lane_rows = rows;
    pool->lanes.in_order = true;
    for (int64_t lane = 0; lane < rows * outputs * inner; lane++) {
        int64_t position = lane / inner % outputs * width->stride;
        int64_t offset = (lane / inner / outputs * width->input + position) * inner + lane % inner;
        pool->lanes.positions[lane] = (int32_t)position;
        pool->lanes.offsets[lane] = (int32_t)offset;
        pool->lanes.in_order &= offset == lane;
    }
}

void pool_plan(Pool *pool, const Kernels *kernels, PoolFunction function, const Window *window,
               const Tensor *input, const Tensor *output, bool may_stage) {
    *pool = (Pool){.function = function, .type = input->type};
    set_axes(pool, window, input, output);
    int passes = 0;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        passes += pool_has_pass(&pool->axes[axis]);
    }
    pool->gathers = pool_has_pass(&pool->axes[POOL_WIDTH]) && 2 * pool->inner <= kernels->lanes;
    /* Gathering reads past the ends of its source, so that must lie in scratch. */
    pool->stages = passes == pool->gathers || !type_in(pool->type, TYPES_SINGLE_OR_HALF);
    choose_tile(pool);
    if (pool->gathers) {
        choose_lanes(pool, kernels->lanes);
    }
    pool->tile_count = pool->batches;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        pool->tile_counts[axis] = divide_up(pool->axes[axis].output, pool->tile[axis]);
        pool->tile_count *= pool->tile_counts[axis];
    }
    double floats = estimate(pool, pool->tile, pool->stages || may_stage).floats;
    pool->buffer_floats = round_up((int64_t)fmin(floats + 1, MAX_TENSOR_BYTES), MAX_POOL_LANES);
    pool->scratch_size = (2 * pool->buffer_floats + 3 * POOL_MARGIN) * sizeof(float);
}
