/* Runs subgraphs for the control-flow operators. */
#include "ops/control/body.h"

void tensor_replace(Tensor *to, const Tensor *from) {
    if (to) {
        Buffer *old = to->buffer;
        tensor_share(to, from);
        buffer_release(old);
    }
}

static void release_all(Tensor *tensors, int count) {
    for (int index = 0; index < count; index++) {
        tensor_release(&tensors[index]);
    }
}

Status body_use(const Call *call, const char *name, int input_count, int output_count,
                Status (*use)(Body *body)) {
    const Graph *graph = attribute_find(call->node, name)->graph;
    int capture_count = call->node->capture_count;
    if (graph->input_count - capture_count != input_count || graph->output_count != output_count) {
        return call_fail(call, "its %s has %d inputs and %d outputs, but needs %d and %d", name,
                         graph->input_count - capture_count, graph->output_count, input_count,
                         output_count);
    }
    Tensor *tensors = call_allocate(call, graph->input_count + output_count, sizeof *tensors);
    if (!tensors) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int index = 0; index < capture_count; index++) {
        tensor_share(&tensors[input_count + index],
                     call->inputs[call_own_input_count(call) + index]);
    }
    Status status = use(&(Body){call, name, graph, tensors, tensors + graph->input_count});
    release_all(tensors, graph->input_count + output_count);
    return status;
}

Status body_run(Body *body, int given_count) {
    Runtime *runtime = body->call->runtime;
    TRY(call_check_cancelled(body->call));
    release_all(body->outputs, body->graph->output_count);
    return runtime->run_graph(runtime, body->graph, body->inputs, given_count, body->outputs);
}

Status call_expect_present(const Call *call, int begin) {
    for (int index = begin; index < call_own_input_count(call); index++) {
        if (!call->inputs[index]) {
            return call_fail(call, "input %d is missing", index);
        }
    }
    return ONNXRUN_OK;
}

Tensor body_declared_output(const Body *body, int index) {
    static const onnxrun_port undeclared = {0};
    const Graph *graph = body->graph;
    const onnxrun_port *port =
        graph->declared_outputs ? &graph->declared_outputs[index] : &undeclared;
    DataType type = port->type ? port->type : graph->outputs[index]->type;
    Tensor item = {.type = type ? type : ONNXRUN_FLOAT32, .rank = (int)maximum(port->rank, 0)};
    for (int axis = 0; axis < item.rank; axis++) {
        item.shape[axis] = maximum(port->shape[axis], 0);
    }
    return item;
}

DataType body_output_type(const Node *node, int output) {
    Attribute body = attribute_get(node, "body", ATTRIBUTE_GRAPH);
    body = body.count ? body : attribute_get(node, "then_branch", ATTRIBUTE_GRAPH);
    int skipped = body.count ? body.graph->output_count - node->output_count : -1;
    return skipped >= 0 ? body.graph->outputs[skipped + output]->type : ONNXRUN_UNDEFINED;
}
