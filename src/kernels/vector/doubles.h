/* Vectors of 64-bit lanes, for kernels whose arithmetic needs float64. */
#pragma once

#include "kernels/vector.h"

enum { DOUBLE_LANES = LANES / 2 };

typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t Longs __attribute__((vector_size(VECTOR_BYTES))); /* also what `<` gives */

KERNEL_INLINE Doubles doubles_splat(double value) { return value - (Doubles){0}; }

KERNEL_INLINE Doubles doubles_load(const void *from, int count) {
    return (Doubles)vector_load_first(from, 2 * count);
}

KERNEL_INLINE void doubles_store(void *to, Doubles values, int count) {
    vector_store_first(to, (Vector)values, 2 * count);
}

KERNEL_INLINE Doubles doubles_select(Longs mask, Doubles yes, Doubles no) {
    return (Doubles)vector_select((IntVector)mask, (Vector)yes, (Vector)no);
}

/* DOUBLE_LANES floats. GCC would convert them half at a time. */
KERNEL_INLINE Doubles doubles_load_floats(const float *from) {
    Doubles values;
    UNROLLED
    for (int lane = 0; lane < DOUBLE_LANES; lane++) {
        values[lane] = from[lane];
    }
    return values;
}

/* These two take up to DOUBLE_LANES floats. */
KERNEL_INLINE Doubles doubles_from_floats(const float *from, int count) {
    if (__builtin_constant_p(count) && count == DOUBLE_LANES) {
        return doubles_load_floats(from);
    }
    const Vector floats = vector_load_first(from, count);
    return doubles_load_floats((const float *)&floats);
}

KERNEL_INLINE void doubles_to_floats(float *to, Doubles values, int count) {
    typedef float Floats __attribute__((vector_size(VECTOR_BYTES / 2)));
    const Floats floats = __builtin_convertvector(values, Floats);
    Vector whole = {0};
    UNROLLED
    for (int lane = 0; lane < DOUBLE_LANES; lane++) {
        whole[lane] = floats[lane];
    }
    count == DOUBLE_LANES ? (void)memcpy(to, &floats, sizeof floats)
                          : vector_store_first(to, whole, count);
}

KERNEL_INLINE Doubles doubles_sqrt(Doubles values) {
    UNROLLED
    for (int lane = 0; lane < DOUBLE_LANES; lane++) {
        values[lane] = __builtin_sqrt(values[lane]);
    }
    return values;
}

KERNEL_INLINE Longs doubles_are_nan(Doubles values) {
    return values != values; /* NOLINT(misc-redundant-expression) */
}
