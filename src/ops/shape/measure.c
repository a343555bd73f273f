/* Shape and Size: operators that read no data, and so vanish while planning. */
#include "runtime/call.h"

/* Shape's bounds count from the back if negative, and are clamped. */
static int shape_bound(const Call *call, const char *name, int fallback) {
    int rank = call->inputs[0]->rank;
    int64_t bound = attribute_int(call->node, name, fallback);
    return (int)clamp(bound < 0 ? bound + rank : bound, 0, rank);
}

static Status infer_shape(Call *call) {
    int count = shape_bound(call, "end", MAX_RANK) - shape_bound(call, "start", 0);
    tensor_set_shape(call->outputs[0], 1, (int64_t[]){maximum(count, 0)});
    return ONNXRUN_OK;
}

static Status run_shape(Call *call) {
    const int64_t *dimensions = call->inputs[0]->shape + shape_bound(call, "start", 0);
    int64_t *result = call->outputs[0]->data;
    for (int index = 0; index < call->outputs[0]->shape[0]; index++) {
        result[index] = dimensions[index];
    }
    return ONNXRUN_OK;
}

static Status infer_size(Call *call) {
    call->outputs[0]->rank = 0;
    return ONNXRUN_OK;
}

static Status run_size(Call *call) {
    *(int64_t *)call->outputs[0]->data = tensor_count(call->inputs[0]);
    return ONNXRUN_OK;
}

static void accept_any_layout(Call *call, Layout *wanted) {
    (void)call;
    wanted[0] = LAYOUT_ANY;
}

const Operator measure_operators[] = {
    {.name = "Shape",
     .since = 1,
     .signature = "N->L",
     .attributes = "start:int end:int",
     .flags = OPERATOR_READS_SHAPES,
     .infer = infer_shape,
     .layouts = accept_any_layout,
     .run = run_shape},
    {.name = "Size",
     .since = 1,
     .signature = "N->L",
     .flags = OPERATOR_READS_SHAPES,
     .infer = infer_size,
     .layouts = accept_any_layout,
     .run = run_size},
    {0},
};
