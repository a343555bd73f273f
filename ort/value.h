/* An OrtValue is an onnxrun_value with an owner for its memory. */
#pragma once

#include <stdatomic.h>

#include "table.h"

struct OrtValue {
    atomic_int references; /* the program's, and those of bindings and containers */
    onnxrun_value view;
    size_t count; /* of elements or items */
    /* A tensor's data has at most one of these owners. Each string is allocated on its own. */
    OrtAllocator *allocator;
    onnxrun_kept *kept;
    OrtValue **items; /* of a sequence or map, whose view's data is an array of their views */
    int64_t shape[];
};

/* value.c. A value that is still without data, of the kind, type and shape of `view`. */
OrtStatus *value_create(const onnxrun_value *view, OrtValue **result);
OrtValue *value_retain(const OrtValue *value);
void value_release(OrtValue *value);

/* Gives a new tensor its data: uninitialised numbers, or empty strings. */
OrtStatus *value_allocate(OrtValue *value, OrtAllocator *allocator);

/* A value that owns a copy of all that `view` points to. */
OrtStatus *value_copy(const onnxrun_value *view, OrtAllocator *allocator, OrtValue **result);

/* Copies into a tensor that has the same type and shape. */
OrtStatus *value_assign(OrtValue *value, const onnxrun_value *view);

/* Gives a new container the next of its items, and with it the caller's reference. */
OrtStatus *value_open_items(OrtValue *container);
void value_set_item(OrtValue *container, size_t index, OrtValue *item);

OrtStatus *check_tensor(const OrtValue *value);
unsigned kind_to_ort(onnxrun_kind kind);

static inline bool holds_numbers(const onnxrun_value *view) {
    return view->kind == ONNXRUN_TENSOR && view->type != ONNXRUN_STRING;
}

static inline size_t value_bytes(const OrtValue *value) {
    return value->count * onnxrun_type_size(value->view.type);
}

/* strings.c: with `bytes` NULL, the string is filled with zeros. */
OrtStatus *string_set(onnxrun_string *string, const char *bytes, size_t length);
