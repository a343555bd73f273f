/* What If, Loop, Scan and SequenceMap share: running a subgraph. */
#pragma once

#include "runtime/call.h"

/* It holds a reference to each input and output, until that is replaced or the body is closed. */
typedef struct Body {
    const Call *call;
    const char *name;
    const Graph *graph;
    Tensor *inputs; /* the captured ones, at the end, are filled in already */
    Tensor *outputs;
} Body;

/* The node's own inputs, which come before the captured ones. */
static inline int call_own_input_count(const Call *call) {
    return call->node->input_count - call->node->capture_count;
}

/* Opens the subgraph in that attribute, which must have so many inputs and outputs, gives it to
 * `use`, and closes it whatever happens. */
Status body_use(const Call *call, const char *name, int input_count, int output_count,
                Status (*use)(Body *body));

/* Gives the subgraph the first `given_count` inputs for good, so that it can update them in place.
 * Fails once the run is cancelled, even if the subgraph is empty. */
Status body_run(Body *body, int given_count);

/* Makes `to` a reference to `from`, in place of what it held. Does nothing if `to` is NULL. */
void tensor_replace(Tensor *to, const Tensor *from);

/* Fails unless the node's inputs from `begin` on are present. */
Status call_expect_present(const Call *call, int begin);

/* What the body declares that output to be, for a loop without iterations. Unknown dimensions are
 * 0, and an unknown shape is a scalar's. */
Tensor body_declared_output(const Body *body, int index);

/* An `output_type` hook: the node's outputs have the types of its subgraph's last ones. */
DataType body_output_type(const Node *node, int output);
