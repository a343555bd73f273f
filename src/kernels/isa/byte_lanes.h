/* Primitives on whole vectors of bytes:
 *
 *   vector_zip(a, b, size, upper)     within each 16 bytes, alternates the elements of the lower
 *                                     or upper halves of a and b, which have 1 or 2 bytes
 *   bytes_look_up(bytes, table)       in a table of 256 bytes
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
    return (BitsVector)(size == 1 ? upper ? _mm512_unpackhi_epi8(x, y) : _mm512_unpacklo_epi8(x, y)
                        : upper ? _mm512_unpackhi_epi16(x, y)
                                  : _mm512_unpacklo_epi16(x, y));
}

KERNEL_INLINE BitsVector bytes_larger(BitsVector a, BitsVector b) {
    return (BitsVector)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

/* The table as 128 pairs, each of which the index's low bit then picks from. */
KERNEL_INLINE __m512i shorts_look_up(__m512i indices, const __m512i *table) {
    __m512i pairs = _mm512_srli_epi16(indices, 1);
    __m512i found = _mm512_mask_blend_epi16(
        _mm512_test_epi16_mask(indices, _mm512_set1_epi16(0x80)),
        _mm512_permutex2var_epi16(_mm512_loadu_si512(table), pairs, _mm512_loadu_si512(table + 1)),
        _mm512_permutex2var_epi16(_mm512_loadu_si512(table + 2), pairs,
                                  _mm512_loadu_si512(table + 3)));
    return _mm512_mask_srli_epi16(found, _mm512_test_epi16_mask(indices, _mm512_set1_epi16(1)),
                                  found, 8);
}

KERNEL_INLINE BitsVector bytes_look_up(BitsVector bytes, const void *table) {
    __m512i even = shorts_look_up((__m512i)bytes, table);
    __m512i odd = shorts_look_up(_mm512_srli_epi16((__m512i)bytes, 8), table);
    return ((BitsVector)even & 0x00ff00ff) | (BitsVector)_mm512_slli_epi16(odd, 8);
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
    return (BitsVector)(size == 1 ? upper ? _mm256_unpackhi_epi8(x, y) : _mm256_unpacklo_epi8(x, y)
                        : upper ? _mm256_unpackhi_epi16(x, y)
                                  : _mm256_unpacklo_epi16(x, y));
}

KERNEL_INLINE BitsVector bytes_larger(BitsVector a, BitsVector b) {
    return (BitsVector)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

/* Sixteen entries at a time. The addition sets the top bit of all other indices, which picks 0. */
KERNEL_INLINE BitsVector bytes_look_up(BitsVector bytes, const void *table) {
    __m256i indices = (__m256i)bytes;
    __m256i found = {0};
    for (int part = 0; part < 16; part++) {
        __m256i entries =
            _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + part));
        found |= _mm256_shuffle_epi8(entries, _mm256_adds_epu8(indices, _mm256_set1_epi8(0x70)));
        indices = _mm256_sub_epi8(indices, _mm256_set1_epi8(16));
    }
    return (BitsVector)found;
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
    return size == 1 ? (BitsVector)bytes : (BitsVector)shorts;
}

KERNEL_INLINE BitsVector bytes_larger(BitsVector a, BitsVector b) {
    BitsVector is_larger = (BitsVector)((ByteLanes)a > (ByteLanes)b);
    return (a & is_larger) | (b & ~is_larger);
}

KERNEL_INLINE BitsVector bytes_look_up(BitsVector bytes, const void *table) {
    const uint8_t *entries = table;
#if defined(KERNELS_NEON)
    uint8x16_t found = vdupq_n_u8(0);
    UNROLLED
    for (int first = 0; first < 256; first += 64) {
        found = vqtbx4q_u8(found, vld1q_u8_x4(entries + first), (uint8x16_t)bytes - (uint8_t)first);
    }
#else
    ByteLanes found = {0};
    for (int lane = 0; lane < VECTOR_BYTES; lane++) {
        found[lane] = entries[((ByteLanes)bytes)[lane]];
    }
#endif
    return (BitsVector)found;
}

KERNEL_INLINE BitsVector bytes_from_floats(const Vector *floats, BitsVector zero_points,
                                           BitsVector lowest) {
    typedef int32_t WideLanes __attribute__((vector_size(4 * VECTOR_BYTES)));
    const int zero_point = (uint16_t)zero_points[0];
    IntVector parts[4];
    UNROLLED
    for (int part = 0; part < 4; part++) {
        Vector whole = vector_round(
            vector_at_least(vector_at_most(floats[part], (float)(UINT8_MAX - zero_point)),
                            (float)((uint8_t)lowest[0] - zero_point)));
        parts[part] = __builtin_convertvector(whole, IntVector) + zero_point;
    }
    WideLanes wide;
    memcpy(&wide, parts, sizeof wide);
    return (BitsVector) __builtin_convertvector(wide, ByteLanes);
}

#endif

/* Makes each lane of `count` vectors, 2 or 4, hold the same element of all of them. Their elements
 * are a `count`th of a lane. The results are in the order of the elements if each of the vectors
 * has been through vector_spread. */
KERNEL_INLINE void vectors_interleave(BitsVector *vectors, const int count) {
    UNROLLED
    for (int round = 1; round < count; round *= 2) {
        BitsVector zipped[4];
        UNROLLED
        for (int index = 0; index < count; index++) {
            zipped[index] = vector_zip(vectors[index / 2], vectors[index / 2 + count / 2],
                                       4 / count, index % 2);
        }
        UNROLLED
        for (int index = 0; index < count; index++) {
            vectors[index] = zipped[index];
        }
    }
}

/* Zipping stays within each 16 bytes, so this deals out every `count`th of a vector among them. */
KERNEL_INLINE BitsVector vector_spread(BitsVector vector, const int count) {
    const int together = 4 / count;
    const IntVector lanes = vector_lane_numbers();
    return LANES == 4 ? vector
                      : (BitsVector)vector_permute((Vector)vector,
                                                   lanes % 4 / together * (LANES / count) +
                                                       lanes / 4 * together + lanes % together);
}
