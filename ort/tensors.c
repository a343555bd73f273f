/* Making tensors, and reaching their elements. */
#include <inttypes.h>
#include <limits.h>

#include "types.h"
#include "value.h"

static OrtStatus *create_empty(const int64_t *shape, size_t rank, unsigned type, OrtValue **value) {
    if (rank > INT_MAX || (rank > 0 && !shape)) {
        return fail(ORT_INVALID_ARGUMENT, "the tensor's shape is NULL, or its rank is not valid");
    }
    return value_create(&(onnxrun_value){element_from_ort(type), (int)rank, shape}, value);
}

static OrtStatus *create(OrtAllocator *allocator, const int64_t *shape, size_t rank, unsigned type,
                         OrtValue **result) {
    OrtValue *value = NULL;
    TRY(create_empty(shape, rank, type, &value));
    OrtStatus *status = value_allocate(value, allocator);
    if (status) {
        value_release(value);
        return status;
    }
    *result = value;
    return NULL;
}

/* Without an owner, the data stays the program's. */
static OrtStatus *adopt(OrtAllocator *owner, void *data, size_t size, const int64_t *shape,
                        size_t rank, unsigned type, OrtValue **result) {
    if (type == ONNXRUN_STRING) {
        return fail(ORT_INVALID_ARGUMENT, "a tensor of strings cannot lie in the program's memory");
    }
    OrtValue *value = NULL;
    TRY(create_empty(shape, rank, type, &value));
    size_t needed = value_bytes(value);
    if (needed > (data ? size : 0)) {
        value_release(value);
        return fail(ORT_INVALID_ARGUMENT, "the tensor needs %zu bytes, but its data has %zu",
                    needed, data ? size : 0);
    }
    value->view.data = data;
    value->allocator = owner;
    *result = value;
    return NULL;
}

static OrtStatus *borrow(const OrtMemoryInfo *info, void *data, size_t size, const int64_t *shape,
                         size_t rank, unsigned type, OrtValue **result) {
    TRY(check_on_cpu(info));
    return adopt(NULL, data, size, shape, rank, type, result);
}

static OrtStatus *get_kind(const OrtValue *value, unsigned *kind) {
    *kind = kind_to_ort(value->view.kind);
    return NULL;
}

static OrtStatus *is_tensor(const OrtValue *value, int *result) {
    *result = value->view.kind == ONNXRUN_TENSOR;
    return NULL;
}

static OrtStatus *is_sparse(const OrtValue *value, int *result) {
    (void)value;
    *result = 0;
    return NULL;
}

static OrtStatus *has_value(const OrtValue *value, int *result) {
    *result = value->view.kind != ONNXRUN_NONE;
    return NULL;
}

static OrtStatus *check_numbers(const OrtValue *value) {
    TRY(check_tensor(value));
    return holds_numbers(&value->view)
               ? NULL
               : fail(ORT_INVALID_ARGUMENT, "strings are reached through the string functions");
}

/* For strings, ONNX Runtime gives its own C++ objects. Bindings fetch that pointer from every
 * tensor and never follow it, so it is no error. */
static OrtStatus *get_data(const OrtValue *value, const void **data) {
    TRY(check_tensor(value));
    *data = value->view.data;
    return NULL;
}

static OrtStatus *get_mutable_data(OrtValue *value, void **data) {
    return get_data(value, (const void **)data);
}

static OrtStatus *get_size(const OrtValue *value, size_t *size) {
    TRY(check_numbers(value));
    *size = value_bytes(value);
    return NULL;
}

static OrtStatus *get_element(OrtValue *value, const int64_t *position, size_t rank, void **data) {
    TRY(check_numbers(value));
    if (rank != (size_t)value->view.rank) {
        return fail(ORT_INVALID_ARGUMENT, "%zu indices do not fit rank %d", rank, value->view.rank);
    }
    size_t offset = 0;
    for (size_t axis = 0; axis < rank; axis++) {
        if (position[axis] < 0 || position[axis] >= value->shape[axis]) {
            return fail(ORT_INVALID_ARGUMENT, "index %" PRId64 " is out of range on axis %zu",
                        position[axis], axis);
        }
        offset = offset * value->shape[axis] + position[axis];
    }
    *data = (char *)value->view.data + offset * onnxrun_type_size(value->view.type);
    return NULL;
}

static OrtStatus *get_memory(const OrtValue *value, const OrtMemoryInfo **info) {
    TRY(check_tensor(value));
    *info = &cpu_memory;
    return NULL;
}

static OrtStatus *get_type_and_shape(const OrtValue *value, unsigned *type, const int64_t **shape,
                                     size_t *rank) {
    TRY(check_tensor(value));
    *type = element_to_ort(value->view.type);
    *shape = value->view.rank ? value->shape : NULL;
    *rank = value->view.rank;
    return NULL;
}

static OrtStatus *copy_tensors(const OrtEnv *environment, const OrtValue *const *sources,
                               OrtValue *const *targets, OrtSyncStream *stream, size_t count) {
    (void)environment, (void)stream;
    for (size_t index = 0; index < count; index++) {
        TRY(check_tensor(sources[index]));
        TRY(check_tensor(targets[index]));
        if (sources[index]->view.type != targets[index]->view.type ||
            sources[index]->count != targets[index]->count) {
            return fail(ORT_INVALID_ARGUMENT, "tensor %zu differs from its target", index);
        }
        TRY(value_assign(targets[index], &sources[index]->view));
    }
    return NULL;
}

const Row tensor_rows[] = {
    ROW(CreateTensorAsOrtValue, create),
    ROW(CreateTensorWithDataAsOrtValue, borrow),
    ROW(CreateTensorWithDataAndDeleterAsOrtValue, adopt),
    ROW(ReleaseValue, value_release),
    ROW(GetValueType, get_kind),
    ROW(IsTensor, is_tensor),
    ROW(IsSparseTensor, is_sparse),
    ROW(HasValue, has_value),
    ROW(GetTensorData, get_data),
    ROW(GetTensorMutableData, get_mutable_data),
    ROW(GetTensorSizeInBytes, get_size),
    ROW(TensorAt, get_element),
    ROW(GetTensorMemoryInfo, get_memory),
    ROW(GetTensorElementTypeAndShapeDataReference, get_type_and_shape),
    ROW(CopyTensors, copy_tensors),
    {0},
};
