/* Packs W and R for the GEMM kernels: floats as they are, and DynamicQuantizeLSTM's bytes as bytes.
 */
#pragma once

#include "engines/gemm/gemm.h"
#include "ops/recurrent/cell.h"

/* The inputs, in ONNX's order. DynamicQuantizeLSTM adds a scale and a zero point for W and for R.
 */
enum { IN_X, IN_WEIGHTS, IN_RECURRENCE, IN_BIAS, IN_LENGTHS, IN_HIDDEN, IN_CELL, IN_PEEPHOLES };
enum { IN_FIRST_SCALE = IN_PEEPHOLES + 1 };

/* W or R, packed for each direction and part. */
typedef struct GateWeights {
    GemmWeights parts[2][MAX_PARTS];
    GemmWeights plain[2]
                     [MAX_PARTS]; /* where it has a kernel: a copy that suits a few rows better */
} GateWeights;

/* Such weights are [directions, depth, sums], and floats [directions, sums, depth]. */
static inline bool gates_are_quantized(const Node *node) { return node->op->domain != NULL; }

/* The `pack` hook. */
Status gates_pack(Packing *packing);

/* The other three take 0 for W and 1 for R. This one checks its shape, and that of its scales. */
Status gates_check(const Call *call, int matrix, int64_t directions, int64_t sums, int64_t depth);

/* For `prepare`: without the packed bytes, unless the weights are constants. */
GateWeights gates_describe(const Call *call, int matrix);

/* For `run`: packs weights that are no constants into a temporary. */
Status gates_find(const Call *call, int matrix, GateWeights *packed);
