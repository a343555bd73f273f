/* QuantizeLinear and DequantizeLinear, per tensor, per axis and per block. */

#include "engines/map/map.h"
#include "kernels/copy/convert.h"
#include "ops/elementwise/formula.h"

enum {
    QUANTIZED_TYPES = TYPES_BYTE | TYPE_BIT(INT16) | TYPE_BIT(UINT16) | TYPES_TINY_INTEGER |
                      TYPES_FLOAT8 | TYPES_SUB_BYTE_FLOAT,
    SCALE_TYPES = TYPES_SINGLE_OR_HALF | TYPE_BIT(FLOAT8_E8M0),
};

enum { QUANTIZE, DEQUANTIZE };

typedef struct Granularity {
    bool broadcasts; /* the scale lines up with the input as it is */
    int axis;
    int64_t block;      /* 0 if there is one scale for each index along the axis */
    DataType precision; /* of QuantizeLinear's division */
} Granularity;

static Status infer_blocks(Call *call, Granularity *granularity) {
    Tensor expected = *call->inputs[0];
    expected.shape[granularity->axis] =
        divide_up(expected.shape[granularity->axis], granularity->block);
    return call_expect_shape(call, 1, expected.rank, expected.shape);
}

static Status infer_granularity(Call *call) {
    Granularity *granularity = call->state;
    const Tensor *x = call->inputs[0];
    const Tensor *scale = call->inputs[1];
    TRY(infer_same_shape(call));
    if (tensor_count(scale) == 1) {
        granularity->broadcasts = true;
        return call_expect_scalar(call, 2);
    }
    TRY(call_expect_shape(call, 2, scale->rank, scale->shape));
    int64_t axis = attribute_int(call->node, "axis", 1);
    TRY(call_axis(call, x->rank == 1 && axis == 1 ? 0 : axis, x->rank, &granularity->axis));
    granularity->block = attribute_int(call->node, "block_size", 0);
    if (granularity->block < 0) {
        return call_fail(call, "attribute block_size is %" PRId64 ", but must not be negative",
                         granularity->block);
    }
    granularity->broadcasts = !granularity->block && granularity->axis == x->rank - 1;
    return granularity->block ? infer_blocks(call, granularity)
                              : call_expect_shape(call, 1, 1, &x->shape[granularity->axis]);
}

/* The attribute's value 0 means that it is not given. */
static Status read_type(const Call *call, const char *name, DataType fallback, TypeSet allowed,
                        DataType *type) {
    *type = fallback;
    return attribute_int(call->node, name, 0)
               ? call_type_attribute(call, name, fallback, allowed, type)
               : ONNXRUN_OK;
}

static Status infer_quantize(Call *call) {
    const Tensor *zero_point = call->inputs[2];
    DataType *type = &call->outputs[0]->type;
    TRY(read_type(call, "output_dtype", zero_point ? zero_point->type : ONNXRUN_UINT8,
                  QUANTIZED_TYPES, type));
    if (zero_point && zero_point->type != *type) {
        return call_fail(call, "output_dtype is %s, but the zero point is %s", type_name(*type),
                         type_name(zero_point->type));
    }
    DataType scale = call->inputs[1]->type;
    DataType natural = scale == ONNXRUN_INT32 ? ONNXRUN_FLOAT64 : ONNXRUN_FLOAT32;
    TRY(read_type(call, "precision", type_in(scale, TYPES_FLOAT) ? scale : natural, TYPES_FLOAT,
                  &((Granularity *)call->state)->precision));
    return infer_granularity(call);
}

static Status infer_dequantize(Call *call) {
    DataType scale = call->inputs[1]->type;
    TRY(read_type(call, "output_dtype", type_in(scale, TYPES_FLOAT) ? scale : ONNXRUN_FLOAT32,
                  TYPES_SINGLE_OR_HALF, &call->outputs[0]->type));
    return infer_granularity(call);
}

/* Adds or subtracts the zero point, unless it is known to change nothing. */
static int shift(const Call *call, Expression *expression, MapFunction function, int term) {
    double zero_point = 0;
    if (!call->inputs[2] || (formula_known_number(call, 2, &zero_point) && zero_point == 0)) {
        return term;
    }
    int offset = formula_input_as(call, expression, 2, expression->terms[term].type);
    return expression_binary(expression, function, term, offset);
}

/* Clips a float term to the range of an integer type of up to 16 bits, and casts it to that. */
static void saturate(Expression *expression, int term, DataType type) {
    bool is_signed = type_in(type, TYPES_SIGNED | TYPE_BIT(INT4) | TYPE_BIT(INT2));
    int values = 1 << type_facts[type].bits;
    int first = is_signed ? -values / 2 : 0;
    int lowest = formula_number(expression, first, term);
    int highest = formula_number(expression, first + values - 1, term);
    expression_cast(expression, expression_ternary(expression, MAP_CLIP, term, lowest, highest),
                    type);
}

static void write_quantize(const Call *call, Expression *expression) {
    DataType precision = ((const Granularity *)call->state)->precision;
    DataType compute = type_compute(precision);
    DataType type = call->outputs[0]->type;
    int x = expression_cast(expression, formula_input_as(call, expression, 0, precision), compute);
    int scale =
        expression_cast(expression, formula_input_as(call, expression, 1, precision), compute);
    bool to_floats = type_compute(type) == ONNXRUN_FLOAT32;
    if (to_floats || precision != compute) {
        x = expression_binary(expression, MAP_DIVIDE, x, scale);
        x = expression_cast(expression, expression_cast(expression, x, precision), compute);
        scale = formula_number(expression, 1, x);
    }
    if (to_floats) {
        int y = expression_cast(expression, shift(call, expression, MAP_ADD, x), type);
        bool saturates = attribute_int(call->node, "saturate", 1);
        expression->terms[y].options = saturates ? 0 : CONVERT_NO_SATURATION;
        return;
    }
    int zero_point = call->inputs[2] ? formula_input_as(call, expression, 2, compute)
                                     : formula_number(expression, 0, x);
    int y = expression_ternary(expression, MAP_QUANTIZE, x, scale, zero_point);
    if (compute == ONNXRUN_FLOAT32 && type_in(type, TYPES_BYTE)) {
        expression->terms[y].type = type;
    } else {
        saturate(expression, y, type);
    }
}

static void write_formula(const Call *call, Expression *expression) {
    if (call->op->variant == QUANTIZE) {
        write_quantize(call, expression);
        return;
    }
    int x = formula_input_as(call, expression, 0, ONNXRUN_FLOAT32);
    x = shift(call, expression, MAP_SUBTRACT, x);
    int scale = formula_input_as(call, expression, 1, ONNXRUN_FLOAT32);
    formula_finish(call, expression, expression_binary(expression, MAP_MULTIPLY, x, scale));
}

static bool express_linear(const Call *call, Expression *expression) {
    bool broadcasts = ((const Granularity *)call->state)->broadcasts;
    if (broadcasts) {
        write_formula(call, expression);
    }
    return broadcasts;
}

/* Views a dense tensor as [outer, blocks, block, inner], from index `first` of its axis on. */
static Tensor split_axis(const Tensor *tensor, int axis, int64_t first, int64_t blocks,
                         int64_t block) {
    int64_t inner = tensor_count_between(tensor, axis + 1, tensor->rank);
    int64_t shape[] = {tensor_count_between(tensor, 0, axis), blocks, block, inner};
    Tensor view = tensor_of(tensor->type, 4, shape, tensor_at(tensor, first * inner));
    view.strides[0] = tensor->shape[axis] * inner;
    return view;
}

static Status run_blocks(const Call *call, const Expression *expression, int64_t first_block,
                         int64_t blocks, int64_t length) {
    const Granularity *granularity = call->state;
    int64_t first = first_block * maximum(granularity->block, 1);
    Tensor y = split_axis(call->outputs[0], granularity->axis, first, blocks, length);
    Tensor inputs[3] = {split_axis(call->inputs[0], granularity->axis, first, blocks, length)};
    for (int index = 1; index < 3 && call->inputs[index]; index++) {
        int axis = granularity->block ? granularity->axis : 0;
        inputs[index] = split_axis(call->inputs[index], axis, first_block, blocks, 1);
    }
    return map_tensors(call, expression, &y, (const Tensor *[]){inputs, inputs + 1, inputs + 2});
}

static Status run_linear(Call *call) {
    const Granularity *granularity = call->state;
    Expression expression;
    expression.count = 0;
    write_formula(call, &expression);
    int64_t size = call->inputs[0]->shape[granularity->axis];
    int64_t block = maximum(granularity->block, 1);
    TRY(size >= block ? run_blocks(call, &expression, 0, size / block, block) : ONNXRUN_OK);
    return size % block ? run_blocks(call, &expression, size / block, 1, size % block) : ONNXRUN_OK;
}

static bool express_requantize(const Call *call, Expression *expression) {
    int operands[4] = {expression_input(expression, 0, call->inputs[0]->type)};
    for (int index = 1; index < 4; index++) {
        operands[index] = call->inputs[index]
                              ? formula_input_as(call, expression, index, ONNXRUN_FLOAT32)
                              : expression_constant(expression, 0, ONNXRUN_FLOAT32);
    }
    int y = expression_apply(expression, MAP_REQUANTIZE, 4, operands);
    expression->terms[y].type = call->outputs[0]->type;
    return true;
}

static DataType quantized_type(const Node *node, int output) {
    (void)output;
    return node_input(node, 2) ? node_input_type(node, 2)
                               : attribute_type(node, "output_dtype", ONNXRUN_UINT8);
}

static DataType dequantized_type(const Node *node, int output) {
    (void)output;
    DataType scale = node_input_type(node, 1);
    return attribute_type(node, "output_dtype",
                          scale == ONNXRUN_FLOAT8_E8M0 ? ONNXRUN_FLOAT32 : scale);
}

const Operator linear_quantize_operators[] = {
    {.name = "QuantizeLinear",
     .since = 10,
     .signature = "T,U,V?->N",
     .types = {TYPES_SINGLE_OR_HALF | TYPE_BIT(INT32), SCALE_TYPES | TYPE_BIT(INT32),
               QUANTIZED_TYPES},
     .attributes = "axis:int block_size:int output_dtype:int precision:int saturate:int",
     .variant = QUANTIZE,
     .state_size = sizeof(Granularity),
     .output_type = quantized_type,
     .infer = infer_quantize,
     .express = express_linear,
     .run = run_linear},
    {.name = "DequantizeLinear",
     .since = 10,
     .signature = "T,U,T?->N",
     .types = {QUANTIZED_TYPES | TYPE_BIT(INT32), SCALE_TYPES},
     .attributes = "axis:int block_size:int output_dtype:int",
     .variant = DEQUANTIZE,
     .state_size = sizeof(Granularity),
     .output_type = dequantized_type,
     .infer = infer_dequantize,
     .express = express_linear,
     .run = run_linear},
    /* Of (sums, multiplier, zero point, offset): saturate(round(sums * multiplier + offset) + zero
     * point), which ends the quantised products. */
    {.name = "Requantize",
     .signature = "T,F,U,F?->U",
     .types = {TYPE_BIT(INT32) | TYPE_BIT(FLOAT32), TYPES_BYTE},
     .flags = OPERATOR_INTERNAL,
     .infer = infer_broadcast,
     .express = express_requantize},
    {0},
};
