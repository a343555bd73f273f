/* The reduce engine: folds any axes of a tensor of any strides, in an order that the threads do not
 * change. */
#pragma once

#include "kernels/reduce/reduce.h"
#include "runtime/call.h"

/* A bit for each axis. */
typedef uint32_t AxisSet;

/* The axes from `begin` up to `end`. */
static inline AxisSet axes_between(int begin, int end) { return (1U << end) - (1U << begin); }

/* What becomes of each total. */
typedef enum Finish {
    FINISH_NOTHING,
    FINISH_MEAN,
    FINISH_ROOT,      /* the root that undoes the fold's power */
    FINISH_LOGARITHM, /* plus the centre */
} Finish;

typedef struct Reduction {
    Fold fold;
    Finish finish;
    AxisSet axes;
    DataType type; /* to compute in: float32, float64, int64 or uint64 */
    double power;  /* for FOLD_POWERS */
    /* The data of an earlier result of that type, over the same input and axes; or NULL. */
    const void *centres;
} Reduction;

/* The smallest type to compute in that holds every value of `type`. */
DataType reduce_exact_type(Fold fold, DataType type);

/* A tensor for the result, without data: the input's shape with 1 on the reduced axes, laid out
 * without gaps in the order of the input's memory. */
Tensor reduce_result(const Tensor *input, AxisSet axes, DataType type);

/* For `run`. `result` has the strides that reduce_result gives, and any real type. */
Status reduce_into(const Call *call, const Reduction *reduction, const Tensor *input,
                   const Tensor *result);

/* The same, into a temporary of the type that is computed in. */
Status reduce_to_temporary(const Call *call, const Reduction *reduction, const Tensor *input,
                           Tensor *result);
