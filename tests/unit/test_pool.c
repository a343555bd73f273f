/* The pooling engine against naive loops in double, on tensors that end at an unmapped page. */
#include "engines/copy/copy.h"
#include "engines/pool/pool.h"
#include "support/testing.h"

enum { CASES = 400, RANK = 5 };

static WindowAxis random_axis(int64_t largest) {
    WindowAxis axis = {.input = random_between(1, largest),
                       .kernel = random_between(1, random_between(2, 6)),
                       .stride = random_between(1, random_between(1, 4)),
                       .dilation = random_between(1, random_between(1, 2))};
    axis.pad_begin = random_between(0, random_between(0, window_extent(&axis)));
    axis.pad_end =
        maximum(random_between(0, 1), window_extent(&axis) - axis.input - axis.pad_begin);
    axis.output =
        (axis.input + axis.pad_begin + axis.pad_end - window_extent(&axis)) / axis.stride + 1;
    return axis;
}

/* The offset of the element that comes `number`th in row-major order, and its place. */
static int64_t locate(const Tensor *tensor, int64_t number, int64_t *place) {
    int64_t offset = 0;
    for (int axis = RANK - 1; axis >= 0; number /= tensor->shape[axis--]) {
        place[axis] = number % tensor->shape[axis];
        offset += place[axis] * tensor->strides[axis];
    }
    return offset;
}

static double pool_naively(PoolFunction function, const Window *window, const Tensor *input,
                           const float *values, const int64_t *place) {
    double result = function == POOL_MAX ? -INFINITY : 0;
    int64_t count = 0;
    for (int64_t tap = 0; tap < window_tap_count(window); tap++) {
        int64_t offset = place[0] * input->strides[0] + place[1] * input->strides[1];
        bool inside = true;
        for (int64_t axis = 0, rest = tap; axis < window->rank;
             rest /= window->axes[axis++].kernel) {
            const WindowAxis *along = &window->axes[axis];
            int64_t position = place[axis + 2] * along->stride +
                               rest % along->kernel * along->dilation - along->pad_begin;
            inside &= position >= 0 && position < along->input;
            offset += position * input->strides[axis + 2];
        }
        if (inside) {
            double value = values[offset];
            result = function != POOL_MAX              ? result + value
                     : isnan(result) || result > value ? result
                                                       : value;
        }
        count += inside || function == POOL_MEAN_WITH_PADS;
    }
    return function == POOL_MAX || function == POOL_SUM ? result : result / (double)count;
}

static void check_pool(const Kernels *kernels, PoolFunction function, const Window *window,
                       const Tensor *input, const Tensor *output, const float *values) {
    Pool pool;
    pool_plan(&pool, kernels, function, window, input, output, false);
    void *scratch = guarded_allocate(pool.scratch_size);
    pool_run_tiles(&(PoolJob){&pool, kernels, input->data, output->data}, 0, pool.tile_count,
                   scratch);
    guarded_release(scratch, pool.scratch_size);
    double tolerance = function == POOL_MAX ? 0 : input->type == ONNXRUN_FLOAT32 ? 2e-5 : 4e-3;
    for (int64_t number = 0; number < tensor_count(output); number++) {
        int64_t place[RANK];
        float actual = 0;
        convert_elements(kernels, &actual, ONNXRUN_FLOAT32,
                         tensor_at(output, locate(output, number, place)), output->type, 1);
        double expected = pool_naively(function, window, input, values, place);
        assert_true(
            actual == expected || (isnan(actual) && isnan(expected)) ||
            (isfinite(expected) && fabs(actual - expected) <= tolerance * (1 + fabs(expected))));
    }
}

static void check_random_case(const Kernels *kernels) {
    const DataType types[] = {ONNXRUN_FLOAT32, ONNXRUN_FLOAT16, ONNXRUN_BFLOAT16};
    bool flat = random_between(0, 1);
    Window window = {3,
                     {flat ? (WindowAxis){1, 1, 1, 1, 1} : random_axis(4), random_axis(7),
                      random_axis(flat ? 70 : 20)}};
    int64_t shape[] = {random_between(1, 2), random_between(1, random_between(1, 20)),
                       window.axes[0].input, window.axes[1].input, window.axes[2].input};
    Tensor input = tensor_of(types[random_between(0, 2)], RANK, shape, NULL);
    Tensor output = input;
    tensor_set_layout(&input, random_between(0, 1) ? LAYOUT_DENSE : LAYOUT_CHANNELS_LAST);
    window_set_output_shape(&window, shape[0], shape[1], &output);
    assert_true(pool_keep_layout(&input, &output));
    input.data = guarded_allocate(tensor_bytes(&input));
    output.data = guarded_allocate(tensor_bytes(&output));
    float *values = test_malloc(tensor_count(&input) * sizeof *values);
    for (int64_t index = 0; index < tensor_count(&input); index++) {
        values[index] = index % 7 ? (float)random_uniform(-4, 4) : random_hostile_float();
    }
    convert_elements(kernels, input.data, input.type, values, ONNXRUN_FLOAT32,
                     tensor_count(&input));
    convert_elements(kernels, values, ONNXRUN_FLOAT32, input.data, input.type,
                     tensor_count(&input));
    PoolFunction function = random_between(0, 1)
                                ? POOL_MAX
                                : (PoolFunction)random_between(POOL_SUM, POOL_MEAN_WITH_PADS);
    check_pool(kernels, function, &window, &input, &output, values);
    test_free(values);
    guarded_release(input.data, tensor_bytes(&input));
    guarded_release(output.data, tensor_bytes(&output));
}

static void test_random_windows(void **state) {
    (void)state;
    for (int index = 0; kernels_at(index); index++) {
        for (int repeat = 0; repeat < CASES; repeat++) {
            check_random_case(kernels_at(index));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_random_windows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
