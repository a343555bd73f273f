/* Stands in for the header of this name in src, whose assembly needs the real instructions. Like
 * them, these read and write subnormals as zeros, and round to nearest even. */
#pragma once

#include "kernels/vector.h"

enum { HAS_BFLOAT16_PRODUCTS = true };

EMULATED Vector vector_flushed(BitsVector bits) {
    LANEWISE(floats, u32, bits[i] & 0x7f800000 ? bits[i] : bits[i] & 0x80000000);
}

/* The instruction takes the upper element of each pair first, and rounds after each product. */
EMULATED Vector bfloat16_multiply_add(Vector a, Vector b, Vector sums) {
    BitsVector x = (BitsVector)a;
    BitsVector y = (BitsVector)b;
    sums = _mm512_fmadd_ps(vector_flushed(x & 0xffff0000), vector_flushed(y & 0xffff0000),
                           vector_flushed((BitsVector)sums));
    sums = _mm512_fmadd_ps(vector_flushed(x << 16), vector_flushed(y << 16),
                           vector_flushed((BitsVector)sums));
    return vector_flushed((BitsVector)sums);
}

EMULATED HalfVector vector_narrow(Vector x) {
    return vector_to_bfloat16(vector_flushed((BitsVector)x));
}

EMULATED Vector vectors_narrow(Vector first, Vector second) {
    const HalfVector halves[] = {vector_narrow(first), vector_narrow(second)};
    return vector_load(halves);
}
