/* vector_store_first, for hot loops whose vectors are seldom full. */
#pragma once

#include "kernels/isa/lanewise.h"

/* AVX2's masked store takes 18 cycles on AMD's processors. Two plain stores that overlap take two,
 * but more code, and a branch that is predicted only if `count` stays the same. */
KERNEL_INLINE void vector_store_piecewise(float *to, Vector x, int count) {
#if defined(KERNELS_AVX2)
    __m128 low = _mm256_castps256_ps128(x);
    if (count == LANES) {
        vector_store(to, x);
    } else if (count >= 4) {
        IntVector last = (IntVector){0, 1, 2, 3} + (count - 4);
        _mm_storeu_ps(to, low);
        _mm_storeu_ps(to + count - 4, _mm256_castps256_ps128(vector_permute(x, last)));
    } else {
        _mm_store_ss(to, low);
        if (count > 1) {
            _mm_store_ss(to + count - 1, _mm_permutevar_ps(low, _mm_set1_epi32(count - 1)));
            _mm_store_ss(to + 1, _mm_movehdup_ps(low));
        }
    }
#else
    vector_store_first(to, x, count);
#endif
}
