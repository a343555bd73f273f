/* Shows the pattern matcher a graph as the plan knows it, and swaps matched steps for one. */
#include "exec/passes/match.h"

#include "engines/copy/copy.h"

static Operand *operand_for(const Plan *plan, const Value *value) {
    return value ? plan->operands_by_value[value->index] : NULL;
}

static ValueFacts facts_of(const void *plan, const Value *value) {
    const Operand *operand = operand_for(plan, value);
    const Node *node = operand->producer ? operand->producer->call.node : NULL;
    return (ValueFacts){operand->value, node == operand->value->producer ? node : NULL,
                        operand->kind == OPERAND_KNOWN ? &operand->tensor : NULL,
                        operand->use_count + operand->escapes};
}

bool match_step(const Plan *plan, const Step *step, const Pattern *pattern, Match *match) {
    const Operand *result = step_output(step, 0);
    *match = (Match){facts_of, plan};
    return result && type_in(result->tensor.type, TYPES_SINGLE_OR_HALF) &&
           match_pattern(match, pattern, result->value);
}

Operand *match_operand(const Match *match, int slot) {
    return operand_for(match->context, match->values[slot]);
}

Operand *match_output(const Match *match, const Node *node) {
    return operand_for(match->context, node->outputs[0]);
}

bool operand_is_number(const Plan *plan, const Operand *operand, double number) {
    return operand && operand->kind == OPERAND_KNOWN && tensor_count(&operand->tensor) == 1 &&
           type_in(operand->tensor.type, TYPES_NUMERIC) &&
           call_number_at(&(Call){.runtime = plan->runtime}, &operand->tensor, 0) == number;
}

bool match_is_replaceable(const Match *match, const Step *last, Operand *const *inputs, int count) {
    for (int index = 0; index < count; index++) {
        const Step *producer = inputs[index] ? inputs[index]->producer : NULL;
        if (producer && match_contains(match, producer->call.node)) {
            return false;
        }
    }
    return match_is_closed(match, step_output(last, 0)->value);
}

Status match_replace(Plan *plan, const Match *match, Step *last, Step *step) {
    step->nodes = NULL;
    for (int index = 0; index < match->node_count; index++) {
        plan_absorb_step(plan, step, match_output(match, match->nodes[index])->producer);
    }
    return step_set_output(plan, step, 0, step_output(last, 0));
}
