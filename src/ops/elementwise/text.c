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

/* With the fewest digits that read back as the same number. */
static void write_real(char *text, double number, bool is_double) {
    if (!isfinite(number)) {
        snprintf(text, NUMBER_TEXT_BYTES, "%s",
                 isnan(number) ? "NaN"
                 : number > 0  ? "INF"
                               : "-INF");
        return;
    }
    /* For a float32, arithmetic in float64 settles nearly every try without any text. */
    float size = is_double ? NAN : fabsf((float)number);
    double gap_above = nextafterf(size, INFINITY) - size;
    double gap_below = size - nextafterf(size, 0);
    double unit = pow(10, floor(log10((double)size)) + 1 - FLT_DIG);
    for (int digits = is_double ? DBL_DIG : FLT_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        double error = fabs(size - unit * rint(size / unit));
        unit /= 10;
        if (error > 0.501 * gap_above) {
            continue;
        }
        snprintf(text, NUMBER_TEXT_BYTES, "%.*g", digits, number);
        if (error < 0.499 * gap_below ||
            number == (is_double ? strtod(text, NULL) : strtof(text, NULL))) {
            return;
        }
    }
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
            write_real(text, number.real, input->type == ONNXRUN_FLOAT64);
            strings[index] = (String){text, strlen(text)};
        } else {
            strings[index] = (String){
                text, write_whole(text, number, wide == ONNXRUN_INT64 && number.whole < 0)};
        }
    }
    return ONNXRUN_OK;
}

static bool read_whole_text(const char *text, size_t length, const char *end) {
    return end != text && end + strspn(end, " \t\r\n") == text + length;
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
    for (int64_t index = 0; index < tensor_count(output); index++) {
        size_t length = strings[index].length;
        memcpy(text, length ? strings[index].bytes : "", length);
        text[length] = 0;
        Number number;
        DataType type = read_number(text, length, output->type, &number);
        if (type == ONNXRUN_UNDEFINED) {
            return call_fail(call, "element %" PRId64 ", '%.100s', is not a number", index, text);
        }
        Conversion narrowing = conversion_plan(call->runtime->kernels, output->type, type, options);
        conversion_run(&narrowing, tensor_at(output, index), &number, 1);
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
