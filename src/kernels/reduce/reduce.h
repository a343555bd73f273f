/* Folding the rows or the columns of a block into running totals. */
#pragma once

#include "base/types.h"

/* The types in which ONNX defines long sums and products. */
enum { TYPES_ACCUMULATED = TYPES_FLOAT | TYPES_INDEX | TYPE_BIT(UINT32) | TYPE_BIT(UINT64) };

/* Here d is an element less its total's centre. Integers take no centre, except to be matched. */
typedef enum Fold {
    FOLD_SUM,
    FOLD_MAGNITUDES,   /* the sum of |d| */
    FOLD_SQUARES,      /* the sum of d^2 */
    FOLD_EXPONENTIALS, /* the sum of e^d */
    FOLD_POWERS,       /* the sum of |d|^power, in float64 only */
    FOLD_PRODUCT,
    FOLD_MAXIMUM, /* NaN if any element is */
    FOLD_MINIMUM,
    FOLD_FIRST_MATCH, /* the position of an element that equals the centre, or is NaN */
    FOLD_LAST_MATCH,
} Fold;

/* Totals of floats and of positions are doubles. Those of integers wrap around. */
typedef union Total {
    double real;
    int64_t integer;
    uint64_t natural;
} Total;

static inline DataType fold_total_type(Fold fold, DataType type) {
    return type == ONNXRUN_FLOAT32 || fold >= FOLD_FIRST_MATCH ? ONNXRUN_FLOAT64 : type;
}

enum { MAX_GROUPED_BYTES = 4096 };

typedef struct FoldBlock {
    Fold fold;
    DataType type; /* of the elements and the centres: float32, float64, int64 or uint64 */
    const void *elements;
    int64_t rows, columns, row_stride;
    const void *centres; /* one for each total, or NULL */
    double power;
    int64_t position; /* of the block's first element along the axis that is folded */
    Total *totals;
    /* For `across`, if not 0: the columns lie in groups of so many, this far apart. A row then has
     * MAX_GROUPED_BYTES at most. */
    int64_t group_columns, group_stride;
    /* For `along`: each row interleaves 2 to the power of this many lines, which have a total each
     * and fill half a vector at most. Positions count along a line. Vectors of 4 lanes do without.
     */
    int line_bits;
} FoldBlock;

typedef struct ReduceKernels {
    /* Sets `count` totals to the fold of nothing. */
    void (*start)(Fold fold, DataType type, Total *totals, int64_t count);
    /* Folds each row into totals[row]. */
    void (*along)(const FoldBlock *block);
    /* Folds each column into totals[column]. */
    void (*across)(const FoldBlock *block);
    /* Joins adjacent lists of `count` totals, in order, into the first. */
    void (*merge)(Fold fold, DataType type, Total *totals, int64_t count, int64_t lists);
    /* For real totals. */
    void (*divide)(Total *totals, int64_t count, double divisor);
    void (*take_square_roots)(Total *totals, int64_t count);
} ReduceKernels;
