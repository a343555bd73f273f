/* Keeps Winograd's algorithms within the manual's promise of accuracy.
 *
 * The transforms mix all the inputs of a tile, so an output's error follows the whole tile, while
 * the promise is relative to its own window. The guard measures the inputs as they are staged,
 * checks each tile for each panel of output channels, and computes those that fail by implicit
 * GEMM. A verdict depends on that tile alone, so the bits do not depend on how the output is shared
 * out. */
#pragma once

#include "engines/convolution/algorithms/implicit_gemm.h"
#include "kernels/convolution/guard.h"

typedef struct Guard {
    GuardAxis axes[3];  /* for a whole output tile */
    float error;        /* see GuardCheck */
    ImplicitGemm strip; /* for one line of Winograd's tiles */
    Patch probe;        /* a few pixels of a line */
    /* In scratch, in bytes. */
    int64_t magnitudes_offset, squares_offset, lines_offset, tiles_offset, highs_offset,
        lows_offset, verdicts_offset, staged_offset;
} Guard;

/* form.c */

/* panels_form, followed by its WeightProfile. */
extern const WeightForm guarded_form;
WeightProfile guard_profile(const Filter *filter, const char *group);

/* The largest error of a float32 algorithm that sums `k` products at each position, in runs.
 * `growth` is what its transforms make of their roundings. */
float guard_error(float growth, int64_t k, int64_t run);

/* Whether most panels of a packed group would pass with that error, for an ordinary input: normal
 * numbers, a third of them not zero. */
bool guard_is_promising(const Filter *filter, const char *group, float error);

/* guard.c */

/* Completes a guard that has its axes and its error. `patch_bytes`, the room at the start of
 * scratch, grows to what the guard needs there. */
Status guard_plan(const Call *call, const Convolution *convolution, Guard *guard,
                  int64_t *patch_bytes);

/* Places the guard's other memory from `offset` on, and returns where that ends. */
int64_t guard_lay_out(const Convolution *convolution, Guard *guard, int64_t offset);

/* For the algorithm's `begin`. */
Status guard_begin(ConvolutionRun *run, const Guard *guard);

/* For its `load`: the first for each plane of the staged pixels, and then the second. */
void guard_measure_plane(const Work *work, const Guard *guard, int64_t plane, const float *pixels,
                         int64_t pitch);
void guard_measure_tiles(const Work *work, const Guard *guard);

/* These two are for one panel. If no tile can pass, the first computes them all, and says so. */
bool guard_takes_over(const Work *work, const Guard *guard);

/* After the output transform of the tiles that start at `plane`: computes again those that fail. */
void guard_repair(const Work *work, const Guard *guard, int64_t plane);

/* Has that transform leave its extremes where the guard looks. */
static inline void guard_watch(const Work *work, const Guard *guard, TileGrid *grid) {
    grid->highs = (float *)(work->scratch + guard->highs_offset);
    grid->lows = (float *)(work->scratch + guard->lows_offset);
}
