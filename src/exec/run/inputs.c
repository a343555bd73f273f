/* Checks the caller's values, and borrows them as tensors. */
#include "exec/device/device.h"
#include "exec/run/state.h"

static const char *const kind_names[] = {"a tensor", "a sequence", "a map", "an empty optional"};

static Status refuse_shape(const Tensor *tensor, const onnxrun_port *port, Error *error) {
    error_set(error, ONNXRUN_INVALID_INPUT, "it has shape %s, but the model expects [",
              shape_text(tensor).text);
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dimension_names ? port->dimension_names[axis] : NULL;
        error_append(error, "%s", axis ? ", " : "");
        if (port->shape[axis] >= 0) {
            error_append(error, "%" PRId64, port->shape[axis]);
        } else {
            error_append(error, "%.50s", name ? name : "?");
        }
    }
    error_append(error, "]");
    return ONNXRUN_INVALID_INPUT;
}

static Status check_type(const Tensor *tensor, const onnxrun_port *port, Error *error) {
    if (port->type != ONNXRUN_UNDEFINED && tensor->type != port->type) {
        return error_set(error, ONNXRUN_INVALID_INPUT, "it is %s, but the model expects %s",
                         type_name(tensor->type), onnxrun_type_name(port->type));
    }
    return ONNXRUN_OK;
}

static Status check_declared(const Tensor *tensor, const onnxrun_port *port, Error *error) {
    if (tensor->kind == ONNXRUN_NONE && port->optional) {
        return ONNXRUN_OK;
    }
    if (tensor->kind != port->kind) {
        return error_set(error, ONNXRUN_INVALID_INPUT, "it is %s, but the model expects %s",
                         kind_names[tensor->kind], kind_names[port->kind]);
    }
    if (tensor->kind != ONNXRUN_TENSOR) {
        const Tensor *items = tensor->data;
        for (int64_t index = 0; tensor->kind == ONNXRUN_SEQUENCE && index < tensor->shape[0];
             index++) {
            TRY(items[index].kind == ONNXRUN_TENSOR ? check_type(&items[index], port, error)
                                                    : ONNXRUN_OK);
        }
        return ONNXRUN_OK;
    }
    TRY(check_type(tensor, port, error));
    /* Some exporters write an empty shape for an unknown one, so it is not held against the input.
     */
    bool fits = port->rank <= 0 || port->rank == tensor->rank;
    for (int axis = 0; fits && axis < port->rank; axis++) {
        fits = port->shape[axis] < 0 || port->shape[axis] == tensor->shape[axis];
    }
    return fits ? ONNXRUN_OK : refuse_shape(tensor, port, error);
}

static Status borrow_tensor(const onnxrun_value *value, Tensor *tensor, Error *error) {
    /* Operators may offset the data of an empty tensor, or pass it to memcpy, which NULL forbids.
     */
    static _Alignas(MEMORY_ALIGNMENT) const char nothing[1];
    tensor_set_shape(tensor, value->rank, value->shape);
    TRY(tensor_check_shape(tensor, error));
    tensor_set_layout(tensor, LAYOUT_DENSE);
    tensor->data = (void *)(tensor_count(tensor) > 0 ? value->data : nothing);
    int64_t alignment = minimum(type_size(tensor->type), sizeof(double));
    alignment = tensor->type == ONNXRUN_COMPLEX64 ? (int64_t)sizeof(float) : alignment;
    if (!tensor->data || ((uintptr_t)tensor->data & (alignment - 1))) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "its data is NULL, or not aligned to the size of an element");
    }
    return ONNXRUN_OK;
}

static Status borrow_from_device(Runtime *runtime, const onnxrun_value *value, Tensor *tensor,
                                 int depth) {
    if (value->kind != ONNXRUN_TENSOR || value->type == ONNXRUN_STRING || depth > 0) {
        return error_set(runtime->error, ONNXRUN_INVALID_ARGUMENT,
                         "only a tensor of numbers, outside any sequence, can be on a device");
    }
    TRY(borrow_tensor(value, tensor, runtime->error));
    tensor->on_device = tensor_count(tensor) > 0;
    if (tensor->on_device && (uintptr_t)value->data % type_size(tensor->type)) {
        return error_set(runtime->error, ONNXRUN_INVALID_ARGUMENT,
                         "its data is not aligned to the size of an element");
    }
    return tensor->on_device ? runtime_check_device(runtime, value->device, value->data)
                             : ONNXRUN_OK;
}

static Status borrow(Runtime *runtime, const onnxrun_value *value, Tensor *tensor, int depth);

static Status borrow_items(Runtime *runtime, const onnxrun_value *value, Tensor *tensor,
                           int depth) {
    int64_t count = value->rank == 1 ? value->shape[0] : -1;
    if (count < 0 || (count > 0 && !value->data) || (value->kind == ONNXRUN_MAP && count != 2)) {
        return error_set(runtime->error, ONNXRUN_INVALID_ARGUMENT,
                         "a sequence needs rank 1 and its items; a map has two items");
    }
    if (depth == MAX_VALUE_DEPTH) {
        return error_set(runtime->error, ONNXRUN_LIMIT_EXCEEDED,
                         "sequences are nested more than %d deep", MAX_VALUE_DEPTH);
    }
    TRY(sequence_allocate(tensor, count, runtime->buffers, runtime->error));
    tensor->kind = value->kind;
    for (int64_t index = 0; index < count; index++) {
        Tensor item = {0};
        Status status =
            borrow(runtime, (const onnxrun_value *)value->data + index, &item, depth + 1);
        sequence_append(tensor, &item);
        tensor_release(&item);
        TRY(error_prefix(runtime->error, status, "item %" PRId64, index));
        tensor->type = item.type;
    }
    return ONNXRUN_OK;
}

static Status borrow(Runtime *runtime, const onnxrun_value *value, Tensor *tensor, int depth) {
    if ((unsigned)value->kind > ONNXRUN_NONE || value->rank < 0 ||
        (value->rank > 0 && !value->shape)) {
        return error_set(runtime->error, ONNXRUN_INVALID_ARGUMENT,
                         "its kind, rank or shape is not valid");
    }
    if (value->rank > MAX_RANK) {
        return error_set(runtime->error, ONNXRUN_LIMIT_EXCEEDED,
                         "its rank, %d, is past the limit of %d", value->rank, MAX_RANK);
    }
    tensor->kind = value->kind;
    tensor->type = value->type;
    tensor->on_device = false;
    if (value->device) {
        return borrow_from_device(runtime, value, tensor, depth);
    }
    if (value->kind == ONNXRUN_TENSOR) {
        return borrow_tensor(value, tensor, runtime->error);
    }
    tensor->type = type_in(value->type, TYPES_ALL) ? value->type : ONNXRUN_UNDEFINED;
    tensor->rank = 0;
    return value->kind == ONNXRUN_NONE ? ONNXRUN_OK : borrow_items(runtime, value, tensor, depth);
}

Status runtime_borrow(Runtime *runtime, const onnxrun_value *value, Tensor *tensor) {
    return borrow(runtime, value, tensor, 0);
}

Status session_bind_input(Session *session, int index, const onnxrun_value *value) {
    Runtime *runtime = &session->runtime;
    const Value *input = session->main_frame->graph->inputs[index];
    const onnxrun_port *port = &session->model->parsed.inputs[index];
    Tensor *slot = &session->main_frame->slots[input->index];
    if (value && (value->kind != ONNXRUN_TENSOR || value->type != ONNXRUN_UNDEFINED)) {
        TRY(borrow(runtime, value, slot, 0));
        slot->type = slot->type == ONNXRUN_UNDEFINED ? port->type : slot->type;
        return check_declared(slot, port, runtime->error);
    }
    if (input->default_value) {
        tensor_share(slot, &input->default_value->tensor);
    } else if (port->optional) {
        *slot = (Tensor){.kind = ONNXRUN_NONE, .type = port->type};
    } else {
        return error_set(runtime->error, ONNXRUN_INVALID_INPUT, "no value was given for it");
    }
    return ONNXRUN_OK;
}

static Status bind_input(Session *session, int index, const onnxrun_value *value) {
    Frame *frame = session->main_frame;
    State *state = frame_state(frame, frame->graph->inputs[index]);
    if (!state || state->input != index) {
        return session_bind_input(session, index, value);
    }
    if (value && (value->kind != ONNXRUN_TENSOR || value->type != ONNXRUN_UNDEFINED)) {
        return error_set(session->runtime.error, ONNXRUN_INVALID_ARGUMENT,
                         "the session keeps it as state, so it must be left out");
    }
    state_bind(state, &frame->slots[frame->graph->inputs[index]->index]);
    return ONNXRUN_OK;
}

Status session_bind_inputs(Session *session, const onnxrun_value *inputs, size_t count) {
    const Graph *graph = session->main_frame->graph;
    for (int index = 0; index < graph->input_count; index++) {
        Status status = bind_input(session, index, (size_t)index < count ? &inputs[index] : NULL);
        if (status != ONNXRUN_OK) {
            frame_clear(session->main_frame);
            return error_prefix(session->runtime.error, status, "input '%.200s'",
                                graph->inputs[index]->name);
        }
    }
    return ONNXRUN_OK;
}
