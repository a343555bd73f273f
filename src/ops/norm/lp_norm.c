/* LpNormalization: divides each line by its length. */
#include "engines/map/map.h"
#include "ops/norm/statistics.h"

static Status infer(Call *call) {
    Reduction *reduction = call->state;
    const Tensor *input = call->inputs[0];
    int axis = 0;
    TRY(call_axis(call, attribute_int(call->node, "axis", -1), input->rank, &axis));
    int64_t power = attribute_int(call->node, "p", 2);
    if (power != 1 && power != 2) {
        return call_fail(call, "p is %" PRId64 ", but must be 1 or 2", power);
    }
    *reduction = (Reduction){power == 1 ? FOLD_MAGNITUDES : FOLD_SQUARES,
                             power == 1 ? FINISH_NOTHING : FINISH_ROOT, 1U << axis,
                             type_compute(input->type)};
    return infer_same_shape(call);
}

static void choose_layouts(Call *call, Layout *wanted) {
    wanted[0] = LAYOUT_ANY;
    tensor_order_like(call->outputs[0], call->inputs[0]);
}

static Status run(Call *call) {
    const Reduction *reduction = call->state;
    const Tensor *x = call->inputs[0];
    Tensor norms = reduce_result(x, reduction->axes, ONNXRUN_FLOAT64);
    Tensor factors = reduce_result(x, reduction->axes, reduction->type);
    norms.data = call_temporary(call, tensor_bytes(&norms), 1);
    factors.data = call_temporary(call, tensor_bytes(&factors), 1);
    if (!norms.data || !factors.data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(reduce_into(call, reduction, x, &norms));
    Expression factor = {0}; /* 1 / norm, but 0 for a norm of 0 */
    int norm = expression_input(&factor, 0, ONNXRUN_FLOAT64);
    int one = expression_constant(&factor, 1, ONNXRUN_FLOAT64);
    int inverse = expression_binary(&factor, MAP_DIVIDE, one, norm);
    expression_cast(&factor, expression_ternary(&factor, MAP_SELECT, norm, inverse, norm),
                    factors.type);
    TRY(map_tensors(call, &factor, &factors, (const Tensor *[]){&norms}));
    return norm_apply(call, reduction->type, call->outputs[0], (NormTerms){x, .factor = &factors});
}

const Operator lp_norm_operators[] = {
    {.name = "LpNormalization",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_FLOAT},
     .attributes = "axis:int p:int",
     .state_size = sizeof(Reduction),
     .infer = infer,
     .layouts = choose_layouts,
     .run = run},
    {0},
};
