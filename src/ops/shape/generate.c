/* Operators that make a tensor from a few numbers: ConstantOfShape and Range. */
#include <math.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "ops/shape/lists.h"

static const Tensor *fill_value(const Call *call) {
    const Constant *value = attribute_get(call->node, "value", ATTRIBUTE_TENSOR).tensor;
    return value ? &value->tensor : NULL;
}

static Status infer_constant_of_shape(Call *call) {
    const Tensor *value = fill_value(call);
    if (value && tensor_count(value) != 1) {
        return call_fail(call, "'value' must have one element, but its shape is %s",
                         shape_text(value).text);
    }
    call->outputs[0]->type = value ? value->type : ONNXRUN_FLOAT32;
    return read_dimensions(call, 0, call->outputs[0]);
}

static Status run_constant_of_shape(Call *call) {
    const Tensor *value = fill_value(call);
    const float zero = 0;
    fill_tensor(call->runtime->kernels, call->runtime->threads, call->outputs[0],
                value ? value->data : &zero);
    return ONNXRUN_OK;
}

enum { RANGE_BLOCK = 1024 };

typedef struct Range {
    DataType type; /* of the arithmetic: float64 or int64 */
    /* Start, limit and delta. */
    union {
        double floats[3];
        int64_t integers[3];
    };
    const MapProgram *program;
} Range;

static int64_t integer_range_length(int64_t start, int64_t limit, int64_t delta) {
    if (delta > 0 ? limit <= start : limit >= start) {
        return 0;
    }
    uint64_t distance = delta > 0 ? (uint64_t)limit - start : (uint64_t)start - limit;
    uint64_t steps = (distance - 1) / (delta > 0 ? (uint64_t)delta : -(uint64_t)delta);
    return steps < INT64_MAX ? (int64_t)steps + 1 : INT64_MAX;
}

/* The quotient is rounded as in ONNX's definition and in NumPy: 0 to 0.3f by 0.1f has 3 steps. */
static int64_t float_range_length(DataType type, double start, double limit, double delta) {
    double steps = type == ONNXRUN_FLOAT64 ? (limit - start) / delta
                                           : ((float)limit - (float)start) / (float)delta;
    return isnan(steps) ? -1 : (int64_t)fmin(fmax(ceil(steps), 0), 0x1p62);
}

static Status infer_range(Call *call) {
    Range *range = call->state;
    DataType type = call->inputs[0]->type;
    bool floats = type_in(type, TYPES_FLOAT);
    range->type = floats ? ONNXRUN_FLOAT64 : ONNXRUN_INT64;
    for (int index = 0; index < 3; index++) {
        TRY(call_expect_scalar(call, index));
        convert_elements(call->runtime->kernels, &range->integers[index], range->type,
                         call->inputs[index]->data, type, 1);
    }
    if (floats ? range->floats[2] == 0 : range->integers[2] == 0) {
        return call_fail(call, "'delta' is 0");
    }
    int64_t length =
        floats ? float_range_length(type, range->floats[0], range->floats[1], range->floats[2])
               : integer_range_length(range->integers[0], range->integers[1], range->integers[2]);
    if (length < 0) {
        return call_fail(call, "the number of elements is not a number");
    }
    tensor_set_shape(call->outputs[0], 1, &length);
    return ONNXRUN_OK;
}

/* A block is position * delta + its first value. */
static Status prepare_range(Call *call) {
    Range *range = call->state;
    Expression formula = {0};
    for (int input = 0; input < 3; input++) {
        expression_input(&formula, input, range->type);
    }
    int value = expression_ternary(&formula, MAP_MULTIPLY_ADD, 0, 1, 2);
    expression_cast(&formula, value, call->outputs[0]->type);
    call->scratch_size = RANGE_BLOCK * sizeof(int64_t);
    return map_compile(call, &formula, &range->program);
}

static void range_task(void *context, int64_t begin, int64_t end, int worker) {
    const Call *call = context;
    Range *range = call->state;
    int64_t positions[RANGE_BLOCK];
    int64_t count = minimum(RANGE_BLOCK, end - begin);
    for (int64_t at = 0; at < count; at++) {
        positions[at] = at;
    }
    convert_elements(call->runtime->kernels, call_scratch(call, worker), range->type, positions,
                     ONNXRUN_INT64, count);
    for (int64_t first = begin; first < end; first += RANGE_BLOCK) {
        double first_float = range->floats[0] + (double)first * range->floats[2];
        uint64_t first_integer = range->integers[0] + (uint64_t)first * range->integers[2];
        MapPlane inputs[] = {
            {call_scratch(call, worker), 0, 1},
            {&range->integers[2], 0, 0},
            {range->type == ONNXRUN_INT64 ? (void *)&first_integer : &first_float, 0, 0}};
        map_run_planes(range->program, (MapPlane){tensor_at(call->outputs[0], first), 0, 1}, inputs,
                       1, minimum(count, end - first));
    }
}

static Status run_range(Call *call) {
    call_parallel(call, call->outputs[0]->shape[0], parallel_grain(1), range_task, call);
    return ONNXRUN_OK;
}

static DataType value_type(const Node *node, int output) {
    (void)output;
    Attribute value = attribute_get(node, "value", ATTRIBUTE_TENSOR);
    return value.count ? value.tensor->tensor.type : ONNXRUN_FLOAT32;
}

const Operator generate_operators[] = {
    {.name = "ConstantOfShape",
     .since = 9,
     .signature = "L->T",
     .types = {TYPES_REAL},
     .attributes = "value:tensor",
     .shape_inputs = 1 << 0,
     .output_type = value_type,
     .infer = infer_constant_of_shape,
     .run = run_constant_of_shape},
    {.name = "Range",
     .since = 11,
     .signature = "T,T,T->T",
     .types = {TYPES_FLOAT | TYPES_INDEX | TYPE_BIT(INT16)},
     .attributes = "stash_type:int",
     .shape_inputs = 1 << 0 | 1 << 1 | 1 << 2,
     .state_size = sizeof(Range),
     .infer = infer_range,
     .prepare = prepare_range,
     .run = run_range},
    {0},
};
