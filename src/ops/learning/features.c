/* Operators that prepare numeric features: Binarizer, Scaler, Imputer and Normalizer. */
#include <math.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "ops/learning/learning.h"

/* Integers are compared and scaled as float64, which holds them better than float32 does. */
static DataType working_type(const Call *call) {
    return call->inputs[0]->type == ONNXRUN_FLOAT32 ? ONNXRUN_FLOAT32 : ONNXRUN_FLOAT64;
}

static int input_as(Expression *expression, const Tensor *const *inputs, int index, DataType type) {
    return expression_cast(expression, expression_input(expression, index, inputs[index]->type),
                           type);
}

static bool express_binarizer(const Call *call, Expression *expression) {
    DataType type = working_type(call);
    int x = input_as(expression, (const Tensor *const *)call->inputs, 0, type);
    int threshold =
        expression_constant(expression, attribute_float(call->node, "threshold", 0), type);
    expression_cast(expression, expression_binary(expression, MAP_LESS, threshold, x),
                    call->outputs[0]->type);
    return true;
}

/* A list with one number for all features, or one for each. Without it, `fallback` is that one. */
static Status per_feature(const Call *call, const char *names, const float *fallback,
                          Tensor *list) {
    const Tensor *input = call->inputs[0];
    *list = attribute_list(call->node, names);
    if (!list->data && fallback) {
        *list = tensor_of(ONNXRUN_FLOAT32, 1, (int64_t[]){1}, (void *)fallback);
    }
    if (list->shape[0] == 1) {
        list->rank = 0;
    } else if (!list->data || input->rank == 0 || list->shape[0] != input->shape[input->rank - 1]) {
        return call_fail(call, "%s has %" PRId64 " entries for an input of shape %s", names,
                         list->shape[0], shape_text(input).text);
    }
    return ONNXRUN_OK;
}

static Status run_scaler(Call *call) {
    static const float zero = 0;
    static const float one = 1;
    Tensor offsets;
    Tensor scales;
    TRY(per_feature(call, "offset", &zero, &offsets));
    TRY(per_feature(call, "scale", &one, &scales));
    const Tensor *inputs[] = {call->inputs[0], &offsets, &scales};
    Expression formula = {0};
    int terms[COUNT_OF(inputs)];
    for (int index = 0; index < (int)COUNT_OF(inputs); index++) {
        terms[index] = input_as(&formula, inputs, index, working_type(call));
    }
    int centred = expression_binary(&formula, MAP_SUBTRACT, terms[0], terms[1]);
    expression_cast(&formula, expression_binary(&formula, MAP_MULTIPLY, centred, terms[2]),
                    ONNXRUN_FLOAT32);
    return map_tensors(call, &formula, call->outputs[0], inputs);
}

static Status run_imputer(Call *call) {
    DataType type = call->inputs[0]->type;
    bool is_float = type_in(type, TYPES_FLOAT);
    float real = attribute_float(call->node, "replaced_value_float", 0);
    int64_t integer = attribute_int(call->node, "replaced_value_int64", 0);
    Tensor replaced = is_float ? tensor_of(ONNXRUN_FLOAT32, 0, NULL, &real)
                               : tensor_of(ONNXRUN_INT64, 0, NULL, &integer);
    Tensor imputed;
    TRY(per_feature(call, is_float ? "imputed_value_floats" : "imputed_value_int64s", NULL,
                    &imputed));
    const Tensor *inputs[] = {call->inputs[0], &imputed, &replaced};
    Expression formula = {0};
    int x = input_as(&formula, inputs, 0, type);
    int other = input_as(&formula, inputs, 1, type);
    if (is_float && isnan(real)) {
        expression_ternary(&formula, MAP_SELECT, expression_binary(&formula, MAP_EQUAL, x, x), x,
                           other);
    } else {
        int matches =
            expression_binary(&formula, MAP_EQUAL, x, input_as(&formula, inputs, 2, type));
        expression_ternary(&formula, MAP_SELECT, matches, other, x);
    }
    return map_tensors(call, &formula, call->outputs[0], inputs);
}

typedef enum Norm { NORM_MAX, NORM_L1, NORM_L2 } Norm;

static int64_t row_size_of(const Tensor *tensor) { return tensor->shape[tensor->rank - 1]; }

static int64_t rows_per_block(const Tensor *tensor) {
    return divide_up(2048, maximum(row_size_of(tensor), 1));
}

static Status infer_normalizer(Call *call) {
    const Tensor *input = call->inputs[0];
    TRY(call_expect_rank(call, 0, 1, 2));
    TRY(call_choice(call, "norm", "MAX|L1|L2", call->state));
    call->scratch_size = rows_per_block(input) * row_size_of(input) * sizeof(double);
    return infer_same_shape(call);
}

/* Of the magnitudes, as in scikit-learn, whose models this operator exists for. */
static double norm_of(const double *row, int64_t size, Norm norm) {
    double result = 0;
    for (int64_t index = 0; index < size; index++) {
        double term = norm == NORM_L2 ? row[index] * row[index] : fabs(row[index]);
        result = norm != NORM_MAX ? result + term : (term > result || isnan(term) ? term : result);
    }
    return norm == NORM_L2 ? sqrt(result) : result;
}

static void normalize_rows(void *context, int64_t begin, int64_t end, int worker) {
    const Call *call = context;
    const Tensor *input = call->inputs[0];
    int64_t size = row_size_of(input);
    int64_t count = (end - begin) * size;
    double *block = call_scratch(call, worker);
    float *output = tensor_at(call->outputs[0], begin * size);
    convert_elements(call->runtime->kernels, block, ONNXRUN_FLOAT64, tensor_at(input, begin * size),
                     input->type, count);
    for (int64_t start = 0; start < count; start += size) {
        double norm = norm_of(block + start, size, *(const int *)call->state);
        double scale = norm == 0 ? 1 : 1 / norm;
        for (int64_t index = start; index < start + size; index++) {
            output[index] = (float)(block[index] * scale);
        }
    }
}

static Status run_normalizer(Call *call) {
    const Tensor *input = call->inputs[0];
    call_parallel(call, input->rank == 2 ? input->shape[0] : 1, rows_per_block(input),
                  normalize_rows, call);
    return ONNXRUN_OK;
}

const Operator feature_operators[] = {
    {"Binarizer", LEARNING_DOMAIN, 1, .signature = "T->T", .types = {TYPES_FEATURE},
     .attributes = "threshold:float", .infer = infer_same_shape, .express = express_binarizer},
    {"Scaler", LEARNING_DOMAIN, 1, .signature = "T->F", .types = {TYPES_FEATURE},
     .attributes = "offset:floats scale:floats", .infer = infer_same_shape, .run = run_scaler},
    {"Imputer", LEARNING_DOMAIN, 1, .signature = "T->T", .types = {TYPES_FEATURE},
     .attributes = "imputed_value_floats:floats imputed_value_int64s:ints "
                   "replaced_value_float:float replaced_value_int64:int",
     .infer = infer_same_shape, .run = run_imputer},
    {"Normalizer", LEARNING_DOMAIN, 1, .signature = "T->F", .types = {TYPES_FEATURE},
     .attributes = "norm:string", .state_size = sizeof(int), .infer = infer_normalizer,
     .run = run_normalizer},
    {0},
};
