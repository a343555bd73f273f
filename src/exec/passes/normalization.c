/* Finds the normalisations that exporters spell out. Around each Sqrt:
 *
 *   d / sqrt(mean(d^2) + epsilon) * scale + bias,   where d is x - mean(x), or just x
 *
 * with the means over the last axes, is LayerNormalization or RMSNormalization; or, if the scale
 * goes by channel, InstanceNormalization. One of those between two Reshapes is GroupNormalization.
 * The scale and the bias may be missing. */
#include "engines/copy/copy.h"
#include "engines/reduce/reduce.h"
#include "exec/passes/match.h"
#include "exec/passes/passes.h"
#include "ops/norm/instance_norm.h"

enum { INPUT, SCALE, BIAS };

/* If `mean` is that of some operand over its last axes, which are kept, returns the operand. */
static Operand *match_mean(Match *match, const Operand *mean, int64_t *axis) {
    Step *step = match_producer(match, mean, "ReduceMean");
    if (!step || step->call.inputs[0]->rank != mean->tensor.rank) {
        return NULL;
    }
    AxisSet axes = ((const Reduction *)step->call.state)->axes;
    *axis = axes ? __builtin_ctz(axes) : 0;
    return axes && axes == axes_between((int)*axis, mean->tensor.rank) ? step_input(step, 0) : NULL;
}

static Operand *match_square(const Plan *plan, Match *match, const Operand *square) {
    Step *product = match_producer(match, square, "Mul");
    if (product) {
        return step_input(product, 0) == step_input(product, 1) ? step_input(product, 0) : NULL;
    }
    double exponent = 0;
    Operand *base = step_with_number(plan, match_producer(match, square, "Pow"), &exponent);
    return exponent == 2 ? base : NULL;
}

/* Finds what is divided by `root`, at once or through its reciprocal, and the quotient. */
static Operand *match_quotient(const Plan *plan, Match *match, Operand *root, Operand **dividend) {
    Step *step = match_consumer(match, root, "Div");
    if (step && step_input(step, 1) != root) {
        return NULL;
    }
    if (step && !operand_is_number(plan, step_input(step, 0), 1)) {
        *dividend = step_input(step, 0);
        return step_output(step, 0);
    }
    step = step ? step : match_consumer(match, root, "Reciprocal");
    Step *product = step ? match_consumer(match, step_output(step, 0), "Mul") : NULL;
    *dividend = product ? step_other_input(product, step_output(step, 0)) : NULL;
    return product ? step_output(product, 0) : NULL;
}

/* If `deviation` is x - mean(x) over those axes, returns x. */
static Operand *match_centring(Match *match, const Operand *deviation, int64_t axis) {
    Step *difference = match_producer(match, deviation, "Sub");
    int64_t mean_axis = 0;
    Operand *x = difference ? match_mean(match, step_input(difference, 1), &mean_axis) : NULL;
    return x && x == step_input(difference, 0) && mean_axis == axis ? x : NULL;
}

/* In place of an axis: the parameters go by channel. */
enum { BY_CHANNEL = -1 };

/* Takes in the step after the result if its other operand is the same for all lines that start at
 * `axis`, or goes by channel. */
static bool match_parameter(Match *match, Replacement *replacement, int input, int64_t axis) {
    Match longer = *match;
    const Tensor *result = &replacement->result->tensor;
    Step *step = match_consumer(&longer, replacement->result, input == SCALE ? "Mul" : "Add");
    Operand *parameter = step ? step_other_input(step, replacement->result) : NULL;
    if (!parameter || parameter == replacement->result ||
        !tensor_same_shape(step->call.outputs[0], result)) {
        return false;
    }
    int outer_axes = (int)axis - (result->rank - parameter->tensor.rank);
    if (axis == BY_CHANNEL ? !is_per_channel(&parameter->tensor, result)
                           : tensor_count_between(&parameter->tensor, 0, outer_axes) != 1) {
        return false;
    }
    *match = longer;
    replacement->inputs[input] = parameter;
    replacement->result = step_output(step, 0);
    return true;
}

static Status replace_by_channel(Plan *plan, Match *match, Replacement *replacement,
                                 const InstanceNorm *state) {
    const Tensor *x = &replacement->inputs[INPUT]->tensor;
    for (int input = SCALE; input <= BIAS; input++) {
        if (!replacement->inputs[input] &&
            !match_parameter(match, replacement, input, BY_CHANNEL)) {
            TRY(plan_add_filled(plan, x->type, 1, &x->shape[1], input == SCALE,
                                &replacement->inputs[input]));
        }
    }
    replacement->op =
        operator_find("", state->sharing ? "GroupNormalization" : "InstanceNormalization");
    replacement->state = state;
    return match_replace(plan, match, replacement);
}

static Status replace(Plan *plan, Match *match, Replacement *replacement, int64_t axis,
                      bool centred) {
    if (!match_parameter(match, replacement, SCALE, axis)) {
        if (centred && axis == 2 && match_parameter(match, replacement, SCALE, BY_CHANNEL)) {
            float epsilon = *replacement->attributes[1].floats;
            return replace_by_channel(plan, match, replacement,
                                      &(InstanceNorm){.channel_axis = 1, .epsilon = epsilon});
        }
        TRY(plan_add_filled(plan, replacement->result->tensor.type, 0, NULL, 1,
                            &replacement->inputs[SCALE]));
    }
    if (centred) {
        match_parameter(match, replacement, BIAS, axis);
    }
    replacement->op = operator_find("", centred ? "LayerNormalization" : "RMSNormalization");
    return match_replace(plan, match, replacement);
}

static Status attempt_root(Plan *plan, Match *match) {
    const Step *root = match->steps[0];
    double epsilon = 0;
    int64_t axis = 0;
    Operand *variance =
        step_with_number(plan, match_producer(match, step_input(root, 0), "Add"), &epsilon);
    Operand *deviation = match_square(plan, match, match_mean(match, variance, &axis));
    Operand *dividend = NULL;
    Operand *result =
        deviation ? match_quotient(plan, match, step_output(root, 0), &dividend) : NULL;
    if (!result || !tensor_same_shape(&result->tensor, &deviation->tensor)) {
        return ONNXRUN_OK;
    }
    Replacement replacement = {
        .result = result,
        .attributes = {{"axis", ATTRIBUTE_INT, 1, .ints = &axis},
                       {"epsilon", ATTRIBUTE_FLOAT, 1, .floats = &(float){(float)epsilon}}}};
    /* Some exporters subtract the mean twice over, once for each use. */
    Match centred = *match;
    Operand *x = match_centring(&centred, deviation, axis);
    if (x && match_centring(&centred, dividend, axis) == x && match_is_closed(&centred, result)) {
        replacement.inputs[INPUT] = x;
        return replace(plan, &centred, &replacement, axis, true);
    }
    replacement.inputs[INPUT] = deviation;
    return dividend == deviation ? replace(plan, match, &replacement, axis, false) : ONNXRUN_OK;
}

static bool is_filled_with(const Plan *plan, const Operand *operand, double number) {
    bool same = operand->kind == OPERAND_KNOWN;
    for (int64_t index = 0; same && index < tensor_count(&operand->tensor); index++) {
        same = call_number_at(&(Call){.runtime = plan->runtime}, &operand->tensor, index) == number;
    }
    return same;
}

static Status attempt_groups(Plan *plan, Match *match) {
    const Step *norm = match->steps[0];
    const Step *split = match_producer(match, step_input(norm, INPUT), "Reshape");
    const Step *join = match_consumer(match, step_output(norm, 0), "Reshape");
    if (!split || !join || !is_filled_with(plan, step_input(norm, SCALE), 1) ||
        !is_filled_with(plan, step_input(norm, BIAS), 0)) {
        return ONNXRUN_OK;
    }
    const Tensor *x = split->call.inputs[0];
    const int64_t *groups = norm->call.inputs[INPUT]->shape;
    if (x->rank < 2 || !tensor_same_shape(x, join->call.outputs[0]) || x->shape[0] != groups[0] ||
        x->shape[1] % groups[1]) {
        return ONNXRUN_OK;
    }
    InstanceNorm state = *(const InstanceNorm *)norm->call.state;
    state.sharing = x->shape[1] / groups[1];
    Replacement replacement = {.inputs = {step_input(split, 0)}, .result = step_output(join, 0)};
    return replace_by_channel(plan, match, &replacement, &state);
}

Status fuse_normalizations(Plan *plan) {
    TRY(match_each(plan, "InstanceNormalization", attempt_groups));
    return match_each(plan, "Sqrt", attempt_root);
}
