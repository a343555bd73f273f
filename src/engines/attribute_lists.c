/* Reads list attributes. */
#include "engines/attribute_lists.h"

#include <string.h>

#include "engines/copy/copy.h"

static Tensor list_of(const Attribute *attribute) {
    static const DataType types[] = {
        [ATTRIBUTE_INT] = ONNXRUN_INT64,     [ATTRIBUTE_INTS] = ONNXRUN_INT64,
        [ATTRIBUTE_FLOAT] = ONNXRUN_FLOAT32, [ATTRIBUTE_FLOATS] = ONNXRUN_FLOAT32,
        [ATTRIBUTE_STRING] = ONNXRUN_STRING, [ATTRIBUTE_STRINGS] = ONNXRUN_STRING};
    if (attribute->kind == ATTRIBUTE_TENSOR) {
        const Tensor *tensor = &attribute->tensor->tensor;
        return tensor_of(tensor->type, 1, (int64_t[]){tensor_count(tensor)}, tensor->data);
    }
    return tensor_of(types[attribute->kind], 1, &attribute->count, (void *)attribute->ints);
}

Tensor attribute_list(const Node *node, const char *names) {
    while (*names) {
        size_t length = strcspn(names, " ");
        for (int index = 0; index < node->attribute_count; index++) {
            const Attribute *attribute = &node->attributes[index];
            if (strncmp(attribute->name, names, length) == 0 && !attribute->name[length] &&
                list_of(attribute).shape[0] > 0) {
                return list_of(attribute);
            }
        }
        names += length + (names[length] == ' ');
    }
    return tensor_of(ONNXRUN_FLOAT32, 1, (int64_t[]){0}, NULL);
}

Status packing_fail(const Packing *packing, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(packing->store->error, ONNXRUN_INVALID_MODEL, format, arguments);
    va_end(arguments);
    return ONNXRUN_INVALID_MODEL;
}

Status packing_own_attributes(const Packing *packing) {
    for (int index = 0; index < packing->node->attribute_count; index++) {
        const Attribute *attribute = &packing->node->attributes[index];
        if (attribute->kind != ATTRIBUTE_TENSOR) {
            continue;
        }
        if (type_in(attribute->tensor->tensor.type, TYPES_COMPLEX)) {
            return packing_fail(packing, "attribute %s cannot be complex", attribute->name);
        }
        TRY(constant_own(packing->store, attribute->tensor));
    }
    return ONNXRUN_OK;
}

static Status check_length(const Packing *packing, const char *names, const Tensor *list,
                           int64_t count) {
    if (list->shape[0] != count || list->type == ONNXRUN_STRING) {
        return packing_fail(packing, "attribute %.*s must hold %" PRId64 " numbers, but is %s %s",
                            (int)strcspn(names, " "), names, count, type_name(list->type),
                            shape_text(list).text);
    }
    return ONNXRUN_OK;
}

Status packing_read_numbers(const Packing *packing, const char *names, int64_t count,
                            const double **numbers) {
    Tensor list = attribute_list(packing->node, names);
    Status status = check_length(packing, names, &list, count);
    double *converted = packing_zeros(packing, count, sizeof *converted, &status);
    if (converted && count > 0) {
        convert_elements(packing->kernels, converted, ONNXRUN_FLOAT64, list.data, list.type, count);
    }
    *numbers = converted;
    return status;
}

Status packing_read_ints(const Packing *packing, const char *name, int64_t count,
                         const int64_t **ints) {
    Tensor list = attribute_list(packing->node, name);
    *ints = list.data;
    return check_length(packing, name, &list, count);
}

void *packing_zeros(const Packing *packing, int64_t count, size_t item_size, Status *status) {
    void *memory = *status == ONNXRUN_OK ? store_allocate(packing->store, count, item_size) : NULL;
    if (!memory && *status == ONNXRUN_OK) {
        *status = ONNXRUN_OUT_OF_MEMORY;
    }
    return memory;
}
