/* ReluV2, which also notes one bit per element, and ReluGradV2, which reads those bits. */
#include "kernels/map/masked_relu.h"
#include "engines/copy/nest.h"
#include "kernels/copy/copy.h"
#include "runtime/call.h"

/* In bytes of the mask, which stand for eight elements each. */
enum { BLOCK = 64, RANGE = 8192 };

enum { FORWARD, BACKWARD };

static Status find_mask_shape(const Call *call, Tensor *mask) {
    const Tensor *x = call->inputs[0];
    if (x->rank == 0 || x->shape[x->rank - 1] % 8 != 0) {
        return call_fail(call, "the last dimension must be a multiple of 8, but the shape is %s",
                         shape_text(x).text);
    }
    mask->type = ONNXRUN_UINT8;
    tensor_copy_shape(mask, x);
    mask->shape[x->rank - 1] /= 8;
    return ONNXRUN_OK;
}

static Status infer_masked_relu(Call *call) {
    Tensor mask = {0};
    bool writes_mask = call->op->variant == FORWARD && call->outputs[1];
    TRY(find_mask_shape(call, writes_mask ? call->outputs[1] : &mask));
    if (call->op->variant == BACKWARD) {
        TRY(call_expect_shape(call, 1, mask.rank, mask.shape));
    }
    return infer_same_shape(call);
}

static void run_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Call *call = context;
    const Kernels *kernels = call->runtime->kernels;
    const Tensor *x = call->inputs[0];
    bool forward = call->op->variant == FORWARD;
    const Tensor *mask = forward ? call->outputs[1] : call->inputs[1];
    bool streams = overflows_cache(x);
    _Alignas(MEMORY_ALIGNMENT) uint64_t staged[8 * BLOCK];
    uint8_t unwanted_mask[BLOCK];
    for (int64_t first = begin; first < end; first += BLOCK) {
        int64_t count = 8 * minimum(BLOCK, end - first);
        void *y = tensor_at(call->outputs[0], 8 * first);
        uint8_t *bits = mask ? tensor_at(mask, first) : unwanted_mask;
        MaskedRelu *kernel =
            forward ? kernels->masked_relu->forward : kernels->masked_relu->backward;
        kernel(streams ? staged : y, tensor_at(x, 8 * first), bits, count, x->type);
        if (streams) {
            kernels->copy->stream(y, staged, count * type_size(x->type));
        }
    }
    if (streams) {
        kernels->copy->end_streaming();
    }
}

static Status run_masked_relu(Call *call) {
    call_parallel(call, tensor_count(call->inputs[0]) / 8, RANGE, run_range, call);
    return ONNXRUN_OK;
}

const Operator masked_relu_operators[] = {
    {.name = "ReluV2",
     .domain = "npu",
     .since = 1,
     .signature = "T->T,U?",
     .types = {TYPES_NUMERIC, TYPE_BIT(UINT8)},
     .variant = FORWARD,
     .infer = infer_masked_relu,
     .run = run_masked_relu},
    {.name = "ReluGradV2",
     .domain = "npu",
     .since = 1,
     .signature = "T,U->T",
     .types = {TYPES_NUMERIC, TYPE_BIT(UINT8)},
     .variant = BACKWARD,
     .infer = infer_masked_relu,
     .run = run_masked_relu},
    {0},
};
