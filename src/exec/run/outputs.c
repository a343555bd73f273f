/* Hands results to the caller. A result may still be, or point into, an input or a weight; the
 * caller gets memory that is the output's alone. */
#include <string.h>

#include "engines/copy/copy.h"
#include "exec/device/device.h"
#include "exec/run/state.h"

enum { SHARED_COPY_BYTES = 1 << 20 };

static void copy_elements(const Runtime *runtime, void *to, const Tensor *from) {
    Tensor target = *from;
    target.data = to;
    if (from->kind == ONNXRUN_TENSOR && tensor_bytes(from) >= SHARED_COPY_BYTES) {
        copy_tensor(runtime->kernels, runtime->threads, &target, from);
    } else {
        memcpy(to, from->data, tensor_bytes(from));
    }
}

static Status replace_with_copy(Runtime *runtime, Tensor *tensor) {
    Buffer *buffer = buffer_acquire(runtime->buffers, tensor_bytes(tensor));
    if (!buffer) {
        return error_out_of_memory(runtime->error);
    }
    copy_elements(runtime, buffer->bytes, tensor);
    tensor_release(tensor);
    tensor->buffer = buffer;
    tensor->data = buffer->bytes;
    return ONNXRUN_OK;
}

Status session_own_tensor(Session *session, Tensor *tensor, bool on_device) {
    Runtime *runtime = &session->runtime;
    if (tensor->type == ONNXRUN_STRING) {
        return tensor_own_strings(tensor, runtime->buffers, runtime->error);
    }
    const Buffer *buffer = tensor->buffer;
    bool alone = buffer && buffer->pool == runtime->buffers && buffer->references == 1;
    if (alone && tensor->on_device == on_device) {
        return ONNXRUN_OK;
    }
    return tensor->on_device || on_device ? session_move_tensor(session, tensor, on_device, NULL)
                                          : replace_with_copy(runtime, tensor);
}

static onnxrun_value describe(const Tensor *tensor, const void *data) {
    return (onnxrun_value){
        tensor->type, tensor->rank, tensor->shape,
        data,         tensor->kind, tensor->on_device ? ONNXRUN_DEVICE_CUDA : ONNXRUN_DEVICE_CPU};
}

static Status deliver(Session *session, Tensor *tensor, bool on_device, onnxrun_value *value);

/* Delivering edits the items, so a list that other values share is copied first. */
static Status own_list(Runtime *runtime, Tensor *tensor) {
    if (tensor->buffer && tensor->buffer->references == 1) {
        return ONNXRUN_OK;
    }
    Tensor own = {.type = tensor->type};
    TRY(sequence_allocate(&own, tensor->shape[0], runtime->buffers, runtime->error));
    own.kind = tensor->kind;
    for (int64_t index = 0; index < tensor->shape[0]; index++) {
        sequence_append(&own, (const Tensor *)tensor->data + index);
    }
    tensor_release(tensor);
    *tensor = own;
    return ONNXRUN_OK;
}

/* Nobody writes to an item, so it may stay in a buffer that others share, if its text is there. */
static bool can_stay(const Tensor *item) {
    bool stays = item->kind == ONNXRUN_TENSOR && item->buffer;
    const int64_t count = stays && item->type == ONNXRUN_STRING ? tensor_count(item) : 0;
    for (int64_t index = 0; stays && index < count; index++) {
        const uintptr_t text = (uintptr_t)((const String *)item->data)[index].bytes;
        stays = text - (uintptr_t)item->buffer->bytes < item->buffer->capacity;
    }
    return stays;
}

static Status deliver_items(Session *session, Tensor *tensor, onnxrun_value *value) {
    int64_t count = tensor->shape[0];
    onnxrun_value *described = region_allocate(&session->run_region, count, sizeof *described);
    if (!described) {
        return error_out_of_memory(session->runtime.error);
    }
    /* ZipMap's maps lie in one list, and would each get a copy of their part for nothing. */
    bool all_stay = tensor->kind == ONNXRUN_MAP && tensor->buffer;
    for (int64_t index = 0; all_stay && index < count; index++) {
        all_stay = can_stay((const Tensor *)tensor->data + index);
    }
    TRY(all_stay ? ONNXRUN_OK : own_list(&session->runtime, tensor));
    for (int64_t index = 0; index < count; index++) {
        Tensor *item = (Tensor *)tensor->data + index;
        if (can_stay(item)) {
            described[index] = describe(item, item->data);
        } else {
            TRY(deliver(session, item, false, &described[index]));
        }
    }
    *value = describe(tensor, described);
    return ONNXRUN_OK;
}

static Status deliver(Session *session, Tensor *tensor, bool on_device, onnxrun_value *value) {
    if (tensor->kind == ONNXRUN_SEQUENCE || tensor->kind == ONNXRUN_MAP) {
        return deliver_items(session, tensor, value);
    }
    TRY(tensor->kind == ONNXRUN_TENSOR ? session_own_tensor(session, tensor, on_device)
                                       : ONNXRUN_OK);
    *value = describe(tensor, tensor->data);
    return ONNXRUN_OK;
}

static Status deliver_into(Session *session, Tensor *tensor, const onnxrun_buffer *buffer,
                           onnxrun_value *value) {
    Error *error = session->runtime.error;
    if (tensor->kind != ONNXRUN_TENSOR || tensor->type == ONNXRUN_STRING) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "only a tensor of numbers can be written to a buffer");
    }
    size_t bytes = tensor_bytes(tensor);
    if (bytes > buffer->size) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "%s %s needs %zu bytes, but its buffer has %zu", type_name(tensor->type),
                         shape_text(tensor).text, bytes, buffer->size);
    }
    if (tensor->data != buffer->data && (tensor->on_device || buffer->device)) {
        TRY(session_move_tensor(session, tensor, buffer->device, buffer->data));
    } else if (tensor->data != buffer->data) {
        copy_elements(&session->runtime, buffer->data, tensor);
    }
    tensor_release(tensor);
    *value = describe(tensor, buffer->data);
    return ONNXRUN_OK;
}

static bool overlaps(const Tensor *input, const onnxrun_buffer *buffer) {
    if (input->kind == ONNXRUN_TENSOR) {
        uintptr_t start = (uintptr_t)input->data;
        return start < (uintptr_t)buffer->data + buffer->size &&
               (uintptr_t)buffer->data < start + tensor_bytes(input);
    }
    for (int64_t index = 0; input->kind != ONNXRUN_NONE && index < input->shape[0]; index++) {
        if (overlaps((const Tensor *)input->data + index, buffer)) {
            return true;
        }
    }
    return false;
}

void frame_set_destinations(Frame *frame, const onnxrun_buffer *buffers) {
    const Graph *graph = frame->graph;
    for (int index = 0; index < graph->output_count; index++) {
        bool is_free = buffers && buffers[index].data && frame_wants(frame, index);
        for (int input = 0; is_free && input < graph->input_count; input++) {
            const Tensor *slot = &frame->slots[graph->inputs[input]->index];
            is_free =
                !overlaps(slot, &buffers[index]) ||
                (slot->data == buffers[index].data && frame->cache_values &&
                 frame->cache_values[graph->outputs[index]->index].past == graph->inputs[input]);
        }
        frame->destinations[graph->outputs[index]->index] = is_free ? &buffers[index] : NULL;
    }
}

/* A result that still lies in an input is set aside, in case another's buffer is that input. */
static Status secure(Session *session, Tensor *tensor, const onnxrun_buffer *buffer) {
    bool is_borrowed = tensor->kind == ONNXRUN_TENSOR && !tensor->buffer && !tensor->on_device;
    return is_borrowed && tensor->data != buffer->data
               ? replace_with_copy(&session->runtime, tensor)
               : ONNXRUN_OK;
}

/* The caller's buffers are written in a second round, once nothing reads the inputs any more. */
Status session_deliver_outputs(Session *session, const onnxrun_buffer *buffers,
                               onnxrun_value *values) {
    const Frame *frame = session->main_frame;
    for (int round = 0; round < (buffers ? 2 : 1); round++) {
        for (int index = 0; index < frame->graph->output_count; index++) {
            Tensor *tensor = &session->outputs[index];
            Status status = ONNXRUN_OK;
            if (buffers && buffers[index].data && frame_wants(frame, index)) {
                status = round == 0
                             ? secure(session, tensor, &buffers[index])
                             : deliver_into(session, tensor, &buffers[index], &values[index]);
            } else if (round == 0) {
                status = deliver(session, tensor, session->device_outputs, &values[index]);
            }
            TRY(error_prefix(session->runtime.error, status, "output '%.200s'",
                             frame->graph->outputs[index]->name));
        }
    }
    return ONNXRUN_OK;
}

onnxrun_kept *onnxrun_output_keep(Session *session, size_t index) {
    if (index >= onnxrun_model_output_count(session->model)) {
        return NULL;
    }
    const Tensor *output = &session->outputs[index];
    bool text = output->kind == ONNXRUN_TENSOR && output->type == ONNXRUN_STRING;
    return text ? NULL : (onnxrun_kept *)buffer_retain(output->buffer);
}

void onnxrun_kept_release(onnxrun_kept *kept) { buffer_release((Buffer *)kept); }
