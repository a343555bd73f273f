/* Puts known tensors on the GPU. A model's constants go there once for each layout, when a plan
 * first needs them, and belong to the model. What a plan has worked out belongs to that plan. */
#include "cuda/context.h"
#include "engines/copy/copy.h"

typedef struct Weights {
    const void *original;
    bool dense; /* or else channels-last */
    void *data;
    struct Weights *next;
} Weights;

static Status upload(Runtime *runtime, const Tensor *twin, const Tensor *known) {
    if (tensor_has_layout(twin, LAYOUT_DENSE)) {
        return memory_copy(runtime, twin, known);
    }
    Tensor arranged = tensor_of(known->type, known->rank, known->shape, NULL);
    TRY(tensor_allocate(&arranged, runtime->buffers, runtime->error));
    tensor_order_like(&arranged, twin);
    copy_tensor(runtime->kernels, NULL, &arranged, known);
    Status status = memory_copy(runtime, twin, &arranged);
    tensor_release(&arranged);
    return status;
}

static Status find_or_upload(Runtime *runtime, Tensor *twin, const Tensor *constant) {
    DeviceModel *model = context_of(runtime)->model;
    bool dense = tensor_has_layout(twin, LAYOUT_DENSE);
    for (const Weights *weights = model->weights; weights; weights = weights->next) {
        if (weights->original == constant->data && weights->dense == dense) {
            twin->data = weights->data;
            return ONNXRUN_OK;
        }
    }
    TRY(memory_allocate_block(runtime, tensor_bytes(twin), &twin->data));
    Status status = upload(runtime, twin, constant);
    Weights *weights =
        status == ONNXRUN_OK ? store_allocate(model->store, 1, sizeof *weights) : NULL;
    if (!weights) {
        memory_free_block(model->gpu, twin->data);
        return status == ONNXRUN_OK ? error_out_of_memory(runtime->error) : status;
    }
    *weights = (Weights){constant->data, dense, twin->data, model->weights};
    model->weights = weights;
    return ONNXRUN_OK;
}

Status weights_settle(Runtime *runtime, Tensor *twin, const Tensor *known) {
    if (tensor_count(known) == 0) {
        return ONNXRUN_OK;
    }
    if (!known->constant) {
        TRY(memory_allocate(runtime, twin));
        device_keep(runtime->device, twin->buffer);
        twin->buffer = NULL;
        return upload(runtime, twin, known);
    }
    lock_acquire(&runtime->store->lock);
    Status status = find_or_upload(runtime, twin, known);
    lock_release(&runtime->store->lock);
    return status;
}

void weights_release(DeviceModel *model) {
    for (const Weights *weights = model->weights; weights; weights = weights->next) {
        memory_free_block(model->gpu, weights->data);
    }
}
