/* Takes a single call through its operator's hooks. Folding, planning and running all use these. */
#pragma once

#include "runtime/call.h"

/* Starts a call of `node`, with its state and arrays in `region`. The caller fills the arrays. */
Status call_open(Call *call, const Node *node, Runtime *runtime, Region *region);

/* Checks the inputs, and gives the outputs their types, shapes and dense strides. An element-wise
 * operator's call becomes one of the map engine. */
Status call_infer(Call *call);

/* Whether there is nothing to compute. */
bool call_is_empty(const Call *call);

/* Tries to make every output a view of input 0. offsets[i] is then output i's, in elements. */
bool call_try_views(const Call *call, int64_t *offsets);

/* The layout that the call needs of each input, or NULL with the error set. */
const Layout *call_choose_layouts(Call *call);

/* Computes an inferred call at once. Its inputs and outputs are dense, and have data. If it
 * turns out to take more than `max_flops`, it is not run, and the status is ONNXRUN_LIMIT_EXCEEDED.
 */
Status call_evaluate(Call *call, double max_flops);
