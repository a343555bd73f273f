/* Joins element-wise steps into one expression, so that a chain makes one trip through memory. */
#include "engines/map/map.h"
#include "exec/passes/passes.h"

typedef struct Chain {
    Expression expression;
    int input_count;
    Operand *inputs[MAX_EXPRESSION_INPUTS];
    int input_terms[MAX_EXPRESSION_INPUTS];
} Chain;

/* The term that reads `operand`, or -1 if there is no room for another input. */
static int chain_input(Chain *chain, Operand *operand) {
    int index = 0;
    while (index < chain->input_count && chain->inputs[index] != operand) {
        index++;
    }
    if (index == MAX_EXPRESSION_INPUTS) {
        return -1;
    }
    if (index == chain->input_count) {
        chain->inputs[chain->input_count++] = operand;
        chain->input_terms[index] =
            expression_input(&chain->expression, index, operand->tensor.type);
    }
    return chain->input_terms[index];
}

/* Appends the step's expression, with `inner_term` in place of the operand `inner`. */
static int chain_append(Chain *chain, const Step *step, const Operand *inner, int inner_term) {
    const Expression *expression = step->call.expression;
    int terms[MAX_EXPRESSION_INPUTS];
    for (const Term *term = expression->terms; term < expression->terms + expression->count;
         term++) {
        if (term->function == MAP_INPUT) {
            Operand *input = step_input(step, term->input);
            terms[term->input] = input == inner ? inner_term : chain_input(chain, input);
            if (terms[term->input] < 0) {
                return -1;
            }
        }
    }
    return expression_inline(&chain->expression, expression, terms);
}

static bool is_integer_product(const Step *step) {
    return step && step->call.op->flags & OPERATOR_FUSES_CASTS;
}

/* Whether the step, or an element-wise one that alone follows it, gives bytes. */
static bool leads_to_bytes(const Step *step) {
    for (int count = 0; count < MAX_TERMS && step && step->call.op == &map_operator; count++) {
        if (type_size(step_output(step, 0)->tensor.type) == 1) {
            return true;
        }
        step = operand_sole_consumer(step_output(step, 0));
    }
    return false;
}

/* Whether `inner` is the quantised result of an integer product that had better store it. Its chain
 * is only fast if it ends in bytes; and a chain can follow only one product, the last. */
static bool ends_product(const Step *step, const Operand *inner) {
    const Step *product = NULL;
    for (int index = 0; index < inner->producer->call.input_count; index++) {
        const Operand *input = step_input(inner->producer, index);
        product = input && is_integer_product(input->producer) ? input->producer : product;
    }
    if (!product || type_size(inner->tensor.type) > 1) {
        return false;
    }
    if (!leads_to_bytes(step)) {
        return true;
    }
    const Step *rest = operand_sole_consumer(step_output(step, 0));
    rest = rest ? rest : step;
    const Step *between = product->next;
    while (between != rest && !is_integer_product(between)) {
        between = between->next;
    }
    return between != rest;
}

static bool can_join(const Step *step, Operand *inner) {
    /* A smaller operand is better computed once than for each element that it is broadcast to,
     * unless it is only converted. */
    return inner && inner->producer && inner->producer->call.op == &map_operator &&
           operand_sole_consumer(inner) == step && !ends_product(step, inner) &&
           (tensor_count(&inner->tensor) == tensor_count(step->call.outputs[0]) ||
            operand_before_widening(inner) != inner) &&
           inner->producer->call.expression->count + step->call.expression->count <= MAX_TERMS;
}

static Status try_join(Plan *plan, Step *step, Operand *inner, bool *joined) {
    Chain chain;
    chain.expression.count = chain.input_count = 0;
    int inner_term = chain_append(&chain, inner->producer, NULL, 0);
    *joined = inner_term >= 0 &&
              chain_append(&chain, step, inner, inner_term) == chain.expression.count - 1;
    if (!*joined) {
        return ONNXRUN_OK;
    }
    TRY(step_set_expression(plan, step, &chain.expression));
    plan_absorb_step(plan, step, inner->producer);
    for (int index = 0; index < maximum(step->call.input_count, chain.input_count); index++) {
        Operand *input = index < chain.input_count ? chain.inputs[index] : NULL;
        TRY(step_set_input(plan, step, index, input));
    }
    step->call.input_count = chain.input_count;
    return ONNXRUN_OK;
}

Status fuse_elementwise_chains(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        /* Each join may leave this step as the only reader of an input that it had to pass over. */
        for (int index = 0; step->call.op == &map_operator && index < step->call.input_count;) {
            bool joined = false;
            if (can_join(step, step_input(step, index))) {
                TRY(try_join(plan, step, step_input(step, index), &joined));
            }
            index = joined ? 0 : index + 1;
        }
    }
    return ONNXRUN_OK;
}
