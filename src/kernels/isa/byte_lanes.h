/* Primitives on whole vectors of bytes:
 *
 *   vector_zip(a, b, size, upper)     alternates the elements of the lower or upper halves of a and
 *                                     b. Elements of 1 or 2 bytes stay within each 16 bytes;
 *                                     elements of 16 bytes cross the vector.
 *   bytes_larger(a, b)                of unsigned bytes
 *   bytes_from_floats(floats, zero_points, lowest)
 *                                     round(x) + zero_point for four vectors, in their order, and
 *                                     clamped to [lowest, 255]. No x may reach 2^31.
 *                                     The zero point is given in each half, and `lowest` in
 *                                     each byte.
 */
#pragma once

#include "kernels/isa/lanewise.h"

#if defined(KERNELS_AVX512)

KERNEL_INLINE BitsVector vector_zip(BitsVector a, BitsVector b, int size, bool upper) {
    __m512i x = (__m512i)a;
    __m512i y = (__m512i)b;
    if (size == 16) {
        __m512i lower = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
        return (BitsVector)_mm512_permutex2var_epi64(x, lower + (upper ? 4 : 0), y);
    }
    return (BitsVector)(size == 1 ? upper ? _mm512_unpackhi_epi8(x, y) : _mm512_unpacklo_epi8(x, y)
                        : upper ? _mm512_unpackhi_epi16(x, y)
                                  : _mm512_unpacklo_epi16(x, y));
}

KERNEL_INLINE BitsVector bytes_larger(BitsVector a, BitsVector b) {
    return (BitsVector)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

KERNEL_INLINE __m512i shorts_from_floats(const Vector *floats, BitsVector zero_points) {
    return _mm512_adds_epi16(
        _mm512_packs_epi32(_mm512_cvtps_epi32(floats[0]), _mm512_cvtps_epi32(floats[1])),
        (__m512i)zero_points);
}

KERNEL_INLINE BitsVector bytes_from_floats(const Vector *floats, BitsVector zero_points,
                                           BitsVector lowest) {
    __m512i bytes = _mm512_packus_epi16(shorts_from_floats(floats, zero_points),
                                        shorts_from_floats(floats + 2, zero_points));
    return (BitsVector)vector_permute(
        (Vector)bytes_larger((BitsVector)bytes, lowest),
        (IntVector){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15});
}

#elif defined(KERNELS_AVX2)

KERNEL_INLINE BitsVector vector_zip(BitsVector a, BitsVector b, int size, bool upper) {
    __m256i x = (__m256i)a;
    __m256i y = (__m256i)b;
    if (size == 16) {
        return (BitsVector)(upper ? _mm256_permute2x128_si256(x, y, 0x31)
                                  : _mm256_permute2x128_si256(x, y, 0x20));
    }
    return (BitsVector)(size == 1 ? upper ? _mm256_unpackhi_epi8(x, y) : _mm256_unpacklo_epi8(x, y)
                        : upper ? _mm256_unpackhi_epi16(x, y)
                                  : _mm256_unpacklo_epi16(x, y));
}

KERNEL_INLINE BitsVector bytes_larger(BitsVector a, BitsVector b) {
    return (BitsVector)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

KERNEL_INLINE __m256i shorts_from_floats(const Vector *floats, BitsVector zero_points) {
    return _mm256_adds_epi16(
        _mm256_packs_epi32(_mm256_cvtps_epi32(floats[0]), _mm256_cvtps_epi32(floats[1])),
        (__m256i)zero_points);
}

KERNEL_INLINE BitsVector bytes_from_floats(const Vector *floats, BitsVector zero_points,
                                           BitsVector lowest) {
    __m256i bytes = _mm256_packus_epi16(shorts_from_floats(floats, zero_points),
                                        shorts_from_floats(floats + 2, zero_points));
    return (BitsVector)vector_permute((Vector)bytes_larger((BitsVector)bytes, lowest),
                                      (IntVector){0, 4, 1, 5, 2, 6, 3, 7});
}

#else

typedef uint8_t ByteLanes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t ShortLanes __attribute__((vector_size(VECTOR_BYTES)));

KERNEL_INLINE BitsVector vector_zip(BitsVector a, BitsVector b, int size, bool upper) {
    ByteLanes bytes = {0};
    ShortLanes shorts = {0};
    UNROLLED
    for (int lane = 0; lane < VECTOR_BYTES; lane++) {
        bytes[lane] = ((ByteLanes)(lane % 2 ? b : a))[lane / 2 + upper * VECTOR_BYTES / 2];
    }
    UNROLLED
    for (int lane = 0; lane < VECTOR_BYTES / 2; lane++) {
        shorts[lane] = ((ShortLanes)(lane % 2 ? b : a))[lane / 2 + upper * VECTOR_BYTES / 4];
    }
    return size == 1 ? (BitsVector)bytes : size == 2 ? (BitsVector)shorts : upper ? b : a;
}

KERNEL_INLINE BitsVector bytes_larger(BitsVector a, BitsVector b) {
    BitsVector is_larger = (BitsVector)((ByteLanes)a > (ByteLanes)b);
    return (a & is_larger) | (b & ~is_larger);
}

KERNEL_INLINE BitsVector bytes_from_floats(const Vector *floats, BitsVector zero_points,
                                           BitsVector lowest) {
    typedef int32_t WideLanes __attribute__((vector_size(4 * VECTOR_BYTES)));
    const int zero_point = (uint16_t)zero_points[0];
    IntVector parts[4];
    UNROLLED
    for (int part = 0; part < 4; part++) {
        Vector whole =
            vector_round(vector_at_least(vector_at_most(floats[part], (float)(UINT8_MAX - zero_point)), (float)((uint8_t)lowest[0] - zero_point)));
        parts[part] = __builtin_convertvector(whole, IntVector) + zero_point;
    }
    WideLanes wide;
    memcpy(&wide, parts, sizeof wide);
    return (BitsVector) __builtin_convertvector(wide, ByteLanes);
}

#endif
