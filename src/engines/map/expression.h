/* Element-wise formulas: what operators express themselves as, and what fusion joins. */
#pragma once

#include "base/region.h"
#include "base/types.h"
#include "kernels/map/map.h"

enum { MAX_TERMS = 48, MAX_TERM_OPERANDS = 4, MAX_EXPRESSION_INPUTS = 12 };

/* Inputs and casts may have any real type. Every other term is in a compute type (type_compute),
 * so each rounding to a storage type is a visible cast, and fusing never changes a bit. The one
 * exception is quantising to bytes, which is a single term: see MAP_QUANTIZE. */
typedef struct Term {
    MapFunction function;
    DataType type;
    uint8_t input;   /* for MAP_INPUT: which */
    uint8_t options; /* for MAP_CAST: the flags of kernels/copy/convert.h */
    uint8_t operand_count;
    uint8_t operands[MAX_TERM_OPERANDS]; /* earlier terms */
    double constant;                     /* for MAP_CONSTANT */
} Term;

/* The last term is the result. */
typedef struct Expression {
    int count;
    Term terms[MAX_TERMS];
} Expression;

/* Each appends a term and returns its position. The caller keeps within MAX_TERMS. */
int expression_input(Expression *expression, int input, DataType type);
int expression_constant(Expression *expression, double value, DataType type);

/* Appends nothing if the term has that type already. */
int expression_cast(Expression *expression, int term, DataType type);

/* The result has the type of the first operand. */
int expression_apply(Expression *expression, MapFunction function, int operand_count,
                     const int *operands);

static inline int expression_unary(Expression *expression, MapFunction function, int a) {
    return expression_apply(expression, function, 1, &a);
}

static inline int expression_binary(Expression *expression, MapFunction function, int a, int b) {
    return expression_apply(expression, function, 2, (int[]){a, b});
}

static inline int expression_ternary(Expression *expression, MapFunction function, int a, int b,
                                     int c) {
    return expression_apply(expression, function, 3, (int[]){a, b, c});
}

/* A copy with room for no more terms than it has, or NULL. Plans hold many, and most are short. */
const Expression *expression_keep(Region *region, const Expression *expression);

/* Appends all of `source`, reading the existing term input_terms[k] for its input k. Returns the
 * position of its result. */
int expression_inline(Expression *expression, const Expression *source, const int *input_terms);
