/* Activation functions. The common ones have a kernel; the others are composed. */
#include <math.h>

#include "ops/elementwise/formula.h"

static int attribute_term(const Call *call, Expression *expression, const char *name,
                          float fallback, int like) {
    return formula_number(expression, attribute_float(call->node, name, fallback), like);
}

static bool express_leaky_relu(const Call *call, Expression *expression) {
    int x = formula_input(call, expression, 0);
    int slope = attribute_term(call, expression, "alpha", 0.01F, x);
    return formula_finish(call, expression,
                          expression_binary(expression, MAP_LEAKY_RELU, x, slope));
}

static Status infer_prelu(Call *call) {
    TRY(infer_broadcast(call));
    if (!tensor_same_shape(call->outputs[0], call->inputs[0])) {
        return call_fail(call, "the slope's shape %s does not broadcast to the input's %s",
                         shape_text(call->inputs[1]).text, shape_text(call->inputs[0]).text);
    }
    return ONNXRUN_OK;
}

static bool express_thresholded_relu(const Call *call, Expression *expression) {
    int x = formula_input(call, expression, 0);
    int threshold = attribute_term(call, expression, "alpha", 1, x);
    return formula_finish(call, expression,
                          expression_binary(expression, MAP_PASS_ABOVE, x, threshold));
}

/* x where it is positive, and alpha (e^exponent - 1) elsewhere. */
static int exponential_unit(Expression *expression, int x, int exponent, double alpha) {
    int curve = expression_unary(expression, MAP_EXP_MINUS_ONE, exponent);
    curve = formula_with_number(expression, MAP_MULTIPLY, curve, alpha);
    int negative = formula_with_number(expression, MAP_LESS, x, 0);
    return expression_ternary(expression, MAP_SELECT, negative, curve, x);
}

static bool express_elu(const Call *call, Expression *expression) {
    int x = formula_input(call, expression, 0);
    float alpha = attribute_float(call->node, "alpha", 1);
    return formula_finish(call, expression, exponential_unit(expression, x, x, alpha));
}

static bool express_selu(const Call *call, Expression *expression) {
    int x = formula_input(call, expression, 0);
    int y = exponential_unit(expression, x, x, attribute_float(call->node, "alpha", 1.67326319F));
    float gamma = attribute_float(call->node, "gamma", 1.05070102F);
    return formula_finish(call, expression,
                          formula_with_number(expression, MAP_MULTIPLY, y, gamma));
}

static bool express_celu(const Call *call, Expression *expression) {
    int x = formula_input(call, expression, 0);
    float alpha = attribute_float(call->node, "alpha", 1);
    int exponent = formula_with_number(expression, MAP_DIVIDE, x, alpha);
    return formula_finish(call, expression, exponential_unit(expression, x, exponent, alpha));
}

/* HardSwish has no attributes, and a slope of its own. */
static bool express_hard(const Call *call, Expression *expression) {
    int x = formula_input(call, expression, 0);
    int slope = call->op->variant == MAP_HARD_SWISH
                    ? formula_number(expression, 1.0 / 6, x)
                    : attribute_term(call, expression, "alpha", 0.2F, x);
    int offset = attribute_term(call, expression, "beta", 0.5F, x);
    return formula_finish(call, expression,
                          expression_ternary(expression, call->op->variant, x, slope, offset));
}

static bool express_softsign(const Call *call, Expression *expression) {
    int x = formula_input(call, expression, 0);
    int magnitude = expression_unary(expression, MAP_ABSOLUTE, x);
    int divisor = formula_with_number(expression, MAP_ADD, magnitude, 1);
    return formula_finish(call, expression, expression_binary(expression, MAP_DIVIDE, x, divisor));
}

static bool express_mish(const Call *call, Expression *expression) {
    int x = formula_input(call, expression, 0);
    int gate =
        expression_unary(expression, MAP_TANH, expression_unary(expression, MAP_SOFTPLUS, x));
    return formula_finish(call, expression, expression_binary(expression, MAP_MULTIPLY, x, gate));
}

/* SwiGLU and GeGLU are Swish and Gelu with a second input, which multiplies the result. */
static bool finish_gate(const Call *call, Expression *expression, int y) {
    if (call->input_count > 1) {
        y = expression_binary(expression, MAP_MULTIPLY, y, formula_input(call, expression, 1));
    }
    return formula_finish(call, expression, y);
}

static Status infer_gate(Call *call) {
    const Tensor *x = call->inputs[0];
    TRY(call->input_count > 1 ? call_expect_shape(call, 1, x->rank, x->shape) : ONNXRUN_OK);
    return infer_same_shape(call);
}

static bool express_swish(const Call *call, Expression *expression) {
    int x = formula_input(call, expression, 0);
    float alpha = attribute_float(call->node, "alpha", 1);
    int scaled = alpha == 1 ? x : formula_with_number(expression, MAP_MULTIPLY, x, alpha);
    int gate = expression_unary(expression, MAP_SIGMOID, scaled);
    return finish_gate(call, expression, expression_binary(expression, MAP_MULTIPLY, x, gate));
}

static Status infer_gelu(Call *call) {
    TRY(call_choice(call, "approximate", "none|tanh", call->state));
    return infer_gate(call);
}

static bool express_gelu(const Call *call, Expression *expression) {
    MapFunction function = *(const int *)call->state ? MAP_GELU_TANH : MAP_GELU;
    int x = formula_input(call, expression, 0);
    return finish_gate(call, expression, expression_unary(expression, function, x));
}

/* The attributes are floats, so integers are computed as floats too. */
/* Without a bias, integers need not become floats, which would round the largest of them. */
static bool express_whole_shrink(const Call *call, Expression *expression, double limit) {
    int x = formula_input(call, expression, 0);
    int zero = formula_number(expression, 0, x);
    int kept = expression_binary(expression, MAP_LESS, formula_number(expression, limit, x), x);
    if (type_in(call->inputs[0]->type, TYPES_SIGNED)) {
        int below = formula_with_number(expression, MAP_LESS, x, -limit);
        kept = expression_binary(expression, MAP_OR, kept, below);
    }
    return formula_finish(call, expression,
                          expression_ternary(expression, MAP_SELECT, kept, x, zero));
}

static bool express_shrink(const Call *call, Expression *expression) {
    DataType type = call->inputs[0]->type;
    float limit = attribute_float(call->node, "lambd", 0.5F);
    if (type_in(type, TYPES_INTEGER) && attribute_float(call->node, "bias", 0) == 0 && limit >= 0 &&
        limit < 0x1p31F) {
        return express_whole_shrink(call, expression, floorf(limit));
    }
    bool fits = type == ONNXRUN_FLOAT32 || type_size(type) <= 2;
    int x = formula_input_as(call, expression, 0, fits ? ONNXRUN_FLOAT32 : ONNXRUN_FLOAT64);
    int bias = attribute_term(call, expression, "bias", 0, x);
    int above = expression_binary(expression, MAP_LESS, formula_number(expression, limit, x), x);
    int lowered = expression_binary(expression, MAP_SUBTRACT, x, bias);
    int zero = formula_number(expression, 0, x);
    int upper_part = expression_ternary(expression, MAP_SELECT, above, lowered, zero);
    int below = formula_with_number(expression, MAP_LESS, x, -limit);
    int raised = expression_binary(expression, MAP_ADD, x, bias);
    return formula_finish(call, expression,
                          expression_ternary(expression, MAP_SELECT, below, raised, upper_part));
}

const Operator activations_operators[] = {
    {FUNCTION("Relu", 1, "T->T", TYPES_FLOAT | TYPES_SIGNED, MAP_RELU), .flags = OPERATOR_SELECTS},
    {FUNCTION("Sigmoid", 1, "T->T", TYPES_FLOAT, MAP_SIGMOID)},
    {FUNCTION("Softplus", 1, "T->T", TYPES_FLOAT, MAP_SOFTPLUS)},
    {FORMULA("Softsign", 1, "T->T", TYPES_FLOAT, express_softsign)},
    {FORMULA("Mish", 18, "T->T", TYPES_FLOAT, express_mish)},
    {FORMULA("Swish", 24, "T->T", TYPES_FLOAT, express_swish), .attributes = "alpha:float"},
    {FORMULA("Elu", 1, "T->T", TYPES_FLOAT, express_elu), .attributes = "alpha:float"},
    {FORMULA("Celu", 12, "T->T", TYPES_FLOAT, express_celu), .attributes = "alpha:float"},
    {FORMULA("Selu", 1, "T->T", TYPES_FLOAT, express_selu),
     .attributes = "alpha:float gamma:float"},
    {FORMULA("LeakyRelu", 1, "T->T", TYPES_FLOAT, express_leaky_relu), .attributes = "alpha:float"},
    {FORMULA("ThresholdedRelu", 10, "T->T", TYPES_FLOAT, express_thresholded_relu),
     .attributes = "alpha:float"},
    {FORMULA("HardSigmoid", 1, "T->T", TYPES_FLOAT, express_hard), .variant = MAP_HARD_SIGMOID,
     .attributes = "alpha:float beta:float"},
    {FORMULA("HardSwish", 14, "T->T", TYPES_FLOAT, express_hard), .variant = MAP_HARD_SWISH},
    {FORMULA("Shrink", 9, "T->T", TYPES_NUMERIC, express_shrink),
     .attributes = "bias:float lambd:float"},
    {.name = "PRelu",
     .since = 1,
     .signature = "T,T->T",
     .types = {TYPES_FLOAT | TYPES_INDEX | TYPE_BIT(UINT32) | TYPE_BIT(UINT64)},
     .variant = MAP_LEAKY_RELU,
     .infer = infer_prelu,
     .express = express_variant},
    {.name = "Gelu",
     .since = 20,
     .signature = "T->T",
     .types = {TYPES_FLOAT},
     .attributes = "approximate:string",
     .state_size = sizeof(int),
     .infer = infer_gelu,
     .express = express_gelu},
    {.name = "GeGLU",
     .since = 29,
     .signature = "T,T->T",
     .types = {TYPES_FLOAT},
     .attributes = "approximate:string",
     .state_size = sizeof(int),
     .infer = infer_gelu,
     .express = express_gelu},
    {.name = "SwiGLU",
     .since = 28,
     .signature = "T,T->T",
     .types = {TYPES_FLOAT},
     .attributes = "alpha:float",
     .infer = infer_gate,
     .express = express_swish},
    {0},
};
