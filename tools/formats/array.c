/* Facts about element types, and descriptions of values for messages. */
#include "formats/array.h"

#include <inttypes.h>

static const struct {
    char kind;
    bool is_numpy;
} elements[] = {
    [ONNXRUN_FLOAT16] = {'f', true},
    [ONNXRUN_FLOAT32] = {'f', true},
    [ONNXRUN_FLOAT64] = {'f', true},
    [ONNXRUN_INT8] = {'i', true},
    [ONNXRUN_INT16] = {'i', true},
    [ONNXRUN_INT32] = {'i', true},
    [ONNXRUN_INT64] = {'i', true},
    [ONNXRUN_UINT8] = {'u', true},
    [ONNXRUN_UINT16] = {'u', true},
    [ONNXRUN_UINT32] = {'u', true},
    [ONNXRUN_UINT64] = {'u', true},
    [ONNXRUN_BOOL] = {'b', true},
    [ONNXRUN_COMPLEX64] = {'c', true},
    [ONNXRUN_COMPLEX128] = {'c', true},
    [ONNXRUN_STRING] = {'U', true},
    [ONNXRUN_BFLOAT16] = {'f'},
    [ONNXRUN_FLOAT8_E4M3FN] = {'f'},
    [ONNXRUN_FLOAT8_E4M3FNUZ] = {'f'},
    [ONNXRUN_FLOAT8_E5M2] = {'f'},
    [ONNXRUN_FLOAT8_E5M2FNUZ] = {'f'},
    [ONNXRUN_FLOAT8_E8M0] = {'f'},
    [ONNXRUN_FLOAT6_E2M3] = {'f'},
    [ONNXRUN_FLOAT6_E3M2] = {'f'},
    [ONNXRUN_FLOAT4_E2M1] = {'f'},
    [ONNXRUN_INT4] = {'i'},
    [ONNXRUN_UINT4] = {'u'},
    [ONNXRUN_INT2] = {'i'},
    [ONNXRUN_UINT2] = {'u'},
};

char element_kind(onnxrun_type type) {
    return (size_t)type < sizeof elements / sizeof *elements ? elements[type].kind : '\0';
}

bool element_is_numpy(onnxrun_type type) { return element_kind(type) && elements[type].is_numpy; }

size_t element_count(const onnxrun_value *value) {
    size_t count = value->kind != ONNXRUN_NONE;
    for (int axis = 0; count && axis < value->rank; axis++) {
        count *= (size_t)value->shape[axis];
    }
    return count;
}

const char *describe_shape(Scope *scope, int rank, const int64_t *shape, const char *const *names) {
    const char *text = "";
    for (int axis = 0; axis < rank; axis++) {
        const char *name = names && names[axis] ? names[axis] : "?";
        const char *size = shape[axis] < 0 ? name : scope_format(scope, "%" PRId64, shape[axis]);
        text = scope_format(scope, "%s%s%s", text, axis ? ", " : "", size);
    }
    return scope_format(scope, "[%s]", text);
}

const char *describe_value(Scope *scope, const onnxrun_value *value) {
    switch (value->kind) {
    case ONNXRUN_TENSOR:
        return scope_format(scope, "%s %s", onnxrun_type_name(value->type),
                            describe_shape(scope, value->rank, value->shape, NULL));
    case ONNXRUN_SEQUENCE:
        return scope_format(scope, "sequence of %zu", element_count(value));
    case ONNXRUN_MAP:
        return "map";
    default:
        return "none";
    }
}

const char *describe_port(Scope *scope, const onnxrun_port *port) {
    const char *container = port->kind == ONNXRUN_SEQUENCE ? "sequence of " : "";
    const char *shape = port->rank < 0
                            ? "of any shape"
                            : describe_shape(scope, port->rank, port->shape, port->dimension_names);
    return scope_format(scope, "%s%s%s %s", port->optional ? "optional " : "",
                        port->kind == ONNXRUN_MAP ? "map to " : container,
                        port->type ? onnxrun_type_name(port->type) : "values", shape);
}

void array_assume_type(Array *array, onnxrun_type type) {
    if (array->opaque && !element_is_numpy(type) &&
        onnxrun_type_size(type) == onnxrun_type_size(array->value.type)) {
        array->value.type = type;
        array->opaque = false;
    }
}
