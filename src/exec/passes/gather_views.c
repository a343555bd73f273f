/* x[i] with a known i, which is how exporters take Q, K and V from one product, needs no copy. */
#include "exec/passes/passes.h"

enum { DATA, INDEX };

/* The axis, and the position along it; or false if the index is out of range. */
static bool find_position(const Call *call, int *axis, int64_t *position) {
    const Tensor *data = call->inputs[DATA];
    *axis = (int)((attribute_int(call->node, "axis", 0) + data->rank) % data->rank);
    *position = tensor_index_at(call->inputs[INDEX], 0);
    *position += *position < 0 ? data->shape[*axis] : 0;
    return *position >= 0 && *position < data->shape[*axis];
}

static bool view_at_position(const Call *call, int output, int64_t *offset) {
    const Tensor *data = call->inputs[DATA];
    Tensor *view = call->outputs[output];
    int axis = 0;
    find_position(call, &axis, offset);
    *offset *= data->strides[axis];
    for (int own = 0; own < view->rank; own++) {
        view->strides[own] = data->strides[own + (own >= axis)];
    }
    return true;
}

static const Operator gather_view_operator = {.name = "GatherView",
                                              .signature = "T,I->T",
                                              .types = {TYPES_ALL},
                                              .flags = OPERATOR_INTERNAL,
                                              .view = view_at_position};

Status view_gathers(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        int axis = 0;
        int64_t position = 0;
        if (step_is(step, "Gather") && step_input(step, DATA)->kind == OPERAND_COMPUTED &&
            step_input(step, INDEX)->kind == OPERAND_KNOWN && step->call.inputs[INDEX]->rank == 0 &&
            find_position(&step->call, &axis, &position)) {
            step->call.op = &gather_view_operator;
        }
    }
    return ONNXRUN_OK;
}
