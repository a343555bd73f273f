/* The life of a value. */
#include "value.h"

#include <inttypes.h>

unsigned kind_to_ort(onnxrun_kind kind) {
    static const unsigned kinds[] = {ONNX_TYPE_TENSOR, ONNX_TYPE_SEQUENCE, ONNX_TYPE_MAP,
                                     ONNX_TYPE_UNKNOWN};
    return kinds[kind];
}

OrtStatus *check_tensor(const OrtValue *value) {
    return value && value->view.kind == ONNXRUN_TENSOR
               ? NULL
               : fail(ORT_INVALID_ARGUMENT, "the value is not a tensor");
}

static OrtStatus *check_element(onnxrun_type type) {
    if (onnxrun_type_size(type) == 0) {
        return fail(ORT_INVALID_ARGUMENT, "the tensor's element type is unknown");
    }
    /* ONNX Runtime packs these several to a byte, where onnxrun gives each its own. */
    return type < ONNXRUN_UINT4
               ? NULL
               : fail(ORT_NOT_IMPLEMENTED, "an input or output of %s is not implemented in onnxrun",
                      onnxrun_type_name(type));
}

static OrtStatus *count_elements(const onnxrun_value *view, size_t *count) {
    bool overflows = false;
    bool is_empty = false;
    *count = 1;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] < 0) {
            return fail(ORT_INVALID_ARGUMENT, "a tensor cannot have a dimension of %" PRId64,
                        view->shape[axis]);
        }
        overflows |= __builtin_mul_overflow(*count, view->shape[axis], count);
        is_empty |= view->shape[axis] == 0;
    }
    return !is_empty && (overflows || *count > PTRDIFF_MAX / sizeof(onnxrun_value))
               ? fail(ORT_INVALID_ARGUMENT, "the tensor is too large")
               : NULL;
}

OrtStatus *value_create(const onnxrun_value *view, OrtValue **result) {
    size_t count = 0;
    int rank = view->kind == ONNXRUN_NONE ? 0 : view->rank;
    TRY(view->kind == ONNXRUN_TENSOR ? check_element(view->type) : NULL);
    TRY(view->kind == ONNXRUN_NONE ? NULL : count_elements(view, &count));
    OrtValue *value = malloc(sizeof *value + rank * sizeof *value->shape);
    TRY(check_allocated(value));
    *value = (OrtValue){1, {view->type, rank, value->shape, NULL, view->kind}, count};
    for (int axis = 0; axis < rank; axis++) {
        value->shape[axis] = view->shape[axis];
    }
    *result = value;
    return NULL;
}

OrtValue *value_retain(const OrtValue *value) {
    OrtValue *shared = (OrtValue *)value;
    atomic_fetch_add(&shared->references, 1);
    return shared;
}

void value_release(OrtValue *value) {
    if (!value || atomic_fetch_sub(&value->references, 1) > 1) {
        return;
    }
    void *data = (void *)value->view.data;
    if (value->items) {
        for (size_t index = 0; index < value->count; index++) {
            value_release(value->items[index]);
        }
    } else if (data && value->view.type == ONNXRUN_STRING) {
        for (size_t index = 0; index < value->count; index++) {
            free((char *)((onnxrun_string *)data)[index].bytes);
        }
    }
    if (value->allocator && data) {
        value->allocator->Free(value->allocator, data);
    }
    onnxrun_kept_release(value->kept);
    free(value->items);
    free(value);
}

OrtStatus *value_allocate(OrtValue *value, OrtAllocator *allocator) {
    void *data = NULL;
    TRY(allocate_with(allocator, value_bytes(value), &data));
    if (data && value->view.type == ONNXRUN_STRING) {
        memset(data, 0, value_bytes(value));
    }
    value->view.data = data;
    value->allocator = allocator;
    return NULL;
}

OrtStatus *value_open_items(OrtValue *container) {
    TRY(check_allocated(container->items = calloc(container->count + 1, sizeof(OrtValue *))));
    container->allocator = &default_allocator; /* which calls free */
    return check_allocated(container->view.data =
                               calloc(container->count + 1, sizeof(onnxrun_value)));
}

void value_set_item(OrtValue *container, size_t index, OrtValue *item) {
    container->items[index] = item;
    ((onnxrun_value *)container->view.data)[index] = item->view;
}

OrtStatus *value_assign(OrtValue *value, const onnxrun_value *view) {
    void *data = (void *)value->view.data;
    if (data == view->data || value->count == 0) {
        return NULL;
    }
    if (view->type != ONNXRUN_STRING) {
        memmove(data, view->data, value_bytes(value));
        return NULL;
    }
    const onnxrun_string *strings = view->data;
    for (size_t index = 0; index < value->count; index++) {
        TRY(string_set((onnxrun_string *)data + index, strings[index].bytes,
                       strings[index].length));
    }
    return NULL;
}

static OrtStatus *copy_contents(OrtValue *value, const onnxrun_value *view,
                                OrtAllocator *allocator) {
    if (view->kind == ONNXRUN_TENSOR) {
        TRY(value_allocate(value, allocator));
        return value_assign(value, view);
    }
    TRY(value_open_items(value));
    for (size_t index = 0; index < value->count; index++) {
        OrtValue *item = NULL;
        TRY(value_copy((const onnxrun_value *)view->data + index, allocator, &item));
        value_set_item(value, index, item);
    }
    return NULL;
}

OrtStatus *value_copy(const onnxrun_value *view, OrtAllocator *allocator, OrtValue **result) {
    OrtValue *value = NULL;
    TRY(value_create(view, &value));
    OrtStatus *status = copy_contents(value, view, allocator);
    if (status) {
        value_release(value);
        return status;
    }
    *result = value;
    return NULL;
}
