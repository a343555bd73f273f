/* Moves bytes into and out of 32-bit lanes, which compilers do badly from plain C:
 *
 *   bytes_load_first(from, count)          zero-extends `count` bytes; the other lanes are zero
 *   bytes_store_first(to, lanes, count)    stores the low byte of the first `count` lanes
 *   vector_load_bytes, vector_store_bytes  fewer bytes than a vector has, as they are
 */
#pragma once

#include "kernels/vector.h"

#if defined(KERNELS_AVX512)

KERNEL_INLINE IntVector bytes_load_first(const void *from, int count) {
    return (IntVector)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(count), from));
}

KERNEL_INLINE void bytes_store_first(void *to, IntVector lanes, int count) {
    _mm_mask_storeu_epi8(to, first_lanes(count), _mm512_cvtepi32_epi8((__m512i)lanes));
}

KERNEL_INLINE Vector vector_load_bytes(const void *from, int count) {
    return (Vector)_mm512_maskz_loadu_epi8(((uint64_t)1 << count) - 1, from);
}

KERNEL_INLINE void vector_store_bytes(void *to, Vector vector, int count) {
    _mm512_mask_storeu_epi8(to, ((uint64_t)1 << count) - 1, (__m512i)vector);
}

#else

KERNEL_OUTLINED Vector vector_load_bytes(const void *from, int count) {
    Vector vector = {0};
    memcpy(&vector, from, count);
    return vector;
}

KERNEL_OUTLINED void bytes_copy(void *to, const void *from, int count) { memcpy(to, from, count); }

KERNEL_INLINE void vector_store_bytes(void *to, Vector vector, int count) {
    bytes_copy(to, &vector, count);
}

/* Both have the first lane in the low byte. */
#if defined(KERNELS_AVX2)
KERNEL_INLINE IntVector bytes_widen(uint64_t bytes) {
    return (IntVector)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
}

KERNEL_INLINE uint64_t bytes_narrow(IntVector lanes) {
    __m128i halves = (__m128i)halves_narrow((BitsVector)lanes & 0xff);
    return _mm_cvtsi128_si64(_mm_packus_epi16(halves, halves));
}
#else
KERNEL_INLINE IntVector bytes_widen(uint64_t bytes) {
    return (IntVector)((BitsVector){bytes, bytes >> 8, bytes >> 16, bytes >> 24} & 0xff);
}

KERNEL_INLINE uint64_t bytes_narrow(IntVector lanes) {
    BitsVector bytes = (BitsVector)lanes & 0xff;
    return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24;
}
#endif

KERNEL_INLINE IntVector bytes_load_first(const void *from, int count) {
    uint64_t bytes = 0;
    if (count == LANES) {
        memcpy(&bytes, from, LANES);
        return bytes_widen(bytes);
    }
    for (int lane = 0; lane < count; lane++) {
        bytes |= (uint64_t)((const uint8_t *)from)[lane] << 8 * lane;
    }
    return bytes_widen(bytes);
}

KERNEL_INLINE void bytes_store_first(void *to, IntVector lanes, int count) {
    uint64_t bytes = bytes_narrow(lanes);
    if (count == LANES) {
        memcpy(to, &bytes, LANES);
        return;
    }
    for (int lane = 0; lane < count; lane++) {
        ((uint8_t *)to)[lane] = bytes >> 8 * lane;
    }
}

#endif

/* From one byte to a whole vector of them. */
KERNEL_INLINE Vector vector_load_some_bytes(const void *from, int count) {
#if defined(KERNELS_AVX512)
    return (Vector)_mm512_maskz_loadu_epi8(~0ULL >> (VECTOR_BYTES - count), from);
#else
    return count == VECTOR_BYTES ? vector_load(from) : vector_load_bytes(from, count);
#endif
}

KERNEL_INLINE void vector_store_some_bytes(void *to, Vector vector, int count) {
#if defined(KERNELS_AVX512)
    _mm512_mask_storeu_epi8(to, ~0ULL >> (VECTOR_BYTES - count), (__m512i)vector);
#else
    if (count == VECTOR_BYTES) {
        vector_store(to, vector);
    } else {
        vector_store_bytes(to, vector, count);
    }
#endif
}

/* The same as bytes_load_first and bytes_store_first, for elements of a constant `size`: 1, 2 or 4
 * bytes. */
KERNEL_INLINE IntVector elements_load_first(int size, const void *from, int count) {
    if (size == 1) {
        return bytes_load_first(from, count);
    }
    return size == 2 ? (IntVector)halves_widen(halves_load_first(from, count))
                     : (IntVector)vector_load_first(from, count);
}

KERNEL_INLINE void elements_store_first(int size, void *to, IntVector lanes, int count) {
    if (size == 1) {
        bytes_store_first(to, lanes, count);
    } else if (size == 2) {
        halves_store_first(to, halves_narrow((BitsVector)lanes & 0xffff), count);
    } else {
        vector_store_first(to, (Vector)lanes, count);
    }
}

/* A vector full of one element of a constant `size`, from 1 to 8 bytes. */
KERNEL_INLINE Vector element_repeated(int size, const void *element) {
    typedef uint64_t LongVector __attribute__((vector_size(VECTOR_BYTES)));
    if (size == 8) {
        uint64_t bits = 0;
        memcpy(&bits, element, sizeof bits);
        return (Vector)(bits + (LongVector){0});
    }
    uint32_t bits = 0;
    memcpy(&bits, element, size < 4 ? size : 4);
    return (Vector)(bits * (size == 1 ? 0x01010101 : size == 2 ? 0x10001 : 1) + (BitsVector){0});
}
