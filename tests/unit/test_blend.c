/* The interpolation kernels of every instruction set, against loops in float64. */
#include <math.h>

#include "kernels/kernels.h"
#include "kernels/sampling/blend.h"
#include "support/testing.h"

enum { TRIALS = 300, MAX_TAPS = 5, MAX_WIDTH = 150, MAX_ROWS = 9 };

static float *hostile_floats(int64_t count) {
    float *values = guarded_allocate(count * sizeof(float));
    for (int64_t index = 0; index < count; index++) {
        values[index] = random_hostile_float();
    }
    return values;
}

static float random_weight(void) { return random_between(0, 3) ? (float)random_uniform(-1, 1) : 0; }

static double add_term(double total, double weight, double value, bool largest) {
    if (largest) {
        return weight * value > total || isnan(weight * value) ? weight * value : total;
    }
    return weight == 0 ? total : total + weight * value;
}

static bool agrees(double actual, double expected) {
    return isnan(expected) ? isnan(actual) : actual == expected || fabs(actual - expected) < 1e-5;
}

static void check_rows(const Kernels *kernels) {
    BlendTap taps[MAX_ROWS * MAX_TAPS];
    RowBlend blend = {.taps = taps,
                      .tap_count = random_between(1, MAX_TAPS),
                      .outputs = random_between(1, MAX_ROWS),
                      .width = random_between(1, MAX_WIDTH),
                      .largest = random_between(0, 1),
                      .resume = random_between(0, 1)};
    int64_t slack = random_between(0, 9);
    int64_t count = blend.outputs * blend.width;
    float *from = hostile_floats(blend.width + slack);
    float *to = hostile_floats(count);
    for (int64_t tap = 0; tap < blend.outputs * blend.tap_count; tap++) {
        taps[tap] = (BlendTap){random_between(0, slack), random_weight()};
    }
    double expected[MAX_ROWS * MAX_WIDTH];
    for (int64_t at = 0; at < count; at++) {
        expected[at] = blend.resume ? to[at] : blend.largest ? -INFINITY : 0;
        for (int64_t tap = 0; tap < blend.tap_count; tap++) {
            BlendTap each = taps[at / blend.width * blend.tap_count + tap];
            expected[at] = add_term(expected[at], each.weight, from[each.offset + at % blend.width],
                                    blend.largest);
        }
    }
    blend.to = to;
    blend.from = from;
    kernels->blend->rows(&blend);
    for (int64_t at = 0; at < count; at++) {
        assert_true(agrees(to[at], expected[at]));
    }
    guarded_release(from, (blend.width + slack) * sizeof(float));
    guarded_release(to, count * sizeof(float));
}

/* The input's width decides whether a vector's taps lie near enough to be permuted. */
static void check_columns(const Kernels *kernels) {
    int64_t taps = random_between(1, MAX_TAPS);
    int64_t rows = random_between(1, MAX_ROWS);
    int64_t width = random_between(1, MAX_WIDTH);
    int64_t input_width = random_between(1, 3 * width);
    float *from = hostile_floats(rows * input_width);
    float *to = hostile_floats(rows * width);
    float *weights = guarded_allocate(taps * width * sizeof(float));
    int32_t *offsets = guarded_allocate(taps * width * sizeof(int32_t));
    for (int64_t at = 0; at < taps * width; at++) {
        weights[at] = random_weight();
        offsets[at] = (int32_t)((at % width * input_width / width + at / width) % input_width);
    }
    kernels->blend->columns(
        &(ColumnBlend){to, from, offsets, weights, taps, width, rows, width, input_width});
    for (int64_t at = 0; at < rows * width; at++) {
        double expected = 0;
        for (int64_t tap = at % width; tap < taps * width; tap += width) {
            expected = add_term(expected, weights[tap],
                                from[at / width * input_width + offsets[tap]], false);
        }
        assert_true(agrees(to[at], expected));
    }
    guarded_release(from, rows * input_width * sizeof(float));
    guarded_release(to, rows * width * sizeof(float));
    guarded_release(weights, taps * width * sizeof(float));
    guarded_release(offsets, taps * width * sizeof(int32_t));
}

static void test_blends(void **state) {
    (void)state;
    for (int table = 0; kernels_at(table); table++) {
        for (int trial = 0; trial < TRIALS; trial++) {
            check_rows(kernels_at(table));
            check_columns(kernels_at(table));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_blends)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
