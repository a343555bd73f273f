/* Winograd convolution. The last two axes are transformed tile by tile, after which each position
 * in a tile is a matrix product of its own.
 *
 * Along the axis before those, the planes, there are two ways. Either its taps stay taps of the
 * products; or every four planes are transformed too, into six "slabs", each of which is then a
 * two-dimensional problem without such taps. That halves the products once more, but doubles the
 * weights, so it pays only in wide layers.
 *
 * A long kernel along one axis is "decomposed": cut into pieces of four taps. The next piece then
 * reads the next tile, so pieces are taps of the products too, and each input is transformed once.
 */
#pragma once

#include "engines/convolution/algorithms/winograd/guard.h"

enum {
    MAX_PRODUCT_TAPS = 16,
    /* How many input channels of a panel are transformed at a time when they are not kept. */
    WEIGHT_CHUNK = 64,
    /* Up to this many rows, transforming weights in registers beats doing it in the cache. */
    MAX_FEW_TILES = 8,
    /* In multiply-adds: for each plane, and for each vector that a stage writes or reads. */
    PLANE_COST = 600,
    STAGING_COST = 14,
    INPUT_TRANSFORM_COST = 5,
    ROUNDING_COST = 8,
    OUTPUT_TRANSFORM_COST = 7,
    SLAB_COST = 9,
    /* For each weight, in all, when few tiles transform it in registers. */
    FEW_TILES_COST = 7,
    /* Matrices this many floats longer than their rows do not compete for sets of the cache. */
    SKEW = MEMORY_ALIGNMENT / sizeof(float),
};

typedef struct Winograd {
    const WinogradKernel *kernel;
    const WinogradKernel *across; /* the transform of the planes, or NULL */
    int64_t slabs, taps; /* 6 and 1 with `across`; otherwise 1, and the plane taps or the pieces */
    bool has_pieces;
    int64_t dilations[2]; /* of the last two axes, where they have taps */
    /* If not NULL, the products are on this bfloat16 kernel, and the matrices of inputs and the
     * kept weights have its elements. */
    const GemmKernel *bfloat16;
    bool keeps_weights; /* as they are once transformed */
    /* Each chunk of channels is summed by itself, as it must be if the weights are not kept. */
    bool sums_chunks;
    const float *kept; /* [group][panel][slab][position][tap][input] */
    Patch patch;       /* of one plane for each slab */
    Guard guard;
    /* In floats. There is a matrix for each slab and position; for weights, each position. */
    int64_t input_pitch, input_matrix, sum_matrix, weight_matrix;
    /* Of the parts of scratch, in bytes. The patch comes first. */
    int64_t inputs_offset, sums_offset, weights_offset;
} Winograd;

static inline const GemmKernel *product_kernel(const Filter *filter, const Winograd *winograd) {
    return winograd->bfloat16 ? winograd->bfloat16 : filter->kernel;
}

static inline const WindowAxis *plane_axis(const Convolution *convolution) {
    return &convolution->axes[convolution->rank - 3];
}

/* `size` is that of an output tile's last three axes, here and below. */
static inline int64_t tile_lines(const Winograd *winograd, const int64_t *size) {
    const int64_t dilation = winograd->dilations[0];
    return divide_up(size[1], winograd->kernel->height * dilation) * dilation;
}

static inline int64_t blocks_per_line(const Winograd *winograd, const int64_t *size) {
    return divide_up(size[2], winograd->kernel->width * winograd->dilations[1]);
}

static inline int64_t tiles_per_plane(const Winograd *winograd, const int64_t *size) {
    return tile_lines(winograd, size) * blocks_per_line(winograd, size) * winograd->dilations[1];
}

/* The rows of transformed inputs from one tap of the products to the next. Rows go block by block,
 * and within that line by line, so that this is the same for all of them. */
static inline int64_t tap_rows(const Convolution *convolution, const Winograd *winograd,
                               const int64_t *size) {
    return winograd->has_pieces
               ? tile_lines(winograd, size) * winograd->dilations[1]
               : plane_axis(convolution)->dilation * tiles_per_plane(winograd, size);
}

/* The planes of tiles that each matrix of sums has. */
static inline int64_t sum_planes(const Winograd *winograd, const int64_t *size) {
    return winograd->across ? divide_up(size[0], winograd->across->width) : size[0];
}

static inline bool has_few_tiles(const Winograd *winograd, int64_t rows) {
    return winograd->kernel->multiply_few_tiles && rows % FEW_TILES == 0 && rows <= MAX_FEW_TILES;
}

/* For each vector. Writing to the second-level cache sets the pace, so it goes by bytes. */
static inline double weight_transform_cost(const Filter *filter) {
    return filter->kernel->lanes / 2.0;
}

static inline int64_t skewed(int64_t floats) { return round_up(floats, 2 * SKEW) + SKEW; }

/* Of staged pixels and of the rows of transformed inputs. */
static inline int64_t input_pitch(const Filter *filter) {
    int64_t channels = round_up(filter->inputs, filter->kernel->lanes);
    return channels + (channels % (8 * SKEW) == 0 ? SKEW : 0);
}

/* tiles.c */

void winograd_load(Work *work);
void winograd_compute(const Work *work);

/* products.c */

/* The size of one group's transformed weights, up to that column. */
int64_t winograd_weight_bytes(const Convolution *convolution, const Winograd *winograd,
                              int64_t columns);

/* For call_derive_weights. */
void winograd_transform_weights(Call *call, void *kept);

/* Fills the matrices of sums for one panel. */
void winograd_multiply(const Work *work);
