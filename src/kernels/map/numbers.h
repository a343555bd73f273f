/* The element-wise functions that integers and floats have in common. */
#pragma once

#include "kernels/map/loop.h"

#define ZEROS ((Lanes){0})

KERNEL_INLINE Lanes choose(Mask mask, Lanes yes, Lanes no) {
    return (Lanes)((mask & (Mask)yes) | (~mask & (Mask)no));
}

KERNEL_INLINE Lanes truth(Mask mask) { return (Lanes)(mask & (Mask)(ZEROS + 1)); }

KERNEL_INLINE Mask is_nan(Lanes a) {
    Lanes same = a;
    return a != same;
}

/* Of two zeros these give the first, so Clip leaves a value within its bounds as it is. A mask of
 * all ones is a NaN. */
KERNEL_INLINE Lanes larger(Lanes a, Lanes b) {
    Lanes best =
        LANES_ARE_FLOAT32 ? (Lanes)vector_larger((Vector)b, (Vector)a) : choose(b > a, b, a);
    return (Lanes)((Mask)best | is_nan(b));
}

KERNEL_INLINE Lanes smaller(Lanes a, Lanes b) {
    Lanes best =
        LANES_ARE_FLOAT32 ? (Lanes)vector_smaller((Vector)b, (Vector)a) : choose(b < a, b, a);
    return (Lanes)((Mask)best | is_nan(b));
}

KERNEL_INLINE Lanes sum(Lanes a, Lanes b) { return (Lanes)((WrappingLanes)a + (WrappingLanes)b); }

KERNEL_INLINE Lanes product(Lanes a, Lanes b) {
    return (Lanes)((WrappingLanes)a * (WrappingLanes)b);
}

KERNEL_INLINE Lanes product_and_sum(Lanes a, Lanes b, Lanes c) {
    return LANES_ARE_FLOAT32 ? (Lanes)vector_multiply_add((Vector)a, (Vector)b, (Vector)c)
                             : sum(product(a, b), c);
}

FOLDING_KERNEL(add, sum(a, b))
SHORT_KERNEL(subtract, 2, (WrappingLanes)a - (WrappingLanes)b)
SHORT_KERNEL(multiply, 2, product(a, b))
SHORT_KERNEL(multiply_add, 3, product_and_sum(a, b, c))
FOLDING_KERNEL(minimum, smaller(a, b))
FOLDING_KERNEL(maximum, larger(a, b))
SHORT_KERNEL(clip, 3, smaller(larger(a, b), c))
SHORT_KERNEL(relu, 1, choose(a <= ZEROS, ZEROS, a))
SHORT_KERNEL(leaky_relu, 2, choose(a < ZEROS, product(a, b), a))
KERNEL(negate, 1, -(WrappingLanes)a)
RARE_KERNEL(sign, 1, choose(is_nan(a), a, truth(a > ZEROS) - truth(a < ZEROS)))
KERNEL(equal, 2, truth(a == b))
KERNEL(less, 2, truth(a < b))
KERNEL(less_or_equal, 2, truth(a <= b))
KERNEL(select, 3, choose(a != ZEROS, b, c))

/* Those whose bits do not depend on whether integers are signed. Unsigned types borrow them. */
#define SIGNLESS_KERNELS                                                                           \
    [MAP_ADD] = add_kernel, [MAP_SUBTRACT] = subtract_kernel, [MAP_MULTIPLY] = multiply_kernel,    \
    [MAP_NEGATE] = negate_kernel, [MAP_EQUAL] = equal_kernel

/* These and SIGNLESS_KERNELS are all that integers of 8 and 16 bits have kernels of their own for.
 */
#define ORDERING_KERNELS                                                                           \
    [MAP_MINIMUM] = minimum_kernel, [MAP_MAXIMUM] = maximum_kernel, [MAP_CLIP] = clip_kernel,      \
    [MAP_RELU] = relu_kernel, [MAP_ABSOLUTE] = absolute_kernel, [MAP_SIGN] = sign_kernel,          \
    [MAP_LESS] = less_kernel, [MAP_LESS_OR_EQUAL] = less_or_equal_kernel

#define COMPUTING_KERNELS                                                                          \
    [MAP_DIVIDE] = divide_kernel, [MAP_REMAINDER] = remainder_kernel,                              \
    [MAP_MULTIPLY_ADD] = multiply_add_kernel, [MAP_POWER] = power_kernel,                          \
    [MAP_LEAKY_RELU] = leaky_relu_kernel, [MAP_SELECT] = select_kernel

#define NUMBER_KERNELS SIGNLESS_KERNELS, ORDERING_KERNELS, COMPUTING_KERNELS
