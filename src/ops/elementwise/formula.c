/* The beginnings and ends of element-wise formulas. */
#include "ops/elementwise/formula.h"

#include "engines/copy/copy.h"

bool formula_known_number(const Call *call, int index, double *number) {
    const Tensor *input = call->inputs[index];
    bool known = call_input_is_constant(call, index) && input->data && tensor_count(input) == 1;
    *number = known ? call_number_at(call, input, 0) : 0;
    return known;
}

int formula_input_as(const Call *call, Expression *expression, int index, DataType type) {
    DataType own = call->inputs[index]->type;
    double number = 0;
    /* A constant term holds a float64, which not every 64-bit integer fits. */
    if (type_in(type, TYPES_FLOAT) && !type_in(own, TYPE_BIT(INT64) | TYPE_BIT(UINT64)) &&
        formula_known_number(call, index, &number)) {
        return expression_constant(expression, number, type);
    }
    return expression_cast(expression, expression_input(expression, index, own), type);
}

int formula_input(const Call *call, Expression *expression, int index) {
    return formula_input_as(call, expression, index, type_compute(call->inputs[index]->type));
}

int formula_number(Expression *expression, double value, int like) {
    return expression_constant(expression, value, expression->terms[like].type);
}

int formula_with_number(Expression *expression, MapFunction function, int term, double value) {
    return expression_binary(expression, function, term, formula_number(expression, value, term));
}

bool formula_finish(const Call *call, Expression *expression, int term) {
    expression_cast(expression, term, call->outputs[0]->type);
    return true;
}

bool express_variant(const Call *call, Expression *expression) {
    int operands[MAX_TERM_OPERANDS] = {0};
    for (int index = 0; index < call->input_count; index++) {
        operands[index] = formula_input(call, expression, index);
    }
    int result = expression_apply(expression, call->op->variant, call->input_count, operands);
    return formula_finish(call, expression, result);
}
