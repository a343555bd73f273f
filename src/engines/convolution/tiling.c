/* Picks the size of a convolution's tiles by trying a ladder of sizes under a rough cost model.
 * Small tiles repeat their halos and read the weights more often; large ones leave the cache. */
#include <math.h>

#include "engines/convolution/algorithm.h"

enum {
    MAX_TILE_PIXELS = 8192,
    /* A patch may pass this size only to give the microkernel a few tiles. */
    MAX_PATCH_BYTES = 2 << 20,
    FEW_PIXELS = 56,
    NOMINAL_THREADS = 4,
    MULTIPLY_ADDS_PER_CYCLE = 2,
    MAX_WAITING_SUMS = 64 * 1024,
    /* Independent sums that keep the multipliers busy. */
    SUMS_IN_FLIGHT = 9,
    /* What starting and finishing cost for each accumulator, each register tile, and each tile
     * of the output. */
    SUM_COST = 2,
    REGISTER_TILE_COST = 40,
    OUTPUT_TILE_COST = 1000,
};

double multiply_cost(const GemmKernel *kernel, int64_t rows, int64_t columns, double steps) {
    int64_t vectors = divide_up(columns, kernel->lanes);
    double tiles = (double)divide_up(rows, kernel->mr);
    double sums = (double)rows / tiles * (vectors > 1 ? 2 : 1);
    double tile = fmax(sums + 1, SUMS_IN_FLIGHT) * steps + SUM_COST * sums + REGISTER_TILE_COST;
    return tile * tiles * (vectors > 1 ? (double)vectors / 2 : 1);
}

double traffic_cost(double bytes, double footprint) {
    const CpuFamily *family = machine()->family;
    const double far_share = fmin(fmax(2 * footprint / (double)cached_bytes() - 1, 0) / 2, 1);
    const double cycles =
        far_share / family->far_bytes_per_cycle + (1 - far_share) / family->l2_bytes_per_cycle;
    return bytes * cycles * MULTIPLY_ADDS_PER_CYCLE;
}

double patch_cost(double bytes, double pixels) {
    return bytes > MAX_PATCH_BYTES && pixels > FEW_PIXELS ? INFINITY : traffic_cost(bytes, bytes);
}

static double estimate(const Convolution *convolution, const int64_t *tile, int threads) {
    const Filter *filter = &convolution->filter;
    double loads = (double)filter->groups;
    double filled = 1; /* the share of the tiles that lies within the output */
    for (int axis = 0; axis < convolution->rank; axis++) {
        int64_t outputs = convolution->schedule.spans[axis];
        int64_t from_end = convolution->rank - axis;
        int64_t unit = from_end <= 3 ? convolution->schedule.units[3 - from_end] : 1;
        loads *= (double)divide_up(outputs, tile[axis]);
        filled *= (double)round_up(outputs, unit) / (double)round_up(outputs, tile[axis]);
    }
    TileCost cost = convolution->schedule.algorithm->cost(convolution, tile);
    double panels = (double)divide_up(filter->outputs, gemm_panel_columns(filter->kernel));
    double units = ceil(loads * panels / threads);
    /* A tile that is cut short saves only part of its time, and none for the other threads. */
    return ceil(units / panels) * (cost.load + OUTPUT_TILE_COST) +
           units / panels * cost.compute * (threads == 1 ? (1 + 3 * filled) / 4 : 1);
}

/* The next size after `size`, or 0. It is about half as large again, and cuts the axis evenly. */
static int64_t next_size(int64_t size, int64_t outputs, int64_t unit) {
    int64_t tiles = divide_up(outputs, unit);
    int64_t parts = divide_up(tiles, size / unit);
    return parts == 1 ? 0 : divide_up(tiles, minimum(parts - 1, divide_up(parts * 2, 3))) * unit;
}

/* Integer sums wait in cache for their chain, which is slow on short rows. */
static double most_pixels(const Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    bool waits = filter->kernel->c_type == ONNXRUN_INT32 && !convolution->epilogue.requantization;
    return waits ? (double)MAX_WAITING_SUMS / (double)clamp(filter->outputs, 32, 256)
                 : MAX_TILE_PIXELS;
}

double choose_tile(Convolution *convolution, int threads) {
    int64_t *tile = convolution->schedule.tile;
    int first = convolution->rank - 3;
    /* The tiles decide the order in which moments are merged, so the threads must not. */
    threads = has_fused(convolution, FUSE_MOMENTS) ? NOMINAL_THREADS : threads;
    int64_t trial[MAX_RANK];
    for (int axis = 0; axis < convolution->rank; axis++) {
        tile[axis] = trial[axis] = axis < first ? 1 : convolution->schedule.units[axis - first];
    }
    double best = INFINITY;
    for (int axis = convolution->rank - 1; axis >= first;) {
        double time = estimate(convolution, trial, threads);
        for (int copied = first; time < best && copied < convolution->rank; copied++) {
            tile[copied] = trial[copied];
        }
        best = fmin(best, time);
        /* Counts through the ladders like an odometer. */
        for (axis = convolution->rank - 1; axis >= first; axis--) {
            int64_t unit = convolution->schedule.units[axis - first];
            trial[axis] = next_size(trial[axis], convolution->schedule.spans[axis], unit);
            double pixels =
                (double)trial[first] * (double)trial[first + 1] * (double)trial[first + 2];
            bool fixed = axis == convolution->batch_axis && keeps_images_apart(convolution);
            if (trial[axis] && pixels <= most_pixels(convolution) && !fixed) {
                break;
            }
            trial[axis] = unit;
        }
    }
    return best;
}
