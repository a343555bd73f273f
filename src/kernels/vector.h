/* Vectors of the widest size that the instruction set has. Kernels use these, GCC's vector
 * operators, and the few primitives of the header in isa/, which are:
 *
 *   vector_multiply_add(a, b, c)        a * b + c, fused where the processor can
 *   vector_max(a, b), vector_min(a, b)  NaN if either is; of two zeros, either one
 *   vector_clamp_between(a, low, high)  cheaper than those two, for bounds that are not NaN
 *   doubles_multiply_add(a, b, c)       the same as the first, on the bits of doubles
 *   vector_sqrt(a)
 *   words_load_first, words_store_first the first `count` 32-bit lanes; the rest load as zero
 *   vector_stream, vector_stream_fence  a store to an aligned address that bypasses the cache
 *   halves_stream                       the same for 16-bit lanes
 *   vector_from_float16, vector_to_float16
 *   mask_any(mask)
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "onnxrun.h"

/* UNROLLED is for loops with a constant trip count. */
#if defined(ONNXRUN_SANITIZE)
/* Instrumenting every specialised copy of a loop would take minutes, and check nothing more. */
#define KERNEL_INLINE static inline
#define UNROLLED
#elif defined(__clang__)
#define KERNEL_INLINE static inline __attribute__((always_inline))
/* Clang accepts GCC's pragma, but then spills the tile. */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define KERNEL_INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 64")
#endif

/* For a primitive that takes many instructions, on a path too rare or too slow to repay a copy of
 * it in each loop. If it takes a wide vector, it must return one: else GCC forgets to clear the
 * registers' upper halves afterwards, which slows all scalar code that follows. */
#define KERNEL_OUTLINED static __attribute__((noinline, unused))

/* Keeps the compiler from giving each unrolled step a value of its own, which would spill. */
#define KEEP_IN_REGISTER(value) __asm__("" : "+r"(value))

#if defined(KERNELS_AVX512)
#define VECTOR_BYTES 64
#elif defined(KERNELS_AVX2)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

enum { LANES = VECTOR_BYTES / 4, CACHE_LINE = 64 };

typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t IntVector __attribute__((vector_size(VECTOR_BYTES))); /* also what `<` gives */
typedef uint32_t BitsVector __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t HalfVector __attribute__((vector_size(VECTOR_BYTES / 2)));

KERNEL_INLINE Vector vector_splat(float value) { return value - (Vector){0}; }

/* `mask` lanes are all ones or all zeros. */
KERNEL_INLINE Vector vector_select(IntVector mask, Vector yes, Vector no) {
    return (Vector)((mask & (IntVector)yes) | (~mask & (IntVector)no));
}

#if defined(KERNELS_AVX512)
#include "kernels/isa/avx512.h"
#elif defined(KERNELS_AVX2)
#include "kernels/isa/avx2.h"
#elif defined(KERNELS_NEON)
#include "kernels/isa/neon.h"
#else
#include "kernels/isa/generic.h"
#endif

/* No load or store needs an aligned address. */
KERNEL_INLINE Vector vector_load(const void *from) {
    Vector vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

KERNEL_INLINE void vector_store(void *to, Vector vector) { memcpy(to, &vector, sizeof vector); }

/* The first `count` lanes, from 0 to LANES. A constant LANES costs nothing extra. */
KERNEL_INLINE Vector vector_load_first(const void *from, int count) {
    bool whole = __builtin_constant_p(count) && count == LANES;
    return whole ? vector_load(from) : words_load_first(from, count);
}

KERNEL_INLINE void vector_store_first(void *to, Vector vector, int count) {
    if (__builtin_constant_p(count) && count == LANES) {
        vector_store(to, vector);
    } else {
        words_store_first(to, vector, count);
    }
}

KERNEL_INLINE Vector vector_from_bfloat16(HalfVector halves) {
    return (Vector)(halves_widen(halves) << 16);
}

/* Rounds to nearest even. AVX-512's own instruction flushes subnormals, so it is not used. */
KERNEL_INLINE HalfVector vector_to_bfloat16(Vector vector) {
    BitsVector bits = (BitsVector)vector;
    BitsVector rounded = bits + 0x7fff + (bits >> 16 & 1);
    Vector kept = vector_select(vector != vector, (Vector)(bits | 0x400000), (Vector)rounded);
    return halves_narrow((BitsVector)kept >> 16);
}

KERNEL_INLINE int64_t float_size(onnxrun_type type) { return type == ONNXRUN_FLOAT32 ? 4 : 2; }

#if defined(KERNELS_GENERIC)
#define HALVES_INLINE KERNEL_OUTLINED
#else
#define HALVES_INLINE KERNEL_INLINE
#endif

HALVES_INLINE Vector vector_load_halves(onnxrun_type type, const void *from, int count) {
    HalfVector halves = halves_load_first(from, count);
    return type == ONNXRUN_FLOAT16 ? vector_from_float16(halves) : vector_from_bfloat16(halves);
}

HALVES_INLINE HalfVector vector_to_halves(onnxrun_type type, Vector vector) {
    return type == ONNXRUN_FLOAT16 ? vector_to_float16(vector) : vector_to_bfloat16(vector);
}

/* Loads `count` lanes of float32, float16 or bfloat16, starting at element `offset`. With a
 * constant `type`, one always-inline body serves all three. */
KERNEL_INLINE Vector vector_load_as(onnxrun_type type, const void *from, int64_t offset,
                                    int count) {
    if (type == ONNXRUN_FLOAT32) {
        return vector_load_first((const char *)from + offset * 4, count);
    }
    return vector_load_halves(type, (const char *)from + offset * 2, count);
}

KERNEL_INLINE void vector_store_as(onnxrun_type type, void *to, int64_t offset, Vector vector,
                                   int count) {
    if (type == ONNXRUN_FLOAT32) {
        vector_store_first((char *)to + offset * 4, vector, count);
    } else {
        halves_store_first((char *)to + offset * 2, vector_to_halves(type, vector), count);
    }
}

/* A whole vector, to an address that is aligned to its size. */
KERNEL_INLINE void vector_stream_as(onnxrun_type type, void *to, int64_t offset, Vector vector) {
    if (type == ONNXRUN_FLOAT32) {
        vector_stream((char *)to + offset * 4, vector);
    } else {
        halves_stream((char *)to + offset * 2, vector_to_halves(type, vector));
    }
}

/* Calls an always-inline function whose first argument is one of those three types, as a constant.
 * Where converting a half is a call anyway, the two halves share their code; but Clang would then
 * not know their size when it unrolls. */
#if defined(KERNELS_GENERIC) && !defined(__clang__)
#define FOR_FLOAT_TYPE(type, function, ...)                                                        \
    ((type) == ONNXRUN_FLOAT32                                                                     \
         ? function(ONNXRUN_FLOAT32, __VA_ARGS__)                                                  \
         : function((type) == ONNXRUN_FLOAT16 ? ONNXRUN_FLOAT16 : ONNXRUN_BFLOAT16, __VA_ARGS__))
#else
#define FOR_FLOAT_TYPE(type, function, ...)                                                        \
    ((type) == ONNXRUN_FLOAT32   ? function(ONNXRUN_FLOAT32, __VA_ARGS__)                          \
     : (type) == ONNXRUN_FLOAT16 ? function(ONNXRUN_FLOAT16, __VA_ARGS__)                          \
                                 : function(ONNXRUN_BFLOAT16, __VA_ARGS__))
#endif

KERNEL_INLINE IntVector vector_lane_numbers(void) {
    IntVector numbers = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) {
        numbers[lane] = lane;
    }
    return numbers;
}
