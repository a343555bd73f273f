/* The loops that tell which of Winograd's tiles are accurate enough: see gemm/profile.h for the
 * bound, and the engine's winograd/guard.c for its use. */
#pragma once

#include "kernels/gemm/profile.h"

/* For each staged pixel, the sums over its channels of |x'| and of x'^2. Each array has room for a
 * vector past its end. */
typedef struct PixelMaps {
    float *magnitudes, *squares;
} PixelMaps;

typedef struct GuardAxis {
    int64_t pixels;  /* in the maps */
    int64_t outputs; /* that exist; the last tile may reach past them */
    int64_t tile;    /* outputs in each, which are `interleaved` apart, as so many tiles then are */
    int64_t interleaved;
    int64_t taps, dilation;
    int64_t read_taps; /* what a tile reads is the windows of so many taps */
} GuardAxis;

static inline int64_t guard_tile_count(const GuardAxis *axis) {
    return divide_up(axis->outputs, axis->tile * axis->interleaved) * axis->interleaved;
}

/* The first output of a tile. */
static inline int64_t guard_tile_start(const GuardAxis *axis, int64_t tile) {
    return tile * axis->tile - tile % axis->interleaved * (axis->tile - 1);
}

/* Over the windows of one tile: the least 1-norm, the largest 2-norm over 1-norm, and the root mean
 * square of the 2-norms. */
typedef struct TileNorms {
    float least, concentration, typical;
} TileNorms;

/* Tiles of outputs for some columns, which start at `column` of the profile. */
typedef struct GuardCheck {
    const TileNorms *tiles;
    int64_t count;
    WeightProfile profile;
    int64_t column, columns;
    /* The largest error over the tolerance, for inputs and weights whose 2-norms multiply to 1. */
    float error;
    /* What the output transform found, in rows of whole vectors; or NULL, before it has run. */
    const float *highs, *lows;
} GuardCheck;

typedef struct GuardKernels {
    ProfileKernel *profile_weights;
    /* Pixels are `pitch` apart, and have whole vectors of channels. */
    void (*measure_pixels)(const float *pixels, int64_t count, int64_t pitch, int64_t channels,
                           const float *factors, PixelMaps maps);
    /* Uses up maps of planes of lines. `lines` has room for three lines, each a vector longer. */
    void (*measure_tiles)(PixelMaps maps, const GuardAxis axes[3], float *lines, TileNorms *tiles);
    /* Counts the tiles that are accurate in every column, and marks them. Without `accurate`, it
     * stops at the first. */
    int64_t (*check)(const GuardCheck *check, bool *accurate);
} GuardKernels;
