/* Comparisons, selection, and the operators on truth values and bits. */
#include <math.h>
#include <string.h>

#include "engines/copy/nest.h"
#include "ops/elementwise/formula.h"

static bool express_reversed(const Call *call, Expression *expression) {
    int a = formula_input(call, expression, 0);
    int b = formula_input(call, expression, 1);
    return formula_finish(call, expression, expression_binary(expression, call->op->variant, b, a));
}

/* Flips every bit that the type has. */
static bool express_not(const Call *call, Expression *expression) {
    DataType type = call->inputs[0]->type;
    double ones = type_in(type, TYPES_SIGNED) ? -1 : ldexp(1, type_facts[type].bits) - 1;
    int x = formula_input(call, expression, 0);
    int flipped = formula_with_number(expression, MAP_XOR, x, type == ONNXRUN_BOOL ? 1 : ones);
    return formula_finish(call, expression, flipped);
}

static Status infer_shift(Call *call) {
    TRY(call_choice(call, "direction", "LEFT|RIGHT", call->state));
    return infer_broadcast(call);
}

static bool express_shift(const Call *call, Expression *expression) {
    MapFunction function = *(const int *)call->state ? MAP_SHIFT_RIGHT : MAP_SHIFT_LEFT;
    int a = formula_input(call, expression, 0);
    int b = formula_input(call, expression, 1);
    return formula_finish(call, expression, expression_binary(expression, function, a, b));
}

static bool express_is_nan(const Call *call, Expression *expression) {
    int x = formula_input(call, expression, 0);
    int equal = expression_binary(expression, MAP_EQUAL, x, x);
    int ordinary = expression_cast(expression, equal, ONNXRUN_BOOL);
    ordinary = expression_cast(expression, ordinary, type_compute(ONNXRUN_BOOL));
    return formula_finish(call, expression, formula_with_number(expression, MAP_XOR, ordinary, 1));
}

static bool express_is_inf(const Call *call, Expression *expression) {
    bool positive = attribute_int(call->node, "detect_positive", 1);
    bool negative = attribute_int(call->node, "detect_negative", 1);
    int x = formula_input(call, expression, 0);
    x = positive && negative ? expression_unary(expression, MAP_ABSOLUTE, x) : x;
    double sought = positive ? INFINITY : negative ? -INFINITY : NAN;
    return formula_finish(call, expression, formula_with_number(expression, MAP_EQUAL, x, sought));
}

/* ---- Equal and Where also take types that the map engine does not compute in ------------------
 */

static bool express_if_real(const Call *call, Expression *expression) {
    DataType type = call->inputs[1]->type;
    if (!type_in(type, TYPES_REAL)) {
        return false;
    }
    int operands[MAX_TERM_OPERANDS] = {0};
    for (int index = 0; index < call->input_count; index++) {
        operands[index] = formula_input_as(call, expression, index, type_compute(type));
    }
    int result = expression_apply(expression, call->op->variant, call->input_count, operands);
    return formula_finish(call, expression, result);
}

static void compare_strings(const void *context, const MapPlane *planes, int64_t rows,
                            int64_t columns) {
    (void)context;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            const String *a = plane_from(planes[1], row, column, sizeof *a).data;
            const String *b = plane_from(planes[2], row, column, sizeof *b).data;
            *(uint8_t *)plane_from(planes[0], row, column, 1).data =
                a->length == b->length && (!a->length || !memcmp(a->bytes, b->bytes, a->length));
        }
    }
}

static void select_elements(const void *context, const MapPlane *planes, int64_t rows,
                            int64_t columns) {
    int64_t size = type_size(((const Call *)context)->outputs[0]->type);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            bool chosen = *(const uint8_t *)plane_from(planes[1], row, column, 1).data;
            memcpy(plane_from(planes[0], row, column, size).data,
                   plane_from(planes[chosen ? 2 : 3], row, column, size).data, size);
        }
    }
}

static Status run_on_elements(Call *call) {
    const Tensor *operands[MAX_NEST_OPERANDS];
    void *data[MAX_NEST_OPERANDS];
    for (int index = 0; index <= call->input_count; index++) {
        operands[index] = index ? call->inputs[index - 1] : call->outputs[0];
        data[index] = operands[index]->data;
    }
    const int cost = 16;
    Nest nest;
    NestAxis axes[MAX_RANK];
    nest_plan(&nest, axes, operands, call->input_count + 1, cost);
    nest_run(&nest, call->runtime->threads, data,
             call->op->variant == MAP_EQUAL ? compare_strings : select_elements, call);
    return ONNXRUN_OK;
}

const Operator logic_operators[] = {
    {FORMULA("Equal", 1, "T,T->B", TYPES_NUMERIC | TYPE_BIT(BOOL) | TYPE_BIT(STRING),
             express_if_real),
     .variant = MAP_EQUAL, .run = run_on_elements},
    {FORMULA("Where", 9, "B,T,T->T", TYPES_ALL, express_if_real), .variant = MAP_SELECT,
     .flags = OPERATOR_SELECTS, .run = run_on_elements},
    {FUNCTION("Less", 1, "T,T->B", TYPES_NUMERIC, MAP_LESS)},
    {FUNCTION("LessOrEqual", 12, "T,T->B", TYPES_NUMERIC, MAP_LESS_OR_EQUAL)},
    {FORMULA("Greater", 1, "T,T->B", TYPES_NUMERIC, express_reversed), .variant = MAP_LESS},
    {FORMULA("GreaterOrEqual", 12, "T,T->B", TYPES_NUMERIC, express_reversed),
     .variant = MAP_LESS_OR_EQUAL},
    {FORMULA("IsNaN", 9, "T->B", TYPES_FLOAT | TYPES_FLOAT8, express_is_nan)},
    {FORMULA("IsInf", 10, "T->B", TYPES_FLOAT | TYPES_FLOAT8, express_is_inf),
     .attributes = "detect_negative:int detect_positive:int"},
    {FUNCTION("And", 1, "T,T->T", TYPE_BIT(BOOL), MAP_AND)},
    {FUNCTION("Or", 1, "T,T->T", TYPE_BIT(BOOL), MAP_OR)},
    {FUNCTION("Xor", 1, "T,T->T", TYPE_BIT(BOOL), MAP_XOR)},
    {FORMULA("Not", 1, "T->T", TYPE_BIT(BOOL), express_not)},
    {FUNCTION("BitwiseAnd", 18, "T,T->T", TYPES_INTEGER, MAP_AND)},
    {FUNCTION("BitwiseOr", 18, "T,T->T", TYPES_INTEGER, MAP_OR)},
    {FUNCTION("BitwiseXor", 18, "T,T->T", TYPES_INTEGER, MAP_XOR)},
    {FORMULA("BitwiseNot", 18, "T->T", TYPES_INTEGER, express_not)},
    {.name = "BitShift",
     .since = 11,
     .signature = "T,T->T",
     .types = {TYPES_INTEGER},
     .attributes = "direction:string!",
     .state_size = sizeof(int),
     .infer = infer_shift,
     .express = express_shift},
    {0},
};
