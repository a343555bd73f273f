/* Building sequences, taking them apart, and mapping a subgraph over them. Items are shared. */
#include "ops/control/body.h"

static Status create(const Call *call, Tensor *sequence, DataType type, int64_t capacity) {
    sequence->type = type;
    return sequence_allocate(sequence, capacity, call->runtime->buffers, call->runtime->error);
}

static const Tensor *item_at(const Tensor *sequence, int64_t position) {
    return (const Tensor *)sequence->data + position;
}

static void append_range(Tensor *sequence, const Tensor *source, int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end; position++) {
        sequence_append(sequence, item_at(source, position));
    }
}

static Status check_item(const Call *call, const Tensor *sequence, const Tensor *item) {
    if (item->kind != ONNXRUN_TENSOR) {
        return call_fail(call, "a sequence can only be made of tensors");
    }
    if (sequence->shape[0] > 0 && item->type != sequence->type) {
        return call_fail(call, "a sequence of %s cannot hold %s", type_name(sequence->type),
                         type_name(item->type));
    }
    return ONNXRUN_OK;
}

/* Reads input `index`, which may be from -length to `last`, and is `last` by default. */
static Status read_position(const Call *call, int index, int64_t last, int64_t *position) {
    int64_t length = call->inputs[0]->shape[0];
    TRY(call_expect_scalar(call, index));
    *position = call->inputs[index] ? tensor_index_at(call->inputs[index], 0) : last;
    if (*position < -length || *position > last) {
        return call_fail(call,
                         "position %" PRId64 " is out of range for a sequence of %" PRId64 " items",
                         *position, length);
    }
    *position += *position < 0 ? length : 0;
    return ONNXRUN_OK;
}

static Status run_empty(Call *call) {
    DataType type = ONNXRUN_UNDEFINED;
    TRY(call_type_attribute(call, "dtype", ONNXRUN_FLOAT32, TYPES_ALL, &type));
    return create(call, call->outputs[0], type, 0);
}

static Status run_construct(Call *call) {
    TRY(create(call, call->outputs[0], call->inputs[0]->type, call->input_count));
    for (int index = 0; index < call->input_count; index++) {
        sequence_append(call->outputs[0], call->inputs[index]);
    }
    return ONNXRUN_OK;
}

/* A sequence sees only the start of its buffer, so one that reaches the last item there can grow
 * into the spare room without changing any other. That keeps a loop of appends linear. */
static bool can_grow_in_place(const Tensor *sequence) {
    const Buffer *buffer = sequence->buffer;
    return buffer && buffer->item_count == sequence->shape[0] &&
           (size_t)buffer->item_count < buffer->capacity / sizeof(Tensor);
}

static Status run_insert(Call *call) {
    const Tensor *source = call->inputs[0];
    const Tensor *item = call->inputs[1];
    Tensor *result = call->outputs[0];
    int64_t length = source->shape[0];
    int64_t position = 0;
    TRY(check_item(call, source, item));
    TRY(read_position(call, 2, length, &position));
    if (position == length && can_grow_in_place(source)) {
        tensor_share(result, source);
        result->type = item->type;
    } else {
        TRY(create(call, result, item->type, length + length / 2 + 1));
        append_range(result, source, 0, position);
    }
    sequence_append(result, item);
    append_range(result, source, position, length);
    return ONNXRUN_OK;
}

static Status run_erase(Call *call) {
    const Tensor *source = call->inputs[0];
    int64_t length = source->shape[0];
    int64_t position = 0;
    TRY(read_position(call, 1, length - 1, &position));
    TRY(create(call, call->outputs[0], source->type, length));
    append_range(call->outputs[0], source, 0, position);
    append_range(call->outputs[0], source, position + 1, length);
    return ONNXRUN_OK;
}

static Status run_at(Call *call) {
    int64_t position = 0;
    TRY(read_position(call, 1, call->inputs[0]->shape[0] - 1, &position));
    tensor_share(call->outputs[0], item_at(call->inputs[0], position));
    return ONNXRUN_OK;
}

static Status run_length(Call *call) {
    TRY(call_allocate_output(call, 0));
    *(int64_t *)call->outputs[0]->data = call->inputs[0]->shape[0];
    return ONNXRUN_OK;
}

/* Inputs that are not sequences are passed whole. */
static Status map_item(Body *body, int64_t position) {
    const Call *call = body->call;
    for (int index = 0; index < call_own_input_count(call); index++) {
        const Tensor *input = call->inputs[index];
        tensor_replace(&body->inputs[index],
                       input->kind == ONNXRUN_SEQUENCE ? item_at(input, position) : input);
    }
    TRY(body_run(body, 0));
    for (int index = 0; index < body->graph->output_count; index++) {
        Tensor *result = call->outputs[index];
        if (result) {
            TRY(check_item(call, result, &body->outputs[index]));
            result->type = body->outputs[index].type;
            sequence_append(result, &body->outputs[index]);
        }
    }
    return ONNXRUN_OK;
}

static Status map_items(Body *body) {
    const Call *call = body->call;
    int64_t length = call->inputs[0]->shape[0];
    for (int index = 1; index < call_own_input_count(call); index++) {
        const Tensor *input = call->inputs[index];
        if (input->kind == ONNXRUN_SEQUENCE && input->shape[0] != length) {
            return call_fail(call, "the sequences have %" PRId64 " and %" PRId64 " items", length,
                             input->shape[0]);
        }
    }
    for (int index = 0; index < body->graph->output_count; index++) {
        if (call->outputs[index]) {
            TRY(create(call, call->outputs[index], body_declared_output(body, index).type, length));
        }
    }
    for (int64_t position = 0; position < length; position++) {
        TRY(map_item(body, position));
    }
    return ONNXRUN_OK;
}

static Status run_map(Call *call) {
    TRY(call_expect_present(call, 0));
    return body_use(call, "body", call_own_input_count(call), call->node->output_count, map_items);
}

static DataType inserted_type(const Node *node, int output) {
    (void)output;
    return node_input_type(node, 1);
}

const Operator sequence_operators[] = {
    {.name = "SequenceEmpty",
     .since = 11,
     .signature = "->S",
     .attributes = "dtype:int",
     .run = run_empty},
    {.name = "SequenceConstruct",
     .since = 11,
     .signature = "T*->S",
     .types = {TYPES_ALL},
     .run = run_construct},
    {.name = "SequenceInsert",
     .since = 11,
     .signature = "S,N,I?->S",
     .output_type = inserted_type,
     .run = run_insert},
    {.name = "SequenceErase", .since = 11, .signature = "S,I?->S", .run = run_erase},
    {.name = "SequenceAt", .since = 11, .signature = "S,I->A", .run = run_at},
    {.name = "SequenceLength", .since = 11, .signature = "S->L", .run = run_length},
    {.name = "SequenceMap",
     .since = 17,
     .signature = "S,A*->A*",
     .attributes = "body:graph!",
     .output_type = body_output_type,
     .run = run_map},
    {0},
};
