/* The layout of B that the plain kernels pack, and on which most other formats build.
 *
 * B is a series of panels, each two vectors of columns wide; the last is one vector wide if that
 * holds the rest. A panel is a series of steps, each holding `group` rows of B, interleaved so that
 * a column's elements share a lane. Unused lanes are zero. */
#pragma once

#include "kernels/gemm/gemm.h"

/* The rows of the packed matrix. */
static inline int64_t panels_rows(const GemmSource *source, int group) {
    return saturating_multiply(source->taps, round_up(source->k, group));
}

static inline int64_t panels_bytes(int64_t rows, int64_t columns, int lanes, int64_t size) {
    return saturating_multiply(saturating_multiply(rows, round_up(columns, lanes)), size);
}

/* Of the panel that starts at `column`. */
static inline int64_t panel_width(int64_t columns, int64_t column, int lanes) {
    return columns - column > lanes ? 2 * lanes : lanes;
}

/* In elements, to a row of the panel that starts at `column`. */
static inline int64_t panel_offset(int64_t rows, int64_t columns, int lanes, int64_t row,
                                   int64_t column) {
    return column * rows + row * panel_width(columns, column, lanes);
}

/* The same to what a caller multiplies by after this block, or -1 at the end of B: it goes on along
 * K, and then to the next columns. */
static inline int64_t panel_offset_after(const GemmBlock *block, int lanes) {
    const int64_t row = block->b_row + gemm_block_k(block);
    const int64_t column = block->b_column + (row < block->b_rows ? 0 : block->columns);
    return column < block->b_columns ? panel_offset(block->b_rows, block->b_columns, lanes,
                                                    row < block->b_rows ? row : 0, column)
                                     : -1;
}
