/* CumSum and CumProd. */
#include "engines/reduce/lines.h"
#include "kernels/reduce/cumulate.h"
#include "kernels/reduce/reduce.h"

enum { SUM, PRODUCT };

typedef struct Cumulative {
    LinePlan plan;
    Cumulation how;
} Cumulative;

static Status infer(Call *call) {
    Cumulative *state = call->state;
    const Tensor *input = call->inputs[0];
    TRY(call_expect_scalar(call, 1));
    TRY(call_axis(call, tensor_index_at(call->inputs[1], 0), input->rank, &state->plan.begin));
    state->plan.end = state->plan.begin + 1;
    state->plan.type = type_in(input->type, TYPES_FLOAT) ? type_compute(input->type) : input->type;
    state->plan.single_pass = true;
    state->how = (Cumulation){state->plan.type, call->op->variant == PRODUCT,
                              attribute_int(call->node, "exclusive", 0) != 0,
                              attribute_int(call->node, "reverse", 0) != 0};
    return infer_same_shape(call);
}

static void transform(const Call *call, const Lines *lines, const void *context) {
    (void)context;
    call->runtime->kernels->cumulate->lines(lines, &((const Cumulative *)call->state)->how);
}

static Status run(Call *call) {
    lines_run(call, transform, NULL);
    return ONNXRUN_OK;
}

#define CUMULATIVE(operator_name, opset, kind)                                                     \
    {                                                                                              \
        .name = (operator_name), .since = (opset), .signature = "T,I->T",                          \
        .types = {TYPES_ACCUMULATED}, .attributes = "exclusive:int reverse:int",                   \
        .shape_inputs = 1 << 1, .variant = (kind), .state_size = sizeof(Cumulative),               \
        .infer = infer, .layouts = lines_layouts, .prepare = lines_prepare, .run = run             \
    }

const Operator cumulative_operators[] = {
    CUMULATIVE("CumSum", 11, SUM),
    CUMULATIVE("CumProd", 26, PRODUCT),
    {0},
};
