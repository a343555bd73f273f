/* Sequences and maps. In both interfaces a map is two tensors, of its keys and of its values. */
#include "value.h"

static OrtStatus *check_container(const OrtValue *value) {
    return value && (value->view.kind == ONNXRUN_SEQUENCE || value->view.kind == ONNXRUN_MAP)
               ? NULL
               : fail(ORT_INVALID_ARGUMENT, "the value is neither a sequence nor a map");
}

static OrtStatus *get_count(const OrtValue *value, size_t *count) {
    TRY(check_container(value));
    *count = value->count;
    return NULL;
}

static OrtStatus *get_item(const OrtValue *value, int index, OrtAllocator *allocator,
                           OrtValue **item) {
    TRY(check_container(value));
    if (index < 0 || (size_t)index >= value->count) {
        return fail(ORT_INVALID_ARGUMENT, "index %d is out of range: there are %zu items", index,
                    value->count);
    }
    return value_copy(&value->items[index]->view, allocator, item);
}

static OrtStatus *check_sequence(const OrtValue *const *items, size_t count) {
    for (size_t index = 0; index < count; index++) {
        if (!items[index] || items[index]->view.kind != items[0]->view.kind ||
            items[index]->view.type != items[0]->view.type) {
            return fail(ORT_INVALID_ARGUMENT, "the items of a sequence must have one type");
        }
    }
    return count ? NULL : fail(ORT_INVALID_ARGUMENT, "a sequence needs an item to give it a type");
}

static OrtStatus *check_map(const OrtValue *const *items, size_t count) {
    if (count != 2) {
        return fail(ORT_INVALID_ARGUMENT, "a map is made of two tensors, not %zu", count);
    }
    TRY(check_tensor(items[0]));
    TRY(check_tensor(items[1]));
    return items[0]->count == items[1]->count
               ? NULL
               : fail(ORT_INVALID_ARGUMENT, "a map cannot have %zu keys and %zu values",
                      items[0]->count, items[1]->count);
}

/* The items are copied, so the program may free the memory that they borrow. */
static OrtStatus *copy_items(OrtValue *container, const OrtValue *const *items) {
    TRY(value_open_items(container));
    for (size_t index = 0; index < container->count; index++) {
        onnxrun_value view = items[index]->view;
        int64_t length = (int64_t)items[index]->count;
        if (container->view.kind == ONNXRUN_MAP) {
            view.rank = 1;
            view.shape = &length;
        }
        OrtValue *item = NULL;
        TRY(value_copy(&view, &default_allocator, &item));
        value_set_item(container, index, item);
    }
    return NULL;
}

static OrtStatus *create(const OrtValue *const *items, size_t count, unsigned kind,
                         OrtValue **result) {
    if (kind != ONNX_TYPE_SEQUENCE && kind != ONNX_TYPE_MAP) {
        return fail(ORT_INVALID_ARGUMENT, "only a sequence or a map can be made of other values");
    }
    TRY(kind == ONNX_TYPE_MAP ? check_map(items, count) : check_sequence(items, count));
    OrtValue *value = NULL;
    TRY(value_create(&(onnxrun_value){items[count - 1]->view.type, 1, &(int64_t){(int64_t)count},
                                      NULL, kind == ONNX_TYPE_MAP ? ONNXRUN_MAP : ONNXRUN_SEQUENCE},
                     &value));
    OrtStatus *status = copy_items(value, items);
    if (status) {
        value_release(value);
        return status;
    }
    *result = value;
    return NULL;
}

const Row container_rows[] = {
    ROW(CreateValue, create),
    ROW(GetValueCount, get_count),
    ROW(GetValue, get_item),
    {0},
};
