/* Splits an instance or group normalisation that follows a convolution. The convolution gathers the
 * moments of each block while it is in cache, and a tiny step turns them into scalings. The next
 * convolution applies those, and the activation, as it stages its input; failing that, one
 * element-wise step does. */
#include "engines/convolution/convolution.h"
#include "engines/gemm/epilogue.h"
#include "exec/passes/passes.h"
#include "ops/norm/scalings.h"

static bool can_split(const Step *step) {
    const NormParameters *norm = step_is(step, "GroupNormalization")
                                     ? norm_parameters(&step->call)
                                     : as_instance_norm(&step->call);
    if (!norm || norm->channel_axis != 1 || norm->window || !step_output(step, 0) ||
        step_output(step, 1) || step_output(step, 2)) {
        return false;
    }
    const Operand *x = step_input(step, 0);

    const Expression *chain = step->call.expression;
    return x->producer && x == step_output(x->producer, OUTPUT_Y) &&
           (!chain || (chain->count + step->call.input_count + 2 * SCALING_ARRAYS <= MAX_TERMS &&
                       step->call.input_count < MAX_EXPRESSION_INPUTS));
}

static Status add_scalings(Plan *plan, Step *norm, Step **result) {
    const Operand *x = step_input(norm, 0);
    int64_t shape[MAX_RANK] = {x->tensor.shape[0], x->tensor.shape[1], SCALING_ARRAYS};
    Operand *moments = NULL;
    TRY(plan_add_operand(plan, ONNXRUN_FLOAT64, 3, shape, &moments));
    TRY(step_set_output(plan, x->producer, OUTPUT_MOMENTS, moments));

    TRY(plan_add_step(plan, norm, &scalings_operator, norm->call.node, result));
    scalings_start(&(*result)->call, norm_parameters(&norm->call));
    for (int index = 0; index < 3; index++) {
        TRY(step_set_input(plan, *result, index, index ? step_input(norm, index) : moments));
    }
    for (int axis = 2; axis < x->tensor.rank; axis++) {
        shape[axis] = 1;
    }
    for (int index = 0; index < SCALING_ARRAYS; index++) {
        Operand *array = NULL;
        TRY(plan_add_operand(plan, ONNXRUN_FLOAT32, x->tensor.rank, shape, &array));
        TRY(step_set_output(plan, *result, index, array));
    }
    return ONNXRUN_OK;
}

/* The convolution that alone reads the norm's result, if it takes on the norm and its activation.
 */
static Step *hand_to_consumer(const Step *norm) {
    const Operand *result = step_output(norm, 0);
    Step *consumer = operand_sole_consumer(result);
    Fusion fusion = {FUSE_NORM};
    bool fuses = consumer && !result->uses->next && step_input(consumer, INPUT_X) == result &&
                 epilogue_is_activation(&norm->call, &fusion.slope, &fusion.low, &fusion.high) &&
                 convolution_fuse(&consumer->call, &fusion);
    return fuses ? consumer : NULL;
}

static Status normalize_in_consumer(Plan *plan, Step *norm, const Step *scalings, Step *consumer) {
    TRY(step_make_room(plan, consumer, CONVOLUTION_INPUT_COUNT));
    for (int index = 0; index < SCALING_ARRAYS; index++) {
        TRY(step_set_input(plan, consumer, INPUT_MEAN + index, step_output(scalings, index)));
    }
    TRY(step_set_input(plan, consumer, INPUT_X, step_input(norm, 0)));

    plan_absorb_step(plan, consumer, norm);
    return ONNXRUN_OK;
}

static Status normalize_in_map(Plan *plan, Step *norm, const Step *scalings) {
    const Call *call = &norm->call;
    Step *map = NULL;
    Expression *formula = plan_allocate(plan, 1, sizeof *formula);
    TRY(formula ? plan_add_step(plan, norm, &map_operator, call->node, &map)
                : ONNXRUN_OUT_OF_MEMORY);
    int terms[MAX_EXPRESSION_INPUTS];
    int count =
        1 + SCALING_ARRAYS + (call->expression ? call->input_count - call->first_operand : 0);
    for (int index = 0; index < count; index++) {
        int chained = call->first_operand + index - 1 - SCALING_ARRAYS;
        Operand *input = index == 0                ? step_input(norm, 0)
                         : index <= SCALING_ARRAYS ? step_output(scalings, index - 1)
                                                   : step_input(norm, chained);
        TRY(step_set_input(plan, map, index, input));
        terms[index] = expression_input(formula, index, input->tensor.type);
    }
    int centred = expression_binary(formula, MAP_SUBTRACT, terms[0], terms[1]);
    /* The chain's inputs are the norm's result and then its own operands. */
    terms[SCALING_ARRAYS] =
        expression_apply(formula, MAP_MULTIPLY_ADD, 3, (int[]){centred, terms[2], terms[3]});
    if (call->expression) {
        expression_inline(formula, call->expression, terms + SCALING_ARRAYS);
    }
    map->call.expression = formula;
    map->nodes = NULL;
    TRY(step_set_output(plan, map, 0, step_output(norm, 0)));
    plan_absorb_step(plan, map, norm);
    return ONNXRUN_OK;
}

Status split_norms(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        if (!can_split(step) ||
            !convolution_fuse(&step_input(step, 0)->producer->call, &(Fusion){FUSE_MOMENTS})) {
            continue;
        }
        Step *scalings = NULL;
        Step *consumer = hand_to_consumer(step);
        TRY(add_scalings(plan, step, &scalings));
        TRY(consumer ? normalize_in_consumer(plan, step, scalings, consumer)
                     : normalize_in_map(plan, step, scalings));
    }
    return ONNXRUN_OK;
}
