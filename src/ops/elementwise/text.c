/* Writes and reads numbers as text, in the same way whatever locale the host has set. */
#include "ops/elementwise/text.h"

#include <errno.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engines/copy/convert.h"
#include "engines/copy/copy.h"

enum { NUMBER_TEXT_BYTES = 32 };

typedef union Number {
    double real;
    int64_t whole;
    uint64_t natural;
} Number;

static DataType widest_like(DataType type) {
    if (type_in(type_compute(type), TYPES_FLOAT)) {
        return ONNXRUN_FLOAT64;
    }
    return type == ONNXRUN_UINT64 ? type : ONNXRUN_INT64;
}

/* snprintf takes several times as long. */
static size_t write_whole(char *text, Number number, bool negative) {
    uint64_t magnitude = negative ? -number.natural : number.natural;
    char *end = text + negative + 1;
    for (uint64_t rest = magnitude / 10; rest > 0; rest /= 10) {
        end++;
    }
    size_t length = end - text;
    *text = '-';
    for (; end > text + negative; magnitude /= 10) {
        *--end = (char)('0' + magnitude % 10);
    }
    return length;
}

/* A number in decimal: digits * 10^exponent. */
typedef struct Decimal {
    uint64_t digits;
    int exponent;
} Decimal;

typedef enum Verdict { READS_BACK, TOO_FEW_DIGITS, OUT_OF_REACH } Verdict;

/* Rounds a positive number with that many bits of mantissa to a multiple of 10^exponent. With
 * p = -exponent, it is m 2^e 10^p = m 5^p / 2^shift such multiples, which 128 bits hold exactly
 * for all but huge and tiny numbers. Its neighbours lie 5^p / 2^shift from it. */
static Verdict round_exactly(double number, int bits, Decimal *decimal) {
    enum { LARGEST_POWER = 30, LARGEST_SHIFT = 120 };
    int binary_exponent = 0;
    const uint64_t mantissa = (int64_t)(frexp(number, &binary_exponent) * (double)(1LL << bits));
    const int shift = bits - binary_exponent + decimal->exponent;
    if (decimal->exponent > 0 || decimal->exponent < -LARGEST_POWER || shift < 0 ||
        shift > LARGEST_SHIFT) {
        return OUT_OF_REACH;
    }
    __uint128_t gap = 1;
    for (int power = decimal->exponent; power < 0; power++) {
        gap *= 5;
    }
    const __uint128_t unit = (__uint128_t)1 << shift;
    const __uint128_t below = mantissa * gap & (unit - 1);
    decimal->digits = (uint64_t)(mantissa * gap >> shift);
    const bool rounds_up = 2 * below + (decimal->digits & 1) > unit;
    decimal->digits += rounds_up;
    /* Below a power of two, the neighbour is twice as near. The gap is odd, so there is no tie. */
    const bool is_nearer = !rounds_up && mantissa == 1ULL << (bits - 1);
    return (rounds_up ? unit - below : below) << (1 + is_nearer) < gap ? READS_BACK
                                                                       : TOO_FEW_DIGITS;
}

/* As printf's %.*g would. */
static size_t write_decimal(char *text, Decimal decimal, int precision) {
    for (; decimal.digits % 10 == 0; decimal.digits /= 10) {
        decimal.exponent++;
    }
    char digits[NUMBER_TEXT_BYTES];
    const int count = (int)write_whole(digits, (Number){.natural = decimal.digits}, false);
    const int leading = count - 1 + decimal.exponent;
    const bool is_scientific = leading < -4 || leading >= precision;
    const int point = is_scientific ? 1 : leading + 1; /* the digits before it */
    char *end = text;
    for (int place = (int)minimum(point - 1, 0); place < maximum(count, point); place++) {
        *end = '.';
        end += place == point;
        *end++ = (char)(place >= 0 && place < count ? digits[place] : '0');
    }
    if (is_scientific) {
        end[0] = 'e';
        end[1] = leading < 0 ? '-' : '+';
        end[2] = '0';
        end += abs(leading) < 10 ? 3 : 2;
        end += write_whole(end, (Number){.natural = abs(leading)}, false);
    }
    return end - text;
}

/* With the fewest digits that read back as the same number. */
static size_t write_real(char *text, double number, bool is_double) {
    if (!isfinite(number)) {
        return snprintf(text, NUMBER_TEXT_BYTES, "%s",
                        isnan(number) ? "NaN"
                        : number > 0  ? "INF"
                                      : "-INF");
    }
    /* Close to a power of ten, the logarithm's rounding may hide which digit leads. */
    const double logarithm = log10(fabs(number));
    const bool is_clear = fabs(logarithm - rint(logarithm)) > 1e-13;
    for (int digits = is_double ? DBL_DIG : FLT_DIG;; digits++) {
        Decimal decimal = {0, is_clear ? (int)floor(logarithm) + 1 - digits : 1};
        Verdict verdict =
            round_exactly(fabs(number), is_double ? DBL_MANT_DIG : FLT_MANT_DIG, &decimal);
        if (verdict == READS_BACK) {
            *text = '-';
            return (number < 0) + write_decimal(text + (number < 0), decimal, digits);
        }
        if (verdict == OUT_OF_REACH) {
            size_t length = snprintf(text, NUMBER_TEXT_BYTES, "%.*g", digits, number);
            if (digits >= DBL_DECIMAL_DIG ||
                number == (is_double ? strtod(text, NULL) : strtof(text, NULL))) {
                return length;
            }
        }
    }
}

static Status write_numbers(const Call *call) {
    const Tensor *input = call->inputs[0];
    DataType wide = widest_like(input->type);
    const Number *numbers = call_read_as(call, input, wide);
    if (!numbers) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int64_t count = tensor_count(input);
    char *text = region_allocate(call->runtime->strings, count, NUMBER_TEXT_BYTES);
    if (!text) {
        return error_out_of_memory(call->runtime->error);
    }
    String *strings = call->outputs[0]->data;
    for (int64_t index = 0; index < count; index++, text += NUMBER_TEXT_BYTES) {
        Number number = numbers[index];
        if (wide == ONNXRUN_FLOAT64) {
            strings[index] =
                (String){text, write_real(text, number.real, input->type == ONNXRUN_FLOAT64)};
        } else {
            strings[index] = (String){
                text, write_whole(text, number, wide == ONNXRUN_INT64 && number.whole < 0)};
        }
    }
    return ONNXRUN_OK;
}

static bool read_whole_text(const char *text, size_t length, const char *end) {
    return end != text && (end == text + length || end + strspn(end, " \t\r\n") == text + length);
}

/* Returns the type that `number` is in, or ONNXRUN_UNDEFINED. Integers do not pass through a float,
 * and float32 not through float64, which would round twice. */
static DataType read_number(const char *text, size_t length, DataType wanted, Number *number) {
    char *end = NULL;
    if (widest_like(wanted) != ONNXRUN_FLOAT64) {
        errno = 0;
        if (wanted == ONNXRUN_UINT64) {
            number->natural = strtoull(text, &end, 10);
        } else {
            number->whole = strtoll(text, &end, 10);
        }
        if (errno == 0 && read_whole_text(text, length, end)) {
            return widest_like(wanted);
        }
    }
    number->real = wanted == ONNXRUN_FLOAT32 ? strtof(text, &end) : strtod(text, &end);
    return read_whole_text(text, length, end) ? ONNXRUN_FLOAT64 : ONNXRUN_UNDEFINED;
}

enum { NUMBERS_TOGETHER = 64 };

static Status read_numbers(const Call *call, int options) {
    const Tensor *output = call->outputs[0];
    const String *strings = call->inputs[0]->data;
    int64_t longest = 0;
    for (int64_t index = 0; index < tensor_count(output); index++) {
        longest = maximum(longest, (int64_t)strings[index].length);
    }
    char *text = call_temporary(call, longest + 1, 1);
    if (!text) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    const Kernels *kernels = call->runtime->kernels;
    /* Numbers of one type are converted together. The elements before `done` have been. */
    Number numbers[NUMBERS_TOGETHER];
    DataType held = ONNXRUN_FLOAT64;
    const int64_t count = tensor_count(output);
    for (int64_t index = 0, done = 0; index <= count; index++) {
        Number number = {0};
        DataType type = ONNXRUN_UNDEFINED;
        if (index < count) {
            size_t length = strings[index].length;
            memcpy(text, length ? strings[index].bytes : "", length);
            text[length] = 0;
            type = read_number(text, length, output->type, &number);
            if (type == ONNXRUN_UNDEFINED) {
                return call_fail(call, "element %" PRId64 ", '%.100s', is not a number", index,
                                 text);
            }
        }
        if (index > done && (type != held || index - done == NUMBERS_TOGETHER)) {
            const Conversion narrowing = conversion_plan(kernels, output->type, held, options);
            conversion_run(&narrowing, tensor_at(output, done), numbers, index - done);
            done = index;
        }
        numbers[index - done] = number;
        held = type;
    }
    return ONNXRUN_OK;
}

Status cast_text(const Call *call, int options) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) {
        return error_out_of_memory(call->runtime->error);
    }
    locale_t previous = uselocale(plain);
    bool reads = call->inputs[0]->type == ONNXRUN_STRING;
    Status status = reads ? read_numbers(call, options) : write_numbers(call);
    uselocale(previous);
    freelocale(plain);
    return status;
}
