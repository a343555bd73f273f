/* Finds the normalisations that exporters spell out. The formula of optimize/norm_formula.h,
 * with the means over the last axes, is LayerNormalization or RMSNormalization; or, if the scale
 * goes by channel, InstanceNormalization. One of those between two Reshapes is GroupNormalization.
 * Which it is depends on shapes, so this is a pass. */
#include "engines/copy/copy.h"
#include "exec/passes/match.h"
#include "exec/passes/passes.h"
#include "ops/norm/instance_norm.h"
#include "optimize/norm_formula.h"

/* The steps from a Sqrt to the end of its formula: a reciprocal, two products and a sum. */
enum { LONGEST_TAIL = 4 };

/* What takes the place of a match. The `axis` of GroupNormalization is its number of groups. */
typedef struct Norm {
    enum { LAYER, RMS, INSTANCE, GROUP } kind;
    int64_t axis;
    float epsilon;
    Operand *inputs[BIAS + 1];
} Norm;

/* The first of the last axes that every mean runs over, or -1. Axes of size 1 could count either
 * way, and are left out. */
static int find_axis(const Match *match, const Tensor *x) {
    const Tensor *variance = &match_operand(match, VARIANCE)->tensor;
    int axis = 0;
    while (axis < x->rank - 1 && x->shape[axis] == variance->shape[axis]) {
        axis++;
    }
    bool fits = variance->rank == x->rank && x->rank > 0 && tensor_count(x) > 0 &&
                tensor_count_between(variance, axis, x->rank) == 1;
    for (int index = 0; fits && index < match->node_count; index++) {
        const Node *node = match->nodes[index];
        fits = !node_is(node, "ReduceMean") ||
               tensor_same_shape(&match_output(match, node)->tensor, variance);
    }
    return fits ? axis : -1;
}

/* Whether the scale and the bias go by channel; or else are the same for all lines from `axis` on.
 */
static bool parameters_fit(const Norm *found, bool by_channel) {
    const Tensor *x = &found->inputs[X]->tensor;
    bool fit = true;
    for (int input = SCALE; input <= BIAS; input++) {
        const Tensor *parameter = (const Tensor *)found->inputs[input];
        fit &= !parameter ||
               (by_channel
                    ? is_per_channel(parameter, x)
                    : tensor_count_between(parameter, 0,
                                           (int)found->axis - (x->rank - parameter->rank)) == 1);
    }
    return fit;
}

static bool describe_lines(Match *match, const Step *last, Norm *found) {
    Match centred = *match;
    if (match_centring(&centred) && match_is_replaceable(&centred, last, NULL, 0) &&
        find_axis(&centred, &match_operand(&centred, X)->tensor) >= 0) {
        *match = centred;
    } else if (match->values[DEVIATION] != match->values[DIVIDEND] || found->inputs[BIAS]) {
        return false;
    }
    found->kind = match->values[X] ? LAYER : RMS;
    found->inputs[X] = match_operand(match, found->kind == LAYER ? X : DEVIATION);
    const Tensor *x = &found->inputs[X]->tensor;
    found->axis = find_axis(match, x);
    found->epsilon = (float)match->numbers[EPSILON];
    if (found->axis < 0 || parameters_fit(found, false)) {
        return found->axis >= 0;
    }
    bool has_planes = found->kind == LAYER && found->axis >= 2 &&
                      tensor_count_between(x, 2, (int)found->axis) == 1;
    found->kind = INSTANCE;
    return has_planes && parameters_fit(found, true);
}

static bool is_filled_with(const Step *step, int input, double number) {
    const Operand *operand = step_input(step, input);
    bool same = operand->kind == OPERAND_KNOWN;
    for (int64_t index = 0; same && index < tensor_count(&operand->tensor); index++) {
        same = call_number_at(&step->call, &operand->tensor, index) == number;
    }
    return same;
}

static bool describe_groups(const Match *match, Norm *found) {
    const Step *step = match_operand(match, GROUPS)->producer;
    const Tensor *groups = step->call.inputs[X];
    const Tensor *x = &found->inputs[X]->tensor;
    found->kind = GROUP;
    found->axis = groups->shape[1];
    found->epsilon = attribute_float(step->call.node, "epsilon", 1e-5F);
    return is_filled_with(step, SCALE, 1) && is_filled_with(step, BIAS, 0) && x->rank >= 2 &&
           tensor_same_shape(x, &match_operand(match, UNGROUPED)->tensor) &&
           x->shape[0] == groups->shape[0] && x->shape[1] % groups->shape[1] == 0 &&
           parameters_fit(found, true);
}

/* A known operand whose every element is `number`: a list of `*count`, or without that a scalar. */
static Status add_filled(Plan *plan, DataType type, const int64_t *count, double number,
                         Operand **operand) {
    TRY(plan_add_operand(plan, type, count != NULL, count, operand));
    TRY(plan_make_known(plan, *operand));
    double element = 0;
    convert_elements(plan->runtime->kernels, &element, type, &number, ONNXRUN_FLOAT64, 1);
    fill_tensor(plan->runtime->kernels, NULL, &(*operand)->tensor, &element);
    return ONNXRUN_OK;
}

/* The operators that go by channel want both parameters, as lists. The others need a scale. */
static Status complete_parameter(Plan *plan, Step *last, Norm *found, int input) {
    const Tensor *x = &found->inputs[X]->tensor;
    Operand **parameter = &found->inputs[input];
    bool by_channel = found->kind >= INSTANCE;
    if (!*parameter && (by_channel || input == SCALE)) {
        return add_filled(plan, x->type, by_channel ? &x->shape[1] : NULL, input == SCALE,
                          parameter);
    }
    if (!by_channel) {
        return ONNXRUN_OK;
    }
    Operand *inputs[] = {*parameter, NULL};
    Node *node = NULL;
    Step *step = NULL;
    TRY(add_filled(plan, ONNXRUN_INT64, &(int64_t){1}, -1, &inputs[1]));
    TRY(plan_add_node(plan, operator_find("", "Reshape"), last->call.node, &node));
    TRY(plan_add_inferred_step(plan, last, node, inputs, 2, &step));
    *parameter = step_output(step, 0);
    return ONNXRUN_OK;
}

static Status replace(Plan *plan, const Match *match, Step *last, Norm *found) {
    static const char *const names[] = {"LayerNormalization", "RMSNormalization",
                                        "InstanceNormalization", "GroupNormalization"};
    TRY(complete_parameter(plan, last, found, SCALE));
    TRY(complete_parameter(plan, last, found, BIAS));
    Node *node = NULL;
    Step *step = NULL;
    TRY(plan_add_node(plan, operator_find("", names[found->kind]), last->call.node, &node));
    const Norm *kept = region_copy(&plan->region, found, 1, sizeof *found);
    node->attributes = plan_allocate(plan, 2, sizeof(Attribute));
    if (!kept || !node->attributes) {
        return error_out_of_memory(plan->runtime->error);
    }
    node->attributes[0] = (Attribute){"epsilon", ATTRIBUTE_FLOAT, 1, .floats = &kept->epsilon};
    node->attributes[1] = (Attribute){found->kind == GROUP ? "num_groups" : "axis", ATTRIBUTE_INT,
                                      1, .ints = &kept->axis};
    node->attribute_count = found->kind == INSTANCE ? 1 : 2;
    TRY(plan_add_inferred_step(plan, last, node, found->inputs, found->inputs[BIAS] ? 3 : 2,
                               &step));
    return match_replace(plan, match, last, step);
}

/* Tries the longest formula first: the one that ends `tail` steps after this one. */
static Status try_from(Plan *plan, Step *step, int tail) {
    Step *next = tail > 0 ? operand_sole_consumer(step_output(step, 0)) : NULL;
    TRY(next ? try_from(plan, next, tail - 1) : ONNXRUN_OK);
    Match match;
    /* A step that has been absorbed has no nodes. */
    if (!step->nodes || !match_step(plan, step, norm_formula, &match)) {
        return ONNXRUN_OK;
    }
    Norm found = {.inputs = {match_operand(&match, X), match_operand(&match, SCALE),
                             match_operand(&match, BIAS)}};
    bool fits = (match.values[GROUPS] ? describe_groups(&match, &found)
                                      : describe_lines(&match, step, &found)) &&
                tensor_same_shape(&found.inputs[X]->tensor, step->call.outputs[0]) &&
                match_is_replaceable(&match, step, found.inputs, COUNT_OF(found.inputs));
    return fits ? replace(plan, &match, step, &found) : ONNXRUN_OK;
}

Status fuse_normalizations(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        const Node *node = step->call.node;
        if (step->nodes && (node_is(node, "Sqrt") || node_is(node, "InstanceNormalization"))) {
            TRY(try_from(plan, step, LONGEST_TAIL));
        }
    }
    return ONNXRUN_OK;
}
