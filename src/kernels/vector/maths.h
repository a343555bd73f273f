/* Elementary functions of float32 vectors. Each is within 4 units in the last place unless it says
 * otherwise, and treats NaN, infinities and zeros as libm does. The polynomials are minimax fits
 * over the ranges stated. */
#pragma once

#include <math.h>

#include "kernels/isa/lanewise.h"

KERNEL_INLINE Vector vector_abs(Vector x) { return (Vector)((IntVector)x & INT32_MAX); }

/* `x`, negated in the lanes where `model` has its sign set. */
KERNEL_INLINE Vector vector_flip_sign(Vector x, Vector model) {
    return (Vector)((IntVector)x ^ ((IntVector)model & INT32_MIN));
}

KERNEL_INLINE Vector vector_horner(Vector x, const float *coefficients, int count) {
    Vector sum = vector_splat(coefficients[count - 1]);
    UNROLLED
    for (int index = count - 2; index >= 0; index--) {
        sum = vector_multiply_add(sum, x, vector_splat(coefficients[index]));
    }
    return sum;
}

/* The coefficients start with the constant term. */
#define POLYNOMIAL(x, ...)                                                                         \
    vector_horner(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

/* ln 2 in two parts; a small integer times the first is exact. */
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)

/* ---- Exponentials ---------------------------------------------------------------------------- */

/* x - n ln 2. */
KERNEL_INLINE Vector exp_rest(Vector x, Vector n) {
    Vector r = vector_multiply_add(n, vector_splat(-LN2_HIGH), x);
    return vector_multiply_add(n, vector_splat(-LN2_LOW), r);
}

/* Splits x, within [-170, 170], into n ln 2 + r with |r| <= ln 2 / 2. */
KERNEL_INLINE Vector exp_reduce(Vector x, Vector *n) {
    *n = vector_round(x * (float)M_LOG2E);
    return exp_rest(x, *n);
}

/* (e^r - 1 - r) / r^2 on that range. */
KERNEL_INLINE Vector exp_series(Vector r) {
    return POLYNOMIAL(r, 0.49999997F, 0.166665465F, 0.0416674353F, 0.00836625881F, 0.00138706458F);
}

/* For x within [-110, 89]. */
KERNEL_INLINE Vector exp_in_range(Vector x) {
    Vector n;
    Vector r = exp_reduce(x, &n);
    Vector one = vector_splat(1);
    Vector series = vector_multiply_add(vector_multiply_add(exp_series(r), r, one), r, one);
    return vector_scale(series, n);
}

KERNEL_INLINE Vector vector_exp(Vector x) {
    return exp_in_range(vector_at_most(vector_at_least(x, -110), 89));
}

/* 2^x on [-1/2, 1/2], times a constant power of two. */
#define EXP2_SERIES(x, times)                                                                      \
    POLYNOMIAL(x, times, (times)*0.693147004F, (times)*0.240222454F, (times)*0.0555070788F,        \
               (times)*0.00967136119F, (times)*0.00132708973F)

/* For x within [-250, 250]. */
KERNEL_INLINE Vector vector_exp2(Vector x) {
    Vector n = vector_round(x);
    return vector_scale(EXP2_SERIES(x - n, 1), n);
}

/* Adding this to x in [-110, 0] leaves n + 110 in the low bits, for the nearest integer n. As an
 * exponent that gives 2^(n - 17); or zero for the lowest n, so nothing is ever subnormal. */
#define DECAY_ROUNDER (0x1.8p23F + 110)

/* The float whose exponent field is the low bits of `rounded`. */
KERNEL_INLINE Vector power_of_two(Vector rounded) { return (Vector)((BitsVector)rounded << 23); }

/* e^x for x <= 0, as a weight of a softmax: within 4 + |x| units in the last place, and zero below
 * 2^-109, since subnormals would slow the product that follows. */
KERNEL_INLINE Vector vector_exp_weight(Vector x) {
    const Vector log2_e = vector_splat((float)M_LOG2E);
    x = vector_at_least(x, (float)(-110 * M_LN2));
    Vector sum = vector_multiply_add(x, log2_e, vector_splat(DECAY_ROUNDER));
    Vector fraction = vector_multiply_add(x, log2_e, DECAY_ROUNDER - sum);
    return EXP2_SERIES(fraction, 0x1p17F) * power_of_two(sum);
}

/* e^x - 1 for x within [-87, 88]. */
KERNEL_INLINE Vector expm1_in_range(Vector x) {
    const float rounder = 0x1.8p23F + 127;
    Vector sum = vector_multiply_add(x, vector_splat((float)M_LOG2E), vector_splat(rounder));
    Vector r = exp_rest(x, sum - rounder);
    Vector power = power_of_two(sum);
    return vector_multiply_add(vector_multiply_add(exp_series(r), r * r, r), power, power - 1);
}

KERNEL_INLINE Vector vector_expm1(Vector x) {
    Vector near = expm1_in_range(vector_at_most(vector_at_least(x, -20), 20));
    return vector_select(x > 20, vector_exp(x), vector_select(x == 0, x, near));
}

/* 1 + e^-x for x within [-88.73, 87]. Networks spend much of their time here, so where a vector
 * holds a useful table, of 2^(j / LANES) / 6, it takes the place of half the polynomial. */
KERNEL_INLINE Vector one_plus_decay(Vector x) {
    if (LANES < 8) {
        return 1 + exp_in_range(-x);
    }
    static const float sixths[] = {0.166666667F, 0.17404563F,  0.181751289F, 0.189798106F,
                                   0.198201186F, 0.206976302F, 0.216139926F, 0.225709258F,
                                   0.23570226F,  0.246137691F, 0.257035138F, 0.268415055F,
                                   0.280298805F, 0.292708693F, 0.305668014F, 0.319201094F};
    const int shift = LANES == 16 ? 19 : 20;
    Vector table = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) {
        table[lane] = sixths[lane * 16 / LANES];
    }
    /* The sum's low bits are LANES n, whose whole part goes to the exponent. */
    const float rounder = 0x1.8p23F / LANES;
    Vector sum = vector_multiply_add(x, vector_splat(-(float)M_LOG2E), vector_splat(rounder));
    Vector r = vector_multiply_add(sum - rounder, vector_splat(LN2_HIGH), x);
    r = vector_multiply_add(sum - rounder, vector_splat(LN2_LOW), r);
    table = (Vector)((IntVector)table - (vector_lane_numbers() << shift));
    BitsVector power =
        (BitsVector)vector_permute(table, (IntVector)sum) + ((BitsVector)sum << shift);
    /* 6 e^-r, whose first step needs no multiplier. */
    Vector series = (3 + 0.0249F / (LANES * LANES)) - r;
    series =
        vector_multiply_add(vector_multiply_add(series, r, vector_splat(-6)), r, vector_splat(6));
    return vector_multiply_add((Vector)power, series, vector_splat(1));
}

KERNEL_INLINE Vector sigmoid_divisor(Vector x) {
    /* From 20 on the result is 1; stopping there avoids subnormals, which some processors trap. */
    return one_plus_decay(vector_at_least(vector_at_most(x, 20), -88.73F));
}

KERNEL_INLINE Vector vector_sigmoid(Vector x) { return 1 / sigmoid_divisor(x); }

KERNEL_INLINE Vector vector_tanh(Vector x) {
    Vector magnitude = vector_at_most(vector_abs(x), 10);
    Vector grown = expm1_in_range(magnitude + magnitude);
    return vector_flip_sign(grown / (grown + 2), x);
}

/* e^x / 2, which is finite a little longer than e^x. */
KERNEL_INLINE Vector half_exp(Vector x) {
    Vector n;
    Vector r = exp_reduce(vector_at_most(x, 90), &n);
    return vector_scale(vector_multiply_add(exp_series(r), r * r, r) + 1, n - 1);
}

KERNEL_INLINE Vector vector_sinh(Vector x) {
    Vector magnitude = vector_abs(x);
    Vector grown = expm1_in_range(vector_at_most(magnitude, 20));
    Vector near = 0.5F * (grown + grown / (grown + 1));
    return vector_flip_sign(vector_select(magnitude > 20, half_exp(magnitude), near), x);
}

KERNEL_INLINE Vector vector_cosh(Vector x) {
    Vector half = half_exp(vector_abs(x));
    return half + 0.25F / half;
}

/* ---- Logarithms ------------------------------------------------------------------------------ */

/* Splits a positive normal x into 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
KERNEL_INLINE Vector log_reduce(Vector x, Vector *n) {
    const uint32_t root_half = 0x3f3504f3;
    BitsVector bits = (BitsVector)x - root_half;
    *n = __builtin_convertvector((IntVector)bits >> 23, Vector);
    return (Vector)((bits & 0x7fffff) + root_half) - 1;
}

KERNEL_INLINE Vector vector_log(Vector x) {
    IntVector subnormal = x < 0x1p-126F;
    Vector n;
    Vector f = log_reduce(vector_select(subnormal, x * 0x1p23F, x), &n);
    n = vector_select(subnormal, n - 23, n);
    Vector series =
        POLYNOMIAL(f, -0.499999881F, 0.333333254F, -0.250016004F, 0.200020015F, -0.166087642F,
                   0.141811773F, -0.132446274F, 0.129087865F, -0.0762339756F);
    Vector small = f + vector_multiply_add(series, f * f, n * LN2_LOW);
    Vector result = vector_multiply_add(n, vector_splat(LN2_HIGH), small);
    result = vector_select(x < INFINITY, result, x);
    return vector_select(x <= 0, vector_select(x == 0, vector_splat(-INFINITY), vector_splat(NAN)),
                         result);
}

KERNEL_INLINE Vector vector_log1p(Vector x) {
    Vector sum = 1 + x;
    /* What the sum lost, to first order. It is NaN where the logarithm is infinite. */
    Vector lost = (x - (sum - 1)) / sum;
    return vector_log(sum) + vector_select(vector_abs(lost) < 1, lost, vector_splat(0));
}

KERNEL_INLINE Vector vector_softplus(Vector x) {
    return vector_at_least(x, 0) + vector_log1p(vector_exp(-vector_abs(x)));
}

/* Past 2^20 both inverse functions are ln 2x, and the squares below might overflow. */
KERNEL_INLINE Vector inverse_hyperbolic(Vector x, Vector excess) {
    IntVector large = x > 0x1p20F;
    return vector_log1p(vector_select(large, x - 1, excess)) +
           vector_select(large, vector_splat((float)M_LN2), vector_splat(0));
}

KERNEL_INLINE Vector vector_asinh(Vector x) {
    Vector excess = vector_abs(x) + x * x / (1 + vector_sqrt(1 + x * x));
    return vector_flip_sign(inverse_hyperbolic(vector_abs(x), excess), x);
}

KERNEL_INLINE Vector vector_acosh(Vector x) {
    Vector excess = (x - 1) + vector_sqrt((x - 1) * (x + 1));
    return vector_select(x < 1, vector_splat(NAN), inverse_hyperbolic(x, excess));
}

KERNEL_INLINE Vector vector_atanh(Vector x) {
    Vector magnitude = vector_abs(x);
    return vector_flip_sign(0.5F * vector_log1p((magnitude + magnitude) / (1 - magnitude)), x);
}

/* ---- The normal distribution ----------------------------------------------------------------- */

KERNEL_INLINE Vector vector_erf(Vector x) {
    Vector t = vector_at_most(vector_abs(x), 4);
    /* erf(t) / t - 1 on [0, 1], and log2 erfc(t) on [1, 4]. */
    Vector near = POLYNOMIAL(t * t, 0.128379166F, -0.376126289F, 0.112836182F, -0.026855126F,
                             0.00519073382F, -0.000803076138F, 7.92036808e-05F);
    Vector far = POLYNOMIAL(t - 1, -2.66841674F, -3.80722141F, -1.21640074F, -0.0597085729F,
                            0.0139767313F, -0.00241304515F, 0.000209600883F);
    Vector result = vector_select(t > 1, 1 - vector_exp2(far), vector_multiply_add(t, near, t));
    return vector_flip_sign(result, x);
}

/* -P(X > t) for t >= 0, as a polynomial of t - i near each whole i, in units of 1 / 2.625. Each
 * lane looks up its own. The last piece, from 5.52 on, is zero. */
KERNEL_INLINE Vector normal_tail_by_table(Vector t) {
    static const float pieces[][16] = {
        {-0.5F, -0.351619303F, -0.223058432F, -0.126548961F, -0.0637781471F, -0.0284055118F,
         -0.0111354878F, -0.00383038027F, -0.00115331088F, -0.000303383713F, -6.96175266e-05F,
         -1.39185604e-05F, -2.42207898e-06F, -3.66561807e-07F, -4.82146447e-08F},
        {0.15197802F, 0.14134073F, 0.11369125F, 0.079096973F, 0.047595497F, 0.024771081F,
         0.011150573F, 0.0043413281F, 0.0014619116F, 0.00042578738F, 0.00010725996F, 2.3369839e-05F,
         4.4039971e-06F, 7.1781358e-07F, 1.0119282e-07F},
        {5.114257e-08F, -0.01025573F, -0.01649909F, -0.01721826F, -0.01381464F, -0.00898739F,
         -0.004854771F, -0.002205144F, -0.0008486236F, -0.0002780449F, -7.781746e-05F,
         -1.864778e-05F, -3.832839e-06F, -6.765968e-07F, -1.026828e-07F},
        {-0.00367638F, -0.00292251F, -0.0011536F, 0.000585625F, 0.00152188F, 0.00157464F,
         0.00113937F, 0.00064171F, 0.000293065F, 0.000110763F, 3.50548e-05F, 9.35992e-06F,
         2.11923e-06F, 4.08356e-07F, 6.71462e-08F},
        {1.4351e-06F, 0.00035106F, 0.00047935F, 0.00035135F, 0.00011412F, -6.6676e-05F,
         -0.00012954F, -0.00010937F, -6.4689e-05F, -2.9659e-05F, -1.0974e-05F, -3.3453e-06F,
         -8.5059e-07F, -1.8184e-07F, -3.2865e-08F},
        {7.809e-05F, 5.306e-05F, -2.753e-06F, -4.31e-05F, -4.605e-05F, -2.438e-05F, -2.176e-06F,
         8.214e-06F, 8.575e-06F, 5.286e-06F, 2.395e-06F, 8.532e-07F, 2.465e-07F, 5.874e-08F,
         1.167e-08F}};
    const Vector unit = vector_splat(2.625F);
    const Vector sum = vector_multiply_add(t, unit, vector_splat(0x1.8p23F));
    const Vector rest = vector_multiply_add(t, unit, 0x1.8p23F - sum);
    Vector tail = vector_permute(vector_load(pieces[5]), (IntVector)sum);
    UNROLLED
    for (int power = 4; power >= 0; power--) {
        const Vector coefficient = vector_permute(vector_load(pieces[power]), (IntVector)sum);
        tail = vector_multiply_add(tail, rest, coefficient);
    }
    return tail;
}

/* The same through log2 P(X > t), which reaches -110 at 12.36. It takes twice as long. */
KERNEL_INLINE Vector normal_tail_by_logarithm(Vector t) {
    Vector logarithm =
        POLYNOMIAL(t, -0.999999762F, -1.15111792F, -0.459101021F, -0.0528257117F, 0.00754101994F,
                   -0.000498784881F, -3.95704374e-05F, 9.44212752e-06F, -4.2608724e-07F);
    Vector sum = logarithm + DECAY_ROUNDER;
    return EXP2_SERIES(logarithm - (sum - DECAY_ROUNDER), -0x1p17F) * power_of_two(sum);
}

/* x P(X < x) = max(x, 0) - |x| P(X > |x|), which does not cancel for negative x as 1 + erf does.
 * The error is below 2^-22 |x|. */
KERNEL_INLINE Vector vector_gelu(Vector x) {
    const Vector t = vector_at_most(vector_abs(x), LANES == 16 ? 5.7F : 12.36F);
    const Vector tail = LANES == 16 ? normal_tail_by_table(t) : normal_tail_by_logarithm(t);
    return vector_multiply_add(t, tail, vector_at_least(x, 0));
}

/* (1 + tanh u) / 2 is sigmoid 2u. The error is below 2^-22 |x|. */
KERNEL_INLINE Vector vector_gelu_tanh(Vector x) {
    const double factor = 2 * M_2_SQRTPI * M_SQRT1_2;
    return x / sigmoid_divisor(x * POLYNOMIAL(x * x, (float)factor, (float)(factor * 0.044715)));
}

/* ---- Trigonometry ---------------------------------------------------------------------------- */

typedef double WideVector __attribute__((vector_size(2 * VECTOR_BYTES)));

/* x = quadrant pi/2 + r, with the sine and cosine of r. */
typedef struct Angle {
    IntVector quadrant;
    Vector sine, cosine;
} Angle;

/* Up to here, the quadrant times the 33 leading bits of pi/2 is exact in float64. */
#define LARGEST_REDUCED_ANGLE 0x1p20F

KERNEL_INLINE Angle angle_reduce(Vector x) {
    x = vector_select(vector_abs(x) <= LARGEST_REDUCED_ANGLE, x, (Vector){0});
    WideVector wide = __builtin_convertvector(x, WideVector);
    WideVector turns = wide * M_2_PI + 0x1.8p52 - 0x1.8p52;
    wide = wide - turns * 0x1.921fb544p0 - turns * 0x1.0b4611a626331p-34;
    Vector r = __builtin_convertvector(wide, Vector);
    Vector square = r * r;
    Vector series = POLYNOMIAL(square, -0.166666552F, 0.00833218824F, -0.00019517995F);
    return (Angle){
        .quadrant = __builtin_convertvector(turns, IntVector),
        .sine = vector_select(x == 0, x, vector_multiply_add(series * square, r, r)),
        .cosine = POLYNOMIAL(square, 1, -0.5F, 0.0416666456F, -0.00138873013F, 2.4430663e-05F)};
}

KERNEL_INLINE Vector angle_sine(Angle angle, int quarter_turns) {
    BitsVector quadrant = (BitsVector)angle.quadrant + quarter_turns;
    Vector magnitude = vector_select((quadrant & 1) != 0, angle.cosine, angle.sine);
    return vector_flip_sign(magnitude, (Vector)(quadrant << 30));
}

static __attribute__((noinline, cold, unused)) Vector redo_large_angles(Vector x, Vector result,
                                                                        float (*function)(float)) {
    for (int lane = 0; lane < LANES; lane++) {
        result[lane] = fabsf(x[lane]) <= LARGEST_REDUCED_ANGLE ? result[lane] : function(x[lane]);
    }
    return result;
}

KERNEL_INLINE Vector angle_finish(Vector x, Vector result, float (*function)(float)) {
    bool large = mask_any(~(vector_abs(x) <= LARGEST_REDUCED_ANGLE));
    return large ? redo_large_angles(x, result, function) : result;
}

KERNEL_INLINE Vector vector_sin(Vector x) {
    return angle_finish(x, angle_sine(angle_reduce(x), 0), sinf);
}

KERNEL_INLINE Vector vector_cos(Vector x) {
    return angle_finish(x, angle_sine(angle_reduce(x), 1), cosf);
}

KERNEL_INLINE Vector vector_tan(Vector x) {
    Angle angle = angle_reduce(x);
    return angle_finish(x, angle_sine(angle, 0) / angle_sine(angle, 1), tanf);
}

/* The angle of the point (x, y), for x, y >= 0. */
KERNEL_INLINE Vector first_quadrant_angle(Vector y, Vector x) {
    IntVector steep = y > x;
    Vector t = vector_select(steep, x, y) / vector_select(steep, y, x);
    /* (atan(t) / t - 1) / t^2 on [0, 1]. */
    Vector series = POLYNOMIAL(t * t, -0.333331674F, 0.199941471F, -0.142142847F, 0.106792226F,
                               -0.0758115426F, 0.0435600914F, -0.0165850837F, 0.00297553698F);
    Vector angle = vector_multiply_add(series * (t * t), t, t);
    return vector_select(steep, (float)M_PI_2 - angle, angle);
}

KERNEL_INLINE Vector vector_atan(Vector x) {
    return vector_flip_sign(first_quadrant_angle(vector_abs(x), vector_splat(1)), x);
}

KERNEL_INLINE Vector vector_asin(Vector x) {
    return vector_flip_sign(first_quadrant_angle(vector_abs(x), vector_sqrt((1 - x) * (1 + x))), x);
}

KERNEL_INLINE Vector vector_acos(Vector x) {
    Vector angle = first_quadrant_angle(vector_sqrt((1 - x) * (1 + x)), vector_abs(x));
    return vector_select(x < 0, (float)M_PI - angle, angle);
}
