/* The interface of a GEMM kernel. There is one record for each format of weights and each
 * instruction set, and formats.c lists them. A kernel owns its packed format: its callers only pass
 * the packed bytes back to it.
 *
 * Every kernel computes an implicit GEMM, in which a row of A is gathered from several "taps":
 *
 *   C[m][n] = sum over taps t and i < k of A[m * a_stride + offsets[t] + i] * B[t * k + i][n]
 *
 * The bits of a result do not depend on how rows and columns are split into blocks. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/types.h"
#include "kernels/vector/prefetch.h"

/* A float32 sum of n terms can be off by n * 2^-24 of their magnitudes, and the manual promises
 * 2^-15. So terms are added in runs, and the runs' totals in a tree with this fan-in, which keeps
 * the chain of roundings under 512 for any K up to 24 million. */
enum { GEMM_RUN = 384, GEMM_FAN = 40 };

/* ---- Multiplying ----------------------------------------------------------------------------- */

/* What happens to the accumulators before they leave the registers, in this order. */
typedef struct GemmEpilogue {
    const void *bias;   /* one per column, or NULL */
    const void *addend; /* one per result, or NULL */
    int64_t addend_stride, addend_line_stride;
    bool clamps;
    float low, high; /* not NaN */
} GemmEpilogue;

/* For profiles: how many rows or tiles a fast path was offered, and how many of them it left to
 * plain arithmetic for the sake of accuracy. */
typedef struct Tally {
    atomic_llong offered, declined;
} Tally;

static inline void gemm_tally(Tally *tally, int64_t offered, int64_t declined) {
    if (tally) {
        tally->offered += offered;
        tally->declined += declined;
    }
}

/* One call of a kernel. Strides and offsets are in elements. What is not needed may be zero. */
typedef struct GemmBlock {
    int64_t rows, columns;
    int64_t k; /* of each tap; a multiple of the kernel's `group` */

    const void *a;
    int64_t a_stride;
    const int64_t *offsets; /* NULL for a single tap at offset 0 */
    int64_t tap_count;

    /* A packed matrix of b_rows x b_columns, of which the block uses the part from (b_row,
     * b_column) on. That column starts a panel. Sizes of 0 mean that B ends with the block. */
    const void *b;
    int64_t b_rows, b_columns, b_row, b_column;
    /* If not 0, B is not packed but row-major, and its rows can be read up to a whole vector. */
    int64_t b_stride;
    /* What to prefetch during the last panel, if not the part of B that follows. */
    const void *b_upcoming;
    Prefetcher *prefetcher; /* anything else to prefetch, or NULL */
    bool b_is_cached;       /* so the prefetches between steps can serve the prefetcher instead */

    void *c;
    int64_t c_stride;
    bool accumulates; /* the product is added to C */
    bool c_is_cold;   /* C and the addend are unlikely to be in cache */
    GemmEpilogue epilogue;

    /* Repeats the rows at these distances, as for the lines of an image. 0 means one line. */
    int64_t line_count, a_line_stride, c_line_stride;

    int64_t run;           /* for the plain kernels: if not 0, runs this short, which round less */
    const float *a_scales; /* for a kernel that `scales_a`: a factor for each row of B, or NULL */
    void *scratch;         /* GemmLayout.scratch_bytes, aligned */
    Tally *tally;          /* or NULL */
} GemmBlock;

/* The block's K, over all its taps. */
static inline int64_t gemm_block_k(const GemmBlock *block) {
    return block->k * (block->offsets ? block->tap_count : 1);
}

/* ---- Packing --------------------------------------------------------------------------------- */

/* What the options and the caller permit a kernel to do, beyond plain products of A as it lies. */
enum {
    GEMM_MAY_PACK_A = 1 << 0,
    /* Any arithmetic that keeps the manual's promise of accuracy. */
    GEMM_MAY_REARRANGE = 1 << 1,
    GEMM_MAY_ROUND_TO_BFLOAT16 = 1 << 2,
    GEMM_MAY_QUANTIZE_A = 1 << 3, /* to int8, by blocks */
    /* B comes from memory in every run, so making it smaller is worth some arithmetic. */
    GEMM_STREAMS_B = 1 << 4,
};

/* B as MatMulNBits has it: each column is a series of whole blocks of codes, the low bits first,
 * and a weight is (code - zero point) * scale. The arrays may be misaligned. */
typedef struct BlockQuantization {
    int bits;           /* 2, 4 or 8 */
    int64_t block_size; /* a multiple of 16 */
    DataType scale_type;
    DataType zero_type; /* uint8, packed as codes are; a float; or undefined, for mid-range ones */
    const void *codes, *scales, *zero_points;
} BlockQuantization;

/* Row-major bytes, for an A that may be rounded to bytes row by row. K is from 1 to 2^15. */
typedef struct ColumnQuantization {
    const uint8_t *codes, *zero_points;
    const char *scales;        /* float32, which may be misaligned */
    int scale_step, zero_step; /* 1, or 0 if all columns have the same */
} ColumnQuantization;

/* See panels.h. */
typedef struct PanelFormat {
    DataType type;
    int group, lanes;
} PanelFormat;

/* B before it is packed, and how it will be used. Only pack_b may read its elements. */
typedef struct GemmSource {
    DataType a_type; /* as A is stored */
    DataType type;   /* one that holds every element of B exactly */
    int64_t taps, k, columns;
    unsigned flags;
    const BlockQuantization *quantization; /* or NULL, and then this is how to get B: */
    void (*write_panels)(const struct GemmSource *source, PanelFormat format, void *to);
    const ColumnQuantization *by_column; /* or NULL; it stands for both of those */
} GemmSource;

typedef struct GemmLayout {
    int64_t bytes;         /* of the packed B; it saturates */
    int64_t k_unit;        /* where K is split between calls, it is at multiples of this */
    int64_t scratch_bytes; /* that each call needs */
} GemmLayout;

typedef struct GemmKernel {
    const char *name; /* for profiles */
    DataType type;    /* in which it takes A */
    DataType c_type;  /* of C, the bias and the addend */
    int group;        /* each tap's k is padded with zeros to a multiple of this */
    int lanes;        /* columns in a vector; NR, the width of a panel, is twice that */
    int mr;           /* blocks do best with a multiple of this many rows */

    /* Whether the processor can run it, the source permits it, and it beats the rows below it. */
    bool (*accepts)(const GemmSource *source);
    GemmLayout (*measure)(const GemmSource *source);
    /* The packed bytes hold no pointers. False if B's values turn out not to suit the format, which
     * only one that needs GEMM_MAY_REARRANGE may find. */
    bool (*pack_b)(const GemmSource *source, void *packed);
    void (*multiply)(const GemmBlock *block);

    /* The rest is optional. With these two, `multiply` takes as its A what pack_a made of a block
     * with the same rows, lines, taps and rows of B. */
    int64_t (*packed_a_bytes)(int64_t rows, int64_t k);
    void (*pack_a)(const GemmBlock *block, void *packed);
    /* In plain vector multiply-adds: the time of one of its own, and of packing a vector of A. */
    float multiply_cost, pack_a_cost;

    /* Serves, in place of pack_a and `multiply`, a whole product of so few rows that reading B sets
     * its pace. The block has one tap and one line. */
    int gemv_rows;
    void (*gemv)(const GemmBlock *block);

    /* Two ways to multiply each row of B by a number: through GemmBlock.a_scales, or in a copy. */
    bool scales_a;
    void (*scale_b)(void *to, const void *packed, int64_t rows, int64_t columns,
                    const float *scales);

    /* For integers: the sum of each column, with which A's zero point moves into the bias. */
    const int32_t *(*column_sums)(const void *packed, int64_t rows, int64_t columns);

    /* Gives back a column of B exactly, so that it can serve as a table of embeddings too. */
    void (*read_column)(const void *packed, int64_t rows, int64_t columns, int64_t column,
                        float *to);
} GemmKernel;

/* Applies the block's epilogue to the sums that C holds. `kernel` is one of the plain ones. */
static inline void gemm_apply_epilogue(const GemmKernel *kernel, GemmBlock block) {
    if (block.epilogue.bias || block.epilogue.addend || block.epilogue.clamps) {
        block.k = block.b_rows = block.b_columns = block.b_row = block.b_column = 0;
        block.a = block.b = block.c; /* nothing of them is read */
        block.accumulates = true;
        kernel->multiply(&block);
    }
}

/* The part of a block that gives up to `count` of its columns, from `first` on. */
static inline GemmBlock gemm_block_columns(const GemmBlock *block, int64_t c_size, int64_t first,
                                           int64_t count) {
    const GemmEpilogue *epilogue = &block->epilogue;
    const int64_t offset = first * c_size;
    GemmBlock part = *block;
    part.columns = minimum(block->columns - first, count);
    part.b_column += first;
    part.c = (char *)block->c + offset;
    part.epilogue.bias = epilogue->bias ? (const char *)epilogue->bias + offset : NULL;
    part.epilogue.addend = epilogue->addend ? (const char *)epilogue->addend + offset : NULL;
    return part;
}

typedef struct GemmKernels {
    /* In order of preference, and ended by NULL. One that this instruction set lacks is zeros. */
    const GemmKernel *const *formats;
    const GemmKernel *float32, *float64; /* the plain ones */
    /* The 16-bit type that holds each of the floats exactly, or else float32. */
    DataType (*narrowest)(const void *floats, int64_t count);
} GemmKernels;
