/* Device memory during a run: the arena, and the values that change sides outside any plan. */
#include "base/os/clock.h"
#include "exec/device/device.h"

Status runtime_check_device(Runtime *runtime, onnxrun_device device, const void *data) {
    if (!runtime->device || device != ONNXRUN_DEVICE_CUDA) {
        return error_set(runtime->error, ONNXRUN_INVALID_ARGUMENT,
                         "it is on a device that the model was not loaded for");
    }
    return runtime->device->backend->check(runtime, data);
}

static Status fill(Session *session, Tensor *to, Tensor *from) {
    Runtime *runtime = &session->runtime;
    double start = os_seconds();
    TRY(runtime->device->backend->copy(runtime, to, from));
    Call call = {.op = &transfer_operator,
                 .runtime = runtime,
                 .inputs = &from,
                 .outputs = &to,
                 .input_count = 1,
                 .output_count = 1,
                 .kernel = to->on_device ? "transfer to device" : "transfer to host"};
    return session->profile.enabled ? profile_record(&session->profile, &call, NULL, start)
                                    : ONNXRUN_OK;
}

Status session_move_tensor(Session *session, Tensor *tensor, bool on_device, void *destination) {
    Runtime *runtime = &session->runtime;
    Tensor moved = tensor_of(tensor->type, tensor->rank, tensor->shape, destination);
    moved.on_device = on_device;
    if (!destination) {
        TRY(on_device ? runtime->device->backend->allocate(runtime, &moved)
                      : tensor_allocate(&moved, runtime->buffers, runtime->error));
    }
    Status status = tensor_count(tensor) > 0 ? fill(session, &moved, tensor) : ONNXRUN_OK;
    tensor_release(tensor);
    *tensor = moved;
    return status;
}

Status frame_fetch_inputs(Session *session, Frame *frame, const Node *node) {
    bool dynamic = node_is_dynamic(node, frame->slots, node->index);
    for (int index = 0; index < node->input_count; index++) {
        const Value *input = node->inputs[index];
        if (input && frame->slots[input->index].on_device &&
            (dynamic || operator_reads_contents(node->op, index))) {
            TRY(session_move_tensor(session, &frame->slots[input->index], false, NULL));
        }
    }
    return ONNXRUN_OK;
}

Status plan_reserve_device_arena(Plan *plan) {
    Device *device = plan->runtime->device;
    Tensor *arena = &device->arena;
    int64_t size = (int64_t)plan->device_arena_size;
    if (!arena->data || arena->shape[0] < size) {
        tensor_release(arena);
        *arena = tensor_of(ONNXRUN_UINT8, 1, &size, NULL);
        TRY(device->backend->allocate(plan->runtime, arena));
    }
    if (plan->device_arena != arena->data) {
        plan_point_into(plan, arena->data, true);
    }
    return ONNXRUN_OK;
}
