/* Stands in for the compiler's header when the AVX-512 kernels are built for AVX2. It has only the
 * intrinsics that src/kernels/isa uses, each as a loop over lanes. A masked load or store touches
 * only its lanes, and a streaming store traps on a misaligned address, as the instructions do. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

/* NOLINTBEGIN: the names are Intel's. */

/* Out of line, since copies of these loops in every kernel would take minutes to compile. */
#define EMULATED static __attribute__((noinline, unused))

#define VECTOR_OF(type, bytes) type __attribute__((vector_size(bytes)))
typedef VECTOR_OF(float, 64) __m512;
typedef VECTOR_OF(double, 64) __m512d;
typedef VECTOR_OF(long long, 64) __m512i;
typedef VECTOR_OF(long long, 32) __m256i;
typedef VECTOR_OF(long long, 16) __m128i;
typedef uint8_t __mmask8;
typedef uint16_t __mmask16;
typedef uint32_t __mmask32;
typedef uint64_t __mmask64;

enum { _CMP_ORD_Q = 7, _MM_FROUND_TO_NEAREST_INT = 0, _MM_FROUND_NO_EXC = 8 };

/* A register, by each of its views. */
typedef union Register {
    __m512 floats;
    __m512d doubles;
    __m512i integers;
    __m256i half;
    __m128i quarter;
    VECTOR_OF(float, 32) eight_floats[2];
    VECTOR_OF(short, 16) eight_shorts[4];
    float f32[16];
    double f64[8];
    int32_t i32[16];
    uint32_t u32[16];
    int16_t i16[32];
    uint16_t u16[32];
    int8_t i8[64];
    uint8_t u8[64];
} Register;

#define VIEW(vector) ((Register){.integers = (__m512i)(vector)})

/* The body of a function that returns `whole`, and whose lane `i` of `lanes` is `value`. */
#define LANEWISE(whole, lanes, value)                                                              \
    Register result;                                                                               \
    for (unsigned i = 0; i < sizeof result.whole / sizeof result.lanes[0]; i++) {                  \
        result.lanes[i] = (value);                                                                 \
    }                                                                                              \
    return result.whole

/* The same for a mask of `count` bits. */
#define MASK_OF(count, condition)                                                                  \
    uint64_t result = 0;                                                                           \
    for (unsigned i = 0; i < (count); i++) {                                                       \
        result |= (uint64_t)((condition) != 0) << i;                                               \
    }                                                                                              \
    return result

static inline int saturated(int value, int low, int high) {
    return value < low ? low : value > high ? high : value;
}

/* Memory */

EMULATED void copy_lanes(void *to, const void *from, uint64_t mask, size_t size) {
    if (mask && !(mask & (mask + 1))) {
        memcpy(to, from, __builtin_popcountll(mask) * size);
        return;
    }
    for (; mask; mask &= mask - 1) {
        size_t offset = __builtin_ctzll(mask) * size;
        memcpy((char *)to + offset, (const char *)from + offset, size);
    }
}

#define MASKED_ACCESS(prefix, suffix, Type, Mask, size)                                            \
    EMULATED Type prefix##_maskz_loadu_##suffix(Mask mask, const void *from) {                     \
        Type result = {0};                                                                         \
        copy_lanes(&result, from, mask, size);                                                     \
        return result;                                                                             \
    }                                                                                              \
    EMULATED void prefix##_mask_storeu_##suffix(void *to, Mask mask, Type a) {                     \
        copy_lanes(to, &a, mask, size);                                                            \
    }

MASKED_ACCESS(_mm512, ps, __m512, __mmask16, 4)
MASKED_ACCESS(_mm512, epi8, __m512i, __mmask64, 1)
MASKED_ACCESS(_mm256, epi16, __m256i, __mmask16, 2)
MASKED_ACCESS(_mm, epi8, __m128i, __mmask16, 1)

EMULATED __m512i _mm512_loadu_si512(const void *from) { return _mm512_maskz_loadu_epi8(-1, from); }

EMULATED void store_aligned(void *to, const void *from, size_t size) {
    if ((uintptr_t)to % size) {
        __builtin_trap();
    }
    memcpy(to, from, size);
}

EMULATED void _mm512_stream_ps(void *to, __m512 a) { store_aligned(to, &a, sizeof a); }
EMULATED void _mm256_stream_si256(void *to, __m256i a) { store_aligned(to, &a, sizeof a); }
EMULATED void _mm_sfence(void) {}

/* Floats */

/* The tests spend their time here, so this one is AVX2's instruction on each half. */
static inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
    Register x = {a}, y = {b}, z = {c};
    return (Register){
        .eight_floats = {__builtin_ia32_vfmaddps256(x.eight_floats[0], y.eight_floats[0],
                                                    z.eight_floats[0]),
                         __builtin_ia32_vfmaddps256(x.eight_floats[1], y.eight_floats[1],
                                                    z.eight_floats[1])}}
        .floats;
}

EMULATED __m512d _mm512_fmadd_pd(__m512d a, __m512d b, __m512d c) {
    LANEWISE(doubles, f64, fma(a[i], b[i], c[i]));
}

EMULATED __m512 _mm512_sqrt_ps(__m512 a) { LANEWISE(floats, f32, sqrtf(a[i])); }

/* These give their second operand if either is NaN, or if both are zeros. */
EMULATED __m512 _mm512_max_ps(__m512 a, __m512 b) {
    LANEWISE(floats, f32, a[i] > b[i] ? a[i] : b[i]);
}

EMULATED __m512 _mm512_min_ps(__m512 a, __m512 b) {
    LANEWISE(floats, f32, a[i] < b[i] ? a[i] : b[i]);
}

EMULATED __m512 _mm512_mask_mov_ps(__m512 rest, __mmask16 mask, __m512 a) {
    LANEWISE(floats, f32, mask >> i & 1 ? a[i] : rest[i]);
}

EMULATED __m512 _mm512_mask_max_ps(__m512 rest, __mmask16 mask, __m512 a, __m512 b) {
    return _mm512_mask_mov_ps(rest, mask, _mm512_max_ps(a, b));
}

EMULATED __m512 _mm512_mask_min_ps(__m512 rest, __mmask16 mask, __m512 a, __m512 b) {
    return _mm512_mask_mov_ps(rest, mask, _mm512_min_ps(a, b));
}

EMULATED __m512d _mm512_mask_max_pd(__m512d rest, __mmask8 mask, __m512d a, __m512d b) {
    LANEWISE(doubles, f64, !(mask >> i & 1) ? rest[i] : a[i] > b[i] ? a[i] : b[i]);
}

EMULATED __m512d _mm512_mask_min_pd(__m512d rest, __mmask8 mask, __m512d a, __m512d b) {
    LANEWISE(doubles, f64, !(mask >> i & 1) ? rest[i] : a[i] < b[i] ? a[i] : b[i]);
}

/* Of the predicates and roundings, only those in the enum above exist. */
EMULATED __mmask16 _mm512_cmp_ps_mask(__m512 a, __m512 b, int predicate) {
    MASK_OF(16, predicate == _CMP_ORD_Q && !isunordered(a[i], b[i]));
}

EMULATED __mmask8 _mm512_cmp_pd_mask(__m512d a, __m512d b, int predicate) {
    MASK_OF(8, predicate == _CMP_ORD_Q && !isunordered(a[i], b[i]));
}

EMULATED __m512 _mm512_roundscale_ps(__m512 a, int rounding) {
    (void)rounding;
    LANEWISE(floats, f32, nearbyintf(a[i]));
}

static inline float scaled(float x, float exponent) {
    if (!isfinite(exponent)) {
        return x * exp2f(exponent);
    }
    return ldexpf(x, fabsf(exponent) < 512 ? (int)floorf(exponent) : exponent < 0 ? -512 : 512);
}

EMULATED __m512 _mm512_scalef_ps(__m512 a, __m512 b) { LANEWISE(floats, f32, scaled(a[i], b[i])); }

/* Conversions */

EMULATED __m512i _mm512_cvtps_epi32(__m512 a) {
    LANEWISE(integers, i32, fabsf(a[i]) < 0x1p31F ? (int32_t)nearbyintf(a[i]) : INT32_MIN);
}

EMULATED __m512 _mm512_cvtph_ps(__m256i a) {
    Register x = {.half = a};
    Register result = {.eight_floats = {__builtin_ia32_vcvtph2ps256(x.eight_shorts[0]),
                                        __builtin_ia32_vcvtph2ps256(x.eight_shorts[1])}};
    return result.floats;
}

EMULATED __m256i _mm512_cvtps_ph(__m512 a, int rounding) {
    (void)rounding;
    Register x = {a};
    Register result = {.eight_shorts = {__builtin_ia32_vcvtps2ph256(x.eight_floats[0], 0),
                                        __builtin_ia32_vcvtps2ph256(x.eight_floats[1], 0)}};
    return result.half;
}

EMULATED __m512i _mm512_cvtepu16_epi32(__m256i a) {
    LANEWISE(integers, u32, ((VECTOR_OF(uint16_t, 32))a)[i]);
}

EMULATED __m512i _mm512_cvtepu8_epi32(__m128i a) {
    LANEWISE(integers, u32, ((VECTOR_OF(uint8_t, 16))a)[i]);
}

EMULATED __m256i _mm512_cvtepi32_epi16(__m512i a) { LANEWISE(half, u16, VIEW(a).u32[i]); }
EMULATED __m128i _mm512_cvtepi32_epi8(__m512i a) { LANEWISE(quarter, u8, VIEW(a).u32[i]); }

/* Integers */

EMULATED __m512i _mm512_set1_epi16(short value) { LANEWISE(integers, i16, value); }
EMULATED __m512i _mm512_set1_epi32(int value) { LANEWISE(integers, i32, value); }

EMULATED __m512i _mm512_max_epu8(__m512i a, __m512i b) {
    LANEWISE(integers, u8, saturated(VIEW(a).u8[i], VIEW(b).u8[i], UINT8_MAX));
}

EMULATED __m512i _mm512_adds_epi16(__m512i a, __m512i b) {
    LANEWISE(integers, i16, saturated(VIEW(a).i16[i] + VIEW(b).i16[i], INT16_MIN, INT16_MAX));
}

EMULATED __m512i _mm512_slli_epi16(__m512i a, int bits) {
    LANEWISE(integers, u16, VIEW(a).u16[i] << bits);
}

EMULATED __m512i _mm512_srli_epi16(__m512i a, int bits) {
    LANEWISE(integers, u16, VIEW(a).u16[i] >> bits);
}

EMULATED __m512i _mm512_mask_blend_epi16(__mmask32 mask, __m512i no, __m512i yes) {
    LANEWISE(integers, u16, VIEW(mask >> i & 1 ? yes : no).u16[i]);
}

EMULATED __m512i _mm512_mask_srli_epi16(__m512i rest, __mmask32 mask, __m512i a, int bits) {
    return _mm512_mask_blend_epi16(mask, rest, _mm512_srli_epi16(a, bits));
}

EMULATED __mmask32 _mm512_test_epi16_mask(__m512i a, __m512i b) { MASK_OF(32, VIEW(a & b).u16[i]); }
EMULATED __mmask16 _mm512_test_epi32_mask(__m512i a, __m512i b) { MASK_OF(16, VIEW(a & b).u32[i]); }
EMULATED __mmask16 _mm512_movepi32_mask(__m512i a) { MASK_OF(16, VIEW(a).i32[i] < 0); }

EMULATED __mmask16 _mm512_cmplt_epu32_mask(__m512i a, __m512i b) {
    MASK_OF(16, VIEW(a).u32[i] < VIEW(b).u32[i]);
}

/* Shuffles. Packing and unpacking stay within each 16 bytes. */

EMULATED __m512 _mm512_permutexvar_ps(__m512i places, __m512 a) {
    LANEWISE(floats, f32, a[VIEW(places).u32[i] % 16]);
}

EMULATED __m512 _mm512_permutex2var_ps(__m512 a, __m512i places, __m512 b) {
    Register at = VIEW(places), both[] = {{a}, {b}};
    LANEWISE(floats, u32, both[at.u32[i] / 16 % 2].u32[at.u32[i] % 16]);
}

EMULATED __m512i _mm512_permutex2var_epi16(__m512i a, __m512i places, __m512i b) {
    Register at = VIEW(places), both[] = {VIEW(a), VIEW(b)};
    LANEWISE(integers, u16, both[at.u16[i] / 32 % 2].u16[at.u16[i] % 32]);
}

#define UNPACK(name, lanes, count, first)                                                          \
    EMULATED __m512i name(__m512i a, __m512i b) {                                                  \
        Register both[] = {VIEW(a), VIEW(b)};                                                      \
        LANEWISE(integers, lanes, both[i % 2].lanes[i - i % count + first + i % count / 2]);       \
    }

UNPACK(_mm512_unpacklo_epi8, u8, 16, 0)
UNPACK(_mm512_unpackhi_epi8, u8, 16, 8)
UNPACK(_mm512_unpacklo_epi16, u16, 8, 0)
UNPACK(_mm512_unpackhi_epi16, u16, 8, 4)

EMULATED __m512i _mm512_packs_epi32(__m512i a, __m512i b) {
    Register both[] = {VIEW(a), VIEW(b)};
    LANEWISE(integers, i16,
             saturated(both[i / 4 % 2].i32[i / 8 * 4 + i % 4], INT16_MIN, INT16_MAX));
}

EMULATED __m512i _mm512_packus_epi16(__m512i a, __m512i b) {
    Register both[] = {VIEW(a), VIEW(b)};
    LANEWISE(integers, u8, saturated(both[i / 8 % 2].i16[i / 16 * 8 + i % 8], 0, UINT8_MAX));
}

/* NOLINTEND */
