/* The part of microkernel.h for tiles whose columns do not fill their vectors. */
#pragma once

#include "kernels/gemm/tile.h"
#include "kernels/isa/piecewise_store.h"

/* Widths such as 24 and 40 leave half of their last vector empty, where vectors are this long. Two
 * rows then share it, which changes no bit. Such a tile has MR rows, and no epilogue. */
enum { HAS_SHARING_TILE = SUM_LANES == 16 && MR == 14 };

static void multiply_sharing_tile(const Tile *tile) {
    const IntVector lanes = vector_lane_numbers();
    const int64_t stride = tile->a_stride;
    Sums sums[MR / 2][3] = {0};
    const char *b = tile->b;
    const char *half = tile->half;
    const char *prefetch = tile->prefetch;
    for (Taps taps = taps_of(tile, tile->a); taps.left > 0;) {
        const char *first = NULL;
        int64_t steps = taps_next(&taps, tile, &first);
        Rows a = rows_at(first, stride, MR);
        for (; steps > 0; steps--, b += tile->b_stride, half += tile->half_stride) {
            Sums left = sums_load(b, SUM_LANES);
            Sums right = (Sums)vector_permute(vector_load(half), lanes % (LANES / 2));
            __builtin_prefetch(prefetch, 0, 2);
            prefetch += tile->prefetch_stride;
            UNROLLED
            for (int pair = 0; pair < MR / 2; pair++) {
                Sums upper = rows_read(&a, 2 * pair, 0);
                Sums lower = rows_read(&a, 2 * pair + 1, 0);
                Vector both = vector_select(lanes < LANES / 2, (Vector)upper, (Vector)lower);
                sums[pair][0] = sums_step(upper, left, sums[pair][0]);
                sums[pair][1] = sums_step(lower, left, sums[pair][1]);
                sums[pair][2] = sums_step((Sums)both, right, sums[pair][2]);
            }
            rows_advance(&a, sizeof(Sum), MR);
        }
    }
    UNROLLED
    for (int row = 0; row < MR; row++) {
        Vector shared = (Vector)sums[row / 2][2];
        Sums own[] = {sums[row / 2][row % 2],
                      (Sums)(row % 2 ? vector_permute(shared, lanes + LANES / 2) : shared)};
        Sums *c = (Sums *)tile->c + 2 * row;
        c[0] = tile->accumulates ? c[0] + own[0] : own[0];
        c[1] = tile->accumulates ? c[1] + own[1] : own[1];
    }
}

/* Columns that do not fill their vectors pass through a buffer, so that tiles need no masks. */
static void multiply_ragged_tile(const Tile *tile, int rows, int columns, int64_t rows_left) {
    Sums buffer[ONE_VECTOR_MR][2];
    int vectors = columns > SUM_LANES ? 2 : 1;
    Tile whole = *tile;
    whole.c = (Sum *)buffer;
    whole.c_stride = 2 * SUM_LANES;
    whole.epilogue = (GemmEpilogue){0};
    for (int vector = 0; tile->accumulates && vector < vectors; vector++) {
        int count = (int)minimum(columns - vector * SUM_LANES, SUM_LANES);
        for (int row = 0; row < rows; row++) {
            buffer[row][vector] =
                sums_load(tile->c + row * tile->c_stride + vector * SUM_LANES, count);
        }
    }
    /* A sharing tile that would pass the end of its line starts earlier. */
    const bool shares = HAS_SHARING_TILE && tile->half;
    const int64_t early = shares ? maximum(MR - rows_left, 0) : 0;
    whole.a -= early * tile->a_stride;
    run_tile(shares ? multiply_sharing_tile : tile_functions[rows - 1][vectors - 1], &whole, 2);
    for (int vector = 0; vector < vectors; vector++) {
        int column = vector * SUM_LANES;
        int count = (int)minimum(columns - column, SUM_LANES);
        const GemmEpilogue epilogue = tile->epilogue;
        const Sum *addend = epilogue.addend;
        const Sums bias =
            epilogue.bias ? sums_load((const Sum *)epilogue.bias + column, count) : (Sums){0};
        const int64_t c_stride = tile->c_stride;
        Sum *c = tile->c + column;
        for (int row = 0; row < rows; row++) {
            Sums sums = buffer[early + row][vector] + bias;
            if (addend) {
                sums += sums_load(addend + row * epilogue.addend_stride + column, count);
            }
            if (epilogue.clamps) {
                sums =
                    sums_clamp(sums, sums_splat((Sum)epilogue.low), sums_splat((Sum)epilogue.high));
            }
            vector_store_piecewise((float *)(c + row * c_stride), (Vector)sums,
                                   count * (int)(sizeof(Sum) / sizeof(float)));
        }
    }
}
