/* The exponential family, sine and cosine for float64 vectors. Each is within 4 units in the last
 * place. */
#pragma once

#include <math.h>

#include "kernels/vector/doubles.h"

/* Next to this constant, doubles are whole numbers, which their low bits hold. */
#define DOUBLE_SHIFTER 0x1.8p52

KERNEL_INLINE Doubles doubles_fused(Doubles a, Doubles b, Doubles c) {
    return (Doubles)doubles_multiply_add((Vector)a, (Vector)b, (Vector)c);
}

/* Keeps a NaN. */
KERNEL_INLINE Doubles doubles_clamp(Doubles x, double low, double high) {
    return doubles_select(x < low, doubles_splat(low),
                          doubles_select(x > high, doubles_splat(high), x));
}

/* For |x| below 2^51. Ties go to even. */
KERNEL_INLINE Doubles doubles_round(Doubles x) { return x + DOUBLE_SHIFTER - DOUBLE_SHIFTER; }

/* 2^n for a whole n from -1022 to 1023. */
KERNEL_INLINE Doubles doubles_power_of_two(Doubles n) {
    typedef uint64_t Bits __attribute__((vector_size(VECTOR_BYTES)));
    return (Doubles)((Bits)(n + (DOUBLE_SHIFTER + 1023)) << 52);
}

/* Splits x into n ln 2 + r, and returns e^r - 1 by its Taylor series. */
KERNEL_INLINE Doubles doubles_reduced_expm1(Doubles x, Doubles *n) {
    static const double factorials[] = {6227020800, 479001600, 39916800, 3628800, 362880, 40320,
                                        5040,       720,       120,      24,      6,      2};
    *n = doubles_round(x * M_LOG2E);
    Doubles r = x - *n * 0x1.62e42feep-1 - *n * 0x1.a39ef35793c76p-33;
    Doubles series = doubles_splat(1 / factorials[0]);
    UNROLLED
    for (size_t index = 1; index < sizeof factorials / sizeof *factorials; index++) {
        series = doubles_fused(series, r, doubles_splat(1 / factorials[index]));
    }
    return doubles_fused(series, r * r, r);
}

/* The power of two is applied in halves, since it may itself be out of range. */
KERNEL_INLINE Doubles doubles_exp(Doubles x) {
    Doubles n;
    Doubles fraction = doubles_reduced_expm1(doubles_clamp(x, -750, 710), &n) + 1;
    Doubles half = doubles_round(n / 2);
    return fraction * doubles_power_of_two(half) * doubles_power_of_two(n - half);
}

KERNEL_INLINE Doubles doubles_sigmoid(Doubles x) { return 1 / (1 + doubles_exp(-x)); }

KERNEL_INLINE Doubles doubles_tanh(Doubles x) {
    Doubles n;
    Doubles reduced =
        doubles_reduced_expm1(2 * doubles_clamp((Doubles)((Longs)x & INT64_MAX), 0, 20), &n);
    Doubles power = doubles_power_of_two(n);
    Doubles grown = doubles_fused(reduced, power, power - 1);
    return (Doubles)((Longs)(grown / (grown + 2)) | ((Longs)x & INT64_MIN));
}

/* sin(x + quarter_turns pi/2). libm takes large angles, infinities and NaN. */
KERNEL_OUTLINED Doubles doubles_sine(Doubles x, int quarter_turns) {
    /* pi/2 in pieces, the first three so short that their products with n are exact. */
    static const double pieces[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                    0x1.b839a252049c1p-104};
    Doubles shifted = x * M_2_PI + DOUBLE_SHIFTER;
    Doubles r = x;
    UNROLLED
    for (int index = 0; index < 4; index++) {
        r -= (shifted - DOUBLE_SHIFTER) * pieces[index];
    }
    /* Both Taylor series, as 1 - r^2 / (1 * 2) * (1 - r^2 / (3 * 4) * (1 - ...)). */
    Doubles sine = doubles_splat(1);
    Doubles cosine = sine;
    UNROLLED
    for (int power = 16; power > 0; power -= 2) {
        sine = doubles_fused(r * r * (-1.0 / (power * (power + 1))), sine, doubles_splat(1));
        cosine = doubles_fused(r * r * (-1.0 / (power * (power - 1))), cosine, doubles_splat(1));
    }
    Longs quadrant = ((Longs)shifted & 3) + quarter_turns;
    Longs magnitude = (Longs)doubles_select((quadrant & 1) != 0, cosine, r * sine);
    Doubles result = (Doubles)(magnitude ^ (((quadrant & 2) != 0) & INT64_MIN));
    Longs is_ordinary = (Doubles)((Longs)x & INT64_MAX) < 0x1p20;
    for (int lane = 0; mask_any((IntVector)~is_ordinary) && lane < DOUBLE_LANES; lane++) {
        result[lane] = is_ordinary[lane] ? result[lane] : (quarter_turns ? cos : sin)(x[lane]);
    }
    return result;
}
