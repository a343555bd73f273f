/* The fold, line and thin product kernels of every instruction set, against loops in float64. */
#include <math.h>

#include "kernels/gemm/gemv.h"
#include "kernels/kernels.h"
#include "kernels/reduce/lines.h"
#include "kernels/reduce/reduce.h"
#include "support/testing.h"

enum { TRIALS = 150 };

typedef struct Matrix {
    int64_t rows, columns, stride;
    size_t bytes;
    float *data; /* its last row ends where the memory does */
} Matrix;

static Matrix random_matrix(int64_t rows, int64_t columns, int64_t gap) {
    Matrix matrix = {rows, columns, columns + gap};
    int64_t count = (rows - 1) * matrix.stride + columns;
    matrix.bytes = count * sizeof(float);
    matrix.data = guarded_allocate(matrix.bytes);
    for (int64_t index = 0; index < count; index++) {
        matrix.data[index] = (float)random_uniform(-2, 2);
    }
    return matrix;
}

static Matrix any_matrix(void) {
    int64_t rows = random_between(1, 150);
    int64_t columns = random_between(1, random_between(0, 1) ? 150 : 20);
    return random_matrix(rows, columns, random_between(0, 3));
}

static void release(Matrix matrix) { guarded_release(matrix.data, matrix.bytes); }

/* Element `index` of a row (along) or of a column. */
static double element(Matrix matrix, bool along, int64_t line, int64_t index) {
    return matrix.data[along ? line * matrix.stride + index : index * matrix.stride + line];
}

static void assert_near(double actual, double expected) {
    if (actual != expected && !(isnan(actual) && isnan(expected)) &&
        !(fabs(actual - expected) <= 2e-5 * (1 + fabs(expected)))) {
        fail_msg("%.9g instead of %.9g", actual, expected);
    }
}

static double fold_one(Fold fold, double total, double x, double centre, int64_t position) {
    switch (fold) {
    case FOLD_MAGNITUDES:
        return total + fabs(x - centre);
    case FOLD_SQUARES:
        return total + (x - centre) * (x - centre);
    case FOLD_EXPONENTIALS:
        return total + exp(x - centre);
    case FOLD_MAXIMUM:
        return isnan(x) || x > total ? x : total;
    case FOLD_MINIMUM:
        return isnan(x) || x < total ? x : total;
    case FOLD_FIRST_MATCH:
        return x == centre || isnan(x) ? fmin(total, (double)position) : total;
    case FOLD_LAST_MATCH:
        return x == centre || isnan(x) ? (double)position : total;
    default:
        return total + x;
    }
}

static void check_fold(const ReduceKernels *kernels, Fold fold, bool along) {
    Matrix matrix = any_matrix();
    int64_t count = along ? matrix.rows : matrix.columns;
    int64_t length = along ? matrix.columns : matrix.rows;
    Matrix centres = random_matrix(1, count, 0);
    for (int64_t line = 0; line < count; line++) {
        centres.data[line] = (float)element(matrix, along, line, random_between(0, length - 1));
    }
    matrix.data[random_between(0, matrix.columns - 1)] = NAN;
    Total *totals = guarded_allocate(count * sizeof *totals);
    kernels->start(fold, ONNXRUN_FLOAT32, totals, count);
    double nothing = totals[0].real;
    FoldBlock block = {fold,         ONNXRUN_FLOAT32,  matrix.data,
                       matrix.rows,  matrix.columns,   matrix.stride,
                       centres.data, .position = 1000, .totals = totals};
    (along ? kernels->along : kernels->across)(&block);
    for (int64_t line = 0; line < count; line++) {
        double expected = nothing;
        for (int64_t index = 0; index < length; index++) {
            expected = fold_one(fold, expected, element(matrix, along, line, index),
                                centres.data[line], block.position + index);
        }
        assert_near(totals[line].real, expected);
    }
    guarded_release(totals, count * sizeof *totals);
    release(centres);
    release(matrix);
}

static void test_folds(void **state) {
    (void)state;
    for (int table = 0; kernels_at(table); table++) {
        for (int trial = 0; trial < TRIALS; trial++) {
            Fold fold = trial / 2 % (FOLD_LAST_MATCH + 1);
            if (fold != FOLD_POWERS && fold != FOLD_PRODUCT) {
                check_fold(kernels_at(table)->reduce, fold, trial % 2);
            }
        }
    }
}

static void check_lines(const LineKernels *kernels, bool along) {
    Matrix x = any_matrix();
    along |= x.stride == 1;
    Matrix weights = random_matrix(x.rows, x.columns, x.stride - x.columns);
    Matrix standard = random_matrix(x.rows, x.columns, x.stride - x.columns);
    Lines lines = along ? (Lines){x.data, weights.data, x.rows, x.columns, x.stride, 1}
                        : (Lines){x.data, weights.data, x.columns, x.rows, 1, x.stride};
    Matrix scale = random_matrix(1, lines.length, 0);
    Matrix bias = random_matrix(1, lines.length, 0);
    kernels->softmax(&lines, false);
    lines.to = standard.data;
    kernels->standardize(&lines, &(Standardization){true, 0.25F, scale.data, bias.data});
    for (int64_t line = 0; line < lines.count; line++) {
        double powers = 0;
        double mean = 0;
        double square = 0;
        for (int64_t index = 0; index < lines.length; index++) {
            double value = element(x, along, line, index);
            powers += exp(value);
            mean += value / (double)lines.length;
            square += value * value / (double)lines.length;
        }
        for (int64_t index = 0; index < lines.length; index++) {
            double value = element(x, along, line, index);
            double unit = (value - mean) / sqrt(square - mean * mean + 0.25);
            assert_near(element(weights, along, line, index) * powers, exp(value));
            assert_near(element(standard, along, line, index),
                        unit * scale.data[index] + bias.data[index]);
        }
    }
    Matrix all[] = {x, weights, standard, scale, bias};
    for (size_t index = 0; index < sizeof all / sizeof *all; index++) {
        release(all[index]);
    }
}

static void check_gemv(const GemvKernels *kernels, bool along) {
    Matrix matrix = any_matrix();
    int64_t count = along ? matrix.rows : matrix.columns;
    int64_t depth = along ? matrix.columns : matrix.rows;
    Matrix vector = random_matrix(1, depth, 0);
    Matrix result = random_matrix(1, count, 0);
    Gemv product = {vector.data,
                    matrix.data,
                    result.data,
                    depth,
                    count,
                    along ? 1 : matrix.stride,
                    along ? matrix.stride : 1,
                    1};
    kernels->floats(&product);
    product.accumulates = true;
    kernels->floats(&product);
    for (int64_t line = 0; line < count; line++) {
        double expected = 0;
        for (int64_t index = 0; index < depth; index++) {
            expected += vector.data[index] * element(matrix, along, line, index);
        }
        assert_near(result.data[line] / 2, expected);
    }
    release(matrix);
    release(vector);
    release(result);
}

static void test_lines_and_gemvs(void **state) {
    (void)state;
    for (int table = 0; kernels_at(table); table++) {
        for (int trial = 0; trial < TRIALS; trial++) {
            check_lines(kernels_at(table)->lines, trial % 2);
            check_gemv(kernels_at(table)->gemv, trial % 2);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_folds),
        cmocka_unit_test(test_lines_and_gemvs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
