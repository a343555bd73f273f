/* Arithmetic and the elementary functions. */
#include <math.h>

#include "ops/elementwise/formula.h"

enum { LARGEST_MULTIPLIED_POWER = 4 };

static bool express_reciprocal(const Call *call, Expression *expression) {
    int x = formula_input(call, expression, 0);
    int one = formula_number(expression, 1, x);
    return formula_finish(call, expression, expression_binary(expression, MAP_DIVIDE, one, x));
}

/* Its first opsets allowed integers. */
static bool express_erf(const Call *call, Expression *expression) {
    DataType type = call->inputs[0]->type;
    int x = formula_input_as(call, expression, 0,
                             type_in(type, TYPES_FLOAT) ? type_compute(type) : ONNXRUN_FLOAT64);
    return formula_finish(call, expression, expression_unary(expression, MAP_ERF, x));
}

static bool express_mod(const Call *call, Expression *expression) {
    MapFunction function = attribute_int(call->node, "fmod", 0) ? MAP_REMAINDER : MAP_MODULO;
    int a = formula_input(call, expression, 0);
    int b = formula_input(call, expression, 1);
    return formula_finish(call, expression, expression_binary(expression, function, a, b));
}

static bool has_cheap_power(DataType type, double exponent) {
    bool small =
        exponent == trunc(exponent) && exponent != 0 && fabs(exponent) <= LARGEST_MULTIPLIED_POWER;
    /* The reciprocal of a higher power could overflow on the way to a subnormal result. */
    return type_in(type, TYPES_FLOAT) ? (small && exponent >= -1) || fabs(exponent) == 0.5
                                      : small && exponent > 0;
}

/* As pow(x, 0.5), which unlike sqrt gives +0 for -0, and +inf for -inf. */
static int half_power(Expression *expression, int x) {
    int is_lowest = formula_with_number(expression, MAP_EQUAL, x, -INFINITY);
    int root = expression_unary(expression, MAP_SQRT, x);
    return expression_unary(expression, MAP_ABSOLUTE,
                            expression_ternary(expression, MAP_SELECT, is_lowest, x, root));
}

static int cheap_power(Expression *expression, int x, double exponent) {
    int power = fabs(exponent) == 0.5 ? half_power(expression, x) : x;
    for (int factors = 1; factors < exponent; factors++) {
        power = expression_binary(expression, MAP_MULTIPLY, power, x);
    }
    if (exponent > 0) {
        return power;
    }
    return expression_binary(expression, MAP_DIVIDE, formula_number(expression, 1, x), power);
}

/* One that holds both the base and the exponent exactly, as far as any does. */
static DataType power_type(DataType base, DataType exponent) {
    if (type_in(base, TYPES_INTEGER)) {
        return type_in(exponent, TYPES_INTEGER) ? ONNXRUN_INT64 : ONNXRUN_FLOAT64;
    }
    bool fits = exponent == ONNXRUN_FLOAT32 || type_size(exponent) <= 2;
    return fits ? type_compute(base) : ONNXRUN_FLOAT64;
}

static bool express_pow(const Call *call, Expression *expression) {
    DataType base = call->inputs[0]->type;
    DataType type = power_type(base, call->inputs[1]->type);
    double exponent = 0;
    if (formula_known_number(call, 1, &exponent)) {
        if (has_cheap_power(base, exponent)) {
            int x = formula_input(call, expression, 0);
            return formula_finish(call, expression, cheap_power(expression, x, exponent));
        }
        type = type_in(base, TYPES_FLOAT) && fabs(exponent) < 0x1p24 && (float)exponent == exponent
                   ? type_compute(base)
                   : type;
    }
    int a = formula_input_as(call, expression, 0, type);
    int b = formula_input_as(call, expression, 1, type);
    return formula_finish(call, expression, expression_binary(expression, MAP_POWER, a, b));
}

const Operator arithmetic_operators[] = {
    {FUNCTION("Add", 1, "T,T->T", TYPES_NUMERIC, MAP_ADD)},
    {FUNCTION("Sub", 1, "T,T->T", TYPES_NUMERIC, MAP_SUBTRACT)},
    {FUNCTION("Mul", 1, "T,T->T", TYPES_NUMERIC, MAP_MULTIPLY)},
    {FUNCTION("Div", 1, "T,T->T", TYPES_NUMERIC, MAP_DIVIDE)},
    {FUNCTION("Neg", 1, "T->T", TYPES_FLOAT | TYPES_SIGNED, MAP_NEGATE), .flags = OPERATOR_SELECTS},
    {FUNCTION("Abs", 1, "T->T", TYPES_NUMERIC, MAP_ABSOLUTE), .flags = OPERATOR_SELECTS},
    {FUNCTION("Sign", 9, "T->T", TYPES_NUMERIC, MAP_SIGN)},
    {FUNCTION("Floor", 1, "T->T", TYPES_FLOAT, MAP_FLOOR)},
    {FUNCTION("Ceil", 1, "T->T", TYPES_FLOAT, MAP_CEILING)},
    {FUNCTION("Round", 11, "T->T", TYPES_FLOAT, MAP_ROUND)},
    {FUNCTION("Sqrt", 1, "T->T", TYPES_FLOAT, MAP_SQRT)},
    {FUNCTION("Exp", 1, "T->T", TYPES_FLOAT, MAP_EXP)},
    {FUNCTION("Log", 1, "T->T", TYPES_FLOAT, MAP_LOG)},
    {FUNCTION("Expm1", 29, "T->T", TYPES_FLOAT, MAP_EXP_MINUS_ONE)},
    {FUNCTION("Log1p", 29, "T->T", TYPES_FLOAT, MAP_LOG_ONE_PLUS)},
    {FUNCTION("Sin", 7, "T->T", TYPES_FLOAT, MAP_SIN)},
    {FUNCTION("Cos", 7, "T->T", TYPES_FLOAT, MAP_COS)},
    {FUNCTION("Tan", 7, "T->T", TYPES_FLOAT, MAP_TAN)},
    {FUNCTION("Asin", 7, "T->T", TYPES_FLOAT, MAP_ASIN)},
    {FUNCTION("Acos", 7, "T->T", TYPES_FLOAT, MAP_ACOS)},
    {FUNCTION("Atan", 7, "T->T", TYPES_FLOAT, MAP_ATAN)},
    {FUNCTION("Sinh", 9, "T->T", TYPES_FLOAT, MAP_SINH)},
    {FUNCTION("Cosh", 9, "T->T", TYPES_FLOAT, MAP_COSH)},
    {FUNCTION("Tanh", 1, "T->T", TYPES_FLOAT, MAP_TANH)},
    {FUNCTION("Asinh", 9, "T->T", TYPES_FLOAT, MAP_ASINH)},
    {FUNCTION("Acosh", 9, "T->T", TYPES_FLOAT, MAP_ACOSH)},
    {FUNCTION("Atanh", 9, "T->T", TYPES_FLOAT, MAP_ATANH)},
    {FORMULA("Reciprocal", 1, "T->T", TYPES_FLOAT, express_reciprocal)},
    {FORMULA("Erf", 9, "T->T", TYPES_NUMERIC, express_erf)},
    {FORMULA("Mod", 10, "T,T->T", TYPES_NUMERIC, express_mod), .attributes = "fmod:int"},
    {.name = "Pow",
     .since = 1,
     .signature = "T,U->T",
     .types = {TYPES_FLOAT | TYPES_INDEX, TYPES_NUMERIC},
     .infer = infer_broadcast,
     .express = express_pow},
    {0},
};
