/* vector_accumulate(a, b, sums) is vector_multiply_add, with the result where `sums` was. Left to
 * itself in an unrolled tile that fills AVX2's registers, GCC moves the sums about and spills some.
 */
#pragma once

#include "kernels/vector.h"

KERNEL_INLINE Vector vector_accumulate(Vector a, Vector b, Vector sums) {
#if defined(KERNELS_AVX2)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
#else
    return vector_multiply_add(a, b, sums);
#endif
}
