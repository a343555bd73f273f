/* The operators that Clip, Min and Max are lowered to, and the gradient of a clamp. */
#include <math.h>

#include "ops/elementwise/formula.h"

enum { LARGEST_GRADIENT_RANK = 8 };

/* The parser sets scalar_bounds on what was a Clip, whose bounds do not broadcast x. */
static Status infer_clamp(Call *call) {
    if (!attribute_int(call->node, "scalar_bounds", 0)) {
        return infer_broadcast(call);
    }
    for (int index = 1; index < call->input_count; index++) {
        if (tensor_count(call->inputs[index]) != 1) {
            bool is_upper = index == 2 || call->op->variant == MAP_MINIMUM;
            return call_fail(call,
                             "%s ('%.200s') must be a scalar or have one element, but has shape %s",
                             is_upper ? "max" : "min", call->node->inputs[index]->name,
                             shape_text(call->inputs[index]).text);
        }
    }
    return infer_same_shape(call);
}

static Status infer_hardtanh_grad(Call *call) {
    TRY(call_expect_rank(call, 0, 0, LARGEST_GRADIENT_RANK));
    TRY(call_expect_shape(call, 1, call->inputs[0]->rank, call->inputs[0]->shape));
    return infer_same_shape(call);
}

static bool express_hardtanh_grad(const Call *call, Expression *expression) {
    int result = formula_input(call, expression, 0);
    int gradient = formula_input(call, expression, 1);
    float min_val = attribute_float(call->node, "min_val", -1);
    float max_val = attribute_float(call->node, "max_val", 1);
    /* No number lies beside a NaN bound, but the kernel lets any comparison with NaN pass. */
    bool is_empty = isunordered(min_val, max_val);
    int low = formula_number(expression, is_empty ? INFINITY : min_val, result);
    int high = formula_number(expression, is_empty ? -INFINITY : max_val, result);
    int y = expression_apply(expression, MAP_PASS_BETWEEN, 4, (int[]){result, gradient, low, high});
    return formula_finish(call, expression, y);
}

#define CLAMP(operator_name, form, function)                                                       \
    .name = (operator_name), .domain = "npu", .since = 1, .signature = (form),                     \
    .types = {TYPES_NUMERIC}, .private_attributes = "scalar_bounds:int",                           \
    .flags = OPERATOR_SELECTS, .variant = (function), .infer = infer_clamp,                        \
    .express = express_variant

const Operator clamp_operators[] = {
    {CLAMP("ClipByValue", "T,T,T->T", MAP_CLIP)},
    {CLAMP("Minimum", "T,T->T", MAP_MINIMUM)},
    {CLAMP("Maximum", "T,T->T", MAP_MAXIMUM)},
    {.name = "HardtanhGrad",
     .domain = "npu",
     .since = 1,
     .signature = "T,T->T",
     .types = {TYPES_FLOAT},
     .attributes = "min_val:float max_val:float",
     .infer = infer_hardtanh_grad,
     .express = express_hardtanh_grad},
    {0},
};
