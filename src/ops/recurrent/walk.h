/* A walk takes some sequences of the batch through time, in one direction. Walks are independent.
 */
#pragma once

#include "engines/gemm/gemm.h"
#include "ops/recurrent/cell.h"

/* The inputs and outputs, in ONNX's order. */
enum { IN_X, IN_WEIGHTS, IN_RECURRENCE, IN_BIAS, IN_LENGTHS, IN_HIDDEN, IN_CELL, IN_PEEPHOLES };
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
    const GemmKernel *kernel;

    /* Set by walks_plan. */
    int64_t walk_rows, walk_count;
    int64_t chunk_steps; /* for how many steps the input is multiplied at once */
    int sharers; /* the threads that share the columns of each walk; 1 if they share walks */
} Recurrence;

/* W or R, packed for each direction and part. */
typedef struct GateWeights {
    const char *parts[2][MAX_PARTS];
} GateWeights;

/* A run's operands, in the compute type. */
typedef struct WalkOperands {
    GateWeights weights[2];         /* W and R */
    const char *biases, *peepholes; /* as in ONNX, or NULL */
} WalkOperands;

void walks_plan(Call *call);
void walks_run(const Call *call, const WalkOperands *operands);
