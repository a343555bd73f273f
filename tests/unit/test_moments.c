/* The kernels of the norms against naive loops in double, on memory that ends at an unmapped page.
 */
#include "engines/copy/copy.h"
#include "kernels/reduce/moments.h"
#include "support/testing.h"

enum { CASES = 150, MOST_ELEMENTS = 20000, MOST_LINES = 70 };

/* Samples around a mean that may be large, and the same as float32. */
typedef struct Matrix {
    Samples samples;
    size_t bytes;
    float values[MOST_ELEMENTS];
} Matrix;

static void make_matrix(const Kernels *kernels, Matrix *matrix, int64_t rows, int64_t columns) {
    const DataType types[] = {ONNXRUN_FLOAT32, ONNXRUN_FLOAT16, ONNXRUN_BFLOAT16};
    DataType type = types[random_between(0, 2)];
    double mean = random_between(0, 1) ? 0 : random_uniform(-3000, 3000);
    int64_t count = rows * columns;
    for (int64_t index = 0; index < count; index++) {
        matrix->values[index] = (float)(mean + random_uniform(-9, 9));
    }
    matrix->values[random_between(0, count - 1)] = random_hostile_float();
    matrix->bytes = count * type_size(type);
    void *data = guarded_allocate(matrix->bytes);
    convert_elements(kernels, data, type, matrix->values, ONNXRUN_FLOAT32, count);
    convert_elements(kernels, matrix->values, ONNXRUN_FLOAT32, data, type, count);
    matrix->samples = (Samples){data, type, rows, columns, columns};
}

static void assert_close(double actual, double expected, double tolerance) {
    assert_true(actual == expected || (isnan(actual) && isnan(expected)) ||
                (isfinite(expected) && fabs(actual - expected) <= tolerance));
}

static void check_moments(Moments actual, const float *values, int64_t count, int64_t stride) {
    double sum = 0;
    double squares = 0;
    for (int64_t index = 0; index < count; index++) {
        sum += values[index * stride];
    }
    double mean = sum / (double)count;
    for (int64_t index = 0; index < count; index++) {
        squares += (values[index * stride] - mean) * (values[index * stride] - mean);
    }
    assert_true(actual.count == (double)count);
    assert_close(actual.mean, mean, 3e-6 * sqrt(squares / (double)count));
    assert_close(actual.squares, squares, 1e-5 * squares);
}

static void check_measuring(const Kernels *kernels, Matrix *matrix) {
    int64_t lines = random_between(1, random_between(1, MOST_LINES));
    int64_t length = random_between(1, random_between(1, MOST_ELEMENTS / lines));
    bool by_row = random_between(0, 1);
    Moments moments[MOST_LINES] = {0};
    make_matrix(kernels, matrix, by_row ? lines : length, by_row ? length : lines);
    (by_row ? kernels->moments->add_rows : kernels->moments->add_columns)(moments,
                                                                          &matrix->samples);
    for (int64_t line = 0; line < lines; line++) {
        check_moments(moments[line], matrix->values + line * (by_row ? length : 1), length,
                      by_row ? 1 : lines);
    }
}

static void check_normalizing(const Kernels *kernels, Matrix *matrix) {
    float arrays[3][MOST_LINES + SCALING_OVERHANG];
    int64_t period = random_between(0, 1) ? 1 : random_between(2, MOST_LINES);
    Normalization how = {arrays[0], arrays[1],   arrays[2],
                         period,    period == 1, random_between(0, 1),
                         -2,        3,           random_between(0, 1)};
    for (int index = 0; index < 3 * (MOST_LINES + SCALING_OVERHANG); index++) {
        float *entry = &arrays[index % 3][index / 3];
        *entry = period > 1 && index / 3 >= period ? entry[-period] : (float)random_uniform(-2, 2);
    }
    make_matrix(kernels, matrix, random_between(1, 5), random_between(1, 400));
    const Samples *samples = &matrix->samples;
    DataType type = random_between(0, 1) ? ONNXRUN_FLOAT32 : samples->type;
    size_t bytes = samples->rows * samples->columns * type_size(type);
    char *results = guarded_allocate(bytes);
    kernels->moments->normalize(results, type, samples->columns, samples, &how);
    for (int64_t index = 0; index < samples->rows * samples->columns; index++) {
        int64_t entry = index / samples->columns * how.row_step + index % samples->columns % period;
        double expected =
            ((double)matrix->values[index] - how.mean[entry]) * how.scale[entry] + how.shift[entry];
        expected =
            how.clamps && !isnan(expected) ? fmin(fmax(expected, how.low), how.high) : expected;
        float actual = 0;
        convert_elements(kernels, &actual, ONNXRUN_FLOAT32, results + index * type_size(type), type,
                         1);
        assert_close(actual, expected,
                     (type == ONNXRUN_FLOAT32 ? 4e-7 : 4e-3) * (1 + fabs(expected)));
    }
    guarded_release(results, bytes);
}

static void repeat_on_every_table(void (*check)(const Kernels *kernels, Matrix *matrix)) {
    static Matrix matrix;
    for (int index = 0; kernels_at(index); index++) {
        for (int repeat = 0; repeat < CASES; repeat++) {
            check(kernels_at(index), &matrix);
            guarded_release((void *)matrix.samples.data, matrix.bytes);
        }
    }
}

static void test_measuring(void **state) {
    (void)state;
    repeat_on_every_table(check_measuring);
}

static void test_normalizing(void **state) {
    (void)state;
    repeat_on_every_table(check_normalizing);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_measuring),
                                       cmocka_unit_test(test_normalizing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
