/* Mutations of shapes, types and elements. Most change all tensors that agree, so that an
 * operator's inputs still fit each other. */
#include <string.h>

#include "base/types.h"
#include "mutate.h"

enum { MAX_MUTATED_BYTES = 24 << 10 };

/* Repeats or cuts the data to fit the shape and type. */
static void refit(Mutator *mutator, Onnx__TensorProto *tensor) {
    int64_t count = 1;
    for (size_t axis = 0; axis < tensor->n_dims; axis++) {
        count = saturating_multiply(count, tensor->dims[axis]);
    }
    if (count < 0 || count > MAX_MUTATED_BYTES || !type_in(tensor->data_type, TYPES_ALL)) {
        return;
    }
    if (tensor->data_type == ONNXRUN_STRING) {
        ProtobufCBinaryData *strings = region_allocate(&mutator->region, count, sizeof *strings);
        for (int64_t index = 0; index < count; index++) {
            strings[index] = tensor->n_string_data
                                 ? tensor->string_data[index % tensor->n_string_data]
                                 : (ProtobufCBinaryData){1, (uint8_t *)"1"};
        }
        tensor->string_data = strings;
        tensor->n_string_data = count;
        return;
    }
    ProtobufCBinaryData old = tensor->raw_data;
    size_t size = divide_up(count * type_facts[tensor->data_type].bits, 8);
    uint8_t *bytes = region_allocate(&mutator->region, size, 1);
    for (size_t index = 0; old.len > 0 && index < size; index++) {
        bytes[index] = old.data[index % old.len];
    }
    tensor->has_raw_data = true;
    tensor->raw_data = (ProtobufCBinaryData){size, bytes};
}

typedef struct Change {
    int64_t from, to;
} Change;

static Onnx__TensorProto *pick_tensor(Mutator *mutator) {
    return pick_message(mutator, &onnx__tensor_proto__descriptor);
}

static void change_size(Mutator *mutator, void *message, void *context) {
    Onnx__TensorProto *tensor = message;
    const Change *change = context;
    bool changed = false;
    for (size_t axis = 0; axis < tensor->n_dims; axis++) {
        if (tensor->dims[axis] == change->from && pick(mutator, change->from == 1 ? 2 : 16) != 0) {
            tensor->dims[axis] = change->to;
            changed = true;
        }
    }
    if (changed) {
        refit(mutator, tensor);
    }
}

void mutate_sizes(Mutator *mutator) {
    static const int64_t sizes[] = {0, 0,  1,  1,  2,  3,  4,  5,  7,  8,
                                    9, 15, 16, 17, 31, 33, 64, 65, 130};
    Onnx__TensorProto *tensor = pick_tensor(mutator);
    if (!tensor || tensor->n_dims == 0) {
        return;
    }
    int64_t *size = &tensor->dims[pick(mutator, tensor->n_dims)];
    Change change = {*size, pick(mutator, 8) ? PICK(mutator, sizes) : pick_int(mutator)};
    if (pick(mutator, 3)) {
        for_each_message(mutator, &onnx__tensor_proto__descriptor, change_size, &change);
    } else {
        *size = change.to;
        refit(mutator, tensor);
    }
}

/* An empty tensor needs no data, however vast its other axes are. */
void mutate_to_empty(Mutator *mutator) {
    Onnx__TensorProto *tensor = pick_tensor(mutator);
    if (tensor && tensor->n_dims > 1) {
        Change changes[] = {{tensor->dims[pick(mutator, tensor->n_dims)], 0},
                            {0, (int64_t)1 << (10 + pick(mutator, 34))}};
        changes[1].from = tensor->dims[pick(mutator, tensor->n_dims)];
        for (size_t index = 0; index < COUNT_OF(changes); index++) {
            for_each_message(mutator, &onnx__tensor_proto__descriptor, change_size,
                             &changes[index]);
        }
    }
}

static void change_rank(Mutator *mutator, void *message, void *context) {
    Onnx__TensorProto *tensor = message;
    const Change *change = context;
    if ((int64_t)tensor->n_dims == change->from) {
        for (; (int64_t)tensor->n_dims < change->to; tensor->n_dims++) {
            tensor->dims = longer_list(mutator, tensor->dims, tensor->n_dims, sizeof(int64_t));
            tensor->dims[tensor->n_dims] = 1;
        }
        tensor->n_dims = change->to;
        refit(mutator, tensor);
    }
}

/* Applies the change to one tensor, or to all that it fits. */
static void apply(Mutator *mutator, Onnx__TensorProto *tensor, Change change,
                  void (*visit)(Mutator *mutator, void *message, void *context)) {
    if (pick(mutator, 3)) {
        for_each_message(mutator, &onnx__tensor_proto__descriptor, visit, &change);
    } else {
        visit(mutator, tensor, &change);
    }
}

void mutate_rank(Mutator *mutator) {
    Onnx__TensorProto *tensor = pick_tensor(mutator);
    if (tensor) {
        int64_t rank = (int64_t)tensor->n_dims;
        int64_t ranks[] = {0, 1, maximum(rank - 1, 0), rank + 1, rank + 1, 15, 16};
        apply(mutator, tensor, (Change){rank, PICK(mutator, ranks)}, change_rank);
    }
}

static void change_type(Mutator *mutator, void *message, void *context) {
    Onnx__TensorProto *tensor = message;
    const Change *change = context;
    if (tensor->data_type == change->from) {
        tensor->data_type = (int32_t)change->to;
        refit(mutator, tensor);
    }
}

void mutate_types(Mutator *mutator) {
    static const DataType usual[] = {ONNXRUN_FLOAT32,  ONNXRUN_FLOAT16, ONNXRUN_FLOAT64,
                                     ONNXRUN_BFLOAT16, ONNXRUN_INT32,   ONNXRUN_INT64};
    Onnx__TensorProto *tensor = pick_tensor(mutator);
    if (tensor) {
        DataType type = pick(mutator, 2) ? PICK(mutator, usual) : 1 + pick(mutator, TYPE_COUNT - 1);
        apply(mutator, tensor, (Change){tensor->data_type, type}, change_type);
    }
}

void mutate_elements(Mutator *mutator) {
    Onnx__TensorProto *tensor = pick_tensor(mutator);
    size_t size = tensor ? onnxrun_type_size(tensor->data_type) : 0;
    if (size == 0 || size > sizeof(int64_t) || tensor->raw_data.len < size) {
        mutate_field(mutator, (ProtobufCMessage *)tensor);
        return;
    }
    int64_t integer = pick_int(mutator);
    float single = pick_float(mutator);
    double wide = single;
    const void *element = tensor->data_type == ONNXRUN_FLOAT32   ? (void *)&single
                          : tensor->data_type == ONNXRUN_FLOAT64 ? (void *)&wide
                                                                 : &integer;
    size_t count = tensor->raw_data.len / size;
    bool all = pick(mutator, 4) == 0;
    for (size_t index = 0; index < (all ? count : 1); index++) {
        memcpy(tensor->raw_data.data + (all ? index : pick(mutator, count)) * size, element, size);
    }
}
