/* Items of tensors, and stacks of them. */
#include "ops/control/stack.h"

#include "engines/copy/copy.h"

Tensor tensor_item(const Tensor *tensor, int axis, int64_t position) {
    Tensor item = {.type = tensor->type, .rank = tensor->rank - 1, .buffer = tensor->buffer};
    item.data = tensor_at(tensor, tensor_count(tensor) ? position * tensor->strides[axis] : 0);
    for (int index = 0; index < item.rank; index++) {
        item.shape[index] = tensor->shape[index + (index >= axis)];
        item.strides[index] = tensor->strides[index + (index >= axis)];
    }
    return item;
}

static Status expect_tensor(const Call *call, const Tensor *item) {
    return item->kind == ONNXRUN_TENSOR ? ONNXRUN_OK
                                        : call_fail(call, "only tensors can be stacked");
}

Status stack_allocate(const Call *call, Tensor *stack, const Tensor *item, int axis,
                      int64_t count) {
    TRY(expect_tensor(call, item));
    TRY(call_check_rank(call, item->rank + 1));
    stack->type = item->type;
    stack->rank = item->rank + 1;
    for (int index = 0; index < stack->rank; index++) {
        stack->shape[index] = index == axis ? count : item->shape[index - (index > axis)];
    }
    return tensor_allocate(stack, call->runtime->buffers, call->runtime->error);
}

Status stack_store(const Call *call, const Tensor *stack, const Tensor *item, int axis,
                   int64_t position) {
    TRY(expect_tensor(call, item));
    Tensor place = tensor_item(stack, axis, position);
    if (item->type != place.type || !tensor_same_shape(item, &place)) {
        return call_fail(call, "%s %s cannot be stacked with %s %s", type_name(item->type),
                         shape_text(item).text, type_name(place.type), shape_text(&place).text);
    }
    copy_tensor(call->runtime->kernels, call->runtime->threads, &place, item);
    return ONNXRUN_OK;
}

Status tensor_share_or_copy(const Call *call, Tensor *dense, const Tensor *item) {
    tensor_share(dense, item);
    tensor_set_layout(dense, LAYOUT_DENSE);
    if (!tensor_has_layout(item, LAYOUT_DENSE)) {
        tensor_release(dense);
        TRY(tensor_allocate(dense, call->runtime->buffers, call->runtime->error));
        copy_tensor(call->runtime->kernels, call->runtime->threads, dense, item);
    }
    return ONNXRUN_OK;
}
