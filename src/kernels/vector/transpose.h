/* Transposes a square of LANES vectors in registers. */
#pragma once

#include "kernels/vector.h"

/* Lists formula(lane, argument) for every lane: shuffles need their indices spelled out. */
#define FOUR_LANES(formula, first, argument)                                                       \
    formula((first), argument), formula((first) + 1, argument), formula((first) + 2, argument),    \
        formula((first) + 3, argument)
#if VECTOR_BYTES == 64
#define EACH_LANE(formula, argument)                                                               \
    FOUR_LANES(formula, 0, argument), FOUR_LANES(formula, 4, argument),                            \
        FOUR_LANES(formula, 8, argument), FOUR_LANES(formula, 12, argument)
#elif VECTOR_BYTES == 32
#define EACH_LANE(formula, argument)                                                               \
    FOUR_LANES(formula, 0, argument), FOUR_LANES(formula, 4, argument)
#else
#define EACH_LANE(formula, argument) FOUR_LANES(formula, 0, argument)
#endif

/* Lane i of the result is lane formula(i, argument) of `a` followed by `b`. */
#ifdef __clang__
#define VECTOR_SHUFFLE(a, b, formula, argument)                                                    \
    __builtin_shufflevector(a, b, EACH_LANE(formula, argument))
#else
#define VECTOR_SHUFFLE(a, b, formula, argument)                                                    \
    __builtin_shuffle(a, b, (IntVector){EACH_LANE(formula, argument)})
#endif

#define UPPER_LANE(lane, side) ((lane) & (side) ? (lane) + LANES - (side) : (lane))
#define LOWER_LANE(lane, side) ((lane) & (side) ? (lane) + LANES : (lane) + (side))

/* In each square of twice `side`, swaps the two quarters that lie off the diagonal. */
#define SWAP_QUARTERS(rows, side)                                                                  \
    UNROLLED                                                                                       \
    for (int row = 0; row < LANES; row++) {                                                        \
        if (!(row & (side))) {                                                                     \
            Vector upper = (rows)[row];                                                            \
            Vector lower = (rows)[row + (side)];                                                   \
            (rows)[row] = VECTOR_SHUFFLE(upper, lower, UPPER_LANE, side);                          \
            (rows)[row + (side)] = VECTOR_SHUFFLE(upper, lower, LOWER_LANE, side);                 \
        }                                                                                          \
    }

/* Transposes the square of 64-bit lanes that the even vectors hold. */
KERNEL_INLINE void vectors_transpose_pairs(Vector rows[LANES]) {
#if VECTOR_BYTES >= 64
    SWAP_QUARTERS(rows, 8)
#endif
#if VECTOR_BYTES >= 32
    SWAP_QUARTERS(rows, 4)
#endif
    SWAP_QUARTERS(rows, 2)
}

KERNEL_INLINE void vectors_transpose(Vector rows[LANES]) {
    vectors_transpose_pairs(rows);
    SWAP_QUARTERS(rows, 1)
}
