/* The primitives of kernels/vector.h for AVX-512 (F, BW, DQ, VL). */
#pragma once

#include <immintrin.h>

#define KERNEL_NAME(name) name##_avx512
#define INSTRUCTION_SET_NAME "avx512"

enum { VECTOR_REGISTERS = 32 };

KERNEL_INLINE Vector vector_multiply_add(Vector a, Vector b, Vector c) {
    return _mm512_fmadd_ps(a, b, c);
}

/* The instruction gives its second operand when either is NaN; the mask keeps a NaN in the first.
 */
KERNEL_INLINE Vector vector_max(Vector a, Vector b) {
    return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
}

KERNEL_INLINE Vector vector_min(Vector a, Vector b) {
    return _mm512_mask_min_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
}

KERNEL_INLINE Vector vector_clamp_between(Vector a, Vector low, Vector high) {
    return _mm512_min_ps(high, _mm512_max_ps(low, a));
}

KERNEL_INLINE Vector doubles_multiply_add(Vector a, Vector b, Vector c) {
    return (Vector)_mm512_fmadd_pd((__m512d)a, (__m512d)b, (__m512d)c);
}

KERNEL_INLINE Vector vector_sqrt(Vector a) { return _mm512_sqrt_ps(a); }

KERNEL_INLINE __mmask16 first_lanes(int count) { return (__mmask16)((1U << count) - 1); }

KERNEL_INLINE Vector words_load_first(const void *from, int count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

KERNEL_INLINE void words_store_first(void *to, Vector vector, int count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), vector);
}

KERNEL_INLINE HalfVector halves_load_first(const void *from, int count) {
    return (HalfVector)_mm256_maskz_loadu_epi16(first_lanes(count), from);
}

KERNEL_INLINE void halves_store_first(void *to, HalfVector halves, int count) {
    _mm256_mask_storeu_epi16(to, first_lanes(count), (__m256i)halves);
}

KERNEL_INLINE BitsVector halves_widen(HalfVector halves) {
    return (BitsVector)_mm512_cvtepu16_epi32((__m256i)halves);
}

KERNEL_INLINE HalfVector halves_narrow(BitsVector bits) {
    return (HalfVector)_mm512_cvtepi32_epi16((__m512i)bits);
}

KERNEL_INLINE void vector_stream(void *to, Vector vector) { _mm512_stream_ps(to, vector); }

KERNEL_INLINE void halves_stream(void *to, HalfVector halves) {
    _mm256_stream_si256(to, (__m256i)halves);
}

KERNEL_INLINE void vector_stream_fence(void) { _mm_sfence(); }

KERNEL_INLINE Vector vector_from_float16(HalfVector halves) {
    return _mm512_cvtph_ps((__m256i)halves);
}

KERNEL_INLINE HalfVector vector_to_float16(Vector vector) {
    return (HalfVector)_mm512_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

KERNEL_INLINE bool mask_any(IntVector mask) {
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
}
