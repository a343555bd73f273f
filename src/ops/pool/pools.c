/* ONNX's MaxPool and AveragePool. */
#include "ops/pool/pooling.h"

static Status infer_pool(Call *call) {
    Pooling *state = call->state;
    int64_t order = attribute_int(call->node, "storage_order", 0);
    if (order != 0 && order != 1) {
        return call_fail(call, "storage_order is %" PRId64 ", but must be 0 or 1", order);
    }
    bool with_pads = attribute_int(call->node, "count_include_pad", 0) != 0;
    state->function = with_pads ? POOL_MEAN_WITH_PADS : (PoolFunction)call->op->variant;
    state->channel_axis = 1;
    TRY(window_read(call, call->inputs[0], NULL, &state->window));
    pooling_set_outputs(call);
    return ONNXRUN_OK;
}

const Operator pools_operators[] = {
    {.name = "MaxPool",
     .since = 1,
     .signature = "T->T,L?",
     .types = {TYPES_FLOAT | TYPE_BIT(INT8) | TYPE_BIT(UINT8)},
     .attributes = POOL_ATTRIBUTES " storage_order:int",
     .flags = OPERATOR_SELECTS | OPERATOR_WRITES_SLICES | OPERATOR_READS_SLICES,
     .variant = POOL_MAX,
     .state_size = sizeof(Pooling),
     .infer = infer_pool,
     .layouts = pooling_layouts,
     .prepare = pooling_prepare,
     .run = pooling_run},
    {.name = "AveragePool",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_FLOAT},
     .attributes = POOL_ATTRIBUTES " count_include_pad:int",
     .flags = OPERATOR_WRITES_SLICES | OPERATOR_READS_SLICES,
     .variant = POOL_MEAN,
     .state_size = sizeof(Pooling),
     .infer = infer_pool,
     .layouts = pooling_layouts,
     .prepare = pooling_prepare,
     .run = pooling_run},
    {0},
};
