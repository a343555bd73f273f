/* Further primitives, which some processors have an instruction for:
 *
 *   vector_at_least(x, bound), vector_at_most(x, bound)   keep a NaN in x; the bound is no NaN
 *   vector_larger(a, b)                                   a > b ? a : b
 *   vector_smaller(a, b)                                  a < b ? a : b
 *   vector_round(x)                                       to the nearest integer, ties to even
 *   vector_scale(x, n)                                    x * 2^n for an integer |n| <= 252
 *   vector_permute(x, lanes)                              x[lanes[i] % LANES] in lane i
 *   mask_bits(mask)                                       lane i in bit i
 *   vector_permute_two(x, y, lanes)                       the same, from x and then y
 *   vector_where_below(places, size, yes, no)             yes where 0 <= place < size
 *   doubles_extreme(larger, a, b)                         of doubles; NaN if either is
 *   vector_in_register(x)                                 x, which GCC then cannot load per use
 */
#pragma once

#include "kernels/vector.h"

/* Only AVX-512 loads and stores part of a vector as fast as all of it. */
enum { MASKS_ARE_FREE = VECTOR_BYTES == 64 };

#if defined(KERNELS_AVX512)

KERNEL_INLINE Vector vector_larger(Vector a, Vector b) { return _mm512_max_ps(a, b); }

KERNEL_INLINE Vector vector_smaller(Vector a, Vector b) { return _mm512_min_ps(a, b); }

KERNEL_INLINE Vector vector_at_most(Vector x, float bound) {
    return _mm512_min_ps(vector_splat(bound), x);
}

KERNEL_INLINE Vector vector_round(Vector x) { return _mm512_roundscale_ps(x, _MM_FROUND_NO_EXC); }

KERNEL_INLINE Vector vector_scale(Vector x, Vector n) { return _mm512_scalef_ps(x, n); }

KERNEL_INLINE Vector vector_permute(Vector x, IntVector lanes) {
    return _mm512_permutexvar_ps((__m512i)lanes, x);
}

KERNEL_INLINE uint32_t mask_bits(IntVector mask) { return _mm512_movepi32_mask((__m512i)mask); }

#else

#if defined(KERNELS_AVX2)
KERNEL_INLINE Vector vector_larger(Vector a, Vector b) { return _mm256_max_ps(a, b); }

KERNEL_INLINE Vector vector_smaller(Vector a, Vector b) { return _mm256_min_ps(a, b); }

KERNEL_INLINE Vector vector_at_most(Vector x, float bound) {
    return _mm256_min_ps(vector_splat(bound), x);
}

KERNEL_INLINE Vector vector_round(Vector x) { return _mm256_round_ps(x, _MM_FROUND_NO_EXC); }

KERNEL_INLINE Vector vector_permute(Vector x, IntVector lanes) {
    return _mm256_permutevar8x32_ps(x, (__m256i)lanes);
}

KERNEL_INLINE uint32_t mask_bits(IntVector mask) { return _mm256_movemask_ps((__m256)mask); }
#else
KERNEL_INLINE Vector vector_larger(Vector a, Vector b) { return vector_select(a > b, a, b); }

KERNEL_INLINE Vector vector_smaller(Vector a, Vector b) { return vector_select(a < b, a, b); }

KERNEL_INLINE Vector vector_at_most(Vector x, float bound) {
    return vector_min(vector_splat(bound), x);
}

KERNEL_INLINE Vector vector_round(Vector x) {
#if defined(KERNELS_NEON)
    return vrndnq_f32(x);
#else
    /* From 2^23 up, floats are integers: the addition does the rounding. */
    Vector magnitude = (Vector)((IntVector)x & INT32_MAX);
    IntVector rounded = (IntVector)(magnitude + 0x1p23F - 0x1p23F) | ((IntVector)x & INT32_MIN);
    return vector_select(magnitude < 0x1p23F, (Vector)rounded, x);
#endif
}

KERNEL_INLINE Vector vector_permute(Vector x, IntVector lanes) {
    return (Vector){x[lanes[0] & 3], x[lanes[1] & 3], x[lanes[2] & 3], x[lanes[3] & 3]};
}

KERNEL_INLINE uint32_t mask_bits(IntVector mask) {
    IntVector bits = mask & (IntVector){1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
}
#endif

/* In two halves, since 2^n itself may be out of range. Adding 1.5 * 2^23 leaves an integer in the
 * low bits of a float; each half also gets its exponent's bias there. */
KERNEL_INLINE Vector vector_scale(Vector x, Vector n) {
    BitsVector whole = (BitsVector)(n + (0x1.8p23F + 2 * 127));
    BitsVector half = whole >> 1;
    return x * (Vector)(half << 23) * (Vector)((whole - half) << 23);
}

#endif

KERNEL_INLINE Vector vector_at_least(Vector x, float bound) {
    return vector_larger(vector_splat(bound), x);
}

KERNEL_INLINE Vector vector_permute_two(Vector x, Vector y, IntVector lanes) {
#if defined(KERNELS_AVX512)
    return _mm512_permutex2var_ps(x, (__m512i)lanes, y);
#elif defined(KERNELS_AVX2)
    return _mm256_blendv_ps(vector_permute(x, lanes), vector_permute(y, lanes),
                            (__m256)((BitsVector)lanes << 28));
#else
    const float both[] = {x[0], x[1], x[2], x[3], y[0], y[1], y[2], y[3]};
    lanes &= 7;
    return (Vector){both[lanes[0]], both[lanes[1]], both[lanes[2]], both[lanes[3]]};
#endif
}

KERNEL_INLINE Vector vector_where_below(IntVector places, int32_t size, Vector yes, Vector no) {
#if defined(KERNELS_AVX512)
    return _mm512_mask_mov_ps(no, _mm512_cmplt_epu32_mask((__m512i)places, _mm512_set1_epi32(size)),
                              yes);
#else
    return vector_select((BitsVector)places < (uint32_t)size, yes, no);
#endif
}

KERNEL_INLINE Vector doubles_extreme(bool larger, Vector a, Vector b) {
    typedef double Reals __attribute__((vector_size(VECTOR_BYTES)));
    Reals x = (Reals)a;
    Reals y = (Reals)b;
#if defined(KERNELS_AVX512)
    __mmask8 ordered = _mm512_cmp_pd_mask(x, x, _CMP_ORD_Q);
    return (Vector)(larger ? _mm512_mask_max_pd(x, ordered, x, y)
                           : _mm512_mask_min_pd(x, ordered, x, y));
#elif defined(KERNELS_AVX2)
    /* The instruction gives its second operand if either is NaN, and all ones are a NaN too. */
    return (Vector)_mm256_or_pd(larger ? _mm256_max_pd(x, y) : _mm256_min_pd(x, y),
                                _mm256_cmp_pd(x, x, _CMP_UNORD_Q));
#else
    return vector_select((IntVector)((larger ? x > y : x < y) | ~(x >= -__builtin_inf())), a, b);
#endif
}

KERNEL_INLINE Vector vector_in_register(Vector x) {
#if defined(__AVX512F__) || defined(KERNELS_AVX2)
    __asm__("" : "+v"(x));
#endif
    return x;
}
