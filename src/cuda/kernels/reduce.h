/* Reductions over any axes, in float64 and in an order that the shape alone decides. */
#pragma once

#include "cuda/kernels/walk.h"
#include "kernels/reduce/reduce.h"

typedef struct Partial {
    double value;
    uint32_t position; /* of a maximum or minimum */
} Partial;

/* What is stored of each total. */
typedef enum Outcome {
    OUTCOME_TOTAL,
    OUTCOME_MEAN,
    OUTCOME_ROOT,
    OUTCOME_LOGARITHM,
    OUTCOME_INVERSE_DEVIATION, /* 1 / sqrt(mean + epsilon) */
    OUTCOME_FIRST_POSITION,
    OUTCOME_LAST_POSITION,
} Outcome;

typedef struct ReduceJob {
    void *to;
    const void *from;
    DataType to_type, from_type;
    Fold fold; /* not FOLD_POWERS, nor a match */
    Outcome outcome;
    float epsilon;
    const float *centres; /* at the offsets of the results, or NULL */
    uint32_t results, length;
    Walk to_walk, from_walk; /* over the results */
    Walk folded;
    /* `lanes` threads share a result: neighbours if `along`, and otherwise as far apart as can be.
     * With several parts, each has a block of its own, and a second launch joins them. */
    uint32_t lanes, parts, part_length;
    bool along;
    Partial *partials; /* [results][parts] */
} ReduceJob;

LAUNCHER launch_reduce(const ReduceJob *job, cudaStream_t stream);
