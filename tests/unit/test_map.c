/* The copy and map engines on random strides and formulas, against one element at a time. */
#include <math.h>
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "support/testing.h"

#define PICK(array) (array)[random_between(0, COUNT_OF(array) - 1)]

enum { INPUTS = 4, MOST_ELEMENTS = 30000 };

/* A view whose last element in memory is followed by an unmapped page. */
typedef struct View {
    Tensor tensor;
    char *memory;
    int64_t bytes;
} View;

static Tensor random_shape(void) {
    static const int64_t sizes[] = {1, 2, 3, 3, 4, 5, 8, 15, 16, 17, 33, 64, 70, 300, 5000};
    Tensor shape = {.rank = (int)random_between(0, 4)};
    do {
        for (int axis = 0; axis < shape.rank; axis++) {
            shape.shape[axis] = PICK(sizes);
        }
    } while (tensor_count(&shape) > MOST_ELEMENTS);
    return shape;
}

/* Now and then transposed, sliced, reversed or, if it is an input, broadcast. */
static View random_view(DataType type, const Tensor *shape, bool broadcasts) {
    View view = {tensor_of(type, shape->rank, shape->shape, NULL)};
    Tensor *tensor = &view.tensor;
    int turn = random_between(0, 2) ? 0 : (int)random_between(0, 3);
    int64_t span = 1;
    int64_t first = 0;
    for (int depth = shape->rank - 1; depth >= 0; depth--) {
        int axis = (depth + turn) % shape->rank;
        tensor->shape[axis] = broadcasts && !random_between(0, 2) ? 1 : shape->shape[axis];
        int64_t stride = span + (random_between(0, 9) ? 0 : random_between(1, 3));
        bool reversed = !random_between(0, 14);
        tensor->strides[axis] = reversed ? -stride : stride;
        span += stride * (tensor->shape[axis] - 1);
        first += reversed ? stride * (tensor->shape[axis] - 1) : 0;
    }
    view.bytes = span * type_size(type);
    view.memory = guarded_allocate(view.bytes);
    tensor->data = view.memory + first * type_size(type);
    return view;
}

static void *element_at(const Tensor *tensor, const Tensor *shape, int64_t index) {
    int64_t offset = 0;
    for (int axis = shape->rank - 1; axis >= 0; index /= shape->shape[axis--]) {
        offset += tensor->shape[axis] == 1 ? 0 : index % shape->shape[axis] * tensor->strides[axis];
    }
    return tensor_at(tensor, offset);
}

/* After its elements are cleared, nothing else of the view may have been written. */
static void check_gaps_and_release(const View *view) {
    for (int64_t index = 0; index < tensor_count(&view->tensor); index++) {
        memset(element_at(&view->tensor, &view->tensor, index), 0, type_size(view->tensor.type));
    }
    assert_true(view->memory[0] == 0 && !memcmp(view->memory, view->memory + 1, view->bytes - 1));
    guarded_release(view->memory, view->bytes);
}

static void copies_follow_any_strides(void **state) {
    static const DataType types[] = {ONNXRUN_INT8,  ONNXRUN_INT16, ONNXRUN_INT32,
                                     ONNXRUN_INT32, ONNXRUN_INT64, ONNXRUN_COMPLEX128};
    const Call *call = *state;
    for (int table = 0; kernels_at(table); table++) {
        for (int round = 0; round < 1500; round++) {
            Tensor shape = random_shape();
            DataType type = PICK(types);
            View from = random_view(type, &shape, round % 3 == 0);
            View to = random_view(type, &shape, false);
            for (int64_t byte = 0; byte < from.bytes; byte++) {
                from.memory[byte] = (char)random_bits();
            }
            copy_tensor(kernels_at(table), call->runtime->threads, &to.tensor, &from.tensor);
            for (int64_t index = 0; index < tensor_count(&shape); index++) {
                assert_true(!memcmp(element_at(&to.tensor, &shape, index),
                                    element_at(&from.tensor, &shape, index), type_size(type)));
            }
            check_gaps_and_release(&to);
            guarded_release(from.memory, from.bytes);
        }
    }
}

/* ---- Formulas -------------------------------------------------------------------------------- */

static const DataType stored_types[] = {ONNXRUN_FLOAT32,  ONNXRUN_FLOAT32, ONNXRUN_FLOAT16,
                                        ONNXRUN_BFLOAT16, ONNXRUN_UINT8,   ONNXRUN_INT8,
                                        ONNXRUN_INT32,    ONNXRUN_BOOL,    ONNXRUN_FLOAT64};

static const struct {
    MapFunction function;
    int arity;
} functions[] = {{MAP_ADD, 2},      {MAP_ADD, 2},        {MAP_SUBTRACT, 2},    {MAP_MULTIPLY, 2},
                 {MAP_MULTIPLY, 2}, {MAP_MINIMUM, 2},    {MAP_MAXIMUM, 2},     {MAP_CLIP, 3},
                 {MAP_RELU, 1},     {MAP_LEAKY_RELU, 2}, {MAP_LESS, 2},        {MAP_EQUAL, 2},
                 {MAP_SELECT, 3},   {MAP_QUANTIZE, 3},   {MAP_PASS_BETWEEN, 4}};

static float larger(float a, float b) { return isnan(a) || a > b ? a : b; }
static float smaller(float a, float b) { return isnan(a) || a < b ? a : b; }

static float apply(MapFunction function, float a, float b, float c, float d) {
    const float results[MAP_FUNCTION_COUNT] = {
        [MAP_ADD] = a + b,
        [MAP_SUBTRACT] = a - b,
        [MAP_MULTIPLY] = a * b,
        [MAP_MINIMUM] = smaller(a, b),
        [MAP_MAXIMUM] = larger(a, b),
        [MAP_CLIP] = smaller(larger(a, b), c),
        [MAP_RELU] = larger(a, 0),
        [MAP_LEAKY_RELU] = a < 0 ? a * b : a,
        [MAP_LESS] = a < b,
        [MAP_EQUAL] = a == b,
        [MAP_SELECT] = a != 0 ? b : c,
        [MAP_QUANTIZE] = rintf(a / b) + c,
        [MAP_PASS_BETWEEN] = a <= c || a >= d ? 0 : b,
    };
    return results[function];
}

static int random_operand(Expression *expression, const View *inputs) {
    if (random_between(0, 3) == 0) {
        return expression_constant(expression, random_hostile_float(), ONNXRUN_FLOAT32);
    }
    int input = (int)random_between(0, INPUTS - 1);
    int term = expression_input(expression, input, inputs[input].tensor.type);
    return expression_cast(expression, term, ONNXRUN_FLOAT32);
}

/* A chain with the casts and the saturation that the compiler looks for. */
static void random_formula(Expression *expression, const View *inputs, DataType type) {
    int term = random_operand(expression, inputs);
    for (int64_t length = random_between(0, 4); length > 0; length--) {
        int choice = (int)random_between(0, COUNT_OF(functions) - 1);
        int operands[MAX_TERM_OPERANDS] = {term};
        for (int index = 1; index < functions[choice].arity; index++) {
            operands[index] = random_between(0, 9) ? random_operand(expression, inputs) : term;
        }
        term = expression_apply(expression, functions[choice].function, functions[choice].arity,
                                operands);
    }
    if (type_size(type) == 1 && random_between(0, 1)) {
        int lowest = type == ONNXRUN_INT8 ? INT8_MIN : 0;
        int low = expression_constant(expression, lowest, ONNXRUN_FLOAT32);
        int high = expression_constant(expression, lowest + UINT8_MAX, ONNXRUN_FLOAT32);
        term = expression_ternary(expression, MAP_CLIP, term, low, high);
    }
    expression_cast(expression, term, type);
}

static double number_at(DataType type, const void *element) {
    double number = 0;
    convert_elements(kernels_at(0), &number, ONNXRUN_FLOAT64, element, type, 1);
    return number;
}

static double evaluate(const Expression *expression, const View *inputs, const Tensor *shape,
                       int64_t index) {
    double values[MAX_TERMS] = {0};
    for (int position = 0; position < expression->count; position++) {
        const Term *term = &expression->terms[position];
        const uint8_t *operands = term->operands;
        uint64_t stored = 0;
        if (term->function == MAP_INPUT) {
            values[position] =
                number_at(term->type, element_at(&inputs[term->input].tensor, shape, index));
        } else if (term->function == MAP_CONSTANT) {
            values[position] = term->constant;
        } else if (term->function == MAP_CAST) {
            convert_elements(kernels_at(0), &stored, term->type, &values[operands[0]],
                             ONNXRUN_FLOAT64, 1);
            values[position] = number_at(term->type, &stored);
        } else {
            values[position] = apply(term->function, values[operands[0]], values[operands[1]],
                                     values[operands[2]], values[operands[3]]);
        }
    }
    return values[expression->count - 1];
}

static View random_input(DataType type, const Tensor *shape) {
    View view = random_view(type, shape, random_between(0, 1));
    int64_t count = view.bytes / type_size(type);
    float *numbers = guarded_allocate(count * sizeof *numbers);
    for (int64_t index = 0; index < count; index++) {
        numbers[index] = random_hostile_float() * (type_in(type, TYPES_FLOAT) ? 1 : 40);
    }
    convert_elements(kernels_at(0), view.memory, type, numbers, ONNXRUN_FLOAT32, count);
    guarded_release(numbers, count * sizeof *numbers);
    return view;
}

static void check_formula(const Call *call) {
    Tensor shape = random_shape();
    DataType type = PICK(stored_types);
    bool one_type = random_between(0, 1);
    View inputs[INPUTS];
    const Tensor *tensors[INPUTS];
    for (int index = 0; index < INPUTS; index++) {
        inputs[index] = random_input(one_type ? type : PICK(stored_types), &shape);
        tensors[index] = &inputs[index].tensor;
    }
    Expression expression = {0};
    random_formula(&expression, inputs, type);
    View output = random_view(type, &shape, false);
    assert_int_equal(map_tensors(call, &expression, &output.tensor, tensors), ONNXRUN_OK);
    int64_t count = tensor_count(&shape);
    for (int64_t index = count - 1; index >= 0; index -= random_between(1, 1 + count / 200)) {
        double actual = number_at(type, element_at(&output.tensor, &shape, index));
        double expected = evaluate(&expression, inputs, &shape, index);
        assert_true(actual == expected || (isnan(actual) && isnan(expected)));
    }
    check_gaps_and_release(&output);
    for (int index = 0; index < INPUTS; index++) {
        guarded_release(inputs[index].memory, inputs[index].bytes);
    }
}

static void formulas_match_their_steps(void **state) {
    const Call *call = *state;
    for (int table = 0; (call->runtime->kernels = kernels_at(table)); table++) {
        for (int round = 0; round < 2000; round++) {
            check_formula(call);
        }
    }
}

/* Large enough to bypass the cache, and not aligned to its lines. */
static void streamed_outputs_are_complete(void **state) {
    const Call *call = *state;
    int64_t count = (5 << 20) + 3;
    Tensor x = tensor_of(ONNXRUN_FLOAT32, 1, &count, guarded_allocate(count * sizeof(float)));
    Tensor y = tensor_of(ONNXRUN_FLOAT32, 1, &count, guarded_allocate(count * sizeof(float)));
    float *numbers = x.data;
    for (int table = 0; (call->runtime->kernels = kernels_at(table)); table++) {
        for (int64_t index = 0; index < count; index++) {
            numbers[index] = (float)(index + table);
        }
        Expression sum = {0};
        int term = expression_input(&sum, 0, ONNXRUN_FLOAT32);
        expression_binary(&sum, MAP_ADD, term, term);
        assert_int_equal(map_tensors(call, &sum, &y, (const Tensor *[]){&x}), ONNXRUN_OK);
        copy_tensor(kernels_at(table), call->runtime->threads, &x, &y);
        int64_t wrong = 0;
        for (int64_t index = 0; index < count; index++) {
            wrong += numbers[index] != 2 * (float)(index + table);
        }
        assert_int_equal(wrong, 0);
    }
    guarded_release(x.data, tensor_bytes(&x));
    guarded_release(y.data, tensor_bytes(&y));
}

int main(void) {
    Allocator allocator;
    allocator_initialize(&allocator, &(onnxrun_allocator){0}, 0);
    Runtime runtime = {0};
    if (thread_pool_create(&allocator, 2, &runtime.threads, NULL) != ONNXRUN_OK) {
        return 1;
    }
    Call call = {.runtime = &runtime};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(copies_follow_any_strides, &call),
        cmocka_unit_test_prestate(formulas_match_their_steps, &call),
        cmocka_unit_test_prestate(streamed_outputs_are_complete, &call),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    thread_pool_release(runtime.threads);
    return failures;
}
