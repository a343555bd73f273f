/* The element-wise functions of floats: in vectors for float32, and mostly from libm for float64.
 */
#pragma once

#include "kernels/map/numbers.h"
#include "kernels/vector/double_maths.h"
#include "kernels/vector/maths.h"

KERNEL_INLINE Lanes hard_sigmoid(Lanes a, Lanes b, Lanes c) {
    Lanes line = product_and_sum(a, b, c);
    return LANES_ARE_FLOAT32 ? (Lanes)vector_at_most(vector_at_least((Vector)line, 0), 1)
                             : smaller(larger(line, ZEROS), ZEROS + 1);
}

SHORT_KERNEL(multiply_then_add, 3, (a * b + c))
SHORT_KERNEL(subtract_then_multiply, 3, ((a - b) * c))
SHORT_KERNEL(normalize, 4, ((a - b) * c + d))
SHORT_KERNEL(pass_between, 4, choose((a <= c) | (a >= d), ZEROS, b))
SHORT_KERNEL(hard_swish, 3, (a * hard_sigmoid(a, b, c)))
KERNEL(hard_sigmoid, 3, hard_sigmoid(a, b, c))
RARE_KERNEL(pass_above, 2, choose(a > b, a, ZEROS))
KERNEL(divide, 2, a / b)
KERNEL(absolute, 1, (Mask)a & ~(Mask)-ZEROS)

/* The rounded number is one too large or small at most, and the sign is always that of x. */
KERNEL_INLINE Vector vector_floor(Vector x) {
    Vector rounded = vector_round(x);
    return vector_flip_sign(vector_abs(vector_select(rounded > x, rounded - 1, rounded)), x);
}

/* A rounded quotient below 2^52 is one too large at most, and what it leaves is exact. */
static inline double quick_fmod(double a, double b) {
    double ratio = fabs(a / b);
    if (!(ratio < 0x1p52) || isinf(b)) {
        return fmod(a, b);
    }
    double rest = fma(-(double)(int64_t)ratio, fabs(b), fabs(a));
    return copysign(rest < 0 ? rest + fabs(b) : rest, a);
}

/* Below 2^28, a quotient's whole part and its product with b are exact in float64. */
KERNEL_INLINE Vector vector_remainder(Vector a, Vector b) {
    Vector top = vector_abs(a);
    Vector bottom = vector_abs(b);
    if (mask_any(~((top < bottom * 0x1p28F) & (bottom < INFINITY)))) {
        for (int lane = 0; lane < LANES; lane++) {
            a[lane] = (float)quick_fmod(a[lane], b[lane]);
        }
        return a;
    }
    WideVector wide_top = __builtin_convertvector(top, WideVector);
    WideVector wide_bottom = __builtin_convertvector(bottom, WideVector);
    IntVector quotient = __builtin_convertvector(wide_top / wide_bottom, IntVector);
    WideVector rest = wide_top - __builtin_convertvector(quotient, WideVector) * wide_bottom;
    return vector_flip_sign(__builtin_convertvector(rest, Vector), a);
}

/* log2 x for a positive normal float, to 40 bits, by the series of 2 atanh(f / (f + 2)). */
KERNEL_INLINE WideVector wide_log2(Vector x) {
    Vector n;
    WideVector f = __builtin_convertvector(log_reduce(x, &n), WideVector);
    WideVector s = f / (f + 2);
    WideVector series = {0};
    UNROLLED
    for (int power = 15; power > 0; power -= 2) {
        series = series * (s * s) + 2 * M_LOG2E / power;
    }
    return __builtin_convertvector(n, WideVector) + series * s;
}

/* The exponent of the result needs float64, or its error would grow with it. libm takes zeros,
 * infinities, NaN and the roots of negative numbers. */
KERNEL_INLINE Vector vector_power(Vector x, Vector y) {
    IntVector ordinary = (vector_abs(x) >= 0x1p-126F) & (vector_abs(x) < INFINITY) &
                         (vector_abs(y) < 0x1p22F) & ((x > 0) | (vector_round(y) == y));
    WideVector exponent = wide_log2(vector_abs(x)) * __builtin_convertvector(y, WideVector);
    Vector rough = vector_round(__builtin_convertvector(exponent, Vector));
    Vector n = vector_at_most(vector_at_least(rough, -200), 200);
    WideVector rest = (exponent - __builtin_convertvector(rough, WideVector)) * M_LN2;
    Vector r = vector_select(n == rough, __builtin_convertvector(rest, Vector), (Vector){0});
    Vector result = vector_scale(vector_multiply_add(exp_series(r), r * r, r) + 1, n);
    Vector odd = (Vector)((BitsVector)(y + 0x1.8p23F) << 31 & (BitsVector)x);
    result = vector_flip_sign(result, odd);
    for (uint32_t left = mask_bits(~ordinary); left; left &= left - 1) {
        int lane = __builtin_ctz(left);
        result[lane] = powf(x[lane], y[lane]);
    }
    return result;
}

static inline double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static inline double gelu_tanh(double x) {
    return x * sigmoid(2 * M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x));
}

/* Turns the remainder of a division that truncates into that of one that rounds down. */
KERNEL_INLINE Lanes floored_rest(Lanes rest, Lanes divisor) {
    Lanes moved = choose((rest < ZEROS) ^ (divisor < ZEROS), rest + divisor, rest);
    return choose(rest == ZEROS, (Lanes)((Mask)divisor & (Mask)-ZEROS), moved);
}

#ifdef LANES_ARE_FLOAT64
#define MATHS_KERNEL(name, vector_formula, scalar_formula) SCALAR_KERNEL(name, 1, scalar_formula)
SCALAR_KERNEL(power, 2, pow(a, b))
SCALAR_KERNEL(remainder, 2, quick_fmod(a, b))
SCALAR_KERNEL(modulo, 2, floored_rest(quick_fmod(a, b) - ZEROS, b - ZEROS)[0])
SCALAR_KERNEL(gelu, 1, 0.5 * a * erfc(-a * M_SQRT1_2))
SCALAR_KERNEL(gelu_tanh, 1, gelu_tanh(a))
KERNEL(sqrt, 1, doubles_sqrt(a))
KERNEL(exp, 1, doubles_exp(a))
KERNEL(sin, 1, doubles_sine(a, 0))
KERNEL(cos, 1, doubles_sine(a, 1))
KERNEL(tanh, 1, doubles_tanh(a))
KERNEL(sigmoid, 1, doubles_sigmoid(a))
KERNEL(silu, 1, (a * doubles_sigmoid(a)))

KERNEL_INLINE Lanes nearest(Lanes a) {
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        a[lane] = rint(a[lane]);
    }
    return a;
}
#else
#define MATHS_KERNEL(name, vector_formula, scalar_formula) RARE_KERNEL(name, 1, vector_formula)
RARE_KERNEL(power, 2, vector_power(a, b))
RARE_KERNEL(remainder, 2, vector_remainder(a, b))
RARE_KERNEL(modulo, 2, floored_rest(vector_remainder(a, b), b))
KERNEL(gelu, 1, vector_gelu(a))
KERNEL(gelu_tanh, 1, vector_gelu_tanh(a))
KERNEL(sqrt, 1, vector_sqrt(a))
KERNEL(exp, 1, vector_exp(a))
RARE_KERNEL(sin, 1, vector_sin(a))
RARE_KERNEL(cos, 1, vector_cos(a))
KERNEL(tanh, 1, vector_tanh(a))
KERNEL(sigmoid, 1, vector_sigmoid(a))
KERNEL(silu, 1, (a * vector_sigmoid(a)))

KERNEL_INLINE Lanes nearest(Lanes a) { return vector_round(a); }
#endif

KERNEL(round, 1, nearest(a))
KERNEL(quantize, 3, nearest(a / b) + c)
KERNEL(requantize, 4, nearest(product_and_sum(a, b, d)) + c)

MATHS_KERNEL(floor, vector_floor(a), floor(a))
MATHS_KERNEL(ceiling, -vector_floor(-a), ceil(a))
MATHS_KERNEL(expm1, vector_expm1(a), expm1(a))
MATHS_KERNEL(log, vector_log(a), log(a))
MATHS_KERNEL(log1p, vector_select(a == 0, a, vector_log1p(a)), log1p(a))
MATHS_KERNEL(erf, vector_erf(a), erf(a))
MATHS_KERNEL(tan, vector_tan(a), tan(a))
MATHS_KERNEL(asin, vector_asin(a), asin(a))
MATHS_KERNEL(acos, vector_acos(a), acos(a))
MATHS_KERNEL(atan, vector_atan(a), atan(a))
MATHS_KERNEL(sinh, vector_sinh(a), sinh(a))
MATHS_KERNEL(cosh, vector_cosh(a), cosh(a))
MATHS_KERNEL(asinh, vector_asinh(a), asinh(a))
MATHS_KERNEL(acosh, vector_acosh(a), acosh(a))
MATHS_KERNEL(atanh, vector_atanh(a), atanh(a))
MATHS_KERNEL(softplus, vector_softplus(a), fmax(a, 0) + log1p(exp(-fabs(a))))

#define FLOAT_KERNELS                                                                              \
    NUMBER_KERNELS,                                                                                \
        [MAP_MULTIPLY_THEN_ADD] = multiply_then_add_kernel,                                        \
        [MAP_SUBTRACT_THEN_MULTIPLY] = subtract_then_multiply_kernel,                              \
        [MAP_QUANTIZE] = quantize_kernel, [MAP_NORMALIZE] = normalize_kernel,                      \
        [MAP_PASS_ABOVE] = pass_above_kernel, [MAP_PASS_BETWEEN] = pass_between_kernel,            \
        [MAP_FLOOR] = floor_kernel, [MAP_CEILING] = ceiling_kernel, [MAP_ROUND] = round_kernel,    \
        [MAP_SQRT] = sqrt_kernel, [MAP_EXP] = exp_kernel, [MAP_EXP_MINUS_ONE] = expm1_kernel,      \
        [MAP_LOG] = log_kernel, [MAP_LOG_ONE_PLUS] = log1p_kernel, [MAP_MODULO] = modulo_kernel,   \
        [MAP_ERF] = erf_kernel, [MAP_SIN] = sin_kernel, [MAP_COS] = cos_kernel,                    \
        [MAP_TAN] = tan_kernel, [MAP_ASIN] = asin_kernel, [MAP_ACOS] = acos_kernel,                \
        [MAP_ATAN] = atan_kernel, [MAP_SINH] = sinh_kernel, [MAP_COSH] = cosh_kernel,              \
        [MAP_TANH] = tanh_kernel, [MAP_ASINH] = asinh_kernel, [MAP_ACOSH] = acosh_kernel,          \
        [MAP_ATANH] = atanh_kernel, [MAP_SIGMOID] = sigmoid_kernel,                                \
        [MAP_SOFTPLUS] = softplus_kernel, [MAP_SILU] = silu_kernel,                                \
        [MAP_HARD_SIGMOID] = hard_sigmoid_kernel, [MAP_HARD_SWISH] = hard_swish_kernel,            \
        [MAP_GELU] = gelu_kernel, [MAP_GELU_TANH] = gelu_tanh_kernel
