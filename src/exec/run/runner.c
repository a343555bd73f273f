/* Runs a graph: planned segments, and between them the nodes that cannot be planned. */
#include "base/os/clock.h"
#include "engines/evaluate.h"
#include "exec/device/device.h"
#include "exec/run/state.h"
#include "runtime/signature.h"

static Tensor *frame_tensor(const Frame *frame, const Value *value) {
    if (!value) {
        return NULL;
    }
    return value->constant ? &value->constant->tensor : &frame->slots[value->index];
}

/* Releases the values that nothing after `position` reads. */
static void release_finished(Frame *frame, Value *const *values, int count, int position) {
    for (int index = 0; index < count; index++) {
        if (values[index] && value_last_use(values[index], frame->last_uses) <= position) {
            tensor_release(&frame->slots[values[index]->index]);
        }
    }
}

static bool has_subgraph(const Node *node) {
    for (int index = 0; index < node->attribute_count; index++) {
        if (node->attributes[index].kind == ATTRIBUTE_GRAPH) {
            return true;
        }
    }
    return false;
}

static bool is_unplanned(const Frame *frame, const Node *node) {
    return frame->unplanned && frame->unplanned[node->index];
}

static bool runs_alone(const Frame *frame, const Node *node) {
    return is_unplanned(frame, node) || node_is_dynamic(node, frame->slots, node->index);
}

static Status run_dynamic_node(Session *session, Frame *frame, const Node *node) {
    Call call;
    region_reset(&frame->region);
    TRY(call_open(&call, node, &session->runtime, &frame->region));
    for (int index = 0; index < node->input_count; index++) {
        call.inputs[index] = frame_tensor(frame, node->inputs[index]);
    }
    for (int index = 0; index < node->output_count; index++) {
        call.outputs[index] = frame_tensor(frame, node->outputs[index]);
        if (call.outputs[index]) {
            *call.outputs[index] = (Tensor){0};
        }
    }
    TRY(is_unplanned(frame, node) ? ONNXRUN_OK : signature_bind_types(&call));
    double start = session->profile.enabled ? os_seconds() : 0;
    Status status =
        is_unplanned(frame, node) ? run_unplanned(session, frame, &call) : call.op->run(&call);
    session_note_scratch(session, call.scratch_size);
    runtime_release_temporaries(&session->runtime);
    TRY(call_check_cancelled(&call));
    TRY(status);
    /* The time of a subgraph belongs to its own steps. */
    if (session->profile.enabled && !has_subgraph(node)) {
        TRY(profile_record(&session->profile, &call, &(NodeList){.node = node}, start));
    }
    release_finished(frame, node->inputs, node->input_count, node->index);
    release_finished(frame, node->outputs, node->output_count, node->index);
    return ONNXRUN_OK;
}

/* The first node from `position` on that a wanted output needs, or the count of nodes. */
static int next_needed(const Frame *frame, int position) {
    while (position < frame->graph->node_count &&
           node_is_skipped(frame->graph->nodes[position], frame->last_uses)) {
        position++;
    }
    return position;
}

static Status run_nodes(Session *session, Frame *frame) {
    for (int position = 0; (position = next_needed(frame, position)) < frame->graph->node_count;) {
        const Node *node = frame->graph->nodes[position];
        TRY(session->runtime.device ? frame_fetch_inputs(session, frame, node) : ONNXRUN_OK);
        Plan *plan = segment_find_plan(session, frame, position);
        if (!plan && runs_alone(frame, node)) {
            TRY(node_blame(node, run_dynamic_node(session, frame, node), session->runtime.error));
            position++;
            continue;
        }
        TRY(plan ? ONNXRUN_OK : segment_add_plan(session, frame, position, &plan));
        TRY(segment_run(session, frame, plan));
        position = plan->end;
    }
    return ONNXRUN_OK;
}

void frame_clear(Frame *frame) {
    for (int index = 0; index < frame->graph->value_count; index++) {
        tensor_release(&frame->slots[index]);
    }
}

/* The operator that runs a subgraph reads its results on the CPU. */
static Status fetch_outputs(Session *session, Frame *frame) {
    for (int index = 0; index < frame->graph->output_count; index++) {
        Tensor *output = frame_tensor(frame, frame->graph->outputs[index]);
        TRY(output->on_device ? session_move_tensor(session, output, false, NULL) : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}

Status frame_run(Session *session, Frame *frame, Tensor *outputs) {
    const Graph *graph = frame->graph;
    Status status = run_nodes(session, frame);
    if (status == ONNXRUN_OK && session->runtime.device && frame != session->main_frame) {
        status = fetch_outputs(session, frame);
    }
    if (status != ONNXRUN_OK) {
        runtime_release_temporaries(&session->runtime);
        frame_clear(frame);
        return status;
    }
    for (int index = 0; index < graph->output_count; index++) {
        static const Tensor none = {.kind = ONNXRUN_NONE};
        tensor_share(&outputs[index], frame_wants(frame, index)
                                          ? frame_tensor(frame, graph->outputs[index])
                                          : &none);
    }
    release_finished(frame, graph->inputs, graph->input_count, graph->node_count);
    release_finished(frame, graph->outputs, graph->output_count, graph->node_count);
    return ONNXRUN_OK;
}

Status run_subgraph(Runtime *runtime, const Graph *graph, Tensor *inputs, int given_count,
                    Tensor *outputs) {
    Session *session = (Session *)runtime;
    Frame *frame = &session->frames[graph->index];
    for (int index = 0; index < graph->input_count; index++) {
        tensor_share(&frame->slots[graph->inputs[index]->index], &inputs[index]);
        if (index < given_count) {
            tensor_release(&inputs[index]);
        }
    }
    /* The calling operator's temporaries must survive the steps of its subgraph. */
    Buffer *temporaries = runtime->temporaries;
    runtime->temporaries = NULL;
    Status status = frame_run(session, frame, outputs);
    runtime->temporaries = temporaries;
    return status;
}

static Status plan_first_segment(Session *session, const onnxrun_value *inputs, size_t input_count,
                                 Plan **plan) {
    Frame *frame = session->main_frame;
    TRY(session_bind_inputs(session, inputs, input_count));
    int begin = next_needed(frame, 0);
    if (begin == frame->graph->node_count) {
        return ONNXRUN_OK;
    }
    const Node *node = frame->graph->nodes[begin];
    TRY(session->runtime.device ? frame_fetch_inputs(session, frame, node) : ONNXRUN_OK);
    *plan = segment_find_plan(session, frame, begin);
    return *plan || runs_alone(frame, node) ? ONNXRUN_OK
                                            : segment_add_plan(session, frame, begin, plan);
}

Status onnxrun_session_plan(Session *session, const onnxrun_value *inputs, size_t input_count,
                            onnxrun_plan *result, Error *error) {
    if (!session || !result || (input_count && !inputs) ||
        input_count > onnxrun_model_input_count(session->model)) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "a required argument is NULL, or there are too many inputs");
    }
    Frame *frame = session->main_frame;
    const Graph *graph = frame->graph;
    session->runtime.error = error;
    atomic_store(&session->runtime.cancelled, false);
    Plan *plan = NULL;
    TRY(session_begin(session));
    Status status = session_end(session, plan_first_segment(session, inputs, input_count, &plan));
    runtime_release_temporaries(&session->runtime);
    frame_clear(frame);
    TRY(status);
    *result = (onnxrun_plan){plan ? plan->arena_size + plan->device_arena_size : 0,
                             next_needed(frame, plan ? plan->end : 0) == graph->node_count};
    return ONNXRUN_OK;
}
