/* Builds expressions. */
#include "engines/map/expression.h"

static int append(Expression *expression, Term term) {
    expression->terms[expression->count] = term;
    return expression->count++;
}

int expression_input(Expression *expression, int input, DataType type) {
    return append(expression, (Term){.function = MAP_INPUT, .type = type, .input = input});
}

int expression_constant(Expression *expression, double value, DataType type) {
    return append(expression, (Term){.function = MAP_CONSTANT, .type = type, .constant = value});
}

int expression_cast(Expression *expression, int term, DataType type) {
    if (expression->terms[term].type == type) {
        return term;
    }
    return append(
        expression,
        (Term){.function = MAP_CAST, .type = type, .operand_count = 1, .operands = {term}});
}

int expression_apply(Expression *expression, MapFunction function, int operand_count,
                     const int *operands) {
    Term term = {.function = function,
                 .type = expression->terms[operands[0]].type,
                 .operand_count = operand_count};
    for (int index = 0; index < operand_count; index++) {
        term.operands[index] = operands[index];
    }
    return append(expression, term);
}

const Expression *expression_keep(Region *region, const Expression *expression) {
    return region_copy(region, expression, 1,
                       offsetof(Expression, terms) + expression->count * sizeof(Term));
}

int expression_inline(Expression *expression, const Expression *source, const int *input_terms) {
    int positions[MAX_TERMS];
    int result = 0;
    for (int index = 0; index < source->count; index++) {
        Term term = source->terms[index];
        for (int operand = 0; operand < term.operand_count; operand++) {
            term.operands[operand] = positions[term.operands[operand]];
        }
        result = term.function == MAP_INPUT ? input_terms[term.input] : append(expression, term);
        positions[index] = result;
    }
    return result;
}
