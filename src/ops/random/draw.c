/* The element-wise random operators. Each is a formula over uniform numbers, which the map engine
 * evaluates a block at a time. */
#include <float.h>
#include <math.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "ops/random/stream.h"

enum { DRAW_UNIFORM, DRAW_NORMAL, DRAW_BERNOULLI, DRAW_DROPOUT };
enum { DRAW_BLOCK = 512 };

/* A formula's inputs: two uniform numbers, the operator's input 0, and Dropout's ratio. */
enum { FIRST_NUMBER, SECOND_NUMBER, ELEMENT, RATIO };

typedef struct Draw {
    const MapProgram *programs[2]; /* one for each output */
} Draw;

typedef struct RandomFill {
    const Call *call;
    RandomStream stream;
    double ratio;
} RandomFill;

static void draw_task(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    RandomFill *filling = context;
    const Call *call = filling->call;
    const Draw *draw = call->state;
    const RandomStream stream = filling->stream;
    int number_count = call->op->variant == DRAW_NORMAL ? 2 : 1;
    bool reads_input = call->op->variant == DRAW_BERNOULLI || call->op->variant == DRAW_DROPOUT;
    double numbers[2][DRAW_BLOCK];
    for (int64_t first = begin; first < end; first += DRAW_BLOCK) {
        int64_t count = minimum(DRAW_BLOCK, end - first);
        for (int number = 0; number < number_count; number++) {
            for (int64_t at = 0; at < count; at++) {
                numbers[number][at] = random_at(stream, (first + at) * number_count + number);
            }
        }
        MapPlane inputs[] = {{numbers[0], 0, 1},
                             {numbers[1], 0, 1},
                             {reads_input ? tensor_at(call->inputs[0], first) : NULL, 0, 1},
                             {&filling->ratio, 0, 0}};
        for (size_t index = 0; index < COUNT_OF(draw->programs); index++) {
            if (draw->programs[index]) {
                map_run_planes(draw->programs[index],
                               (MapPlane){tensor_at(call->outputs[index], first), 0, 1}, inputs, 1,
                               count);
            }
        }
    }
}

/* With no more bits than the type has, a number below 1 is not rounded up to 1. */
static int fraction_bits(const Call *call) {
    DataType type = call->outputs[0]->type;
    if (call->op->variant != DRAW_UNIFORM || type == ONNXRUN_FLOAT64) {
        return DBL_MANT_DIG;
    }
    return type == ONNXRUN_FLOAT32 ? FLT_MANT_DIG : type == ONNXRUN_FLOAT16 ? 11 : 8;
}

static Status draw_all(const Call *call, double ratio) {
    RandomFill filling = {call, .ratio = ratio};
    TRY(random_stream_open(call, fraction_bits(call), &filling.stream));
    call_parallel(call, tensor_count(call->outputs[0]), parallel_grain(4), draw_task, &filling);
    return ONNXRUN_OK;
}

static Status run_draw(Call *call) { return draw_all(call, 0); }

static Status compile_output(Call *call, int index, Expression *formula, int result) {
    expression_cast(formula, result, call->outputs[index]->type);
    return map_compile(call, formula, &((Draw *)call->state)->programs[index]);
}

static int uniform_number(Expression *formula, int input, DataType type) {
    return expression_cast(formula, expression_input(formula, input, ONNXRUN_FLOAT64), type);
}

static int scaled(Expression *formula, int term, double factor) {
    return expression_binary(formula, MAP_MULTIPLY, term,
                             expression_constant(formula, factor, formula->terms[term].type));
}

/* Box and Muller's sqrt(-2 log(1 - u)) cos(2 pi v). Subtracting in float64 keeps the far tails. */
static int normal_number(Expression *formula, DataType type) {
    int one = expression_constant(formula, 1, ONNXRUN_FLOAT64);
    int positive = expression_binary(formula, MAP_SUBTRACT, one,
                                     uniform_number(formula, FIRST_NUMBER, ONNXRUN_FLOAT64));
    int logarithm = expression_unary(formula, MAP_LOG, expression_cast(formula, positive, type));
    int radius = expression_unary(formula, MAP_SQRT, scaled(formula, logarithm, -2));
    int angle = scaled(formula, uniform_number(formula, SECOND_NUMBER, type), 2 * M_PI);
    return expression_binary(formula, MAP_MULTIPLY, radius,
                             expression_unary(formula, MAP_COS, angle));
}

static Status prepare_distribution(Call *call) {
    DataType type = type_compute(call->outputs[0]->type);
    bool normal = call->op->variant == DRAW_NORMAL;
    double offset = attribute_float(call->node, normal ? "mean" : "low", 0);
    double scale = normal ? attribute_float(call->node, "scale", 1)
                          : attribute_float(call->node, "high", 1) - offset;
    Expression formula = {0};
    int spread = scaled(&formula,
                        normal ? normal_number(&formula, type)
                               : uniform_number(&formula, FIRST_NUMBER, type),
                        scale);
    return compile_output(
        call, 0, &formula,
        expression_binary(&formula, MAP_ADD, spread, expression_constant(&formula, offset, type)));
}

static Status infer_shaped(Call *call) {
    Attribute shape = attribute_get(call->node, "shape", ATTRIBUTE_INTS);
    TRY(call_check_rank(call, shape.count));
    tensor_set_shape(call->outputs[0], (int)shape.count, shape.ints);
    return call_type_attribute(call, "dtype", ONNXRUN_FLOAT32, TYPES_FLOAT,
                               &call->outputs[0]->type);
}

static Status infer_like(Call *call) {
    TRY(call_type_attribute(call, "dtype", call->inputs[0]->type, call->op->types[1],
                            &call->outputs[0]->type));
    return infer_same_shape(call);
}

static Status prepare_bernoulli(Call *call) {
    Expression formula = {0};
    int number = uniform_number(&formula, FIRST_NUMBER, ONNXRUN_FLOAT64);
    int chance = expression_cast(
        &formula, expression_input(&formula, ELEMENT, call->inputs[0]->type), ONNXRUN_FLOAT64);
    return compile_output(call, 0, &formula, expression_binary(&formula, MAP_LESS, number, chance));
}

static Status infer_dropout(Call *call) {
    TRY(call_expect_scalar(call, 1));
    TRY(call_expect_scalar(call, 2));
    if (call->outputs[1]) {
        tensor_copy_shape(call->outputs[1], call->inputs[0]);
    }
    return infer_same_shape(call);
}

static Status prepare_dropout(Call *call) {
    DataType type = type_compute(call->inputs[0]->type);
    Expression formula = {0};
    int ratio = expression_input(&formula, RATIO, ONNXRUN_FLOAT64);
    int kept = expression_binary(&formula, MAP_LESS_OR_EQUAL, ratio,
                                 uniform_number(&formula, FIRST_NUMBER, ONNXRUN_FLOAT64));
    if (call->outputs[1]) {
        Expression mask = formula;
        TRY(compile_output(call, 1, &mask, kept));
    }
    int share = expression_binary(&formula, MAP_SUBTRACT,
                                  expression_constant(&formula, 1, ONNXRUN_FLOAT64), ratio);
    int factor =
        expression_cast(&formula, expression_binary(&formula, MAP_DIVIDE, kept, share), type);
    int element =
        expression_cast(&formula, expression_input(&formula, ELEMENT, call->inputs[0]->type), type);
    return compile_output(call, 0, &formula,
                          expression_binary(&formula, MAP_MULTIPLY, element, factor));
}

/* The parser has removed every Dropout that is known not to be training. */
static Status run_dropout(Call *call) {
    bool training = call->inputs[2] && call_number_at(call, call->inputs[2], 0) != 0;
    double ratio = !training ? 0 : call->inputs[1] ? call_number_at(call, call->inputs[1], 0) : 0.5;
    if (!(ratio >= 0 && ratio < 1)) {
        return call_fail(call, "the ratio must be at least 0 and below 1, not %g", ratio);
    }
    if (ratio > 0) {
        return draw_all(call, ratio);
    }
    copy_tensor(call->runtime->kernels, call->runtime->threads, call->outputs[0], call->inputs[0]);
    if (call->outputs[1]) {
        fill_tensor(call->runtime->kernels, call->runtime->threads, call->outputs[1],
                    &(bool){true});
    }
    return ONNXRUN_OK;
}

const Operator draw_operators[] = {
    {.name = "RandomUniform",
     .since = 1,
     .signature = "->T",
     .types = {TYPES_FLOAT},
     .attributes = "dtype:int high:float low:float seed:float shape:ints!",
     .flags = OPERATOR_RANDOM,
     .variant = DRAW_UNIFORM,
     .state_size = sizeof(Draw),
     .output_type = output_type_by_dtype,
     .infer = infer_shaped,
     .prepare = prepare_distribution,
     .run = run_draw},
    {.name = "RandomNormal",
     .since = 1,
     .signature = "->T",
     .types = {TYPES_FLOAT},
     .attributes = "dtype:int mean:float scale:float seed:float shape:ints!",
     .flags = OPERATOR_RANDOM,
     .variant = DRAW_NORMAL,
     .state_size = sizeof(Draw),
     .output_type = output_type_by_dtype,
     .infer = infer_shaped,
     .prepare = prepare_distribution,
     .run = run_draw},
    {.name = "RandomUniformLike",
     .since = 1,
     .signature = "T->U",
     .types = {TYPES_ALL, TYPES_FLOAT},
     .attributes = "dtype:int high:float low:float seed:float",
     .flags = OPERATOR_RANDOM,
     .variant = DRAW_UNIFORM,
     .state_size = sizeof(Draw),
     .output_type = output_type_by_dtype,
     .infer = infer_like,
     .prepare = prepare_distribution,
     .run = run_draw},
    {.name = "RandomNormalLike",
     .since = 1,
     .signature = "T->U",
     .types = {TYPES_ALL, TYPES_FLOAT},
     .attributes = "dtype:int mean:float scale:float seed:float",
     .flags = OPERATOR_RANDOM,
     .variant = DRAW_NORMAL,
     .state_size = sizeof(Draw),
     .output_type = output_type_by_dtype,
     .infer = infer_like,
     .prepare = prepare_distribution,
     .run = run_draw},
    {.name = "Bernoulli",
     .since = 15,
     .signature = "T->U",
     .types = {TYPES_FLOAT, TYPES_NUMERIC | TYPE_BIT(BOOL)},
     .attributes = "dtype:int seed:float",
     .flags = OPERATOR_RANDOM,
     .variant = DRAW_BERNOULLI,
     .state_size = sizeof(Draw),
     .output_type = output_type_by_dtype,
     .infer = infer_like,
     .prepare = prepare_bernoulli,
     .run = run_draw},
    {.name = "Dropout",
     .since = 1,
     .signature = "T,U?,B?->T,B?",
     .types = {TYPES_FLOAT | TYPES_FLOAT8, TYPES_FLOAT | TYPES_FLOAT8},
     .attributes = "seed:int",
     .flags = OPERATOR_RANDOM,
     .variant = DRAW_DROPOUT,
     .state_size = sizeof(Draw),
     .infer = infer_dropout,
     .prepare = prepare_dropout,
     .run = run_dropout},
    {0},
};
