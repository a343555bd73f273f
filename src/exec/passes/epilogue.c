/* Hands an element-wise chain to the step that produces its input, as an epilogue, which it applies
 * to each block of its result while that is still in cache. */
#include "engines/map/map.h"
#include "exec/passes/passes.h"
#include "runtime/signature.h"

/* The host moves to the chain's place, where all the chain's operands exist. That is only safe if
 * nothing in between reads another of its outputs. */
static bool has_one_live_output(const Step *step) {
    for (int index = 1; index < step->call.output_count; index++) {
        const Operand *output = step_output(step, index);
        if (output && output->uses) {
            return false;
        }
    }
    return true;
}

static bool can_end_in(const Step *host, DataType type) {
    DataType own = host->call.outputs[0]->type;
    uint32_t flags = host->call.op->flags;
    return type == own || flags & OPERATOR_FUSES_CASTS ||
           (flags & OPERATOR_CONVERTS_FLOAT16 && own == ONNXRUN_FLOAT32 && type == ONNXRUN_FLOAT16);
}

static bool can_host(const Step *chain, const Operand *inner) {
    const Step *host = inner ? inner->producer : NULL;
    const Tensor *result = chain->call.outputs[0];
    if (!host || !host->call.op->fuses || host->call.expression || step_output(host, 0) != inner ||
        operand_sole_consumer(inner) != chain || !can_end_in(host, result->type) ||
        !tensor_same_shape(&inner->tensor, result) || !has_one_live_output(host) ||
        chain->call.expression->count + chain->call.input_count > MAX_TERMS) {
        return false;
    }
    bool accepted = host->call.op->fuses(&host->call, NULL);
    for (int index = 0; accepted && index < chain->call.input_count; index++) {
        const Operand *operand = step_input(chain, index);
        accepted =
            !operand || operand == inner || host->call.op->fuses(&host->call, &operand->tensor);
    }
    return accepted;
}

static Status attach(Plan *plan, Step *chain, Operand *inner) {
    Step *host = inner->producer;
    Expression expression;
    expression.count = 0;
    int first = (int)maximum(host->call.input_count, signature_arity(host->call.op).inputs);
    int own_term = expression_input(&expression, 0, inner->tensor.type);
    int terms[MAX_EXPRESSION_INPUTS];
    int count = 0;
    for (int index = 0; index < chain->call.input_count; index++) {
        Operand *operand = step_input(chain, index);
        terms[index] = own_term;
        if (operand && operand != inner) {
            TRY(step_set_input(plan, host, first + count++, operand));
            terms[index] = expression_input(&expression, count, operand->tensor.type);
        }
    }
    expression_inline(&expression, chain->call.expression, terms);
    TRY(step_set_expression(plan, host, &expression));
    host->call.first_operand = first;
    TRY(step_set_output(plan, host, 0, step_output(chain, 0)));
    plan_move_step(plan, host, chain);
    plan_absorb_step(plan, host, chain);
    return ONNXRUN_OK;
}

Status fuse_epilogues(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        if (step->call.op->flags & OPERATOR_CONVERTS_FLOAT16) {
            TRY(step_set_input(plan, step, 0, operand_before_widening(step_input(step, 0))));
        }
        if (step->call.op != &map_operator) {
            continue;
        }
        /* Of several possible hosts, the latest has to move least. */
        Operand *best = NULL;
        for (int index = 0; index < step->call.input_count; index++) {
            Operand *input = step_input(step, index);
            if (can_host(step, input) &&
                (!best || input->producer->call.node->index > best->producer->call.node->index)) {
                best = input;
            }
        }
        TRY(best ? attach(plan, step, best) : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}
