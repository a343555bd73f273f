/* Paired products: float32 with a third fewer multiplies, for processors whose vector adders are
 * apart from their multipliers. Two thirds of K go in pairs, by Winograd's inner product:
 *
 *   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
 *
 * The last two terms, the corrections, are summed once for each row of A and each column of B. The
 * other third is multiplied plainly, which keeps both kinds of unit busy.
 *
 * Adding a to b is accurate only if they are of a size, so both are scaled to about 1. The error is
 * then in proportion to a row's 2-norm, whatever weights its elements meet. So pack_a compares that
 * with the least that the terms of any column can come to (profile.h), and sets aside the rows that
 * fall short, to be multiplied plainly.
 *
 * K is cut into slices, each with scales and corrections of its own. The packed B is the panels of
 * the float32 format, scaled, or of the 16-bit one, as they are; and then the terms of each slice.
 */
#pragma once

#include "kernels/gemm/formats/half_weights.h"
#include "kernels/gemm/powers.h"

enum {
    PANEL = 2 * LANES,
    MR = 8,
    MAX_SLICE_K = 2 * GEMM_RUN,
    SLICE_UNIT = 48, /* whole vectors, and whole groups of three */
};

/* Of each slice but the last. */
KERNEL_INLINE int64_t slice_unit(int64_t k) {
    return round_up(divide_up(k, divide_up(k, MAX_SLICE_K)), SLICE_UNIT);
}

/* The first so many rows of a slice are in pairs. */
KERNEL_INLINE int64_t paired_rows(int64_t k) { return k / 3 * 2; }

/* The worst over a slice's columns. `noise` is their share of an accumulator's mean square. */
typedef struct SliceBounds {
    float deficits[PROFILE_LEVELS], spread, noise;
} SliceBounds;

typedef struct Slice {
    int64_t first, k;
    SliceBounds *bounds;
    float *corrections;    /* by column */
    WeightProfile profile; /* in which every other pair has one negative factor */
} Slice;

KERNEL_INLINE int64_t slice_bytes(int64_t rows, int64_t columns) {
    return CACHE_LINE + round_up(columns, LANES) * (int64_t)sizeof(float) +
           weight_profile_bytes(slice_unit(rows), columns);
}

KERNEL_INLINE int64_t slices_offset(int64_t rows, int64_t columns, bool is_half) {
    return is_half ? CACHE_LINE + round_up(panels_bytes(rows, columns, LANES, 2), CACHE_LINE)
                   : panels_bytes(rows, columns, LANES, 4);
}

/* The slice that starts at row `first` of a packed B of rows x columns. */
KERNEL_INLINE Slice slice_at(const void *packed, int64_t rows, int64_t columns, int64_t first,
                             bool is_half) {
    const int64_t unit = slice_unit(rows);
    char *terms = (char *)packed + slices_offset(rows, columns, is_half) +
                  first / unit * slice_bytes(rows, columns);
    float *corrections = (float *)(terms + CACHE_LINE);
    const int64_t k = minimum(rows - first, unit);
    return (Slice){first, k, (SliceBounds *)terms, corrections,
                   weight_profile_at(corrections + round_up(columns, LANES), k, columns)};
}

/* What is known of rows of A after scaling, with a lane for each. */
typedef struct RowNorms {
    Vector magnitudes, squares;       /* their sums */
    Vector corrections, pair_squares; /* the sums of a0 a1, and of its squares */
} RowNorms;

/* Each of the 2k/3 roundings of an accumulator P errs by 0.43 * 2^-24 P, root mean square, so their
 * sum has a deviation of 0.35 * 2^-24 P sqrt(k). Six of those may take 400 of the 512 * 2^-24 S
 * that is promised. The rest covers a P that is large because S is, and adding up the slices. */
KERNEL_INLINE IntVector rows_are_accurate(const SliceBounds *bounds, int64_t k, RowNorms rows) {
    const Vector norms = vector_sqrt(rows.squares);
    Vector least = {0};
    UNROLLED
    for (int level = 0; level < PROFILE_LEVELS; level++) {
        Vector bound = PROFILE_KEPT_SHARE * rows.magnitudes - bounds->deficits[level] * norms;
        least = vector_larger(bound * profile_threshold(level), least);
    }
    /* A correction is paid off as the sum goes on, so a third of its square counts. */
    const Vector mean_squares = rows.squares * (bounds->spread * bounds->spread) + bounds->noise +
                                rows.corrections * rows.corrections * (1.0F / 3) +
                                rows.pair_squares;
    return 6 * 0.35F * vector_sqrt(mean_squares * (float)k) <= 400 * least;
}

/* Packed A has, for each slice, a line with the number of rows that go in pairs, and then those
 * rows. The others lie at the end, MR rows further on. Each row ends with this. */
typedef struct RowTerms {
    float correction, scale;
    int32_t line, row; /* where it is in the block */
} RowTerms;

KERNEL_INLINE int64_t row_pitch(int64_t k) { return round_up(k, 32) + 16; }

KERNEL_INLINE RowTerms *terms_of(const float *row, int64_t pitch) {
    return (RowTerms *)(row + pitch) - 1;
}

KERNEL_INLINE int64_t packed_slice_floats(int64_t rows, int64_t k) {
    return LANES + (rows + MR) * row_pitch(k);
}

KERNEL_INLINE int64_t block_rows(const GemmBlock *block) {
    return block->rows * maximum(block->line_count, 1);
}

/* Packs one slice of the block's rows. With `plainly`, all of them are set aside. */
void KERNEL_NAME(paired_pack_a)(const GemmBlock *block, const Slice *slice, float *packed,
                                bool plainly);

/* Multiplies one packed slice. The block's epilogue and `accumulates` are for that slice. */
void KERNEL_NAME(paired_multiply)(const GemmBlock *block, const Slice *slice, const float *packed,
                                  bool is_half);
