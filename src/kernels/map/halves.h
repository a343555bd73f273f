/* The functions that only select among 16-bit floats, done on their bits: no conversion, and twice
 * the lanes. The including file defines INFINITY_BITS and ONE_BITS. */
#pragma once

#include <stdint.h>

typedef int16_t Lane;
typedef uint16_t WrappingLane;

#include "kernels/map/loop.h"

/* The mask comes from the sign bit of a difference, which is cheaper than a comparison. */
KERNEL_INLINE Mask is_nan(Lanes a) { return (INFINITY_BITS - (a & INT16_MAX)) >> 15; }

/* Integers in the order of the floats, with one rank for both zeros. */
KERNEL_INLINE Lanes compared(Lanes a) { return (a ^ (a >> 15 & INT16_MAX)) - (a >> 15); }

/* An integer maximum, written so that compilers make one instruction of it. */
KERNEL_INLINE Lanes higher(Lanes a, Lanes b) {
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        a[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
    }
    return a;
}

/* `a`, but `b` where `low` ranks below `high`. So of two zeros the first stays, as in float32. */
KERNEL_INLINE Lanes replaced(Lanes a, Lanes b, Lanes low, Lanes high) {
    return a ^ ((a ^ b) & (low < high));
}

KERNEL_INLINE Lanes larger(Lanes a, Lanes b) { return replaced(a, b, compared(a), compared(b)); }

/* All ones is a NaN, so a mask of the NaN operands only has to be merged in. */
SHORT_KERNEL(minimum, 2, replaced(a, b, compared(b), compared(a)) | is_nan(a) | is_nan(b))
SHORT_KERNEL(maximum, 2, larger(a, b) | is_nan(a) | is_nan(b))
SHORT_KERNEL(clip, 3,
             replaced(larger(a, b), c, compared(c), higher(compared(a), compared(b))) | is_nan(a) |
                 (is_nan(b) | is_nan(c)))
SHORT_KERNEL(relu, 1, a &(~(a >> 15) | is_nan(a)))

KERNEL_INLINE Mask is_at_most(Lanes a, Lanes b) {
    return (compared(a) <= compared(b)) & ~(is_nan(a) | is_nan(b));
}

SHORT_KERNEL(pass_between, 4, b & ~(is_at_most(a, c) | is_at_most(d, a)))
RARE_KERNEL(equal, 2, ((a == b) | (((a | b) & INT16_MAX) == 0)) & ~is_nan(a) & ONE_BITS)
RARE_KERNEL(sign, 1, (((a & INT16_MIN) | ONE_BITS) & (compared(a) != 0)) | is_nan(a))

#define HALF_KERNELS                                                                               \
    [MAP_MINIMUM] = minimum_kernel, [MAP_MAXIMUM] = maximum_kernel, [MAP_CLIP] = clip_kernel,      \
    [MAP_RELU] = relu_kernel, [MAP_EQUAL] = equal_kernel, [MAP_SIGN] = sign_kernel,                \
    [MAP_PASS_BETWEEN] = pass_between_kernel
