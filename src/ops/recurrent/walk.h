/* A walk takes some sequences of the batch through time, in one direction. Walks are independent.
 */
#pragma once

#include "ops/recurrent/weights.h"

enum { OUT_Y, OUT_HIDDEN, OUT_CELL };

/* In the order of ONNX's attribute. */
typedef enum Direction { FORWARD, REVERSE, BIDIRECTIONAL } Direction;

/* The state of a call. */
typedef struct Recurrence {
    Direction direction;
    bool batch_first;
    int direction_count, gate_count;
    int64_t length, batch, features, units;
    Cell cells[2];
    const GemmKernel *kernel; /* the plain one for the type that is computed in */

    /* Set by walks_plan. */
    int64_t walk_rows, walk_count;
    int64_t chunk_steps;    /* for how many steps the input is multiplied at once */
    int64_t cached_columns; /* of R, which stay in the second-level cache for the next step */
    /* Scratch starts with so much room for the kernels, and then for each part's packed A. */
    int64_t kernel_bytes, packed_bytes;
    int sharers; /* the threads that share the columns of each walk; 1 if they share walks */
} Recurrence;

/* A run's operands, in the compute type. */
typedef struct WalkOperands {
    GateWeights weights[2];         /* W and R */
    const char *biases, *peepholes; /* as in ONNX, or NULL */
} WalkOperands;

void walks_plan(Call *call);
void walks_run(const Call *call, const WalkOperands *operands);
