/* Plans across two memories: the steps that carry tensors between the CPU and the device. */
#include <string.h>

#include "exec/device/device.h"
#include "exec/plan/edit.h"

static Status run_transfer(Call *call) {
    return call->runtime->device->backend->copy(call->runtime, call->outputs[0], call->inputs[0]);
}

const Operator transfer_operator = {
    .name = "Transfer", .signature = "N->N", .flags = OPERATOR_INTERNAL, .run = run_transfer};

static Status add_twin(Plan *plan, const Tensor *tensor, bool on_device, Operand **twin) {
    TRY(plan_add_operand(plan, tensor->type, tensor->rank, tensor->shape, twin));
    (*twin)->tensor.on_device = on_device;
    return ONNXRUN_OK;
}

Status plan_bring_to_side(Plan *plan, Step *step, bool on_device, Operand **operand) {
    Operand *source = *operand;
    if (!tensor_is_compact(&source->tensor)) {
        TRY(plan_copy_in_layout(plan, step, step->call.node, source, LAYOUT_DENSE, &source));
    }
    if (!source->twin) {
        TRY(add_twin(plan, &source->tensor, on_device, &source->twin));
        memcpy(source->twin->tensor.strides, source->tensor.strides, sizeof source->tensor.strides);
        if (tensor_count(&source->tensor) > 0) {
            Step *transfer = NULL;
            TRY(plan_add_step(plan, step, &transfer_operator, step->call.node, &transfer));
            TRY(step_set_input(plan, transfer, 0, source));
            TRY(step_set_output(plan, transfer, 0, source->twin));
            transfer->call.kernel = on_device ? "transfer to device" : "transfer to host";
        }
    }
    *operand = source->twin;
    return ONNXRUN_OK;
}

Status plan_settle_on_device(Plan *plan, const Operand *known, Layout layout, Operand **twin) {
    TRY(add_twin(plan, &known->tensor, true, twin));
    (*twin)->kind = OPERAND_KNOWN;
    tensor_set_layout(&(*twin)->tensor, layout == LAYOUT_ANY ? LAYOUT_DENSE : layout);
    return plan->runtime->device->backend->settle(plan->runtime, &(*twin)->tensor, &known->tensor);
}

static bool is_on_device(const Step *step) {
    return step && step->call.op->flags & OPERATOR_ON_DEVICE;
}

Status plan_join_device_steps(Plan *plan, bool timed) {
    for (Step *step = plan->first_step; step; step = step->next) {
        if (!is_on_device(step)) {
            continue;
        }
        int count = 1;
        for (const Step *next = step->next; !timed && is_on_device(next); next = next->next) {
            count++;
        }
        Call **calls = plan_allocate(plan, count, sizeof *calls);
        if (!calls) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        calls[0] = &step->call;
        for (int index = 1; index < count; index++) {
            calls[index] = &step->next->call;
            plan_remove_step(plan, step->next);
        }
        TRY(plan->runtime->device->backend->join(calls, count, timed));
    }
    return ONNXRUN_OK;
}
