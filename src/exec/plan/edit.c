/* Edits a plan's list of steps. */
#include "exec/plan/edit.h"

#include <string.h>

#include "engines/evaluate.h"
#include "engines/map/map.h"
#include "runtime/signature.h"

Operand *step_input(const Step *step, int index) {
    return index < step->call.input_count ? operand_of(step->call.inputs[index]) : NULL;
}

Operand *step_output(const Step *step, int index) {
    return index < step->call.output_count ? operand_of(step->call.outputs[index]) : NULL;
}

bool step_is(const Step *step, const char *name) {
    /* Each pass asks this of each step, and the first letter mostly settles it. */
    return step && step->call.op->name[0] == name[0] && strcmp(step->call.op->name, name) == 0;
}

Step *operand_sole_consumer(const Operand *operand) {
    if (!operand || operand->escapes || !operand->uses) {
        return NULL;
    }
    for (const Use *use = operand->uses->next; use; use = use->next) {
        if (use->step != operand->uses->step) {
            return NULL;
        }
    }
    return operand->uses->step;
}

Operand *operand_before_widening(Operand *operand) {
    const Step *step = operand->producer;
    const Expression *formula =
        step && step->call.op == &map_operator ? step->call.expression : NULL;
    bool widens = formula && formula->count == 2 && formula->terms[0].type == ONNXRUN_FLOAT16 &&
                  formula->terms[1].function == MAP_CAST && operand->tensor.type == ONNXRUN_FLOAT32;
    return widens ? step_input(step, formula->terms[0].input) : operand;
}

void *plan_allocate(Plan *plan, size_t count, size_t item_size) {
    void *memory = region_allocate(&plan->region, count, item_size);
    if (!memory) {
        error_out_of_memory(plan->runtime->error);
    }
    return memory;
}

Status plan_add_operand(Plan *plan, DataType type, int rank, const int64_t *shape,
                        Operand **operand) {
    Operand *added = plan_allocate(plan, 1, sizeof *added);
    if (!added) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    added->tensor.type = type;
    tensor_set_shape(&added->tensor, rank, shape);
    tensor_set_layout(&added->tensor, LAYOUT_DENSE);
    added->knowable_depth = -1;
    added->next = plan->operands;
    plan->operands = added;
    *operand = added;
    return ONNXRUN_OK;
}

Status plan_make_known(Plan *plan, Operand *operand) {
    operand->kind = OPERAND_KNOWN;
    operand->knowable_depth = 0;
    operand->tensor.data = plan_allocate(plan, tensor_bytes(&operand->tensor), 1);
    return operand->tensor.data ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}

static void link_step(Plan *plan, Step *step, Step *before) {
    plan->may_have_dead_steps = true;
    step->next = before;
    step->previous = before ? before->previous : plan->last_step;
    *(step->previous ? &step->previous->next : &plan->first_step) = step;
    *(before ? &before->previous : &plan->last_step) = step;
}

static void unlink_step(Plan *plan, Step *step) {
    plan->may_have_dead_steps = true;
    *(step->previous ? &step->previous->next : &plan->first_step) = step->next;
    *(step->next ? &step->next->previous : &plan->last_step) = step->previous;
}

static Status add_use(Plan *plan, Operand *operand, Step *step) {
    if (operand) {
        Use *use = plan_allocate(plan, 1, sizeof *use);
        if (!use) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        *use = (Use){step, operand->uses};
        operand->uses = use;
        operand->use_count++;
    }
    return ONNXRUN_OK;
}

static void remove_use(Operand *operand, const Step *step) {
    if (operand) {
        Use **link = &operand->uses;
        while ((*link)->step != step) {
            link = &(*link)->next;
        }
        *link = (*link)->next;
        operand->use_count--;
    }
}

Status plan_append_step(Plan *plan, Step *step) {
    step->nodes = plan_allocate(plan, 1, sizeof *step->nodes);
    if (!step->nodes) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    step->nodes->node = step->call.node;
    for (int index = 0; index < step->call.input_count; index++) {
        TRY(add_use(plan, step_input(step, index), step));
    }
    for (int index = 0; index < step->call.output_count; index++) {
        if (step_output(step, index)) {
            step_output(step, index)->producer = step;
        }
    }
    link_step(plan, step, NULL);
    return ONNXRUN_OK;
}

Status plan_add_step(Plan *plan, Step *before, const Operator *op, const Node *node, Step **step) {
    Step *added = plan_allocate(plan, 1, sizeof *added);
    if (!added) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    Arity arity = signature_arity(op);
    added->call = (Call){.op = op,
                         .node = node,
                         .runtime = plan->runtime,
                         .region = &plan->region,
                         .inputs = plan_allocate(plan, arity.inputs, sizeof(Tensor *)),
                         .outputs = plan_allocate(plan, arity.outputs, sizeof(Tensor *)),
                         .state = plan_allocate(plan, 1, op->state_size)};
    if (!added->call.inputs || !added->call.outputs || !added->call.state) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(plan_append_step(plan, added));
    plan_move_step(plan, added, before);
    *step = added;
    return ONNXRUN_OK;
}

Status plan_add_node(Plan *plan, const Operator *op, const Node *like, Node **node) {
    *node = plan_allocate(plan, 1, sizeof **node);
    if (!*node) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    **node = (Node){like->name, "", op->name, like->origin, like->index, .op = op};
    return ONNXRUN_OK;
}

Status plan_add_inferred_step(Plan *plan, Step *before, const Node *node, Operand *const *inputs,
                              int count, Step **step) {
    Operand *output = NULL;
    TRY(plan_add_step(plan, before, node->op, node, step));
    for (int index = 0; index < count; index++) {
        TRY(step_set_input(plan, *step, index, inputs[index]));
    }
    TRY(plan_add_operand(plan, ONNXRUN_UNDEFINED, 0, NULL, &output));
    TRY(step_set_output(plan, *step, 0, output));
    return node_blame(node, call_infer(&(*step)->call), plan->runtime->error);
}

/* An array always has room for the `named` entries of its signature. */
static Status extend(Plan *plan, Tensor ***tensors, int *count, int named, int index) {
    if (index >= named) {
        Tensor **longer = plan_allocate(plan, index + 1, sizeof *longer);
        if (!longer) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        *tensors = memcpy(longer, *tensors, *count * sizeof *longer);
    }
    *count = index + 1;
    return ONNXRUN_OK;
}

Status step_set_input(Plan *plan, Step *step, int index, Operand *operand) {
    Call *call = &step->call;
    if (index >= call->input_count) {
        TRY(extend(plan, &call->inputs, &call->input_count, signature_arity(call->op).inputs,
                   index));
    }
    TRY(add_use(plan, operand, step));
    remove_use(step_input(step, index), step);
    plan->may_have_dead_steps = true;
    call->inputs[index] = (Tensor *)operand;
    return ONNXRUN_OK;
}

static void disown(Operand *operand, const Step *step) {
    if (operand && operand->producer == step) {
        operand->producer = NULL;
    }
}

Status step_set_output(Plan *plan, Step *step, int index, Operand *operand) {
    Call *call = &step->call;
    if (index >= call->output_count) {
        TRY(extend(plan, &call->outputs, &call->output_count, signature_arity(call->op).outputs,
                   index));
    }
    disown(step_output(step, index), step);
    plan->may_have_dead_steps = true;
    call->outputs[index] = (Tensor *)operand;
    if (operand) {
        operand->producer = step;
    }
    return ONNXRUN_OK;
}

Status step_set_expression(Plan *plan, Step *step, const Expression *expression) {
    step->call.expression = expression_keep(&plan->region, expression);
    return step->call.expression ? ONNXRUN_OK : error_out_of_memory(plan->runtime->error);
}

Status step_make_room(Plan *plan, Step *step, int own_inputs) {
    Call *call = &step->call;
    const int count = call->expression ? (int)maximum(own_inputs - call->first_operand, 0) : 0;
    for (int index = call->input_count - 1; count > 0 && index >= call->first_operand; index--) {
        TRY(step_set_input(plan, step, index + count, step_input(step, index)));
        TRY(step_set_input(plan, step, index, NULL));
    }
    call->first_operand += count;
    return ONNXRUN_OK;
}

void plan_move_step(Plan *plan, Step *step, Step *before) {
    if (step != before) {
        unlink_step(plan, step);
        link_step(plan, step, before);
    }
}

void plan_remove_step(Plan *plan, Step *step) {
    for (int index = 0; index < step->call.input_count; index++) {
        remove_use(step_input(step, index), step);
    }
    for (int index = 0; index < step->call.output_count; index++) {
        disown(step_output(step, index), step);
    }
    unlink_step(plan, step);
}

void plan_absorb_step(Plan *plan, Step *step, Step *absorbed) {
    /* Both lists are in the graph's order, and so is the merged one. */
    NodeList **link = &step->nodes;
    while (absorbed->nodes) {
        NodeList *item = absorbed->nodes;
        absorbed->nodes = item->next;
        while (*link && (*link)->node->index <= item->node->index) {
            link = &(*link)->next;
        }
        item->next = *link;
        *link = item;
    }
    plan_remove_step(plan, absorbed);
}

static bool is_needed(const Step *step) {
    for (int index = 0; index < step->call.output_count; index++) {
        const Operand *output = step_output(step, index);
        if (output && (output->uses || output->escapes)) {
            return true;
        }
    }
    return false;
}

void plan_remove_dead_steps(Plan *plan) {
    if (!plan->may_have_dead_steps) {
        return;
    }
    for (Step *step = plan->last_step; step; step = step->previous) {
        if (!is_needed(step)) {
            plan_remove_step(plan, step);
        }
    }
    plan->may_have_dead_steps = false;
}
