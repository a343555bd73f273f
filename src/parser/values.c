/* Decodes the tensors, sequences, maps and optionals of test data sets, for the public API. */
#include <string.h>

#include "parser/decode/tensors.h"

/* The public value comes first, so that its address leads back to the store, in which this lives.
 */
typedef struct ParsedValue {
    onnxrun_value value;
    Store store;
} ParsedValue;

static Status read_message(TensorReader *reader, const ProtobufCMessage *message, int depth,
                           onnxrun_value *value);

static onnxrun_value value_of(const Constant *constant) {
    const Tensor *tensor = &constant->tensor;
    return (onnxrun_value){tensor->type, tensor->rank, tensor->shape, tensor->data};
}

static Status create_list(Store *store, onnxrun_kind kind, size_t count, onnxrun_value *list,
                          onnxrun_value **items) {
    int64_t *length = store_allocate(store, 1, sizeof *length);
    *items = store_allocate(store, count, sizeof **items);
    if (!length || !*items) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    *length = (int64_t)count;
    *list = (onnxrun_value){.kind = kind, .rank = 1, .shape = length, .data = *items};
    return ONNXRUN_OK;
}

static Status read_sequence(TensorReader *reader, const Onnx__SequenceProto *proto, int depth,
                            onnxrun_value *value) {
    const struct {
        size_t count;
        void *messages;
    } fields[] = {{proto->n_tensor_values, proto->tensor_values},
                  {proto->n_sparse_tensor_values, proto->sparse_tensor_values},
                  {proto->n_sequence_values, proto->sequence_values},
                  {proto->n_map_values, proto->map_values},
                  {proto->n_optional_values, proto->optional_values}};
    size_t used = 0;
    for (size_t field = 1; field < COUNT_OF(fields); field++) {
        if (fields[field].count > 0 && fields[used].count > 0) {
            return error_set(reader->store->error, ONNXRUN_INVALID_MODEL,
                             "a sequence holds items of several kinds");
        }
        used = fields[field].count > 0 ? field : used;
    }
    onnxrun_value *items = NULL;
    TRY(create_list(reader->store, ONNXRUN_SEQUENCE, fields[used].count, value, &items));
    ProtobufCMessage **messages = fields[used].messages;
    for (size_t index = 0; index < fields[used].count; index++) {
        TRY(read_message(reader, messages[index], depth + 1, &items[index]));
        value->type = items[0].type;
    }
    return ONNXRUN_OK;
}

/* A map's values arrive as a sequence of scalars, and become one tensor. */
static Status join_scalars(Store *store, const onnxrun_value *list, onnxrun_value *joined) {
    const onnxrun_value *items = list->data;
    DataType type = list->type ? list->type : ONNXRUN_FLOAT32;
    Constant *constant = NULL;
    TRY(constant_create(store, type, 1, list->shape, NULL, &constant));
    for (int64_t index = 0; index < list->shape[0]; index++) {
        const onnxrun_value *item = &items[index];
        bool single = item->rank == 0 || (item->rank == 1 && item->shape[0] == 1);
        if (item->kind != ONNXRUN_TENSOR || item->type != type || !single) {
            return error_set(store->error, ONNXRUN_UNSUPPORTED,
                             "the values of a map must be scalars of one type");
        }
        memcpy(tensor_at(&constant->tensor, index), item->data, type_size(type));
    }
    *joined = value_of(constant);
    return ONNXRUN_OK;
}

static Status read_map(TensorReader *reader, const Onnx__MapProto *proto, int depth,
                       onnxrun_value *value) {
    onnxrun_value *halves = NULL;
    TRY(create_list(reader->store, ONNXRUN_MAP, 2, value, &halves));
    bool text = proto->key_type == ONNXRUN_STRING;
    int64_t count = (int64_t)(text ? proto->n_string_keys : proto->n_keys);
    Onnx__TensorProto keys = ONNX__TENSOR_PROTO__INIT;
    keys.data_type = text ? ONNXRUN_STRING : ONNXRUN_INT64;
    keys.n_dims = 1;
    keys.dims = &count;
    keys.n_string_data = proto->n_string_keys;
    keys.string_data = proto->string_keys;
    keys.n_int64_data = proto->n_keys;
    keys.int64_data = proto->keys;
    TRY(read_message(reader, &keys.base, depth, &halves[0]));

    Onnx__SequenceProto none = ONNX__SEQUENCE_PROTO__INIT;
    onnxrun_value list = {0};
    TRY(read_sequence(reader, proto->values ? proto->values : &none, depth, &list));
    if (list.shape[0] != count) {
        return error_set(reader->store->error, ONNXRUN_INVALID_MODEL,
                         "a map has different numbers of keys and values");
    }
    TRY(join_scalars(reader->store, &list, &halves[1]));
    value->type = halves[1].type;
    return ONNXRUN_OK;
}

static Status read_optional(TensorReader *reader, const Onnx__OptionalProto *proto, int depth,
                            onnxrun_value *value) {
    const void *choices[] = {proto->tensor_value, proto->sparse_tensor_value, proto->sequence_value,
                             proto->map_value, proto->optional_value};
    for (size_t index = 0; index < COUNT_OF(choices); index++) {
        if (choices[index]) {
            return read_message(reader, choices[index], depth + 1, value);
        }
    }
    *value = (onnxrun_value){.kind = ONNXRUN_NONE};
    return ONNXRUN_OK;
}

static Status read_message(TensorReader *reader, const ProtobufCMessage *message, int depth,
                           onnxrun_value *value) {
    const ProtobufCMessageDescriptor *kind = message->descriptor;
    if (depth > MAX_VALUE_DEPTH) {
        return error_set(reader->store->error, ONNXRUN_LIMIT_EXCEEDED,
                         "values are nested more than %d deep", MAX_VALUE_DEPTH);
    }
    if (kind == &onnx__sequence_proto__descriptor) {
        return read_sequence(reader, (const Onnx__SequenceProto *)message, depth, value);
    }
    if (kind == &onnx__map_proto__descriptor) {
        return read_map(reader, (const Onnx__MapProto *)message, depth, value);
    }
    if (kind == &onnx__optional_proto__descriptor) {
        return read_optional(reader, (const Onnx__OptionalProto *)message, depth, value);
    }
    Constant *constant = NULL;
    TRY(kind == &onnx__tensor_proto__descriptor
            ? read_tensor(reader, (const Onnx__TensorProto *)message, &constant)
            : read_sparse_tensor(reader, (const Onnx__SparseTensorProto *)message, &constant));
    TRY(constant_own(reader->store, constant));
    *value = value_of(constant);
    return ONNXRUN_OK;
}

static Status parse_value(Store *store, Region *scratch, const void *bytes, size_t size,
                          const ProtobufCMessageDescriptor *descriptor, onnxrun_value **value) {
    ProtobufCMessage *message = NULL;
    Source source = source_of_memory(bytes, size);
    TRY(wire_decode(scratch, descriptor, &source, &message, store->error));
    ParsedValue *parsed = store_allocate(store, 1, sizeof *parsed);
    if (!parsed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(read_message(&(TensorReader){store}, message, 0, &parsed->value));
    parsed->store = *store;
    *value = &parsed->value;
    return ONNXRUN_OK;
}

onnxrun_status onnxrun_value_parse(const void *bytes, size_t size, onnxrun_proto proto,
                                   onnxrun_value **value, onnxrun_error *error) {
    static const ProtobufCMessageDescriptor *const descriptors[] = {
        [ONNXRUN_TENSOR_PROTO] = &onnx__tensor_proto__descriptor,
        [ONNXRUN_SEQUENCE_PROTO] = &onnx__sequence_proto__descriptor,
        [ONNXRUN_OPTIONAL_PROTO] = &onnx__optional_proto__descriptor};
    if (!value || (!bytes && size > 0) || (size_t)proto >= COUNT_OF(descriptors)) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "onnxrun_value_parse needs bytes, a known kind of proto and a result");
    }
    *value = NULL;
    Store store;
    TRY(store_open(&store, NULL, 0, error));
    Region scratch = {.allocator = store.region.allocator};
    Status status = parse_value(&store, &scratch, bytes, size, descriptors[proto], value);
    region_release(&scratch);
    if (status != ONNXRUN_OK) {
        store_close(&store);
    }
    return status;
}

void onnxrun_value_release(onnxrun_value *value) {
    if (value) {
        Store store = ((ParsedValue *)value)->store;
        store_close(&store);
    }
}
