/* Exact integer products, added to 32-bit lanes:
 *
 *   pairs_multiply_add(a, b, sums)   of two int16 from each operand
 *   quads_multiply_add(a, b, sums)   of four bytes: QUAD_INPUT_TYPE in a, and int8 in b
 *
 * The second exists where QUAD_FEATURE is defined, and runs where the processor has that. It is
 * written in assembly so that the rest of the file needs no further target. AVX2's own product of
 * bytes saturates, unless those of one side are nibbles. So where NIBBLE_FEATURE is defined:
 *
 *   nibbles_multiply_add(a, b, sums)  of four bytes: from 0 to 15 in a, and int8 in b
 *   nibbles_multiply(a, b)            the same with sums of zero
 *   nibbles_total(sums)               after at most eight of those: the lanes as int32 */
#pragma once

#include "base/machine.h"
#include "kernels/vector.h"

#if defined(KERNELS_AVX512) || defined(KERNELS_AVX2)

#define QUAD_INPUT_TYPE ONNXRUN_UINT8

/* In assembly too, or the compiler reorders the additions and runs out of registers. */
KERNEL_INLINE BitsVector pairs_multiply_add(BitsVector a, BitsVector b, BitsVector sums) {
    BitsVector products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sums), "=v"(products)
            : "v"(a), "v"(b));
    return sums;
}

#if defined(KERNELS_AVX512)
#define QUAD_FEATURE CPU_AVX512_VNNI
#define QUAD_INSTRUCTION "vpdpbusd"
#else
#define QUAD_FEATURE CPU_AVX_VNNI
#define QUAD_INSTRUCTION "%{vex%} vpdpbusd"
#endif

KERNEL_INLINE BitsVector quads_multiply_add(BitsVector a, BitsVector b, BitsVector sums) {
    __asm__(QUAD_INSTRUCTION " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

#elif defined(KERNELS_NEON)

#define QUAD_INPUT_TYPE ONNXRUN_INT8
#define QUAD_FEATURE CPU_ARM_DOT_PRODUCT

KERNEL_INLINE BitsVector pairs_multiply_add(BitsVector a, BitsVector b, BitsVector sums) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return sums + (BitsVector)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b));
}

KERNEL_INLINE BitsVector quads_multiply_add(BitsVector a, BitsVector b, BitsVector sums) {
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}

#elif defined(__SSE2__)

KERNEL_INLINE BitsVector pairs_multiply_add(BitsVector a, BitsVector b, BitsVector sums) {
    __asm__("pmaddwd %2, %1\n\tpaddd %1, %0" : "+x"(sums), "+x"(a) : "x"(b));
    return sums;
}

#else

KERNEL_INLINE BitsVector pairs_multiply_add(BitsVector a, BitsVector b, BitsVector sums) {
    IntVector low = ((IntVector)(a << 16) >> 16) * ((IntVector)(b << 16) >> 16);
    return sums + (BitsVector)low + (BitsVector)(((IntVector)a >> 16) * ((IntVector)b >> 16));
}

#endif

#if defined(KERNELS_AVX2)

#define NIBBLE_FEATURE CPU_AVX2

/* The sums are pairs of int16 meanwhile. */
KERNEL_INLINE BitsVector nibbles_multiply_add(BitsVector nibbles, BitsVector bytes,
                                              BitsVector sums) {
    BitsVector products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
            : "+x"(sums), "=&x"(products)
            : "x"(nibbles), "x"(bytes));
    return sums;
}

KERNEL_INLINE BitsVector nibbles_multiply(BitsVector nibbles, BitsVector bytes) {
    return (BitsVector)_mm256_maddubs_epi16((__m256i)nibbles, (__m256i)bytes);
}

KERNEL_INLINE IntVector nibbles_total(BitsVector sums) {
    return (IntVector)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

#elif defined(QUAD_FEATURE)

#define NIBBLE_FEATURE QUAD_FEATURE

KERNEL_INLINE BitsVector nibbles_multiply_add(BitsVector nibbles, BitsVector bytes,
                                              BitsVector sums) {
    return quads_multiply_add(nibbles, bytes, sums);
}

KERNEL_INLINE BitsVector nibbles_multiply(BitsVector nibbles, BitsVector bytes) {
    return quads_multiply_add(nibbles, bytes, (BitsVector){0});
}

KERNEL_INLINE IntVector nibbles_total(BitsVector sums) { return (IntVector)sums; }

#endif
