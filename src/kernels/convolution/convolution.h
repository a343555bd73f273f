/* The loops that surround the microkernel in a convolution: staging and Winograd's transforms. */
#pragma once

#include "kernels/gemm/gemm.h"

/* An offset that stands for padding. */
#define STAGE_ZERO INT64_MIN

/* What staging does to each real input: (x - mean) * scale + shift by channel, then `slope` times
 * that where it is negative, then the clamp. */
typedef struct Prologue {
    const float *mean, *scale, *shift; /* all NULL to copy the inputs as they are */
    float slope, low, high;
} Prologue;

/* Gathers a plane of pixels into scratch, in the GEMM kernel's type. Offsets are in elements. */
typedef struct Staging {
    const void *from;
    DataType type; /* of `from`: float32 or a 16-bit float; bytes for IntegerKernels.stage */
    int64_t channels;
    int64_t channel_stride; /* other than 1 only for float32 without a prologue */
    const int64_t *lines, *pixels;
    int64_t line_count, pixel_count;
    Prologue prologue;
    /* Pixels are `pitch` apart, and up to a vector past the last is overwritten. */
    void *to;
    int64_t pitch;
} Staging;

typedef struct StagedRun {
    int64_t begin, end;
} StagedRun;

/* The pixels around the middle one that are neighbours in a plane. Padding lies at the ends of a
 * line, so they are most of it. */
static inline StagedRun staging_middle_run(const Staging *staging) {
    const int64_t *pixels = staging->pixels;
    StagedRun run = {staging->pixel_count / 2, staging->pixel_count / 2 + 1};
    while (run.begin > 0 && pixels[run.begin - 1] + 1 == pixels[run.begin]) {
        run.begin--;
    }
    while (run.end < staging->pixel_count && pixels[run.end - 1] + 1 == pixels[run.end]) {
        run.end++;
    }
    return run;
}

/* A grid of tiles. In the transformed domain it is one matrix for each position in a tile, with a
 * row for each tile and a column for each channel, padded to whole vectors.
 *
 * A tile's pixels lie a dilation apart, so that many tiles are interleaved in each "block". */
typedef struct TileGrid {
    float *pixels;
    int64_t line_stride, pixel_stride;
    int64_t height, width; /* in outputs; the last blocks may be cut short */
    int64_t line_dilation, pixel_dilation;
    int64_t channels;
    float *matrices;
    int64_t position_stride;
    /* In a matrix: to the next tile of a block, the next block, and the next line of tiles. */
    int64_t row_stride, block_stride, tile_line_stride;
    /* The output transform leaves the extremes of each tile's outputs before the epilogue, in rows
     * of `row_stride`, line by line. A NaN in the tile makes them NaN. With `widens`, they take in
     * what is there already. */
    float *highs, *lows;
    bool widens;
} TileGrid;

/* The products of all positions. `first` is that of the first, with whole vectors of columns, one
 * tap and no epilogue; but its B is the first of nine original taps, which are `tap_stride` apart.
 * Taps that lie alike from b_upcoming on are fetched meanwhile. */
typedef struct PositionProducts {
    GemmBlock first;
    int64_t a_position_stride, c_position_stride, tap_stride;
} PositionProducts;

/* Winograd's minimal filtering, with `height` x `width` outputs per tile, for a kernel with `taps`
 * along each axis. A height of 1 leaves that axis alone. One that an instruction set lacks is
 * zeros. */
typedef struct WinogradKernel {
    int height, width, taps, positions;
    /* How much the transforms magnify rounding. With inputs and weights whose 2-norms multiply to
     * 1, and runs of k products, the error stays under growth * sqrt(k + 16) * 2^-24. It is 1.5
     * times the largest that was seen in 10^5 outputs, or about 13 deviations. */
    float growth;
    /* Reads whole tiles and whole vectors. A single tile may be transformed in place. */
    void (*transform_inputs)(const TileGrid *grid);
    /* Turns `count` adjacent floats of each tap into as many for each position. The kernel for
     * pieces counts the taps from `present` on as zeros. */
    void (*transform_weights)(float *to, int64_t position_stride, const float *from,
                              int64_t tap_stride, int64_t present, int64_t count);
    void (*transform_outputs)(const TileGrid *grid, const GemmEpilogue *epilogue);
    /* For very few tiles: transforms the weights in registers, once for each FEW_TILES rows. It may
     * be NULL. The bits are those of transform_weights followed by the microkernel. */
    void (*multiply_few_tiles)(const PositionProducts *products);
} WinogradKernel;

enum {
    WINOGRAD_4X4,
    WINOGRAD_2X2,
    WINOGRAD_1X4,
    WINOGRAD_4X4_OF_5,
    WINOGRAD_1X4_OF_5,
    WINOGRAD_PIECES,
    WINOGRAD_KERNEL_COUNT
};
enum { FEW_TILES = 4 };

/* A long kernel is cut into pieces of so many taps. */
enum { PIECE = 4 };

typedef struct ConvolutionKernels {
    const struct PlanarKernel *planar;
    void (*stage)(const Staging *staging);
    /* Only where there is a bfloat16 GEMM: stages float32 as that, without a prologue. Channels
     * that are not adjacent must have a pitch of 4. The rest of a pixel's last pair is zero. */
    void (*stage_bfloat16)(const Staging *staging);
    const struct GuardKernels *guard;
    const WinogradKernel *winograd;
    /* What transform_weights of WINOGRAD_1X4 gives for just one position, from 1 to 4. */
    void (*mix_taps)(float *to, const float *from, int64_t tap_stride, int64_t count, int position);
    /* The output transform of WINOGRAD_1X4, in place, for `count` floats of six slabs. */
    void (*join_slabs)(float *first, int64_t stride, int64_t count);
} ConvolutionKernels;
