/* The primitives of kernels/vector.h without intrinsics, for any processor. */
#pragma once

#include "kernels/isa/four_lanes.h"

#define KERNEL_NAME(name) name##_generic
#define INSTRUCTION_SET_NAME "generic"

enum { VECTOR_REGISTERS = 16 };

KERNEL_INLINE Vector vector_multiply_add(Vector a, Vector b, Vector c) { return a * b + c; }

KERNEL_INLINE Vector vector_max(Vector a, Vector b) {
    return vector_select((a > b) | (a != a), a, b);
}

KERNEL_INLINE Vector vector_min(Vector a, Vector b) {
    return vector_select((a < b) | (a != a), a, b);
}

KERNEL_INLINE Vector vector_clamp_between(Vector a, Vector low, Vector high) {
    a = vector_select(a < low, low, a);
    return vector_select(a > high, high, a);
}

KERNEL_INLINE Vector doubles_multiply_add(Vector a, Vector b, Vector c) {
    typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
    return (Vector)((Doubles)a * (Doubles)b + (Doubles)c);
}

KERNEL_INLINE Vector vector_sqrt(Vector a) {
    return (Vector){__builtin_sqrtf(a[0]), __builtin_sqrtf(a[1]), __builtin_sqrtf(a[2]),
                    __builtin_sqrtf(a[3])};
}

KERNEL_INLINE Vector vector_from_float16(HalfVector halves) {
    IntVector bits = (IntVector)halves_widen(halves);
    IntVector magnitude = bits & 0x7fff;
    Vector normal = (Vector)((magnitude << 13) + ((127 - 15) << 23));
    Vector special = (Vector)(magnitude << 13 | 0x7f800000);
    Vector subnormal = __builtin_convertvector(magnitude, Vector) * 0x1p-24F;
    Vector value = vector_select(magnitude >= 0x7c00, special,
                                 vector_select(magnitude < 0x400, subnormal, normal));
    return (Vector)((BitsVector)value | ((BitsVector)bits & 0x8000) << 16);
}

KERNEL_INLINE HalfVector vector_to_float16(Vector vector) {
    BitsVector bits = (BitsVector)vector & 0x7fffffff;
    Vector magnitude = (Vector)bits;
    BitsVector normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    /* Next to 0.5, floats are spaced as subnormal halves are, so the addition does the rounding. */
    BitsVector subnormal = (BitsVector)(magnitude + 0.5F) - (BitsVector)vector_splat(0.5F);
    BitsVector special = 0x7c00 | ((BitsVector)(vector != vector) & 0x200);
    Vector finite = vector_select(magnitude < 0x1p-14F, (Vector)subnormal, (Vector)normal);
    BitsVector half = (BitsVector)vector_select(magnitude < 65520.0F, finite, (Vector)special);
    return halves_narrow(half | ((BitsVector)vector >> 16 & 0x8000));
}
