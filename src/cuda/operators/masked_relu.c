/* ReluV2 and ReluGradV2. */
#include "cuda/kernels/masked_relu.h"
#include "cuda/operators/operators.h"

static bool accepts(const Call *call, void *state) {
    (void)state;
    return holds_floats(call->inputs[0]);
}

static Status run(Call *call) {
    const Tensor *x = call->inputs[0];
    void *y = call->outputs[0]->data;
    bool forward = call_is(call, "ReluV2");
    const Tensor *mask = forward ? call->outputs[1] : call->inputs[1];
    MaskedReluJob job = {.to = y,
                         .from = x->data,
                         .mask = mask ? mask->data : NULL,
                         .type = x->type,
                         .count = tensor_count(x),
                         .forward = forward,
                         .packed = ((uintptr_t)x->data | (uintptr_t)y) % PACKET_BYTES == 0};
    return check_launch(call, launch_masked_relu(&job, stream_of(call)));
}

const Implementation cuda_masked_relu = {
    .names = NAMES("ReluV2", "ReluGradV2"),
    .kernel = "cuda masked relu",
    .accepts = accepts,
    .run = run,
};
