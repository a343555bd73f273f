/* The nodes that extend a KV cache or attend to it run unplanned, between segments. Their shapes
 * are the only ones that change from token to token, so the plans of the segments between them
 * serve every token. An unplanned node also gets its memory anew in each run, so it can continue a
 * cache where that lies: in the session's state, or in a buffer that is bound as both past and
 * present. */
#include <string.h>

#include "engines/evaluate.h"
#include "exec/run/state.h"

enum {
    CACHE_AXIS = 2,
    ATTENTION_KEY = 1,
    ATTENTION_VALUE = 2,
    ATTENTION_PAST = 4,
    GROUPED_PAST = 3
};

static bool is(const Node *node, const char *name) {
    return node->op->infer && !node->op->domain && strcmp(node->op->name, name) == 0;
}

static bool is_graph_input(const Value *value) {
    return value && !value->producer && !value->constant;
}

/* A plain Concat is a cache's only if the session keeps its result as the state of its input. */
static bool concatenates_state(const Frame *frame, const Node *node) {
    const State *state = frame_state(frame, node->outputs[0]);
    if (!state || node->input_count != 2 || frame_state(frame, node->inputs[0]) != state) {
        return false;
    }
    int64_t axis = attribute_int(node, "axis", 0);
    return state->axis == (axis < 0 ? axis + state->tensor.rank : axis);
}

/* The position of the input that this output starts with, or -1. These operators follow any
 * strides, and copy nothing of that input if the output has its address. */
static int extended_input(const Frame *frame, const Node *node, int output) {
    int input = -1;
    if (is(node, "ExtendCache") || (is(node, "SlideCache") && output == 0) ||
        (is(node, "Concat") && concatenates_state(frame, node))) {
        input = 0;
    } else if (is(node, "Attention") && (output == 1 || output == 2)) {
        input = ATTENTION_PAST + output - 1;
    } else if (is(node, "GroupedAttention") && output > 0) {
        input = GROUPED_PAST + output - 1;
    }
    return input >= 0 && input < node->input_count && node->outputs[output] &&
                   is_graph_input(node->inputs[input])
               ? input
               : -1;
}

/* Whether the node is an attention whose keys and values are inputs with something appended. */
static bool attends_to_concats(const Node *node) {
    bool attends = is(node, "Attention") || is(node, "CachedAttention");
    for (int input = ATTENTION_KEY; attends && input <= ATTENTION_VALUE; input++) {
        const Node *producer = node->inputs[input]->producer;
        attends = producer && is(producer, "Concat") && is_graph_input(producer->inputs[0]);
    }
    return attends;
}

static bool has_cache(const Frame *frame) {
    for (int position = 0; position < frame->graph->node_count; position++) {
        const Node *node = frame->graph->nodes[position];
        if (attends_to_concats(node)) {
            return true;
        }
        for (int output = 0; output < node->output_count; output++) {
            if (extended_input(frame, node, output) >= 0) {
                return true;
            }
        }
    }
    return false;
}

static void count_readers(const Graph *graph, CacheValue *values) {
    for (int position = 0; position < graph->node_count; position++) {
        const Node *node = graph->nodes[position];
        for (int index = 0; index < node->input_count; index++) {
            if (node->inputs[index]) {
                CacheValue *value = &values[node->inputs[index]->index];
                value->readers += !(node->op->flags & OPERATOR_READS_SHAPES);
                value->needs_dense |= !node->op->infer || operator_reads_contents(node->op, index);
            }
        }
    }
    for (int index = 0; index < graph->output_count; index++) {
        CacheValue *value = &values[graph->outputs[index]->index];
        value->readers++;
        value->needs_dense |= value->is_output; /* it is delivered a second time */
        value->is_output = true;
    }
}

static void mark_node(Frame *frame, const Node *node) {
    bool unplanned = attends_to_concats(node);
    for (int input = ATTENTION_KEY; unplanned && input <= ATTENTION_VALUE; input++) {
        frame->unplanned[node->inputs[input]->producer->index] = true;
    }
    if (is(node, "Attention") && node->inputs[ATTENTION_KEY]->producer) {
        unplanned = frame->unplanned[node->inputs[ATTENTION_KEY]->producer->index];
    }
    for (int output = 0; output < node->output_count; output++) {
        int input = extended_input(frame, node, output);
        if (input < 0) {
            continue;
        }
        unplanned = true;
        const Value *past = node->inputs[input];
        const Value *present = node->outputs[output];
        const CacheValue *before = &frame->cache_values[past->index];
        CacheValue *after = &frame->cache_values[present->index];
        after->past = before->readers == 1 && !before->needs_dense ? past : NULL;
        frame->strided[past->index] = frame->strided[present->index] =
            after->past && after->state && after->state == before->state && !after->needs_dense &&
            !is(node, "SlideCache") && (after->state->axis == CACHE_AXIS || is(node, "Concat"));
    }
    frame->unplanned[node->index] = unplanned;
}

bool session_find_caches(Session *session, bool always) {
    Frame *frame = session->main_frame;
    const Graph *graph = frame->graph;
    if (!frame->cache_values) {
        if (!always && !has_cache(frame)) {
            return true;
        }
        frame->unplanned = region_allocate(&session->region, graph->node_count, sizeof(bool));
        frame->strided = region_allocate(&session->region, graph->value_count, sizeof(bool));
        CacheValue *values = region_allocate(&session->region, graph->value_count, sizeof *values);
        if (!frame->unplanned || !frame->strided || !values) {
            return false;
        }
        count_readers(graph, frame->cache_values = values);
    }
    for (int position = 0; !session->model->backend && position < graph->node_count; position++) {
        mark_node(frame, graph->nodes[position]);
    }
    return true;
}

bool cache_may_be_float16(const Frame *frame, const Value *past, const Value *present) {
    const CacheValue *known = &frame->cache_values[present->index];
    return known->past == past && known->readers == 1 && is(present->producer, "GroupedAttention");
}

/* Points `present`, whose shape is set, to the state's storage. `past` follows if that moves. */
static Status continue_state(Session *session, State *state, Tensor *past, Tensor *present) {
    TRY(state_reserve(session, state, present->shape[state->axis]));
    state_bind(state, past);
    present->data = past->data;
    memcpy(present->strides, past->strides, sizeof present->strides);
    state->grew_in_place = true;
    return ONNXRUN_OK;
}

/* Until a sliding cache is full, a state takes its rows behind those that it holds. Dropping rows
 * makes a new tensor, so that a run which fails later leaves the state as it was. */
static bool continues_sliding_cache(Frame *frame, const Call *call) {
    const CacheValue *known = &frame->cache_values[call->node->outputs[0]->index];
    if (!known->past || !known->state || known->state != frame_state(frame, known->past) ||
        known->needs_dense) {
        return false;
    }
    known->state->grew_in_place = true;
    call->outputs[0]->data = call->inputs[0]->data;
    return true;
}

static Status give_memory(Session *session, Frame *frame, const Value *value) {
    Tensor *output = &frame->slots[value->index];
    const CacheValue *known = &frame->cache_values[value->index];
    Tensor *past = known->past ? &frame->slots[known->past->index] : NULL;
    if (past && frame->strided[value->index] && tensor_count(output) > 0) {
        return continue_state(session, known->state, past, output);
    }
    const onnxrun_buffer *buffer = frame->destinations[value->index];
    if (buffer && buffer->size >= (size_t)tensor_bytes(output) &&
        (uintptr_t)buffer->data % type_size(output->type) == 0 &&
        (!past || past->data != buffer->data || tensor_same_shape(past, output))) {
        output->data = buffer->data;
        return ONNXRUN_OK;
    }
    return tensor_allocate(output, session->runtime.buffers, session->runtime.error);
}

static Status give_outputs_memory(Session *session, Frame *frame, const Call *call) {
    const Node *node = call->node;
    /* A sliding cache that drops nothing has two equal results. */
    const bool are_equal =
        is(node, "SlideCache") && tensor_same_shape(call->outputs[0], call->outputs[1]);
    if (are_equal) {
        TRY(continues_sliding_cache(frame, call) ? ONNXRUN_OK
                                                 : give_memory(session, frame, node->outputs[0]));
        tensor_share(call->outputs[1], call->outputs[0]);
    }
    for (int index = 0; !are_equal && index < node->output_count; index++) {
        TRY(call->outputs[index] ? give_memory(session, frame, node->outputs[index]) : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}

Status run_unplanned(Session *session, Frame *frame, Call *call) {
    const Node *node = call->node;
    for (int index = 0; index < node->input_count; index++) {
        const Value *value = node->inputs[index];
        if (value && !value->constant && !frame->strided[value->index]) {
            tensor_set_layout(call->inputs[index], LAYOUT_DENSE);
        }
    }
    /* The last layer of a prompt's chunk only has to extend its cache. */
    if (frame->last_uses && frame->last_uses[node->outputs[0]->index] < 0 &&
        is(node, "GroupedAttention")) {
        call->outputs[0] = NULL;
    }
    TRY(call_infer(call));
    TRY(give_outputs_memory(session, frame, call));
    if (call_is_empty(call)) {
        return ONNXRUN_OK;
    }
    TRY(call->op->prepare ? call->op->prepare(call) : ONNXRUN_OK);
    /* The next token will need a little more. */
    if (call->scratch_size > call->runtime->scratch_stride) {
        TRY(runtime_reserve_scratch(call->runtime, call->scratch_size + call->scratch_size / 4));
    }
    return call->op->run(call);
}
