/* A processor's dot product takes inputs of one kind of byte: unsigned on x86, signed on Arm. Where
 * one integer convolution feeds others, this moves the values between them by 128 to that kind, so
 * that they can be read where they lie. A Requantization takes up the shift for nothing. */
#include "engines/convolution/convolution.h"
#include "engines/gemm/integer_weights.h"
#include "exec/passes/passes.h"
#include "ops/elementwise/formula.h"

/* What `shifted` adds to a chain. */
enum { SHIFT_TERMS = 4 };

static bool is_convolution(const Step *step) { return step_is(step, "IntegerConv"); }

static bool can_shift_chain(const Step *step) {
    return is_convolution(step) && step->call.expression &&
           step->call.expression->count + SHIFT_TERMS <= MAX_TERMS;
}

/* The type that the operand's readers prefer, if all of them can take that. */
static DataType preferred_type(const Operand *operand) {
    DataType type = operand->tensor.type;
    for (const Use *use = operand->uses; use; use = use->next) {
        const Step *step = use->step;
        bool is_input = step_input(step, INPUT_X) == operand;
        int roles = 0;
        for (int index = 0; index < step->call.input_count; index++) {
            bool is_own = index > INPUT_X && index <= INPUT_WEIGHT_ZERO_POINTS;
            roles += step_input(step, index) == operand ? 1 + is_own : 0;
        }
        if (roles != 1 || !is_convolution(step) ||
            !(is_input ? step_input(step, INPUT_X_ZERO_POINT) != NULL : can_shift_chain(step))) {
            return operand->tensor.type;
        }
        const DataType wanted = convolution_operand_type(&step->call);
        type = is_input && type_size(wanted) == 1 ? wanted : type;
    }
    return type;
}

static int shifted(Expression *expression, int term, DataType to) {
    int shift = integer_shift(expression->terms[term].type, to);
    int number = expression_cast(expression, term, ONNXRUN_FLOAT32);
    return expression_cast(expression,
                           formula_with_number(expression, MAP_SUBTRACT, number, -shift), to);
}

/* Rewrites the step's chain for an operand that is about to have `type`. */
static Status shift_chain(Plan *plan, Step *step, const Operand *operand, DataType type) {
    const Expression *chain = step->call.expression;
    Expression *result = plan_allocate(plan, 1, sizeof *result);
    if (!result) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int terms[MAX_EXPRESSION_INPUTS] = {expression_input(result, 0, ONNXRUN_INT32)};
    for (int input = 1; input <= step->call.input_count - step->call.first_operand; input++) {
        const Operand *own = step_input(step, step->call.first_operand + input - 1);
        terms[input] = expression_input(result, input, own == operand ? type : own->tensor.type);
        if (own == operand) {
            terms[input] = shifted(result, terms[input], operand->tensor.type);
        }
    }
    int last = expression_inline(result, chain, terms);
    if (step == operand->producer) {
        shifted(result, last, type);
    }
    step->call.expression = result;
    return ONNXRUN_OK;
}

Status match_byte_signs(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        Operand *operand = can_shift_chain(step) ? step_output(step, 0) : NULL;
        if (!operand || operand->escapes || !type_in(operand->tensor.type, TYPES_BYTE)) {
            continue;
        }
        DataType type = preferred_type(operand);
        if (type == operand->tensor.type) {
            continue;
        }
        TRY(shift_chain(plan, step, operand, type));
        for (const Use *use = operand->uses; use; use = use->next) {
            if (step_input(use->step, INPUT_X) != operand) {
                TRY(shift_chain(plan, use->step, operand, type));
            }
        }
        operand->tensor.type = type;
    }
    return ONNXRUN_OK;
}
