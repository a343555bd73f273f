/* For operators that turn each line along an axis of input 0 into the same line of output 0. They
 * are handed blocks of whole lines in the type that they compute in, whatever the layout. */
#pragma once

#include "engines/reduce/reduce.h"
#include "kernels/reduce/lines.h"

/* The operator's state starts with this. */
typedef struct LinePlan {
    /* Set by `infer`: a line runs over the axes from `begin` up to `end`. */
    int begin, end;
    DataType type;
    bool single_pass; /* the transform reads each element once, so a block need not fit the cache */
    /* In memory the tensors are [outer][length][inner], and a block is a tile of outer and inner.
     */
    int64_t outer, length, inner;
    int64_t outer_tile, inner_tile;
    bool along; /* the transform sees each line's elements adjacent */
    bool transposed,
        staged; /* `staged` blocks pass through scratch, to be converted or `transposed` */
} LinePlan;

/* After `infer`: the axes that a line runs over. */
AxisSet lines_axes(const Call *call);

/* The operator's hooks. */
void lines_layouts(Call *call, Layout *wanted);
Status lines_prepare(Call *call);

typedef void LineTransform(const Call *call, const Lines *lines, const void *context);

/* For `run`. The transform is called from tasks. */
void lines_run(const Call *call, LineTransform *transform, const void *context);
