/* Fits the arrays in files to the inputs of a model. */
#include "command/inputs/inputs.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "command/inputs/bind.h"
#include "command/print.h"
#include "command/windows.h"

enum { BLOCK = 1024 };

/* With windows, the library checks each of them. */
static bool has_shape(const onnxrun_value *value, const onnxrun_port *port, bool in_windows) {
    for (int axis = 0; !in_windows && axis < port->rank && axis < value->rank; axis++) {
        REQUIRE(port->shape[axis] < 0 || port->shape[axis] == value->shape[axis]);
    }
    return port->rank < 0 || port->rank == value->rank;
}

static bool may_convert(onnxrun_type from, onnxrun_type to) {
    bool from_integer = element_kind(from) == 'i' || element_kind(from) == 'u';
    bool to_integer = element_kind(to) == 'i' || element_kind(to) == 'u';
    return element_kind(to) == 'f' ? from_integer || element_kind(from) == 'f'
                                   : from_integer && to_integer;
}

static void widen(double *numbers, const onnxrun_value *value, size_t start, size_t length) {
    const char *first = (const char *)value->data + start * onnxrun_type_size(value->type);
    onnxrun_convert(numbers, ONNXRUN_FLOAT64, first, value->type, length, NULL);
}

/* The first element that converting has changed, or the count. The way back finds lost digits, and
 * comparing as float64 finds a sign that has wrapped around. */
static size_t first_change(const onnxrun_value *from, const onnxrun_value *to) {
    size_t count = element_count(from);
    size_t from_size = onnxrun_type_size(from->type);
    for (size_t start = 0; start < count; start += BLOCK) {
        size_t length = count - start < BLOCK ? count - start : BLOCK;
        const char *original = (const char *)from->data + start * from_size;
        const char *converted = (const char *)to->data + start * onnxrun_type_size(to->type);
        uint64_t back[BLOCK];
        double before[BLOCK];
        double after[BLOCK];
        onnxrun_convert(back, from->type, converted, to->type, length, NULL);
        widen(before, from, start, length);
        widen(after, to, start, length);
        bool has_lost_digits = memcmp(back, original, length * from_size) != 0;
        for (size_t index = 0; index < length; index++) {
            size_t offset = index * from_size;
            if (before[index] != after[index] ||
                (has_lost_digits && memcmp((char *)back + offset, original + offset, from_size))) {
                return start + index;
            }
        }
    }
    return count;
}

/* The largest number of a type of floats that saturates; for the others, no finite number. */
static double saturation_of(onnxrun_type type) {
    double largest = type == ONNXRUN_FLOAT64 ? INFINITY : DBL_MAX;
    uint64_t stored = 0;
    onnxrun_convert(&stored, type, &largest, ONNXRUN_FLOAT64, 1, NULL);
    onnxrun_convert(&largest, ONNXRUN_FLOAT64, &stored, type, 1, NULL);
    return largest;
}

/* The first float that converting has done more to than round, or the count. */
static size_t first_overflow(const onnxrun_value *from, const onnxrun_value *to) {
    size_t count = element_count(from);
    double saturation = saturation_of(to->type);
    for (size_t start = 0; start < count; start += BLOCK) {
        size_t length = count - start < BLOCK ? count - start : BLOCK;
        double before[BLOCK];
        double after[BLOCK];
        widen(before, from, start, length);
        widen(after, to, start, length);
        for (size_t index = 0; index < length; index++) {
            if (fabs(before[index]) > saturation || !isnan(before[index]) != !isnan(after[index]) ||
                !isinf(before[index]) != !isinf(after[index])) {
                return start + index;
            }
        }
    }
    return count;
}

static bool convert(Scope *scope, const Binding *binding, onnxrun_value *input) {
    const onnxrun_value *from = &binding->array.value;
    const char *from_name = onnxrun_type_name(from->type);
    size_t count = element_count(from);
    input->type = binding->port->type;
    void *data = scope_reserve(scope, count, onnxrun_type_size(input->type));
    REQUIRE(data && onnxrun_convert(data, input->type, from->data, from->type, count,
                                    &scope->error) == ONNXRUN_OK);
    input->data = data;
    size_t change = (element_kind(from->type) == 'f' ? first_overflow : first_change)(from, input);
    if (change < count) {
        return scope_fail(scope, "input '%s' is %s, which cannot hold the %s value %s at %s",
                          binding->port->name, onnxrun_type_name(input->type), from_name,
                          element_text(scope, from, change), position_text(scope, from, change));
    }
    print_notice(scope, "%s: converting %s to %s for input '%s'", binding->path, from_name,
                 onnxrun_type_name(input->type), binding->port->name);
    return true;
}

static bool fit(Scope *scope, const Runner *runner, Binding *binding, onnxrun_value *input) {
    const onnxrun_port *port = binding->port;
    array_assume_type(&binding->array, port->type);
    *input = binding->array.value;
    if (input->kind != ONNXRUN_TENSOR) {
        return true;
    }
    bool has_type = !port->type || port->type == input->type;
    if (binding->array.opaque) {
        return scope_fail(scope, "input '%s' is %s, but the file holds untyped %zu-byte elements",
                          port->name, describe_port(scope, port), onnxrun_type_size(input->type));
    }
    if (port->kind != ONNXRUN_TENSOR ||
        !has_shape(input, port, runner->windows && runner->windows->rank) ||
        !(has_type || may_convert(input->type, port->type))) {
        return scope_fail(scope, "input '%s' is %s, but the file holds %s%s", port->name,
                          describe_port(scope, port), describe_value(scope, input),
                          runner->windows ? windows_advice(scope, input, port) : "");
    }
    return has_type || convert(scope, binding, input);
}

bool inputs_read(Scope *scope, const Words *arguments, Runner *runner) {
    Binding *items = scope_allocate(scope, runner->input_count, sizeof(Binding));
    for (size_t index = 0; index < runner->input_count; index++) {
        items[index].port = onnxrun_model_input(runner->model, index);
    }
    Bindings bindings = {"input", items, runner->input_count, runner->required_count};
    REQUIRE(bind_files(scope, arguments, &bindings));
    for (size_t index = 0; index < runner->input_count; index++) {
        if (items[index].path && !fit(scope, runner, &items[index], &runner->inputs[index])) {
            return scope_blame(scope, "%s", items[index].path);
        }
        runner->scan = runner->scan ? runner->scan : items[index].array.scan;
    }
    return true;
}

bool inputs_require_all(Scope *scope, Runner *runner) {
    for (size_t index = 0; index < runner->required_count; index++) {
        const onnxrun_port *port = onnxrun_model_input(runner->model, index);
        if (is_given(&runner->inputs[index])) {
            continue;
        }
        if (!port->optional) {
            return scope_fail(scope, "%s: input '%s' is missing: give a file that holds %s",
                              runner->path, port->name, describe_port(scope, port));
        }
        runner->inputs[index].kind = ONNXRUN_NONE;
    }
    return true;
}
