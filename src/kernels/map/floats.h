/* The element-wise functions of floats: in vectors for float32, and from libm for float64. */
#pragma once

#include "kernels/map/numbers.h"
#include "kernels/maths.h"

KERNEL_INLINE Lanes hard_sigmoid(Lanes a, Lanes b, Lanes c) {
    Lanes line = product_and_sum(a, b, c);
    return LANES_ARE_FLOAT32 ? (Lanes)vector_at_most(vector_at_least((Vector)line, 0), 1)
                             : smaller(larger(line, ZEROS), ZEROS + 1);
}

SHORT_KERNEL(multiply_then_add, 3, (a * b + c))
SHORT_KERNEL(pass_between, 4, choose((a <= c) | (a >= d), ZEROS, b))
SHORT_KERNEL(hard_swish, 3, (a * hard_sigmoid(a, b, c)))
KERNEL(hard_sigmoid, 3, hard_sigmoid(a, b, c))
KERNEL(divide, 2, a / b)
KERNEL(absolute, 1, (Mask)a & ~(Mask)-ZEROS)

/* The rounded number is one too large or small at most, and the sign is always that of x. */
KERNEL_INLINE Vector vector_floor(Vector x) {
    Vector rounded = vector_round(x);
    return vector_flip_sign(vector_abs(vector_select(rounded > x, rounded - 1, rounded)), x);
}

static inline double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static inline double gelu_tanh(double x) {
    return x * sigmoid(2 * M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x));
}

#ifdef LANES_ARE_FLOAT64
#define MATHS_KERNEL(name, vector_formula, scalar_formula) SCALAR_KERNEL(name, 1, scalar_formula)
SCALAR_KERNEL(power, 2, pow(a, b))
SCALAR_KERNEL(remainder, 2, fmod(a, b))
#else
#define MATHS_KERNEL(name, vector_formula, scalar_formula) KERNEL(name, 1, vector_formula)
SCALAR_KERNEL(power, 2, powf(a, b))
SCALAR_KERNEL(remainder, 2, fmodf(a, b))
#endif

MATHS_KERNEL(floor, vector_floor(a), floor(a))
MATHS_KERNEL(ceiling, -vector_floor(-a), ceil(a))
MATHS_KERNEL(round, vector_round(a), rint(a))
MATHS_KERNEL(sqrt, vector_sqrt(a), sqrt(a))
MATHS_KERNEL(exp, vector_exp(a), exp(a))
MATHS_KERNEL(expm1, vector_expm1(a), expm1(a))
MATHS_KERNEL(log, vector_log(a), log(a))
MATHS_KERNEL(erf, vector_erf(a), erf(a))
MATHS_KERNEL(sin, vector_sin(a), sin(a))
MATHS_KERNEL(cos, vector_cos(a), cos(a))
MATHS_KERNEL(tan, vector_tan(a), tan(a))
MATHS_KERNEL(asin, vector_asin(a), asin(a))
MATHS_KERNEL(acos, vector_acos(a), acos(a))
MATHS_KERNEL(atan, vector_atan(a), atan(a))
MATHS_KERNEL(sinh, vector_sinh(a), sinh(a))
MATHS_KERNEL(cosh, vector_cosh(a), cosh(a))
MATHS_KERNEL(tanh, vector_tanh(a), tanh(a))
MATHS_KERNEL(asinh, vector_asinh(a), asinh(a))
MATHS_KERNEL(acosh, vector_acosh(a), acosh(a))
MATHS_KERNEL(atanh, vector_atanh(a), atanh(a))
MATHS_KERNEL(sigmoid, vector_sigmoid(a), sigmoid(a))
MATHS_KERNEL(softplus, vector_softplus(a), fmax(a, 0) + log1p(exp(-fabs(a))))
MATHS_KERNEL(silu, (a * vector_sigmoid(a)), (a * sigmoid(a)))
MATHS_KERNEL(gelu, vector_gelu(a), 0.5 * a * erfc(-a * M_SQRT1_2))
MATHS_KERNEL(gelu_tanh, vector_gelu_tanh(a), gelu_tanh(a))

#define FLOAT_KERNELS                                                                              \
    NUMBER_KERNELS,                                                                                \
        [MAP_MULTIPLY_THEN_ADD] = multiply_then_add_kernel,                                        \
        [MAP_PASS_BETWEEN] = pass_between_kernel, [MAP_FLOOR] = floor_kernel,                      \
        [MAP_CEILING] = ceiling_kernel, [MAP_ROUND] = round_kernel, [MAP_SQRT] = sqrt_kernel,      \
        [MAP_EXP] = exp_kernel, [MAP_EXP_MINUS_ONE] = expm1_kernel, [MAP_LOG] = log_kernel,        \
        [MAP_ERF] = erf_kernel, [MAP_SIN] = sin_kernel, [MAP_COS] = cos_kernel,                    \
        [MAP_TAN] = tan_kernel, [MAP_ASIN] = asin_kernel, [MAP_ACOS] = acos_kernel,                \
        [MAP_ATAN] = atan_kernel, [MAP_SINH] = sinh_kernel, [MAP_COSH] = cosh_kernel,              \
        [MAP_TANH] = tanh_kernel, [MAP_ASINH] = asinh_kernel, [MAP_ACOSH] = acosh_kernel,          \
        [MAP_ATANH] = atanh_kernel, [MAP_SIGMOID] = sigmoid_kernel,                                \
        [MAP_SOFTPLUS] = softplus_kernel, [MAP_SILU] = silu_kernel,                                \
        [MAP_HARD_SIGMOID] = hard_sigmoid_kernel, [MAP_HARD_SWISH] = hard_swish_kernel,            \
        [MAP_GELU] = gelu_kernel, [MAP_GELU_TANH] = gelu_tanh_kernel
