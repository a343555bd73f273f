/* Optionals. One that holds something is just that thing. */
#include "runtime/call.h"

static Status run_optional(Call *call) {
    int64_t type = attribute_int(call->node, "type", ONNXRUN_UNDEFINED);
    if (call->inputs[0]) {
        tensor_share(call->outputs[0], call->inputs[0]);
    } else {
        call->outputs[0]->kind = ONNXRUN_NONE;
        call->outputs[0]->type = type > 0 && type < TYPE_COUNT ? (DataType)type : ONNXRUN_UNDEFINED;
    }
    return ONNXRUN_OK;
}

static Status run_has_element(Call *call) {
    TRY(call_allocate_output(call, 0));
    *(uint8_t *)call->outputs[0]->data = call->inputs[0] && call->inputs[0]->kind != ONNXRUN_NONE;
    return ONNXRUN_OK;
}

static Status run_get_element(Call *call) {
    if (call->inputs[0]->kind == ONNXRUN_NONE) {
        return call_fail(call, "the optional is empty");
    }
    tensor_share(call->outputs[0], call->inputs[0]);
    return ONNXRUN_OK;
}

const Operator optional_operators[] = {
    {.name = "Optional",
     .since = 15,
     .signature = "A?->A",
     .attributes = "type:int",
     .run = run_optional},
    {.name = "OptionalHasElement", .since = 15, .signature = "A?->B", .run = run_has_element},
    {.name = "OptionalGetElement", .since = 15, .signature = "A->A", .run = run_get_element},
    {0},
};
