/* Loop nests: how the map and copy engines walk tensors of any strides, as a series of planes. */
#pragma once

#include "base/machine.h"
#include "base/tensor.h"
#include "base/thread_pool.h"
#include "engines/map/expression.h"
#include "kernels/copy/plane.h"

enum { MAX_NEST_OPERANDS = 1 + MAX_EXPRESSION_INPUTS };

/* Whether an output would only push its own inputs out of the last-level cache. */
static inline bool overflows_cache(const Tensor *output) {
    return tensor_bytes(output) >= machine()->last_level_bytes / 2;
}

typedef struct NestAxis {
    int64_t size;
    int64_t tile; /* 1, except along the rows and the columns */
    int64_t strides[MAX_NEST_OPERANDS];
} NestAxis;

/* Axes go from the innermost of the output, which gives the planes' columns, to its outermost. */
typedef struct Nest {
    int operand_count, rank, row_axis;
    int64_t tile_count, grain;
    uint8_t element_sizes[MAX_NEST_OPERANDS];
    NestAxis *axes;
} Nest;

/* The axes that a nest over this output needs room for. */
static inline int nest_axis_count(const Tensor *output) { return (int)maximum(output->rank, 2); }

/* The cost of a plain copy, for which the nest may choose larger element_sizes. */
enum { NEST_ONLY_MOVES = 0 };

/* Operand 0 is the output, and the others broadcast to its shape. `cost` is that of one element, in
 * multiples of a copy. */
void nest_plan(Nest *nest, NestAxis *axes, const Tensor *const *operands, int operand_count,
               int cost);

/* A small input that is constant along short rows, as the bias of tiny planes is, would keep a
 * nest from joining them. It is better spread along those first. If so, this gives the tensor for
 * that, without data. */
bool nest_spreads(const Tensor *output, const Tensor *input, Tensor *spread);

/* Whether the output is best written past the cache. */
bool nest_streams(const Nest *nest, const Tensor *output);

/* `planes` has one entry per operand. */
typedef void NestTask(const void *context, const MapPlane *planes, int64_t rows, int64_t columns);

/* Calls `task` on every tile. `data` gives the first element of each operand. */
void nest_run(const Nest *nest, ThreadPool *threads, void *const *data, NestTask *task,
              const void *context);
