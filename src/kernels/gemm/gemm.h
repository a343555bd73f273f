/* The one microkernel behind matrix products, convolutions and attention:
 *
 *   C[m][n] = sum over taps t and k of A[m * a_stride + offsets[t] + k] * B[t * depth + k][n]
 *
 * Each sum runs in the order of (t, k), so its bits do not depend on how rows and columns are split
 * into blocks, nor on splitting K with `accumulates`.
 *
 * Packed B is a series of panels, each two vectors of columns wide; the last is one vector wide if
 * that holds the rest. A panel is a series of steps, each holding `group` rows of B, interleaved so
 * that a column's elements share a lane. Unused lanes are zero. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/types.h"
#include "kernels/vector/prefetch.h"

/* What happens to the sums before they leave the registers, in this order. */
typedef struct GemmEpilogue {
    const void *bias;   /* one per column, or NULL */
    const void *addend; /* one per sum, or NULL */
    int64_t addend_stride, addend_line_stride;
    bool clamps;
    float low, high; /* not NaN */
} GemmEpilogue;

/* Strides and offsets are in elements. Whatever is not needed may be left zero. */
typedef struct GemmBlock {
    int64_t rows, columns;
    int64_t k; /* of each tap; a multiple of the kernel's `group` */

    const void *a;
    int64_t a_stride;
    const int64_t *offsets; /* NULL for a single tap at offset 0 */
    int64_t tap_count;

    /* The start of a panel. If the packed matrix has more rows than this block uses, `b_depth` says
     * how many, and `b_first` at which to start. */
    const void *b;
    int64_t b_rows, b_row;
    /* If not 0, B is not packed but row-major, and its rows can be read up to a whole vector. */
    int64_t b_stride;
    /* The panel that the caller will use next, which is fetched while this block's last one is. */
    const void *b_upcoming;
    Prefetcher *prefetcher; /* anything else to fetch, or NULL */
    bool b_is_cached;       /* so the fetches between steps can serve the prefetcher instead */

    void *c;
    int64_t c_stride;
    bool accumulates; /* the sums start from C, not from zero */
    bool c_is_cold;   /* C and the addend are unlikely to be in cache */
    GemmEpilogue epilogue;

    /* Repeats the rows at these distances, as for the lines of an image. 0 means one line. */
    int64_t line_count, a_line_stride, c_line_stride;
} GemmBlock;

struct Staging;

typedef struct GemmKernel {
    DataType type;   /* of A and B */
    DataType c_type; /* of C, the bias and the addend */
    int group;       /* elements of A and B that fill a lane */
    int lanes;       /* columns in a vector; a panel has twice as many */
    int mr;          /* blocks do best with a multiple of this many rows */
    void (*multiply)(const GemmBlock *block);
    /* Only for bfloat16: stages float32 as that, without a prologue. Channels that are not adjacent
     * must have a pitch of 4. The rest of a pixel's last group is zero. */
    void (*narrow)(const struct Staging *staging);
} GemmKernel;
