/* The first stage of planning: walks the nodes, infers shapes, computes what is small and known,
 * and finds where the segment has to end. */
#include <math.h>
#include <string.h>

#include "engines/evaluate.h"
#include "engines/map/map.h"
#include "exec/plan/edit.h"
#include "exec/plan/memo.h"

/* Bounds the recursion in make_known. A longer chain just ends the segment. */
enum { MAX_KNOWABLE_DEPTH = 48 };

bool node_is_skipped(const Node *node, const int *last_uses) {
    for (int index = 0; last_uses && index < node->output_count; index++) {
        if (node->outputs[index] && last_uses[node->outputs[index]->index] >= 0) {
            return false;
        }
    }
    return last_uses != NULL;
}

bool node_is_dynamic(const Node *node, const Tensor *slots, int begin) {
    for (int index = 0; index < node->input_count; index++) {
        const Value *input = node->inputs[index];
        bool incoming =
            input && !input->constant && (!input->producer || input->producer->index < begin);
        if (incoming && slots[input->index].kind != ONNXRUN_TENSOR) {
            return true;
        }
    }
    return !node->op->infer;
}

/* Strings are left out because their bytes would have to outlive the plan. */
static bool is_small(const Tensor *tensor) {
    return tensor->type != ONNXRUN_STRING && tensor_count(tensor) <= MAX_PLAN_TIME_ELEMENTS;
}

/* Whether some shape depends on data that only running the segment so far will give, or that is on
 * the device. */
static bool must_wait(const PlanRequest *request, const Node *node) {
    for (int index = 0; index < node->input_count; index++) {
        const Value *input = node->inputs[index];
        if (!input || !operator_reads_contents(node->op, index)) {
            continue;
        }
        const Operand *operand = request->operands[input->index];
        const Tensor *tensor = operand ? &operand->tensor : &request->slots[input->index];
        if (tensor->on_device ||
            (operand && operand->kind == OPERAND_COMPUTED && operand->knowable_depth < 0)) {
            return true;
        }
    }
    return false;
}

static Status add_guard(Plan *plan, const Operand *operand, const void *contents) {
    Guard *guards = region_grow(&plan->region, plan->guards, plan->guard_count, sizeof *guards);
    if (!guards) {
        return error_out_of_memory(plan->runtime->error);
    }
    guards[plan->guard_count++] = (Guard){operand->value, &operand->tensor, contents};
    plan->guards = guards;
    return ONNXRUN_OK;
}

static bool is_strided(const PlanRequest *request, const Value *value) {
    return request->strided && request->strided[value->index];
}

static Status find_input(Plan *plan, const PlanRequest *request, const Value *value,
                         Operand **found) {
    *found = request->operands[value->index];
    if (*found) {
        return ONNXRUN_OK;
    }
    const Tensor *source =
        value->constant ? &value->constant->tensor : &request->slots[value->index];
    TRY(plan_add_operand(plan, source->type, source->rank, source->shape, found));
    Operand *operand = request->operands[value->index] = *found;
    operand->value = value;
    if (value->constant) {
        operand->kind = OPERAND_KNOWN;
        operand->knowable_depth = 0;
        operand->tensor.constant = true;
        operand->tensor.data = source->data;
        return ONNXRUN_OK;
    }
    operand->kind = OPERAND_INCOMING;
    operand->tensor.on_device = source->on_device;
    operand->knowable_depth =
        is_small(source) && !source->on_device && !is_strided(request, value) ? 0 : -1;
    return add_guard(plan, operand, NULL);
}

static Status evaluate_now(Plan *plan, Call *call) {
    for (int index = 0; index < call->output_count; index++) {
        if (call->outputs[index]) {
            TRY(plan_make_known(plan, operand_of(call->outputs[index])));
        }
    }
    return call_evaluate(call, INFINITY);
}

/* Contents join the cache key only here, when a shape turns out to depend on them. */
static Status make_known(Plan *plan, const PlanRequest *request, Operand *operand) {
    if (!operand || operand->kind == OPERAND_KNOWN) {
        return ONNXRUN_OK;
    }
    if (operand->kind == OPERAND_INCOMING) {
        TRY(plan_make_known(plan, operand));
        memcpy(operand->tensor.data, request->slots[operand->value->index].data,
               tensor_bytes(&operand->tensor));
        return add_guard(plan, operand, operand->tensor.data);
    }
    Step *step = operand->producer;
    for (int index = 0; index < step->call.input_count; index++) {
        TRY(make_known(plan, request, step_input(step, index)));
    }
    plan_remove_step(plan, step);
    return node_blame(step->call.node, evaluate_now(plan, &step->call), plan->runtime->error);
}

/* 0 if the call can be computed now; otherwise its outputs' knowable_depth. */
static int call_depth(const Call *call) {
    if (call_is_empty(call)) {
        return 0;
    }
    for (int index = 0; index < call->output_count; index++) {
        if (call->outputs[index] && !is_small(call->outputs[index])) {
            return -1;
        }
    }
    if (call->op->flags & (OPERATOR_RANDOM | OPERATOR_NOT_FOLDED | OPERATOR_READS_SHAPES)) {
        return call->op->flags & OPERATOR_READS_SHAPES ? 0 : -1;
    }
    int depth = 0;
    for (int index = 0; index < call->input_count; index++) {
        const Operand *input = operand_of(call->inputs[index]);
        if (input && input->knowable_depth < 0) {
            return -1;
        }
        if (input && input->kind != OPERAND_KNOWN) {
            depth = (int)maximum(depth, input->knowable_depth + 1);
        }
    }
    return depth <= MAX_KNOWABLE_DEPTH ? depth : -1;
}

/* An Identity, a Cast to the same type, a Reshape to the same shape, and their like. */
static bool changes_nothing(const Call *call) {
    Tensor *output = call->outputs[0];
    if (call->output_count != 1 || !output || !call->input_count || !call->inputs[0] ||
        output->type != call->inputs[0]->type || !tensor_same_shape(output, call->inputs[0])) {
        return false;
    }
    if (call->op == &map_operator) {
        const Term *result = &call->expression->terms[call->expression->count - 1];
        return result->function == MAP_INPUT && result->input == 0;
    }
    int64_t offset = 0;
    bool same = call_try_views(call, &offset) && tensor_has_layout(output, LAYOUT_DENSE);
    tensor_set_layout(output, LAYOUT_DENSE);
    return same;
}

static Status connect(Plan *plan, const PlanRequest *request, Call *call) {
    const Node *node = call->node;
    for (int index = 0; index < node->input_count; index++) {
        Operand *input = NULL;
        TRY(node->inputs[index] ? find_input(plan, request, node->inputs[index], &input)
                                : ONNXRUN_OK);
        TRY(operator_reads_contents(node->op, index) ? make_known(plan, request, input)
                                                     : ONNXRUN_OK);
        call->inputs[index] = (Tensor *)input;
    }
    for (int index = 0; index < node->output_count; index++) {
        const Value *value = node->outputs[index];
        if (value) {
            Operand *output = NULL;
            TRY(plan_add_operand(plan, ONNXRUN_UNDEFINED, 0, NULL, &output));
            output->value = value;
            request->operands[value->index] = output;
            call->outputs[index] = &output->tensor;
        }
    }
    return ONNXRUN_OK;
}

static Status trace_node(Plan *plan, const PlanRequest *request, const Node *node) {
    Step *step = plan_allocate(plan, 1, sizeof *step);
    if (!step) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    Call *call = &step->call;
    TRY(call_open(call, node, plan->runtime, &plan->region));
    TRY(connect(plan, request, call));
    TRY(node_blame(node, call_infer(call), plan->runtime->error));
    if (request->optimize && changes_nothing(call)) {
        request->operands[node->outputs[0]->index] = step_input(step, 0);
        return ONNXRUN_OK;
    }
    int depth = call_depth(call);
    if (depth == 0) {
        return node_blame(node, evaluate_now(plan, call), plan->runtime->error);
    }
    for (int index = 0; index < call->output_count; index++) {
        if (step_output(step, index)) {
            step_output(step, index)->knowable_depth = depth;
        }
    }
    return plan_append_step(plan, step);
}

static Status look_up_or_trace(Plan *plan, const PlanRequest *request, Memo *memo,
                               const Node *node) {
    if (!request->optimize) {
        return trace_node(plan, request, node);
    }
    MemoKey key;
    Operand *result = memo_find(memo, node, request->operands, &key);
    if (result) {
        request->operands[node->outputs[0]->index] = result;
        return ONNXRUN_OK;
    }
    TRY(trace_node(plan, request, node));
    result =
        node->output_count && node->outputs[0] ? request->operands[node->outputs[0]->index] : NULL;
    return result && result->kind == OPERAND_KNOWN ? memo_add(memo, plan, &key, result)
                                                   : ONNXRUN_OK;
}

static Status export_outputs(Plan *plan, const PlanRequest *request, const Node *node) {
    for (int index = 0; index < node->output_count; index++) {
        const Value *value = node->outputs[index];
        if (!value || value_last_use(value, request->last_uses) < plan->end) {
            continue;
        }
        Export *exports =
            region_grow(&plan->region, plan->exports, plan->export_count, sizeof *exports);
        if (!exports) {
            return error_out_of_memory(plan->runtime->error);
        }
        exports[plan->export_count++] = (Export){value, request->operands[value->index]};
        request->operands[value->index]->escapes = true;
        plan->exports = exports;
    }
    return ONNXRUN_OK;
}

static Status trace_nodes(Plan *plan, const PlanRequest *request) {
    const Graph *graph = request->graph;
    Memo memo = {0};
    for (int steps = 0; plan->end < graph->node_count && steps < MAX_SEGMENT_STEPS; plan->end++) {
        const Node *node = graph->nodes[plan->end];
        if (node_is_skipped(node, request->last_uses)) {
            continue;
        }
        if (node_is_dynamic(node, request->slots, plan->begin) || must_wait(request, node) ||
            (request->unplanned && request->unplanned[node->index])) {
            break;
        }
        const Step *last = plan->last_step;
        TRY(look_up_or_trace(plan, request, &memo, node));
        steps += plan->last_step != last;
    }
    for (int index = plan->begin; index < plan->end; index++) {
        TRY(export_outputs(plan, request, graph->nodes[index]));
    }
    return ONNXRUN_OK;
}

Status plan_trace(Plan *plan, const PlanRequest *request) {
    plan->begin = plan->end = request->begin;
    plan->last_uses = request->last_uses;
    plan->operands_by_value = request->operands;
    TRY(trace_nodes(plan, request));
    /* Only now, because tracing takes every operand to be dense. */
    for (int index = 0; index < plan->guard_count; index++) {
        const Value *value = plan->guards[index].value;
        if (is_strided(request, value)) {
            Tensor *tensor = &operand_of(plan->guards[index].expected)->tensor;
            memcpy(tensor->strides, request->slots[value->index].strides, sizeof tensor->strides);
        }
    }
    return ONNXRUN_OK;
}

void plan_forget_values(const Plan *plan, const PlanRequest *request) {
    for (const Operand *operand = plan->operands; operand; operand = operand->next) {
        if (operand->value) {
            request->operands[operand->value->index] = NULL;
        }
    }
    /* A result from the memo has no operand of its own. */
    for (int index = plan->begin; index < plan->end; index++) {
        const Node *node = request->graph->nodes[index];
        if (node->output_count == 1 && node->outputs[0]) {
            request->operands[node->outputs[0]->index] = NULL;
        }
    }
}
