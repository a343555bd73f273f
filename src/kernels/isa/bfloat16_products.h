/* The bfloat16 instructions of AVX-512, for processors that have CPU_AVX512_BF16. As assembly, they
 * need no compiler flag that would let them leak elsewhere. All flush subnormals, so the two that
 * round suit only the inputs of the product:
 *
 *   bfloat16_multiply_add(a, b, sums)  adds to each lane the products of its two pairs
 *   vector_narrow(x)                   rounds one vector
 *   vectors_narrow(first, second)      rounds two, into one
 */
#pragma once

#include "kernels/vector.h"

#ifdef KERNELS_AVX512

enum { HAS_BFLOAT16_PRODUCTS = true };

KERNEL_INLINE Vector bfloat16_multiply_add(Vector a, Vector b, Vector sums) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

/* Volatile, so that it is not run ahead of the branch that asks for it. */
KERNEL_INLINE HalfVector vector_narrow(Vector x) {
    HalfVector halves;
    __asm__ volatile("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(x));
    return halves;
}

KERNEL_INLINE Vector vectors_narrow(Vector first, Vector second) {
    Vector halves;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(first), "v"(second));
    return halves;
}

#else

enum { HAS_BFLOAT16_PRODUCTS = false };

KERNEL_INLINE HalfVector vector_narrow(Vector x) { return vector_to_bfloat16(x); }

#endif
