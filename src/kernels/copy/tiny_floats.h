/* Encodes and decodes the floats of eight, six and four bits. */
#pragma once

#include <math.h>

#include "kernels/copy/convert.h"
#include "kernels/vector.h"

/* Codes are given without their sign. */
typedef struct TinyFormat {
    int mantissa_bits, bias, sign;
    int largest;  /* the code of the largest finite number */
    int overflow; /* what a larger number becomes without saturation */
    int nan;      /* equal to `sign` in formats that give up -0 for it */
} TinyFormat;

static inline TinyFormat tiny_format(DataType type) {
    switch (type) {
    case ONNXRUN_FLOAT8_E4M3FN:
        return (TinyFormat){3, 7, 0x80, 0x7e, 0x7f, 0x7f};
    case ONNXRUN_FLOAT8_E4M3FNUZ:
        return (TinyFormat){3, 8, 0x80, 0x7f, 0x80, 0x80};
    case ONNXRUN_FLOAT8_E5M2:
        return (TinyFormat){2, 15, 0x80, 0x7b, 0x7c, 0x7e};
    case ONNXRUN_FLOAT8_E5M2FNUZ:
        return (TinyFormat){2, 16, 0x80, 0x7f, 0x80, 0x80};
    case ONNXRUN_FLOAT6_E2M3: /* under eight bits, there is neither infinity nor NaN */
        return (TinyFormat){3, 1, 0x20, 0x1f, 0x1f, 0x0};
    case ONNXRUN_FLOAT6_E3M2:
        return (TinyFormat){2, 3, 0x20, 0x1f, 0x1f, 0x0};
    default:
        return (TinyFormat){1, 1, 0x8, 0x7, 0x7, 0x0};
    }
}

KERNEL_INLINE IntVector integers_splat(int32_t value) { return value + (IntVector){0}; }

KERNEL_INLINE IntVector integers_select(IntVector mask, IntVector yes, IntVector no) {
    return (mask & yes) | (~mask & no);
}

KERNEL_INLINE Vector power_of_two(int exponent) {
    return (Vector)integers_splat((127 + exponent) << 23);
}

KERNEL_INLINE Vector tiny_decode(IntVector code, TinyFormat format) {
    IntVector magnitude = code & (format.sign - 1);
    IntVector normal = (magnitude << (23 - format.mantissa_bits)) + ((127 - format.bias) << 23);
    Vector subnormal = __builtin_convertvector(magnitude, Vector) *
                       power_of_two(1 - format.bias - format.mantissa_bits);
    Vector value = vector_select(magnitude < 1 << format.mantissa_bits, subnormal, (Vector)normal);
    IntVector is_nan = format.nan == format.sign ? code == format.sign : magnitude > format.largest;
    value = vector_select(is_nan, vector_splat(NAN), value);
    if (format.overflow > format.largest && format.overflow != format.nan) {
        value = vector_select(magnitude == format.overflow, vector_splat(INFINITY), value);
    }
    return (Vector)((IntVector)value | (((code & format.sign) != 0) & INT32_MIN));
}

KERNEL_INLINE IntVector tiny_encode(Vector value, TinyFormat format, int options) {
    int dropped = 23 - format.mantissa_bits;
    IntVector bits = (IntVector)value & INT32_MAX;
    IntVector normal =
        (bits - ((127 - format.bias) << 23) + ((1 << (dropped - 1)) - 1) + (bits >> dropped & 1)) >>
        dropped;
    /* Next to `anchor`, floats are spaced as the subnormals are, so the addition rounds. */
    Vector anchor = power_of_two(1 - format.bias + dropped);
    IntVector subnormal = (IntVector)((Vector)bits + anchor) - (IntVector)anchor;
    IntVector code =
        integers_select((Vector)bits < power_of_two(1 - format.bias), subnormal, normal);
    int too_large = options & CONVERT_NO_SATURATION ? format.overflow : format.largest;
    code = integers_select(code > format.largest, integers_splat(too_large), code);
    code = integers_select(bits > 0x7f800000, integers_splat(format.nan), code);
    IntVector sign = ((IntVector)value < 0) & format.sign;
    return code | (format.nan == format.sign ? sign & (code != 0) : sign);
}

/* E8M0 is a bare exponent. Its smallest number, 2^-127, is a subnormal float. */
enum { E8M0_SMALLEST_BITS = 0x00400000, E8M0_LARGEST_BITS = 0x7f000000, E8M0_NAN = 0xff };

KERNEL_INLINE Vector exponent_decode(IntVector code) {
    return (Vector)(code << 23 | (((code == 0) | (code == E8M0_NAN)) & E8M0_SMALLEST_BITS));
}

KERNEL_INLINE IntVector exponent_encode(Vector value, int options) {
    IntVector bits = (IntVector)value & INT32_MAX;
    IntVector small = bits < E8M0_SMALLEST_BITS;
    IntVector large = bits > E8M0_LARGEST_BITS;
    IntVector kept = ~small & integers_select(large, integers_splat(E8M0_LARGEST_BITS), bits);
    /* Renormalises the subnormals that are in range, so that one rule rounds everything. */
    kept = integers_select(~small & (kept < 0x800000), (kept & 0x3fffff) << 1, kept);
    int increment = options & CONVERT_ROUND_NEAREST ? 0x400000 : 0x7fffff;
    IntVector code = (kept + (options & CONVERT_ROUND_DOWN ? 0 : increment)) >> 23;
    IntVector is_nan = options & CONVERT_NO_SATURATION ? small | large : bits > 0x7f800000;
    return code | (is_nan & E8M0_NAN);
}
