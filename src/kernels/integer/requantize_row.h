/* The arithmetic of a Requantization, for as many columns of one row as make a vector of bytes. */
#pragma once

#include <math.h>

#include "base/arithmetic.h"
#include "kernels/integer/requantize.h"
#include "kernels/isa/byte_lanes.h"
#include "kernels/isa/bytes.h"

enum { PARTS = VECTOR_BYTES / LANES };

/* Whether a loop is worth a second copy without masks. */
#if defined(KERNELS_AVX2) || defined(KERNELS_NEON)
enum { REPAYS_WHOLE_VECTORS = true };
#else
enum { REPAYS_WHOLE_VECTORS = false };
#endif

/* As whole vectors, which can be operands where they lie if there is no register for them. Where
 * a second stage is not the usual one, what it leaves out is done with numbers that change nothing.
 */
typedef struct RowScales {
    Vector multipliers[PARTS], offsets[PARTS];
    Vector low, high, rounder, scale, addend_scale, shift, ceiling;
    BitsVector addend_flip, zero_points, lowest, flip;
    bool has_second_stage, is_usual;
} RowScales;

/* A residual sum of two bytes, which is too small to need a ceiling before it is narrowed. */
KERNEL_INLINE bool requantization_is_usual(const Requantization *requantization) {
    float most =
        fabsf(requantization->scale) * (fabsf(requantization->low) + fabsf(requantization->high)) +
        fabsf(requantization->addend_scale) * UINT8_MAX + fabsf(requantization->shift);
    return requantization->has_second_stage && requantization->rounds &&
           !requantization->addend_is_signed && requantization->highest == UINT8_MAX &&
           most < 0x1p30F;
}

KERNEL_INLINE RowScales row_scales(const Requantization *requantization, int64_t column) {
    const BitsVector zero = {0};
    /* Floats as large as the rounder are whole numbers. */
    RowScales scales = {
        .low = vector_splat(requantization->low),
        .high = vector_splat(requantization->high),
        .rounder = vector_splat(requantization->rounds ? 0x1.8p23F : 0),
        .scale = vector_splat(requantization->scale),
        .addend_scale = vector_splat(requantization->addend_scale),
        .shift = vector_splat(requantization->shift),
        .ceiling = vector_splat((float)(requantization->highest - requantization->zero_point)),
        .addend_flip = zero + (requantization->addend_is_signed ? 0x80 : 0),
        .zero_points = zero + requantization->zero_point * 0x10001U,
        .lowest = zero + requantization->lowest * 0x01010101U,
        .flip = zero + (requantization->is_signed ? 0x80808080 : 0),
        .has_second_stage = requantization->has_second_stage,
        .is_usual = requantization_is_usual(requantization)};
    UNROLLED
    for (int part = 0; part < PARTS; part++) {
        scales.multipliers[part] = vector_load(requantization->multipliers + column + part * LANES);
        scales.offsets[part] = vector_load(requantization->offsets + column + part * LANES);
    }
    return scales;
}

KERNEL_INLINE int lanes_in_part(int columns, int part) {
    return (int)clamp(columns - part * LANES, 0, LANES);
}

KERNEL_INLINE void second_stage(const RowScales *scales, Vector *values, const uint8_t *addends,
                                int columns, const bool is_usual) {
    UNROLLED
    for (int part = 0; part < PARTS; part++) {
        Vector value = vector_smaller(vector_larger(values[part], scales->low), scales->high);
        value = is_usual ? vector_round(value) : value + scales->rounder - scales->rounder;
        IntVector codes = bytes_load_first(addends + minimum(part * LANES, columns),
                                           lanes_in_part(columns, part));
        codes = is_usual ? codes : codes ^ (IntVector)scales->addend_flip;
        Vector shift = vector_multiply_add(__builtin_convertvector(codes, Vector),
                                           scales->addend_scale, scales->shift);
        values[part] = vector_multiply_add(value, scales->scale, shift);
    }
}

/* Without an addend, `addends` may be any bytes, such as the results. */
KERNEL_INLINE void requantize_sums(const RowScales *scales, const IntVector *sums,
                                   const uint8_t *addends, uint8_t *results, int columns) {
    Vector values[PARTS];
    UNROLLED
    for (int part = 0; part < PARTS; part++) {
        values[part] = vector_multiply_add(__builtin_convertvector(sums[part], Vector),
                                           scales->multipliers[part], scales->offsets[part]);
    }
    if (scales->is_usual) {
        second_stage(scales, values, addends, columns, true);
    } else {
        if (scales->has_second_stage) {
            second_stage(scales, values, addends, columns, false);
        }
        UNROLLED
        for (int part = 0; part < PARTS; part++) {
            values[part] = vector_smaller(values[part], scales->ceiling);
        }
    }
    BitsVector bytes = bytes_from_floats(values, scales->zero_points, scales->lowest);
    vector_store_some_bytes(results, (Vector)(bytes ^ scales->flip), columns);
}
