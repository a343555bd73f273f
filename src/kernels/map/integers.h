/* The element-wise functions of integers. Each has a defined result for all operands. */
#pragma once

#include "kernels/map/numbers.h"

enum { LANE_BITS = 8 * sizeof(Lane), LANES_ARE_SIGNED = (Lane)-1 < 1 };

static inline bool is_negative(Lane a) {
    return LANES_ARE_SIGNED && (WrappingLane)a >> (LANE_BITS - 1);
}

/* The processor traps on a divisor of 0, and on the most negative number divided by -1. */
static inline bool is_minus_one(Lane a) { return LANES_ARE_SIGNED && a == (Lane)-1; }

static inline Lane quotient(Lane a, Lane b) {
    if (is_minus_one(b)) {
        return (Lane)(0 - (WrappingLane)a);
    }
    return b == 0 ? 0 : a / b;
}

static inline Lane rest(Lane a, Lane b) { return b == 0 || is_minus_one(b) ? 0 : a % b; }

static inline Lane floored_rest(Lane a, Lane b) {
    Lane result = rest(a, b);
    return result != 0 && is_negative(result) != is_negative(b) ? result + b : result;
}

static inline Lane raised(Lane base, Lane exponent) {
    if (is_negative(exponent) && base != 1 && !is_minus_one(base)) {
        return 0;
    }
    WrappingLane result = 1;
    WrappingLane square = base;
    for (WrappingLane bits = exponent; bits; bits >>= 1, square *= square) {
        result *= bits & 1 ? square : 1;
    }
    return (Lane)result;
}

KERNEL_INLINE Lanes shifted(Lanes a, Lanes b, bool left) {
    WrappingLanes distance = (WrappingLanes)b & (LANE_BITS - 1);
    Lanes result = left ? (Lanes)((WrappingLanes)a << distance) : a >> (Lanes)distance;
    return choose((Lanes)distance == b, result, left ? ZEROS : (Lanes)(a < ZEROS));
}

#ifdef LANES_ARE_INT32
/* A quotient of doubles truncates to the exact one. */
KERNEL_INLINE Lanes quotients(Lanes a, Lanes b) {
    typedef double Wide __attribute__((vector_size(2 * VECTOR_BYTES)));
    Mask special = (b == 0) | (b == -1);
    Wide ratio = __builtin_convertvector(a, Wide) /
                 __builtin_convertvector(choose(special, ZEROS + 1, b), Wide);
    return choose(special, product(a, b), __builtin_convertvector(ratio, Lanes));
}

KERNEL_INLINE Lanes rests(Lanes a, Lanes b, bool floored) {
    Lanes result =
        (Lanes)((WrappingLanes)a - (WrappingLanes)product(quotients(a, b), b)) & (b != 0);
    return floored ? sum(result, b & (result != 0) & ((result ^ b) < 0)) : result;
}

KERNEL(divide, 2, quotients(a, b))
KERNEL(remainder, 2, rests(a, b, false))
KERNEL(modulo, 2, rests(a, b, true))
#else
/* Magnitudes under 2^48 by positive divisors go through doubles, and become those by being added to
 * 1.5 * 2^52. */
KERNEL_INLINE Lanes quotients(Lanes a, Lanes b) {
    typedef double Reals __attribute__((vector_size(VECTOR_BYTES)));
    const WrappingLanes rounder = (WrappingLanes)(0x1.8p52 - (Reals){0});
    const WrappingLanes signs = (WrappingLanes)(a < ZEROS);
    const WrappingLanes top = ((WrappingLanes)a ^ signs) - signs;
    const WrappingLanes bottom = (WrappingLanes)b;
    if (LANE_BITS < 64 || LANE_COUNT < 4 ||
        mask_any((IntVector)((top | (bottom - 1)) >> (LANE_BITS * 3 / 4) != 0))) {
        for (int lane = 0; lane < LANE_COUNT; lane++) {
            a[lane] = quotient(a[lane], b[lane]);
        }
        return a;
    }
    const Reals ratio =
        ((Reals)(top + rounder) - 0x1.8p52) / ((Reals)(bottom + rounder) - 0x1.8p52);
    const Reals nearest = ratio + 0x1.8p52;
    const WrappingLanes whole =
        (WrappingLanes)nearest - rounder + (WrappingLanes)(nearest - 0x1.8p52 > ratio);
    return (Lanes)((whole ^ signs) - signs);
}

RARE_KERNEL(divide, 2, quotients(a, b))
SCALAR_KERNEL(remainder, 2, rest(a, b))
SCALAR_KERNEL(modulo, 2, floored_rest(a, b))
#endif

SCALAR_KERNEL(power, 2, raised(a, b))
KERNEL(absolute, 1, choose(a < ZEROS, (Lanes)(-(WrappingLanes)a), a))
KERNEL(bitwise_and, 2, (a & b))
KERNEL(bitwise_or, 2, (a | b))
KERNEL(bitwise_xor, 2, (a ^ b))
KERNEL(shift_left, 2, shifted(a, b, true))
KERNEL(shift_right, 2, shifted(a, b, false))

#define BORROWED_KERNELS                                                                           \
    SIGNLESS_KERNELS, [MAP_AND] = bitwise_and_kernel, [MAP_OR] = bitwise_or_kernel,                \
                      [MAP_XOR] = bitwise_xor_kernel

/* All but SIGNLESS_KERNELS, which unsigned types take from the signed ones. */
#define INTEGER_KERNELS                                                                            \
    ORDERING_KERNELS,                                                                              \
        COMPUTING_KERNELS, [MAP_MODULO] = modulo_kernel, [MAP_SHIFT_LEFT] = shift_left_kernel,     \
                           [MAP_SHIFT_RIGHT] = shift_right_kernel
