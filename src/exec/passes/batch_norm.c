/* Turns a BatchNormalization with known statistics into (x - mean) * factor + bias on the map
 * engine, where it can join its neighbours. */
#include <math.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "exec/passes/match.h"
#include "exec/passes/passes.h"

/* The operator's inputs. In the formula, the factor takes the place of the scale. */
enum { INPUT, SCALE, BIAS, MEAN, VARIANCE };

/* A float32 copy of a parameter, with a shape that broadcasts along axis 1. */
static Status align_parameter(Plan *plan, const Call *call, int input, Operand **aligned) {
    const Tensor *parameter = call->inputs[input];
    int64_t shape[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++) {
        shape[axis] = axis ? 1 : parameter->shape[0];
    }
    TRY(plan_add_operand(plan, ONNXRUN_FLOAT32, call->inputs[INPUT]->rank - 1, shape, aligned));
    TRY(plan_make_known(plan, *aligned));
    convert_elements(plan->runtime->kernels, (*aligned)->tensor.data, ONNXRUN_FLOAT32,
                     parameter->data, parameter->type, parameter->shape[0]);
    return ONNXRUN_OK;
}

static void write_formula(Expression *formula, DataType type) {
    static const struct {
        MapFunction function;
        int input;
    } stages[] = {{MAP_SUBTRACT, MEAN}, {MAP_MULTIPLY, SCALE}, {MAP_ADD, BIAS}};
    int result = expression_cast(formula, expression_input(formula, INPUT, type), ONNXRUN_FLOAT32);
    for (size_t index = 0; index < COUNT_OF(stages); index++) {
        int parameter = expression_input(formula, stages[index].input, ONNXRUN_FLOAT32);
        result = expression_binary(formula, stages[index].function, result, parameter);
    }
    expression_cast(formula, result, type);
}

static Status attempt(Plan *plan, Match *match) {
    const Step *step = match->steps[0];
    const Call *call = &step->call;
    bool known = !attribute_int(call->node, "training_mode", 0);
    for (int input = SCALE; input <= VARIANCE; input++) {
        known &= step_input(step, input)->kind == OPERAND_KNOWN;
    }
    if (!known) {
        return ONNXRUN_OK;
    }
    Replacement replacement = {
        &map_operator, {step_input(step, INPUT)}, .result = step_output(step, 0)};
    for (int input = SCALE; input <= MEAN; input++) {
        TRY(align_parameter(plan, call, input, &replacement.inputs[input]));
    }
    float *factors = replacement.inputs[SCALE]->tensor.data;
    double epsilon = attribute_float(call->node, "epsilon", 1e-5F);
    for (int64_t channel = 0; channel < call->inputs[SCALE]->shape[0]; channel++) {
        double variance = call_number_at(call, call->inputs[VARIANCE], channel);
        factors[channel] = (float)(factors[channel] / sqrt(variance + epsilon));
    }
    Expression *formula = plan_allocate(plan, 1, sizeof *formula);
    replacement.state = plan_allocate(plan, 1, map_operator.state_size);
    if (!formula || !replacement.state) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    write_formula(formula, call->inputs[INPUT]->type);
    TRY(match_replace(plan, match, &replacement));
    replacement.result->producer->call.expression = formula;
    return ONNXRUN_OK;
}

Status express_batch_norms(Plan *plan) { return match_each(plan, "BatchNormalization", attempt); }
