/* Products of float32 with a third fewer multiplies, for processors whose vector adders are apart
 * from their multipliers. Two thirds of K go in pairs, by Winograd's inner product:
 *
 *   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
 *
 * The last two terms are summed once for each row of A and each column of B. The other third is
 * multiplied plainly, which keeps both kinds of unit busy.
 *
 * Adding a to b is accurate only if they are of a size, so powers of two bring each row and column
 * of B, and each row of A, to about 1. The error is then about twice that of a plain product, but
 * relative to the row's and the column's typical terms, not to those of the one sum. A row with a
 * NaN or an infinity is multiplied plainly. Bits do not depend on how rows and panels are split. */
#pragma once

#include "kernels/gemm/gemm.h"

/* What undoes the scaling of a packed B. Arrays by column reach to a whole vector. */
typedef struct PairedScales {
    float *factors;              /* by depth: what A is multiplied by instead */
    float *scales, *corrections; /* by column */
} PairedScales;

/* The floats from one staged row to the next. They end with the row's own two terms. */
static inline int64_t paired_pitch(int64_t k) { return round_up(k, 32) + 16; }

typedef struct PairedKernels {
    int mr; /* blocks do best with a multiple of this, or of one or two less */

    /* Scales a B that gemm_float32 could take, in place. False, with B left as it was, if it has
     * numbers that are huge or not finite; only whole ones, whose sums may be meant to be exact; or
     * so many negligible ones, in all or in one row or column, that it may be meant to keep
     * channels apart. */
    bool (*balance)(float *packed, int64_t k, int64_t columns, const PairedScales *scales);

    /* Gathers the block's A, with its taps and lines, into aligned rows. `staged` has room for
     * mr more, which tiles may read. */
    void (*stage)(const GemmBlock *block, const float *factors, float *staged);

    /* For staged rows, and a single tap of all of B's depth. `scales` start at the
     * block's first column. With `plainly` it does without pairs, which suits very few rows. */
    void (*multiply)(const GemmBlock *block, const PairedScales *scales, bool plainly);
} PairedKernels;
