/* One struct serves as the type of a tensor, a sequence, a map and an optional, so the casts
 * between their handles give the same object. */
#include "types.h"

#include "value.h"

struct OrtTensorTypeAndShapeInfo {
    unsigned kind;
    unsigned element; /* of a tensor, or of a map's keys */
    bool has_shape;
    size_t rank;
    int64_t *shape;
    char **names;                        /* NULL where a dimension has none */
    OrtTensorTypeAndShapeInfo *contents; /* a sequence's items, a map's values, an optional's */
};

typedef OrtTensorTypeAndShapeInfo Type;

unsigned element_to_ort(onnxrun_type type) {
    bool is_unknown = type == ONNXRUN_FLOAT8_E8M0 || type > ONNXRUN_INT2;
    return is_unknown ? ONNXRUN_UNDEFINED : type - (type >= ONNXRUN_UINT2);
}

onnxrun_type element_from_ort(unsigned type) {
    return type > ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2
               ? ONNXRUN_UNDEFINED
               : type + (type >= ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2);
}

static void clear_shape(Type *type) {
    for (size_t axis = 0; axis < type->rank; axis++) {
        free(type->names[axis]);
    }
    free(type->names);
    free(type->shape);
    type->rank = 0;
    type->names = NULL;
    type->shape = NULL;
}

static void release(Type *type) {
    if (type) {
        clear_shape(type);
        release(type->contents);
        free(type);
    }
}

static OrtStatus *set_shape(Type *type, const int64_t *shape, size_t rank) {
    clear_shape(type);
    TRY(check_allocated(type->shape = calloc(rank + 1, sizeof *type->shape)));
    TRY(check_allocated(type->names = calloc(rank + 1, sizeof *type->names)));
    for (size_t axis = 0; axis < rank; axis++) {
        type->shape[axis] = shape[axis];
    }
    type->rank = rank;
    type->has_shape = true;
    return NULL;
}

static OrtStatus *set_names(Type *type, const char **names, size_t count) {
    if (count > type->rank) {
        return fail(ORT_INVALID_ARGUMENT, "%zu names do not fit rank %zu", count, type->rank);
    }
    for (size_t axis = 0; names && axis < count; axis++) {
        free(type->names[axis]);
        type->names[axis] = names[axis] ? strdup(names[axis]) : NULL;
        TRY(names[axis] ? check_allocated(type->names[axis]) : NULL);
    }
    return NULL;
}

/* These three leave what they have made in `link`, even when they fail. */
static OrtStatus *open_type(Type **link, unsigned kind, unsigned element) {
    TRY(check_allocated(*link = calloc(1, sizeof **link)));
    **link = (Type){kind, element};
    return NULL;
}

static OrtStatus *build_from_port(Type **link, const onnxrun_port *port) {
    if (port->optional) {
        TRY(open_type(link, ONNX_TYPE_OPTIONAL, 0));
        link = &(*link)->contents;
    }
    if (port->kind != ONNXRUN_TENSOR) {
        TRY(open_type(link, kind_to_ort(port->kind), element_to_ort(port->key_type)));
        onnxrun_port undeclared = {.type = port->type, .rank = -1};
        return build_from_port(&(*link)->contents, port->contents ? port->contents : &undeclared);
    }
    TRY(open_type(link, ONNX_TYPE_TENSOR, element_to_ort(port->type)));
    if (port->rank < 0) {
        return NULL;
    }
    TRY(set_shape(*link, port->shape, port->rank));
    return set_names(*link, (const char **)port->dimension_names, port->rank);
}

static OrtStatus *build_copy(Type **link, const Type *type) {
    TRY(open_type(link, type->kind, type->element));
    TRY(type->has_shape ? set_shape(*link, type->shape, type->rank) : NULL);
    TRY(set_names(*link, (const char **)type->names, type->rank));
    return type->contents ? build_copy(&(*link)->contents, type->contents) : NULL;
}

/* Only a tensor on its own has a shape: those in a sequence may differ. */
static OrtStatus *build_from_value(Type **link, const onnxrun_value *value) {
    const onnxrun_value *items = value->data;
    if (value->kind == ONNXRUN_TENSOR) {
        return open_type(link, ONNX_TYPE_TENSOR, element_to_ort(value->type));
    }
    bool is_map = value->kind == ONNXRUN_MAP;
    TRY(open_type(link, kind_to_ort(value->kind), is_map ? element_to_ort(items[0].type) : 0));
    onnxrun_value no_item = {value->type};
    return build_from_value(&(*link)->contents, value->shape[0] ? &items[is_map] : &no_item);
}

static OrtStatus *hand_over(OrtStatus *status, Type *type, OrtTypeInfo **result) {
    if (status) {
        release(type);
    }
    *result = status ? NULL : (void *)type;
    return status;
}

OrtStatus *type_of_port(const onnxrun_port *port, OrtTypeInfo **result) {
    Type *type = NULL;
    OrtStatus *status = build_from_port(&type, port);
    return hand_over(status, type, result);
}

static OrtStatus *type_of_value(const OrtValue *value, OrtTypeInfo **result) {
    const onnxrun_value *view = &value->view;
    Type *type = NULL;
    OrtStatus *status = view->kind == ONNXRUN_NONE ? NULL : build_from_value(&type, view);
    if (!status && view->kind == ONNXRUN_TENSOR) {
        status = set_shape(type, view->shape, view->rank);
    }
    return hand_over(status, type, result);
}

static OrtStatus *type_of_tensor(const OrtValue *value, Type **result) {
    OrtTypeInfo *type = NULL;
    TRY(check_tensor(value));
    TRY(type_of_value(value, &type));
    *result = (void *)type;
    return NULL;
}

static OrtStatus *copy_contents(const void *handle, OrtTypeInfo **result) {
    Type *type = NULL;
    OrtStatus *status = build_copy(&type, ((const Type *)handle)->contents);
    return hand_over(status, type, result);
}

static OrtStatus *get_items(const OrtSequenceTypeInfo *type, OrtTypeInfo **result) {
    return copy_contents(type, result);
}

static OrtStatus *get_values(const OrtMapTypeInfo *type, OrtTypeInfo **result) {
    return copy_contents(type, result);
}

static OrtStatus *get_contained(const OrtOptionalTypeInfo *type, OrtTypeInfo **result) {
    return copy_contents(type, result);
}

static OrtStatus *get_kind(const OrtTypeInfo *type, unsigned *kind) {
    *kind = type ? ((const Type *)type)->kind : ONNX_TYPE_UNKNOWN;
    return NULL;
}

/* A cast to another kind than the type's gives NULL. */
static const void *cast(const OrtTypeInfo *type, unsigned kind) {
    return type && ((const Type *)type)->kind == kind ? type : NULL;
}

static OrtStatus *as_tensor(const OrtTypeInfo *type, const Type **result) {
    *result = cast(type, ONNX_TYPE_TENSOR);
    return NULL;
}

static OrtStatus *as_sequence(const OrtTypeInfo *type, const OrtSequenceTypeInfo **result) {
    *result = cast(type, ONNX_TYPE_SEQUENCE);
    return NULL;
}

static OrtStatus *as_map(const OrtTypeInfo *type, const OrtMapTypeInfo **result) {
    *result = cast(type, ONNX_TYPE_MAP);
    return NULL;
}

static OrtStatus *as_optional(const OrtTypeInfo *type, const OrtOptionalTypeInfo **result) {
    *result = cast(type, ONNX_TYPE_OPTIONAL);
    return NULL;
}

static void release_any(OrtTypeInfo *type) { release((void *)type); }
static void release_sequence(OrtSequenceTypeInfo *type) { release((void *)type); }
static void release_map(OrtMapTypeInfo *type) { release((void *)type); }

/* onnxrun keeps no denotations of types. */
static OrtStatus *get_denotation(const OrtTypeInfo *type, const char **text, size_t *length) {
    (void)type;
    *text = "";
    *length = 0;
    return NULL;
}

static OrtStatus *create(Type **type) { return open_type(type, ONNX_TYPE_TENSOR, 0); }

static OrtStatus *set_element(Type *type, unsigned element) {
    type->element = element;
    return NULL;
}

static OrtStatus *get_element(const Type *type, unsigned *element) {
    *element = type->element;
    return NULL;
}

static OrtStatus *get_key(const OrtMapTypeInfo *type, unsigned *element) {
    return get_element((const void *)type, element);
}

static bool has_shape(const Type *type) { return type->has_shape; }

static OrtStatus *get_rank(const Type *type, size_t *rank) {
    *rank = type->rank;
    return NULL;
}

static OrtStatus *get_shape(const Type *type, int64_t *shape, size_t room) {
    for (size_t axis = 0; axis < type->rank && axis < room; axis++) {
        shape[axis] = type->shape[axis];
    }
    return NULL;
}

static OrtStatus *get_names(const Type *type, const char **names, size_t room) {
    for (size_t axis = 0; axis < type->rank && axis < room; axis++) {
        names[axis] = type->names[axis] ? type->names[axis] : "";
    }
    return NULL;
}

/* With a dynamic dimension the count is -1, which programs read back as a signed number. */
static OrtStatus *get_count(const Type *type, size_t *count) {
    *count = 1;
    for (size_t axis = 0; axis < type->rank; axis++) {
        if (type->shape[axis] < 0) {
            *count = SIZE_MAX;
            return NULL;
        }
        if (__builtin_mul_overflow(*count, type->shape[axis], count)) {
            return fail(ORT_INVALID_ARGUMENT, "the number of elements overflows");
        }
    }
    return NULL;
}

const Row type_rows[] = {
    ROW(GetTypeInfo, type_of_value),
    ROW(GetTensorTypeAndShape, type_of_tensor),
    ROW(GetSequenceElementType, get_items),
    ROW(GetMapKeyType, get_key),
    ROW(GetMapValueType, get_values),
    ROW(GetOptionalContainedTypeInfo, get_contained),
    ROW(GetOnnxTypeFromTypeInfo, get_kind),
    ROW(GetDenotationFromTypeInfo, get_denotation),
    ROW(CastTypeInfoToTensorInfo, as_tensor),
    ROW(CastTypeInfoToSequenceTypeInfo, as_sequence),
    ROW(CastTypeInfoToMapTypeInfo, as_map),
    ROW(CastTypeInfoToOptionalTypeInfo, as_optional),
    ROW(ReleaseTypeInfo, release_any),
    ROW(ReleaseTensorTypeAndShapeInfo, release),
    ROW(ReleaseSequenceTypeInfo, release_sequence),
    ROW(ReleaseMapTypeInfo, release_map),
    ROW(CreateTensorTypeAndShapeInfo, create),
    ROW(SetTensorElementType, set_element),
    ROW(SetDimensions, set_shape),
    ROW(SetSymbolicDimensions, set_names),
    ROW(GetTensorElementType, get_element),
    ROW(TensorTypeAndShape_HasShape, has_shape),
    ROW(GetDimensionsCount, get_rank),
    ROW(GetDimensions, get_shape),
    ROW(GetSymbolicDimensions, get_names),
    ROW(GetTensorShapeElementCount, get_count),
    {0},
};
