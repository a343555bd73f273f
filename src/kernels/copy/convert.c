/* The steps of conversions. A float that does not fit an integer type saturates at the ends of that
 * type's compute type, and NaN gives 0; integers then wrap. */
#include "kernels/copy/convert.h"

#include <stdatomic.h>

#include "base/arithmetic.h"
#include "kernels/copy/tiny_floats.h"
#include "kernels/isa/bytes.h"
#include "kernels/isa/lanewise.h"
#include "kernels/vector/doubles.h"

/* ---- Types of up to 32 bits, in vectors ------------------------------------------------------ */

typedef IntVector LaneConversion(IntVector x, ConvertStep step);

KERNEL_INLINE void convert_lanes(char *to, int to_size, const char *from, int from_size,
                                 int64_t count, ConvertStep step, LaneConversion *convert) {
    for (; count > 0; count -= LANES, to += LANES * to_size, from += LANES * from_size) {
        if (count < LANES) {
            IntVector last = elements_load_first(from_size, from, (int)count);
            elements_store_first(to_size, to, convert(last, step), (int)count);
            return;
        }
        IntVector x = elements_load_first(from_size, from, LANES);
        elements_store_first(to_size, to, convert(x, step), LANES);
    }
}

#define LANE_CONVERTER(name, to_size, from_size, formula)                                          \
    KERNEL_INLINE IntVector name##_lanes(IntVector x, __attribute__((unused)) ConvertStep step) {  \
        return (IntVector)(formula);                                                               \
    }                                                                                              \
    static __attribute__((unused)) void name(void *to, const void *from, int64_t count,            \
                                             const ConvertStep *step) {                            \
        convert_lanes(to, to_size, from, from_size, count, *step, name##_lanes);                   \
    }

KERNEL_INLINE IntVector extend_sign(IntVector x, DataType type) {
    int spare = 32 - type_facts[type].bits;
    return (IntVector)((BitsVector)x << spare) >> spare;
}

KERNEL_INLINE IntVector low_bits(IntVector x, DataType type) {
    return x & ((1 << type_facts[type].bits) - 1);
}

KERNEL_INLINE Vector as_floats(IntVector x) { return __builtin_convertvector(x, Vector); }

KERNEL_INLINE IntVector truncate_floats(Vector x) {
    Vector fitting = (Vector)((x < 0x1p31F) & (IntVector)vector_at_least(x, -0x1p31F));
    return __builtin_convertvector(fitting, IntVector) | ((x >= 0x1p31F) & INT32_MAX);
}

LANE_CONVERTER(signed_byte_to_int32, 4, 1, extend_sign(x, step.from))
LANE_CONVERTER(unsigned_byte_to_int32, 4, 1, low_bits(x, step.from))
LANE_CONVERTER(signed_byte_to_float32, 4, 1, as_floats(extend_sign(x, step.from)))
LANE_CONVERTER(unsigned_byte_to_float32, 4, 1, as_floats(low_bits(x, step.from)))
LANE_CONVERTER(bool_to_int32, 4, 1, (x != 0) & 1)
LANE_CONVERTER(bool_to_float32, 4, 1, (x != 0) & (IntVector)vector_splat(1))
LANE_CONVERTER(int16_to_int32, 4, 2, extend_sign(x, ONNXRUN_INT16))
LANE_CONVERTER(uint16_to_int32, 4, 2, x)
LANE_CONVERTER(int32_to_byte, 1, 4, low_bits(x, step.to))
LANE_CONVERTER(int32_to_int16, 2, 4, x)
LANE_CONVERTER(int32_to_float32, 4, 4, as_floats(x))
LANE_CONVERTER(int16_to_float32, 4, 2, as_floats(extend_sign(x, ONNXRUN_INT16)))
LANE_CONVERTER(uint16_to_float32, 4, 2, as_floats(x))
/* Both halves are exact, so only their sum is rounded. */
LANE_CONVERTER(uint32_to_float32, 4, 4,
               as_floats((IntVector)((BitsVector)x >> 16)) * 0x1p16F + as_floats(x & 0xffff))
LANE_CONVERTER(float32_to_int16, 2, 4, truncate_floats((Vector)x))
LANE_CONVERTER(float32_to_byte, 1, 4, low_bits(truncate_floats((Vector)x), step.to))
LANE_CONVERTER(float32_to_int32, 4, 4, truncate_floats((Vector)x))
LANE_CONVERTER(exponent_to_float32, 4, 1, exponent_decode(x))
LANE_CONVERTER(float32_to_exponent, 1, 4, exponent_encode((Vector)x, step.options))
LANE_CONVERTER(tiny_to_float32, 4, 1, tiny_decode(x, tiny_format(step.from)))
LANE_CONVERTER(float32_to_tiny, 1, 4, tiny_encode((Vector)x, tiny_format(step.to), step.options))

KERNEL_INLINE void convert_floats(void *to, DataType to_type, const void *from, DataType from_type,
                                  int64_t count) {
    int64_t index = 0;
    for (; index + LANES <= count; index += LANES) {
        vector_store_as(to_type, to, index, vector_load_as(from_type, from, index, LANES), LANES);
    }
    if (index < count) {
        int rest = (int)(count - index);
        vector_store_as(to_type, to, index, vector_load_as(from_type, from, index, rest), rest);
    }
}

static void half_to_float32(void *to, const void *from, int64_t count, const ConvertStep *step) {
    if (step->from == ONNXRUN_FLOAT16) {
        convert_floats(to, ONNXRUN_FLOAT32, from, ONNXRUN_FLOAT16, count);
    } else {
        convert_floats(to, ONNXRUN_FLOAT32, from, ONNXRUN_BFLOAT16, count);
    }
}

static void float32_to_half(void *to, const void *from, int64_t count, const ConvertStep *step) {
    if (step->to == ONNXRUN_FLOAT16) {
        convert_floats(to, ONNXRUN_FLOAT16, from, ONNXRUN_FLOAT32, count);
    } else {
        convert_floats(to, ONNXRUN_BFLOAT16, from, ONNXRUN_FLOAT32, count);
    }
}

/* ---- The other types, in loops that the compiler vectorises where it can --------------------- */

#define SCALAR_CONVERTER(name, To, From, formula)                                                  \
    static __attribute__((unused)) void name(void *restrict to, const void *restrict from,         \
                                             int64_t count,                                        \
                                             __attribute__((unused)) const ConvertStep *step) {    \
        for (int64_t index = 0; index < count; index++) {                                          \
            From x;                                                                                \
            memcpy(&x, (const char *)from + index * sizeof x, sizeof x);                           \
            To y = (To)(formula);                                                                  \
            memcpy((char *)to + index * sizeof y, &y, sizeof y);                                   \
        }                                                                                          \
    }

/* Masks instead of branches, which would keep the compiler from vectorising. */
KERNEL_INLINE double zero_unless_below(double x, double limit) {
    uint64_t bits = 0;
    memcpy(&bits, &x, sizeof bits);
    bits &= -(uint64_t)(fabs(x) < limit);
    memcpy(&x, &bits, sizeof x);
    return x;
}

KERNEL_INLINE int64_t truncate_to_int64(double x) {
    return (int64_t)zero_unless_below(x, 0x1p63) | (-(int64_t)(x >= 0x1p63) & INT64_MAX) |
           (-(int64_t)(x <= -0x1p63) & INT64_MIN);
}

KERNEL_INLINE int32_t truncate_to_int32(double x) {
    return (int32_t)zero_unless_below(x, 0x1p31) | (-(int32_t)(x >= 0x1p31) & INT32_MAX) |
           (-(int32_t)(x <= -0x1p31) & INT32_MIN);
}

KERNEL_INLINE uint64_t truncate_to_uint64(double x) {
    return x >= 0x1p64 ? UINT64_MAX : x > 0 ? (uint64_t)x : 0;
}

KERNEL_INLINE double integer_to_odd(uint64_t x) {
    const uint64_t lost = 0x7ff;
    return (double)(x >> 53 ? (x | ((x & lost) + lost)) & ~lost : x);
}

/* Gives the float's bits. */
KERNEL_INLINE uint32_t float64_to_odd(double x) {
    float nearest = (float)x;
    uint32_t bits = 0;
    memcpy(&bits, &nearest, sizeof bits);
    return (bits - (fabsf(nearest) > fabs(x))) | (nearest != x);
}

SCALAR_CONVERTER(byte_to_bool, uint8_t, uint8_t, x != 0)
SCALAR_CONVERTER(int8_to_int16, int16_t, uint8_t, (x ^ 0x80) - 0x80)
SCALAR_CONVERTER(uint8_to_int16, int16_t, uint8_t, x)
SCALAR_CONVERTER(int16_to_byte, uint8_t, uint16_t, x)
SCALAR_CONVERTER(int16_to_bool, uint8_t, uint16_t, x != 0)
SCALAR_CONVERTER(half_to_bool, uint8_t, uint16_t, (uint16_t)(x << 1) != 0)
SCALAR_CONVERTER(int32_to_bool, uint8_t, uint32_t, x != 0)
SCALAR_CONVERTER(float32_to_bool, uint8_t, float, x != 0)
SCALAR_CONVERTER(int32_to_int64, int64_t, int32_t, x)
SCALAR_CONVERTER(int32_to_float64, double, int32_t, x)
SCALAR_CONVERTER(uint32_to_int64, int64_t, uint32_t, x)
SCALAR_CONVERTER(int64_to_int32, uint32_t, uint64_t, x)
SCALAR_CONVERTER(int64_to_int16, uint16_t, uint64_t, x)
SCALAR_CONVERTER(int64_to_byte, uint8_t, uint64_t, x)
SCALAR_CONVERTER(int64_to_bool, uint8_t, uint64_t, x != 0)
SCALAR_CONVERTER(int64_to_float32, float, int64_t, x)
SCALAR_CONVERTER(int64_to_float64, double, int64_t, x)
SCALAR_CONVERTER(uint64_to_float32, float, uint64_t, x)
SCALAR_CONVERTER(uint64_to_float64, double, uint64_t, x)
SCALAR_CONVERTER(float32_to_float64, double, float, x)
SCALAR_CONVERTER(float32_to_uint64, uint64_t, float, truncate_to_uint64(x))
SCALAR_CONVERTER(float64_to_bool, uint8_t, double, x != 0)
SCALAR_CONVERTER(float64_to_float32, float, double, x)
SCALAR_CONVERTER(float64_to_uint64, uint64_t, double, truncate_to_uint64(x))
SCALAR_CONVERTER(float64_to_odd_float32, uint32_t, double, float64_to_odd(x))
SCALAR_CONVERTER(uint64_to_odd_float64, double, uint64_t, integer_to_odd(x))
SCALAR_CONVERTER(int64_to_odd_float64, double, int64_t,
                 x < 0 ? -integer_to_odd(-(uint64_t)x) : integer_to_odd(x))

/* For what is left at the end, and for vectors with a number that int32 does not hold. */
KERNEL_OUTLINED void truncate_singly(char *to, const char *from, int64_t count,
                                     const ConvertStep *step) {
    const int64_t to_size = type_size(step->to);
    for (int64_t index = 0; index < count; index++, to += to_size) {
        float single = 0;
        double x = 0;
        if (step->from == ONNXRUN_FLOAT32) {
            memcpy(&single, from + index * sizeof single, sizeof single);
            x = single;
        } else {
            memcpy(&x, from + index * sizeof x, sizeof x);
        }
        const int64_t whole =
            step->to == ONNXRUN_INT32 ? truncate_to_int32(x) : truncate_to_int64(x);
        const uint32_t wrapped = (uint32_t)whole;
        to_size == 8 ? memcpy(to, &whole, 8) : memcpy(to, &wrapped, 4);
    }
}

/* LANES numbers as int32. False if one does not fit. */
KERNEL_INLINE bool truncate_lanes(int32_t *to, const char *from, int from_size) {
    typedef int32_t Ints __attribute__((vector_size(VECTOR_BYTES / 2)));
    const Vector first = vector_load(from);
    if (from_size == 4) {
        if (mask_any(~((Vector)((IntVector)first & INT32_MAX) < 0x1p31F))) {
            return false;
        }
        vector_store(to, (Vector) __builtin_convertvector(first, IntVector));
        return true;
    }
    const Doubles x[] = {(Doubles)first, (Doubles)vector_load(from + VECTOR_BYTES)};
    if (mask_any((IntVector) ~(((Doubles)((Longs)x[0] & INT64_MAX) < 0x1p31) &
                               ((Doubles)((Longs)x[1] & INT64_MAX) < 0x1p31)))) {
        return false;
    }
    UNROLLED
    for (int half = 0; half < 2; half++) {
        const Ints ints = __builtin_convertvector(x[half], Ints);
        memcpy(to + half * DOUBLE_LANES, &ints, sizeof ints);
    }
    return true;
}

/* Few processors convert vectors to int64, or saturate. Numbers that fit int32 need neither. */
KERNEL_INLINE void truncate_reals(char *to, int to_size, const char *from, int from_size,
                                  int64_t count, const ConvertStep *step) {
    for (; count >= LANES; count -= LANES, to += LANES * to_size, from += LANES * from_size) {
        int32_t ints[LANES];
        if (!truncate_lanes(ints, from, from_size)) {
            truncate_singly(to, from, LANES, step);
            continue;
        }
        UNROLLED
        for (int half = 0; half < 2; half++) {
            Longs longs;
            UNROLLED
            for (int lane = 0; lane < DOUBLE_LANES; lane++) {
                longs[lane] = ints[half * DOUBLE_LANES + lane];
            }
            memcpy(to + half * DOUBLE_LANES * to_size,
                   to_size == 8 ? (const void *)&longs : ints + half * DOUBLE_LANES,
                   (size_t)DOUBLE_LANES * to_size);
        }
    }
    truncate_singly(to, from, count, step);
}

static void real_to_int64(void *to, const void *from, int64_t count, const ConvertStep *step) {
    step->from == ONNXRUN_FLOAT32 ? truncate_reals(to, 8, from, 4, count, step)
                                  : truncate_reals(to, 8, from, 8, count, step);
}

static void real_to_word(void *to, const void *from, int64_t count, const ConvertStep *step) {
    step->from == ONNXRUN_FLOAT32 ? truncate_reals(to, 4, from, 4, count, step)
                                  : truncate_reals(to, 4, from, 8, count, step);
}

/* ---- The table ------------------------------------------------------------------------------- */

enum {
    SIGNED_BYTES = TYPE_BIT(INT8) | TYPE_BIT(INT4) | TYPE_BIT(INT2),
    UNSIGNED_BYTES = TYPE_BIT(UINT8) | TYPE_BIT(UINT4) | TYPE_BIT(UINT2),
    WHOLE_BYTES = TYPE_BIT(INT8) | TYPE_BIT(UINT8),
    HALF_FLOATS = TYPE_BIT(FLOAT16) | TYPE_BIT(BFLOAT16),
    TINY_FLOATS = TYPES_FLOAT8 | TYPES_SUB_BYTE_FLOAT,
    INTEGERS_16 = TYPE_BIT(INT16) | TYPE_BIT(UINT16),
    INTEGERS_32 = TYPE_BIT(INT32) | TYPE_BIT(UINT32),
    INTEGERS_64 = TYPE_BIT(INT64) | TYPE_BIT(UINT64),
};

static const struct {
    TypeSet from, to;
    Converter *run;
} converters[] = {
    {HALF_FLOATS, TYPE_BIT(FLOAT32), half_to_float32},
    {TYPE_BIT(FLOAT32), HALF_FLOATS, float32_to_half},
    {TYPE_BIT(FLOAT32), TINY_FLOATS, float32_to_tiny},
    {TYPE_BIT(FLOAT32), TYPE_BIT(FLOAT8_E8M0), float32_to_exponent},
    {TYPE_BIT(FLOAT32), TYPE_BIT(FLOAT64), float32_to_float64},
    {TYPE_BIT(FLOAT32), TYPE_BIT(BOOL), float32_to_bool},
    {TYPE_BIT(FLOAT32), SIGNED_BYTES | UNSIGNED_BYTES, float32_to_byte},
    {TYPE_BIT(FLOAT32), TYPE_BIT(INT32), float32_to_int32},
    {TYPE_BIT(FLOAT32), TYPE_BIT(INT64), real_to_int64},
    {TYPE_BIT(FLOAT32), TYPE_BIT(UINT64), float32_to_uint64},
    {TYPE_BIT(FLOAT64), TYPE_BIT(FLOAT32), float64_to_float32},
    {TYPE_BIT(FLOAT64), TYPE_BIT(BOOL), float64_to_bool},
    {TYPE_BIT(FLOAT64), INTEGERS_32, real_to_word},
    {TYPE_BIT(FLOAT32), TYPE_BIT(UINT32), real_to_word},
    {TYPE_BIT(FLOAT64), TYPE_BIT(INT64), real_to_int64},
    {TYPE_BIT(FLOAT64), TYPE_BIT(UINT64), float64_to_uint64},
    {TINY_FLOATS, TYPE_BIT(FLOAT32), tiny_to_float32},
    {TYPE_BIT(FLOAT8_E8M0), TYPE_BIT(FLOAT32), exponent_to_float32},
    {TYPE_BIT(BOOL), WHOLE_BYTES, byte_to_bool},
    {WHOLE_BYTES, TYPE_BIT(BOOL), byte_to_bool},
    {INTEGERS_16, TYPE_BIT(BOOL), int16_to_bool},
    {TYPE_BIT(BOOL), INTEGERS_32, bool_to_int32},
    {TYPE_BIT(BOOL), TYPE_BIT(FLOAT32), bool_to_float32},
    {SIGNED_BYTES, INTEGERS_32, signed_byte_to_int32},
    {SIGNED_BYTES, TYPE_BIT(FLOAT32), signed_byte_to_float32},
    {UNSIGNED_BYTES, INTEGERS_32, unsigned_byte_to_int32},
    {UNSIGNED_BYTES, TYPE_BIT(FLOAT32), unsigned_byte_to_float32},
    {TYPE_BIT(INT16), INTEGERS_32, int16_to_int32},
    {TYPE_BIT(UINT16), INTEGERS_32, uint16_to_int32},
    {INTEGERS_32, SIGNED_BYTES | UNSIGNED_BYTES, int32_to_byte},
    {INTEGERS_32, INTEGERS_16, int32_to_int16},
    {INTEGERS_32, TYPE_BIT(BOOL), int32_to_bool},
    {TYPE_BIT(INT32), INTEGERS_64, int32_to_int64},
    {TYPE_BIT(INT32), TYPE_BIT(FLOAT32), int32_to_float32},
    {TYPE_BIT(INT32), TYPE_BIT(FLOAT64), int32_to_float64},
    {TYPE_BIT(UINT32), INTEGERS_64, uint32_to_int64},
    {INTEGERS_64, INTEGERS_32, int64_to_int32},
    {INTEGERS_64, TYPE_BIT(BOOL), int64_to_bool},
    {TYPE_BIT(INT64), TYPE_BIT(FLOAT32), int64_to_float32},
    {TYPE_BIT(INT64), TYPE_BIT(FLOAT64), int64_to_float64},
    {TYPE_BIT(UINT64), TYPE_BIT(FLOAT32), uint64_to_float32},
    {TYPE_BIT(UINT64), TYPE_BIT(FLOAT64), uint64_to_float64},
#ifndef KERNELS_GENERIC /* shortcuts for what two of the steps above would do */
    {TYPE_BIT(INT8), INTEGERS_16, int8_to_int16},
    {TYPE_BIT(UINT8), INTEGERS_16, uint8_to_int16},
    {INTEGERS_16, WHOLE_BYTES, int16_to_byte},
    {INTEGERS_64, WHOLE_BYTES, int64_to_byte},
    {INTEGERS_64, INTEGERS_16, int64_to_int16},
    {HALF_FLOATS, TYPE_BIT(BOOL), half_to_bool},
    {TYPE_BIT(INT16), TYPE_BIT(FLOAT32), int16_to_float32},
    {TYPE_BIT(UINT16), TYPE_BIT(FLOAT32), uint16_to_float32},
    {TYPE_BIT(UINT32), TYPE_BIT(FLOAT32), uint32_to_float32},
    {TYPE_BIT(FLOAT32), INTEGERS_16, float32_to_int16},
#endif
    {0},
};

static Converter *find(DataType to, DataType from) {
    /* Caches 1 + the table's row for each pair of types, since callers convert short runs. */
    static _Atomic uint8_t rows[TYPE_COUNT][TYPE_COUNT];
    size_t row = atomic_load_explicit(&rows[to][from], memory_order_relaxed);
    if (row == 0) {
        for (row = 1; converters[row - 1].run && !(type_in(from, converters[row - 1].from) &&
                                                   type_in(to, converters[row - 1].to));) {
            row++;
        }
        atomic_store_explicit(&rows[to][from], row, memory_order_relaxed);
    }
    return converters[row - 1].run;
}

static Converter *find_odd(DataType from) {
    switch (from) {
    case ONNXRUN_INT32:
        return int32_to_float64;
    case ONNXRUN_INT64:
        return int64_to_odd_float64;
    case ONNXRUN_UINT64:
        return uint64_to_odd_float64;
    default:
        return float64_to_odd_float32;
    }
}

const ConvertKernels KERNEL_NAME(convert_kernels) = {.find = find, .find_odd = find_odd};
