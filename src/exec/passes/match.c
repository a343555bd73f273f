/* Collects the steps of a pattern, and swaps them for one. */
#include "exec/passes/match.h"

#include <math.h>
#include <string.h>

#include "engines/copy/copy.h"
#include "exec/evaluate.h"

bool step_is_plain(const Step *step, const char *type) {
    const Node *node = step ? step->call.node : NULL;
    return node && node->type[0] == type[0] && strcmp(node->type, type) == 0 && !*node->domain &&
           !step->credits->next && step_output(step, 0) && step->call.input_count > 0 &&
           type_in(step->call.outputs[0]->type, TYPES_SINGLE_OR_HALF | TYPE_BIT(BOOL));
}

static bool contains(const Match *match, const Step *step) {
    for (int index = 0; index < match->count; index++) {
        if (match->steps[index] == step) {
            return true;
        }
    }
    return false;
}

Step *match_step(Match *match, Step *step, const char *type) {
    if (match->count == MAX_MATCH_STEPS || !step_is_plain(step, type)) {
        return NULL;
    }
    if (!contains(match, step)) {
        match->steps[match->count++] = step;
    }
    return step;
}

Step *match_producer(Match *match, const Operand *operand, const char *type) {
    bool computed = operand && operand->kind == OPERAND_COMPUTED;
    return computed ? match_step(match, operand->producer, type) : NULL;
}

Step *match_consumer(Match *match, const Operand *operand, const char *type) {
    return match_step(match, operand_sole_consumer(operand), type);
}

Operand *step_other_input(const Step *step, const Operand *input) {
    return step_input(step, step_input(step, 0) == input);
}

bool operand_number(const Plan *plan, const Operand *operand, double *number) {
    if (!operand || operand->kind != OPERAND_KNOWN || tensor_count(&operand->tensor) != 1 ||
        !type_in(operand->tensor.type, TYPES_NUMERIC)) {
        return false;
    }
    convert_elements(plan->runtime->kernels, number, ONNXRUN_FLOAT64, operand->tensor.data,
                     operand->tensor.type, 1);
    return true;
}

bool operand_is_number(const Plan *plan, const Operand *operand, double number) {
    double actual = 0;
    return operand_number(plan, operand, &actual) && actual == number;
}

Operand *step_with_number(const Plan *plan, const Step *step, double *number) {
    if (!step) {
        return NULL;
    }
    bool commutes = step_is_plain(step, "Add") || step_is_plain(step, "Mul");
    for (int side = 0; side <= commutes; side++) {
        Operand *operand = step_input(step, side);
        if (operand_number(plan, step_input(step, 1 - side), number) &&
            tensor_same_shape(&operand->tensor, step->call.outputs[0])) {
            return operand;
        }
    }
    return NULL;
}

Operand *match_scalings(const Plan *plan, Match *match, Operand *operand, double *factor) {
    while (operand_sole_consumer(operand)) {
        Match longer = *match;
        Step *product = match_producer(&longer, operand, "Mul");
        double number = 0;
        Operand *earlier = step_with_number(
            plan, product ? product : match_producer(&longer, operand, "Div"), &number);
        if (!earlier || !isnormal(number)) {
            break;
        }
        *factor = product ? *factor * number : *factor / number;
        *match = longer;
        operand = earlier;
    }
    return operand;
}

Status plan_add_filled(Plan *plan, DataType type, int rank, const int64_t *shape, double number,
                       Operand **operand) {
    TRY(plan_add_operand(plan, type, rank, shape, operand));
    TRY(plan_make_known(plan, *operand));
    double element = 0;
    convert_elements(plan->runtime->kernels, &element, type, &number, ONNXRUN_FLOAT64, 1);
    fill_tensor(plan->runtime->kernels, NULL, &(*operand)->tensor, &element);
    return ONNXRUN_OK;
}

bool match_is_closed(const Match *match, const Operand *result) {
    for (int index = 0; index < match->count; index++) {
        const Operand *inner = step_output(match->steps[index], 0);
        if (inner == result) {
            continue;
        }
        for (const Use *use = inner->uses; use; use = use->next) {
            if (!contains(match, use->step)) {
                return false;
            }
        }
        if (inner->escapes) {
            return false;
        }
    }
    return true;
}

Status match_each(Plan *plan, const char *type, Status (*attempt)(Plan *plan, Match *match)) {
    /* A step that has been absorbed has no credits, and still leads to the rest of the list. */
    for (Step *step = plan->first_step; step; step = step->next) {
        Match match;
        match.count = 0;
        if (step->credits && match_step(&match, step, type)) {
            TRY(attempt(plan, &match));
        }
    }
    return ONNXRUN_OK;
}

/* A stand-in for the last node of the match, with the replacement's operator and attributes. */
static Status make_node(Plan *plan, const Replacement *replacement, Node **made) {
    Node *node = plan_allocate(plan, 1, sizeof *node);
    Attribute *attributes = plan_allocate(plan, 1, sizeof replacement->attributes);
    if (!node || !attributes) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    const Node *last = replacement->result->producer->call.node;
    *node = (Node){.name = last->name,
                   .domain = "",
                   .type = replacement->op->name,
                   .origin = last->origin,
                   .index = last->index,
                   .attributes = attributes,
                   .op = replacement->op};
    for (size_t index = 0; index < COUNT_OF(replacement->attributes); index++) {
        Attribute attribute = replacement->attributes[index];
        if (attribute.name) {
            size_t size = attribute.kind == ATTRIBUTE_INT     ? sizeof(int64_t)
                          : attribute.kind == ATTRIBUTE_FLOAT ? sizeof(float)
                                                              : sizeof(String);
            attribute.ints = region_copy(&plan->region, attribute.ints, 1, size);
            TRY(attribute.ints ? ONNXRUN_OK : error_out_of_memory(plan->runtime->error));
            attributes[node->attribute_count++] = attribute;
        }
    }
    *made = node;
    return ONNXRUN_OK;
}

Status match_replace(Plan *plan, const Match *match, const Replacement *replacement) {
    bool possible = match_is_closed(match, replacement->result);
    for (size_t index = 0; index < COUNT_OF(replacement->inputs); index++) {
        const Operand *input = replacement->inputs[index];
        possible &= !input || !contains(match, input->producer);
    }
    if (!possible) {
        return ONNXRUN_OK;
    }
    Node *node = NULL;
    Step *step = NULL;
    TRY(make_node(plan, replacement, &node));
    TRY(plan_add_step(plan, replacement->result->producer, replacement->op, node, &step));
    for (int index = 0; index < (int)COUNT_OF(replacement->inputs); index++) {
        TRY(replacement->inputs[index]
                ? step_set_input(plan, step, index, replacement->inputs[index])
                : ONNXRUN_OK);
    }
    TRY(step_set_output(plan, step, 0, replacement->result));
    step->credits = NULL;
    for (int index = 0; index < match->count; index++) {
        plan_absorb_step(plan, step, match->steps[index]);
    }
    if (replacement->state) {
        memcpy(step->call.state, replacement->state, replacement->op->state_size);
        return ONNXRUN_OK;
    }
    return node_blame(node, call_infer(&step->call), plan->runtime->error);
}
