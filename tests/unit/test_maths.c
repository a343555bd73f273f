/* The float32 functions of every instruction set against libm in float64. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "kernels/kernels.h"
#include "kernels/map/map.h"
#include "support/testing.h"

enum { SAMPLES = 60001 };

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x * sigmoid(x); }
static double softplus(double x) { return fmax(x, 0) + log1p(exp(-fabs(x))); }
static double gelu(double x) { return x == -INFINITY ? 0 : x * erfc(-x * M_SQRT1_2) / 2; }

static double gelu_tanh(double x) {
    return x * sigmoid(2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
}

static const struct Case {
    const char *name;
    MapFunction function;
    double (*exact)(double);
    double units;          /* in the last place */
    double flushed;        /* an absolute error that is allowed too */
    double share_of_input; /* likewise, as a share of |x| */
} cases[] = {
    {"floor", MAP_FLOOR, floor},
    {"ceiling", MAP_CEILING, ceil},
    {"round", MAP_ROUND, rint},
    {"sqrt", MAP_SQRT, sqrt, 0.5},
    {"exp", MAP_EXP, exp, 1.5},
    {"expm1", MAP_EXP_MINUS_ONE, expm1, 2},
    {"log", MAP_LOG, log, 1.5},
    {"erf", MAP_ERF, erf, 2},
    {"sin", MAP_SIN, sin, 2},
    {"cos", MAP_COS, cos, 2},
    {"tan", MAP_TAN, tan, 4},
    {"asin", MAP_ASIN, asin, 4},
    {"acos", MAP_ACOS, acos, 4},
    {"atan", MAP_ATAN, atan, 2},
    {"sinh", MAP_SINH, sinh, 3},
    {"cosh", MAP_COSH, cosh, 2},
    {"tanh", MAP_TANH, tanh, 3},
    {"asinh", MAP_ASINH, asinh, 3},
    {"acosh", MAP_ACOSH, acosh, 3},
    {"atanh", MAP_ATANH, atanh, 3},
    {"softplus", MAP_SOFTPLUS, softplus, 3},
    {"sigmoid", MAP_SIGMOID, sigmoid, 3, FLT_MIN},
    {"silu", MAP_SILU, silu, 4, 0, FLT_MIN},
    {"gelu", MAP_GELU, gelu, 1, 0, 0x1p-22},
    {"gelu_tanh", MAP_GELU_TANH, gelu_tanh, 1, 0, 0x1p-22},
};

/* Special values, then any bit pattern, then the ranges where the functions do their work. */
static float sample(int index) {
    static const float special[] = {0,       1,       0.5F,    2.5F,        INFINITY,
                                    NAN,     FLT_MAX, FLT_MIN, 1e-45F,      88.72F,
                                    88.723F, 89.4F,   103.9F,  0x1p20F,     0x1.000002p20F,
                                    0x1p23F, M_PI,    M_PI_2,  0.99999994F, 1.0000001F};
    if (index < 2 * (int)COUNT_OF(special)) {
        return index % 2 ? -special[index / 2] : special[index / 2];
    }
    uint32_t bits = random_bits();
    float any = 0;
    memcpy(&any, &bits, sizeof any);
    const double ranges[] = {1, 5, 110, 2e6};
    return index % 5 == 4 ? any : (float)(random_uniform(-1, 1) * ranges[index % 5]);
}

static bool is_close(const struct Case *tested, float x, float actual) {
    double exact = tested->exact(x);
    if (isnan(exact) || isinf((float)exact) || (x == 0 && exact == 0 && !tested->share_of_input)) {
        return isnan(exact) ? isnan(actual)
                            : actual == (float)exact && !signbit(actual) == !signbit(exact);
    }
    double unit = ldexp(1, ilogb(fmax(fabs(exact), FLT_MIN)) - (FLT_MANT_DIG - 1));
    double slack = tested->flushed + (isfinite(x) ? tested->share_of_input * fabsf(x) : 0);
    return fabs(actual - exact) <= tested->units * unit + slack;
}

static void functions_are_accurate(void **state) {
    (void)state;
    float *x = guarded_allocate(SAMPLES * sizeof *x);
    float *y = guarded_allocate(SAMPLES * sizeof *y);
    for (int index = 0; index < SAMPLES; index++) {
        x[index] = sample(index);
    }
    int failures = 0;
    for (int table = 0; kernels_at(table); table++) {
        for (const struct Case *tested = cases; tested < cases + COUNT_OF(cases); tested++) {
            kernels_at(table)->map->functions[ONNXRUN_FLOAT32][tested->function](
                (MapPlane[]){{y, 0, 1}, {x, 0, 1}}, 1, SAMPLES, false);
            int index = 0;
            while (index < SAMPLES && is_close(tested, x[index], y[index])) {
                index++;
            }
            if (index < SAMPLES) {
                print_error("%s: %s(%.9g) is %.9g, not %.9g\n", kernels_at(table)->name,
                            tested->name, x[index], y[index], tested->exact(x[index]));
                failures++;
            }
        }
    }
    assert_int_equal(failures, 0);
    guarded_release(x, SAMPLES * sizeof *x);
    guarded_release(y, SAMPLES * sizeof *y);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(functions_are_accurate)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
