/* Formats numbers and tensors. */
#include "command/print.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "formats/text.h"

/* NumPy's defaults, but for a wider line. */
enum { MOST_IN_FULL = 1000, EDGE_ITEMS = 3, LINE_WIDTH = 100 };

void print_notice(Scope *scope, const char *format, ...) {
    char text[sizeof scope->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "onnxrun: %s\n", printable(scope, text));
}

bool print_json(Scope *scope, json_t *json) {
    REQUIRE(scope_adopt_json(scope, json) || scope_fail(scope, "out of memory"));
    json_dumpf(json, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(10));
    putchar('\n');
    return true;
}

static const char *float_text(Scope *scope, const void *element, onnxrun_type type) {
    double number = 0;
    onnxrun_convert(&number, ONNXRUN_FLOAT64, element, type, 1, NULL);
    if (isnan(number)) {
        return "nan";
    }
    /* Whole numbers, and the few values of the one-byte types, are clearest in full. */
    bool is_exact = onnxrun_type_size(type) == 1 || (number == rint(number) && fabs(number) < 1e8);
    for (int digits = 1; !is_exact && digits <= DBL_DIG + 1; digits++) {
        char text[32];
        snprintf(text, sizeof text, "%.*g", digits, number);
        double shorter = strtod(text, NULL);
        uint64_t rounded = 0;
        onnxrun_convert(&rounded, type, &shorter, ONNXRUN_FLOAT64, 1, NULL);
        if (memcmp(&rounded, element, onnxrun_type_size(type)) == 0) {
            return scope_format(scope, "%s", text);
        }
    }
    return scope_format(scope, "%.*g", is_exact ? FLT_DECIMAL_DIG : DBL_DECIMAL_DIG, number);
}

const char *element_text(Scope *scope, const onnxrun_value *tensor, size_t offset) {
    size_t size = onnxrun_type_size(tensor->type);
    const char *element = (const char *)tensor->data + offset * size;
    int64_t integer = 0;
    switch (element_kind(tensor->type)) {
    case 'f':
        return float_text(scope, element, tensor->type);
    case 'c': {
        onnxrun_type part = tensor->type == ONNXRUN_COMPLEX64 ? ONNXRUN_FLOAT32 : ONNXRUN_FLOAT64;
        const char *imaginary = float_text(scope, element + size / 2, part);
        return scope_format(scope, "%s%s%sj", float_text(scope, element, part),
                            imaginary[0] == '-' ? "" : "+", imaginary);
    }
    case 'U':
        return scope_format(scope, "\"%s\"",
                            text_escape(scope, *(const onnxrun_string *)element, MEDIUM_QUOTED));
    case 'b':
        return *element ? "True" : "False";
    default:
        onnxrun_convert(&integer, ONNXRUN_INT64, element, tensor->type, 1, NULL);
        return tensor->type == ONNXRUN_UINT64 ? scope_format(scope, "%" PRIu64, (uint64_t)integer)
                                              : scope_format(scope, "%" PRId64, integer);
    }
}

const char *position_text(Scope *scope, const onnxrun_value *tensor, size_t offset) {
    int64_t *position = scope_allocate(scope, tensor->rank, sizeof *position);
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        position[axis] = (int64_t)offset % tensor->shape[axis];
        offset /= tensor->shape[axis];
    }
    return describe_shape(scope, tensor->rank, position, NULL);
}

const char *item_name(Scope *scope, const onnxrun_value *container, size_t index) {
    if (container->kind == ONNXRUN_MAP) {
        return index == 0 ? "keys" : "values";
    }
    return scope_format(scope, "%zu", index);
}

const char *bytes_text(Scope *scope, double bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB"};
    int unit = 0;
    for (; unit < 3 && bytes >= 1024; unit++) {
        bytes /= 1024;
    }
    return scope_format(scope, "%.*f %s", unit > 0, bytes, units[unit]);
}

/* A tensor is walked twice: first without `is_printing`, to find the width of its columns. */
typedef struct Printer {
    const onnxrun_value *tensor;
    bool is_elided, is_printing;
    int width, column;
} Printer;

static void put(Printer *printer, int width, const char *text) {
    if (printer->is_printing) {
        printer->column += printf("%*s", width, text);
    }
}

static void separate(Printer *printer, int axis) {
    int inner_axes = printer->tensor->rank - 1 - axis;
    if (inner_axes == 0 && printer->column + printer->width + axis + 2 <= LINE_WIDTH) {
        put(printer, 0, " ");
        return;
    }
    put(printer, 0, inner_axes > 1 ? "\n\n" : "\n");
    printer->column = 0;
    put(printer, axis + 1, "");
}

static void walk(Printer *printer, int axis, size_t offset) {
    if (axis == printer->tensor->rank) {
        Scope scope = {0};
        const char *text = element_text(&scope, printer->tensor, offset);
        if (printer->tensor->type != ONNXRUN_STRING && (int)strlen(text) > printer->width) {
            printer->width = (int)strlen(text);
        }
        put(printer, printer->width, text);
        scope_end(&scope);
        return;
    }
    int64_t size = printer->tensor->shape[axis];
    put(printer, 0, "[");
    for (int64_t index = 0; index < size; index++) {
        if (printer->is_elided && index == EDGE_ITEMS && size > 2 * EDGE_ITEMS) {
            separate(printer, axis);
            put(printer, 0, "...");
            index = size - EDGE_ITEMS;
        }
        if (index > 0) {
            separate(printer, axis);
        }
        walk(printer, axis + 1, offset * size + index);
    }
    put(printer, 0, "]");
}

void print_value(Scope *scope, const char *name, const onnxrun_value *value) {
    size_t count = element_count(value);
    printf("%s: %s\n", printable(scope, name), describe_value(scope, value));
    if (value->kind == ONNXRUN_TENSOR) {
        Printer printer = {value, .is_elided = count > MOST_IN_FULL};
        if (count > 0) {
            walk(&printer, 0, 0);
            printer.is_printing = true;
            walk(&printer, 0, 0);
        }
        puts(count > 0 ? "" : "[]");
        return;
    }
    for (size_t index = 0; index < count; index++) {
        if (count > MOST_IN_FULL && index == EDGE_ITEMS) {
            puts("...");
            index = count - EDGE_ITEMS;
        }
        print_value(scope, scope_format(scope, "%s.%s", name, item_name(scope, value, index)),
                    (const onnxrun_value *)value->data + index);
    }
}
