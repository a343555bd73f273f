/* Finds how many elements differ, and which one most. */
#include "command/compare.h"

#include <math.h>
#include <string.h>

#include "command/print.h"

enum { BLOCK = 512 };

typedef struct Differences {
    size_t count, worst;
    double worst_excess;
} Differences;

/* Numbers as float64, two for each complex element. */
static void load_block(const onnxrun_value *tensor, size_t start, size_t count, double *numbers) {
    onnxrun_type type = tensor->type;
    const char *elements = (const char *)tensor->data + start * onnxrun_type_size(type);
    if (element_kind(type) == 'c') {
        type = type == ONNXRUN_COMPLEX64 ? ONNXRUN_FLOAT32 : ONNXRUN_FLOAT64;
        count *= 2;
    }
    onnxrun_convert(numbers, ONNXRUN_FLOAT64, elements, type, count, NULL);
}

static double distance(double actual, double expected) {
    if (actual == expected || (isnan(actual) && isnan(expected))) {
        return 0;
    }
    return isfinite(actual) && isfinite(expected) ? fabs(actual - expected) : INFINITY;
}

/* The error as a multiple of the tolerance, or 0 if it is within it. */
static double excess_of(double error, double size, Tolerance tolerance) {
    if (error == 0 || isinf(error)) {
        return error;
    }
    double allowed = tolerance.absolute + tolerance.relative * size;
    return error <= allowed ? 0 : error / fmax(allowed, 1e-150);
}

static bool strings_equal(onnxrun_string a, onnxrun_string b) {
    return a.length == b.length && (a.length == 0 || memcmp(a.bytes, b.bytes, a.length) == 0);
}

static void note(Differences *differences, size_t offset, double excess) {
    differences->count += excess > 0;
    if (excess > differences->worst_excess) {
        differences->worst = offset;
        differences->worst_excess = excess;
    }
}

static void compare_block(const onnxrun_value *actual, const onnxrun_value *expected,
                          Tolerance tolerance, size_t start, size_t count,
                          Differences *differences) {
    double got[2 * BLOCK];
    double wanted[2 * BLOCK];
    load_block(actual, start, count, got);
    load_block(expected, start, count, wanted);
    char kind = element_kind(actual->type);
    bool is_wide = actual->type == ONNXRUN_INT64 || actual->type == ONNXRUN_UINT64;
    for (size_t index = 0; index < count; index++) {
        size_t offset = start + index;
        double excess = distance(got[index], wanted[index]);
        if (kind == 'f') {
            excess = excess_of(excess, fabs(wanted[index]), tolerance);
        } else if (kind == 'c') {
            const double *a = &got[2 * index];
            const double *b = &wanted[2 * index];
            excess = excess_of(hypot(distance(a[0], b[0]), distance(a[1], b[1])), hypot(b[0], b[1]),
                               tolerance);
        } else if (is_wide && excess == 0) { /* float64 may have rounded the difference away */
            excess = ((const int64_t *)actual->data)[offset] !=
                     ((const int64_t *)expected->data)[offset];
        }
        note(differences, offset, excess);
    }
}

static bool elements_match(Scope *scope, const onnxrun_value *actual, const onnxrun_value *expected,
                           Tolerance tolerance) {
    size_t count = element_count(actual);
    Differences differences = {0};
    if (actual->type == ONNXRUN_STRING) {
        const onnxrun_string *got = actual->data;
        const onnxrun_string *wanted = expected->data;
        for (size_t index = 0; index < count; index++) {
            note(&differences, index, !strings_equal(got[index], wanted[index]));
        }
    } else {
        for (size_t start = 0; start < count; start += BLOCK) {
            size_t length = count - start < BLOCK ? count - start : BLOCK;
            compare_block(actual, expected, tolerance, start, length, &differences);
        }
    }
    return differences.count == 0 ||
           scope_fail(scope, "%zu of %zu elements differ; the worst, at %s, is %s instead of %s",
                      differences.count, count, position_text(scope, actual, differences.worst),
                      element_text(scope, actual, differences.worst),
                      element_text(scope, expected, differences.worst));
}

static bool has_same_form(const onnxrun_value *a, const onnxrun_value *b) {
    if (a->kind != ONNXRUN_TENSOR || b->kind != ONNXRUN_TENSOR) {
        return a->kind == b->kind && element_count(a) == element_count(b);
    }
    return a->type == b->type && a->rank == b->rank &&
           (a->rank == 0 || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0);
}

bool values_match(Scope *scope, const onnxrun_value *actual, const onnxrun_value *expected,
                  Tolerance tolerance) {
    if (!has_same_form(actual, expected)) {
        return scope_fail(scope, "%s instead of %s", describe_value(scope, actual),
                          describe_value(scope, expected));
    }
    if (actual->kind == ONNXRUN_TENSOR) {
        return elements_match(scope, actual, expected, tolerance);
    }
    const onnxrun_value *got = actual->data;
    const onnxrun_value *wanted = expected->data;
    for (size_t index = 0; index < element_count(actual); index++) {
        if (!values_match(scope, &got[index], &wanted[index], tolerance)) {
            return scope_blame(scope, "item %s", item_name(scope, actual, index));
        }
    }
    return true;
}
