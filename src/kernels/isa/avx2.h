/* The primitives of kernels/vector.h for AVX2 with FMA and F16C. */
#pragma once

#include <immintrin.h>

#include "kernels/isa/partial_halves.h"

#define KERNEL_NAME(name) name##_avx2
#define INSTRUCTION_SET_NAME "avx2"

enum { VECTOR_REGISTERS = 16 };

KERNEL_INLINE Vector vector_multiply_add(Vector a, Vector b, Vector c) {
    return _mm256_fmadd_ps(a, b, c);
}

/* The instruction gives its second operand when either is NaN; the blend keeps a NaN in the first.
 */
KERNEL_INLINE Vector vector_max(Vector a, Vector b) {
    return _mm256_blendv_ps(_mm256_max_ps(a, b), a, _mm256_cmp_ps(a, a, _CMP_UNORD_Q));
}

KERNEL_INLINE Vector vector_min(Vector a, Vector b) {
    return _mm256_blendv_ps(_mm256_min_ps(a, b), a, _mm256_cmp_ps(a, a, _CMP_UNORD_Q));
}

KERNEL_INLINE Vector vector_clamp_between(Vector a, Vector low, Vector high) {
    return _mm256_min_ps(high, _mm256_max_ps(low, a));
}

KERNEL_INLINE Vector doubles_multiply_add(Vector a, Vector b, Vector c) {
    return (Vector)_mm256_fmadd_pd((__m256d)a, (__m256d)b, (__m256d)c);
}

KERNEL_INLINE Vector vector_sqrt(Vector a) { return _mm256_sqrt_ps(a); }

KERNEL_INLINE __m256i first_lanes(int count) {
    return (__m256i)((IntVector){0, 1, 2, 3, 4, 5, 6, 7} < count);
}

KERNEL_INLINE Vector words_load_first(const void *from, int count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

/* A masked store is slow on AMD processors, so a whole vector avoids it. */
KERNEL_INLINE void words_store_first(void *to, Vector vector, int count) {
    if (count == LANES) {
        _mm256_storeu_ps(to, vector);
    } else {
        _mm256_maskstore_ps(to, first_lanes(count), vector);
    }
}

KERNEL_INLINE BitsVector halves_widen(HalfVector halves) {
    return (BitsVector)_mm256_cvtepu16_epi32((__m128i)halves);
}

KERNEL_INLINE HalfVector halves_narrow(BitsVector bits) {
    return (HalfVector)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)bits),
                                        _mm256_extracti128_si256((__m256i)bits, 1));
}

KERNEL_INLINE void vector_stream(void *to, Vector vector) { _mm256_stream_ps(to, vector); }

KERNEL_INLINE void halves_stream(void *to, HalfVector halves) {
    _mm_stream_si128(to, (__m128i)halves);
}

KERNEL_INLINE void vector_stream_fence(void) { _mm_sfence(); }

KERNEL_INLINE Vector vector_from_float16(HalfVector halves) {
    return _mm256_cvtph_ps((__m128i)halves);
}

KERNEL_INLINE HalfVector vector_to_float16(Vector vector) {
    return (HalfVector)_mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT);
}

KERNEL_INLINE bool mask_any(IntVector mask) { return _mm256_movemask_ps((__m256)mask) != 0; }
