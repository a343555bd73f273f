/* KeyMask(padding, key count, batch size) turns the padding masks of ONNX Runtime's attention
 * operators into numbers to add to the scores. Their form depends on their shape, which the parser
 * does not know: [batch] holds where the keys that count end, and [2 * batch] then also where they
 * start; [3 * batch + 2] also starts with the ends; [batch, key] and [batch, query, key] hold
 * flags; and [batch, 1] stands for no mask. */
#include "runtime/call.h"

static bool is_placeholder(const Tensor *padding) {
    return padding->rank == 2 && padding->shape[1] == 1;
}

static Status infer(Call *call) {
    const Tensor *padding = call->inputs[0];
    if (padding->rank == 4) {
        return call_unsupported(call, "a mask of rank 4 is not supported");
    }
    TRY(call_expect_rank(call, 0, 1, 3));
    TRY(call_expect_scalar(call, 1));
    TRY(call_expect_scalar(call, 2));
    int64_t keys = tensor_index_at(call->inputs[1], 0);
    if (padding->rank > 1 && padding->shape[padding->rank - 1] != keys &&
        !is_placeholder(padding)) {
        return call_fail(call, "a mask of shape %s does not fit %" PRId64 " keys",
                         shape_text(padding).text, keys);
    }
    int64_t shape[] = {padding->shape[0], 1, padding->rank == 3 ? padding->shape[1] : 1, keys};
    int64_t batch = tensor_index_at(call->inputs[2], 0);
    if (padding->rank == 1 && (shape[0] == 2 * batch || shape[0] == 3 * batch + 2)) {
        shape[0] = batch;
    }
    tensor_set_shape(call->outputs[0], 4, shape);
    return ONNXRUN_OK;
}

static Status run(Call *call) {
    const Tensor *padding = call->inputs[0];
    const Tensor *output = call->outputs[0];
    float filter = attribute_float(call->node, "filter", 0);
    int64_t keys = output->shape[3];
    for (int64_t row = 0; row < tensor_count_between(output, 0, 3); row++) {
        float *mask = tensor_at(output, row * keys);
        bool has_start = padding->shape[0] == 2 * output->shape[0];
        int64_t start = has_start ? tensor_index_at(padding, output->shape[0] + row) : 0;
        for (int64_t key = 0; key < keys; key++) {
            bool counts = padding->rank == 1 ? key >= start && key < tensor_index_at(padding, row)
                                             : is_placeholder(padding) ||
                                                   tensor_index_at(padding, row * keys + key) > 0;
            mask[key] = counts ? 0 : filter;
        }
    }
    return ONNXRUN_OK;
}

const Operator key_mask_operators[] = {
    {.name = "KeyMask",
     .since = 1,
     .signature = "I,L,L->F",
     .attributes = "filter:float",
     .shape_inputs = 1 << 1 | 1 << 2,
     .flags = OPERATOR_INTERNAL,
     .infer = infer,
     .run = run},
    {0},
};
