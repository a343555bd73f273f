/* The many ways in which ONNX stores a tensor. Sizes are checked before anything is allocated. */
#include "parser/decode/tensors.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights are used as they are stored");

/* A tensor's data as an array of entries, of which the low `width` bytes count. */
typedef struct Entries {
    const char *field;
    const void *start;
    size_t count;
    int64_t stride, width;
    Payload payload; /* in place of `start`, for bytes that are still in the file */
} Entries;

static Status describe(int32_t type, const int64_t *dimensions, size_t rank, Tensor *tensor,
                       Error *error) {
    if (rank > MAX_RANK) {
        return error_set(error, ONNXRUN_LIMIT_EXCEEDED, "rank %zu is past the limit of %d", rank,
                         MAX_RANK);
    }
    if (type >= TYPE_COUNT) {
        return error_set(error, ONNXRUN_UNSUPPORTED, "unknown element type %d", type);
    }
    *tensor = (Tensor){.type = (DataType)type};
    tensor_set_shape(tensor, (int)rank, dimensions);
    Status status = tensor_check_shape(tensor, error);
    if (status == ONNXRUN_INVALID_INPUT) {
        status = ONNXRUN_INVALID_MODEL;
        if (error) {
            error->status = status;
        }
    }
    return status;
}

/* Narrow types are bit patterns in int32_data; those of 2 or 4 bits are packed into bytes first. */
static Entries typed_entries(const Onnx__TensorProto *proto, DataType type) {
    switch (type) {
    case ONNXRUN_FLOAT32:
    case ONNXRUN_COMPLEX64:
        return (Entries){"float_data", proto->float_data, proto->n_float_data, 4, 4};
    case ONNXRUN_FLOAT64:
    case ONNXRUN_COMPLEX128:
        return (Entries){"double_data", proto->double_data, proto->n_double_data, 8, 8};
    case ONNXRUN_INT64:
        return (Entries){"int64_data", proto->int64_data, proto->n_int64_data, 8, 8};
    case ONNXRUN_UINT32:
    case ONNXRUN_UINT64:
        return (Entries){"uint64_data", proto->uint64_data, proto->n_uint64_data, 8,
                         type_size(type)};
    default:
        return (Entries){"int32_data", proto->int32_data, proto->n_int32_data, 4, type_size(type)};
    }
}

static Status find_entries(const TensorReader *reader, const Onnx__TensorProto *proto,
                           const Tensor *tensor, Entries *entries) {
    Error *error = reader->store->error;
    size_t needed = divide_up(tensor_count(tensor) * type_facts[tensor->type].bits, 8);
    Payload payload = wire_payload(proto);
    if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        if (!reader->files) {
            return error_set(error, ONNXRUN_UNSUPPORTED, "only a model may have external data");
        }
        payload.size = needed;
        TRY(files_external_payload(reader->files, proto, &payload));
    }
    *entries = typed_entries(proto, tensor->type);
    if (payload.is_float_data ? strcmp(entries->field, "float_data") == 0 : payload.size > 0) {
        const char *field = payload.is_float_data ? entries->field : "raw data";
        *entries = (Entries){field, NULL, payload.size, 1, 1, payload};
    } else if (type_facts[tensor->type].bits == 6) {
        needed = tensor_count(tensor); /* int32_data holds one in each entry */
    }
    if (entries->count * entries->width != needed) {
        return error_set(error, ONNXRUN_INVALID_MODEL, "%s %s needs %zu bytes, but its %s has %zu",
                         type_name(tensor->type), shape_text(tensor).text, needed, entries->field,
                         (size_t)(entries->count * entries->width));
    }
    return ONNXRUN_OK;
}

/* Entries of one byte may lie at the start of the tensor's own data. */
static void copy_entries(const Entries *entries, const Tensor *tensor) {
    const uint8_t *from = entries->start;
    uint8_t *to = tensor->data;
    int64_t count = tensor_count(tensor);
    int bits = type_facts[tensor->type].bits;
    if (bits < 8) {
        int spacing = bits == 6 && entries->stride > 1 ? 8 : bits;
        for (int64_t index = count - 1; index >= 0; index--) {
            const uint8_t *byte = from + index * spacing / 8 * entries->stride;
            int shift = (int)(index * spacing % 8);
            int straddled = shift + bits > 8 ? byte[1] << 8 : 0;
            to[index] = (*byte | straddled) >> shift & ((1 << bits) - 1);
        }
    } else if (tensor->type == ONNXRUN_BOOL) {
        for (int64_t index = 0; index < count; index++) {
            to[index] = (entries->stride == 1 ? from[index] : ((const int32_t *)from)[index]) != 0;
        }
    } else {
        for (size_t index = 0; index < entries->count; index++) {
            memcpy(to + index * entries->width, from + index * entries->stride, entries->width);
        }
    }
}

Status read_strings(Store *store, const ProtobufCBinaryData *sources, size_t count,
                    String *strings) {
    for (size_t index = 0; index < count; index++) {
        char *bytes = store_allocate(store, sources[index].len + 1, 1);
        if (!bytes) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        if (sources[index].len > 0) {
            memcpy(bytes, sources[index].data, sources[index].len);
        }
        strings[index] = (String){bytes, sources[index].len};
    }
    return ONNXRUN_OK;
}

Status read_tensor(TensorReader *reader, const Onnx__TensorProto *proto, Constant **constant) {
    Store *store = reader->store;
    Tensor tensor;
    TRY(describe(proto->data_type, proto->dims, proto->n_dims, &tensor, store->error));
    if (proto->segment) {
        return error_set(store->error, ONNXRUN_UNSUPPORTED, "the tensor is stored in segments");
    }
    if (tensor.type == ONNXRUN_STRING) {
        if (proto->n_string_data != (size_t)tensor_count(&tensor)) {
            return error_set(store->error, ONNXRUN_INVALID_MODEL, "shape %s has %zu strings",
                             shape_text(&tensor).text, proto->n_string_data);
        }
        TRY(constant_create(store, tensor.type, tensor.rank, tensor.shape, NULL, constant));
        return read_strings(store, proto->string_data, proto->n_string_data,
                            (*constant)->tensor.data);
    }
    Entries entries = {0};
    TRY(find_entries(reader, proto, &tensor, &entries));
    Payload payload = entries.payload;
    if (payload.source && type_facts[tensor.type].bits >= 8 && tensor.type != ONNXRUN_BOOL) {
        return constant_create_unread(store, &tensor, payload.source, payload.offset, constant);
    }
    TRY(constant_create(store, tensor.type, tensor.rank, tensor.shape, NULL, constant));
    if (payload.source) {
        void *data = (*constant)->tensor.data;
        TRY(source_read(payload.source, payload.offset, data, (int64_t)payload.size, store->error));
        entries.start = data;
    }
    copy_entries(&entries, &(*constant)->tensor);
    return ONNXRUN_OK;
}

/* Indices are offsets, of shape [count], or coordinates, of shape [count, rank]. */
static Status scatter(const Tensor *dense, const Tensor *values, const Tensor *indices,
                      Error *error) {
    int64_t count = tensor_count(values);
    bool flat = indices->rank == 1;
    if (indices->type != ONNXRUN_INT64 || values->rank != 1 || indices->shape[0] != count ||
        !(flat || (indices->rank == 2 && indices->shape[1] == dense->rank))) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "sparse values %s do not fit their %s indices %s", shape_text(values).text,
                         type_name(indices->type), shape_text(indices).text);
    }
    const int64_t *next = indices->data;
    for (int64_t index = 0; index < count; index++) {
        int64_t offset = 0;
        for (int axis = 0; axis < (flat ? 1 : dense->rank); axis++, next++) {
            int64_t size = flat ? tensor_count(dense) : dense->shape[axis];
            if (*next < 0 || *next >= size) {
                return error_set(error, ONNXRUN_INVALID_MODEL,
                                 "sparse index %" PRId64 " is out of range for shape %s", *next,
                                 shape_text(dense).text);
            }
            offset = offset * size + *next;
        }
        memcpy(tensor_at(dense, offset), tensor_at(values, index), type_size(dense->type));
    }
    return ONNXRUN_OK;
}

static Status create_zeros(TensorReader *reader, const Tensor *shape, int64_t stored_bytes,
                           Constant **constant) {
    Store *store = reader->store;
    reader->sparse_bytes += maximum(tensor_bytes(shape) - MAX_SPARSE_RATIO * stored_bytes, 0);
    if (reader->sparse_bytes > MAX_SPARSE_BYTES) {
        return error_set(store->error, ONNXRUN_LIMIT_EXCEEDED,
                         "sparse shape %s expands past the limit of %" PRId64
                         " MiB plus %d times the stored values",
                         shape_text(shape).text, MAX_SPARSE_BYTES >> 20, MAX_SPARSE_RATIO);
    }
    TRY(constant_create(store, shape->type, shape->rank, shape->shape, NULL, constant));
    const Tensor *dense = &(*constant)->tensor;
    memset(dense->data, 0, tensor_bytes(dense));
    for (int64_t index = 0; dense->type == ONNXRUN_STRING && index < tensor_count(dense); index++) {
        ((String *)dense->data)[index].bytes = "";
    }
    return ONNXRUN_OK;
}

Status read_sparse_tensor(TensorReader *reader, const Onnx__SparseTensorProto *proto,
                          Constant **constant) {
    Store *store = reader->store;
    if (!proto->values) {
        return error_set(store->error, ONNXRUN_INVALID_MODEL, "a sparse tensor has no values");
    }
    Tensor shape;
    TRY(describe(proto->values->data_type, proto->dims, proto->n_dims, &shape, store->error));
    Constant *values = NULL;
    TRY(read_tensor(reader, proto->values, &values));
    TRY(constant_own(store, values));
    TRY(create_zeros(reader, &shape, tensor_bytes(&values->tensor), constant));
    if (tensor_count(&values->tensor) > 0) {
        if (!proto->indices) {
            return error_set(store->error, ONNXRUN_INVALID_MODEL, "a sparse tensor has no indices");
        }
        Constant *indices = NULL;
        TRY(read_tensor(reader, proto->indices, &indices));
        TRY(constant_own(store, indices));
        TRY(scatter(&(*constant)->tensor, &values->tensor, &indices->tensor, store->error));
        tensor_release(&indices->tensor);
    }
    tensor_release(&values->tensor);
    return ONNXRUN_OK;
}
