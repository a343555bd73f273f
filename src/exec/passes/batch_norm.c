/* Turns a BatchNormalization with known statistics into (x - mean) * factor + bias on the map
 * engine, where it can join its neighbours. */
#include <math.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"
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

static bool has_known_statistics(const Step *step) {
    bool known = step_is(step, "BatchNormalization") &&
                 !attribute_int(step->call.node, "training_mode", 0) &&
                 type_in(step->call.inputs[INPUT]->type, TYPES_SINGLE_OR_HALF);
    for (int input = SCALE; known && input <= VARIANCE; input++) {
        known = step_input(step, input)->kind == OPERAND_KNOWN;
    }
    return known;
}

static Status replace(Plan *plan, Step *step) {
    const Call *call = &step->call;
    Step *map = NULL;
    Expression *formula = plan_allocate(plan, 1, sizeof *formula);
    TRY(formula ? plan_add_step(plan, step, &map_operator, call->node, &map)
                : ONNXRUN_OUT_OF_MEMORY);
    for (int input = INPUT; input <= MEAN; input++) {
        Operand *operand = step_input(step, input);
        TRY(input == INPUT ? ONNXRUN_OK : align_parameter(plan, call, input, &operand));
        TRY(step_set_input(plan, map, input, operand));
    }
    float *factors = map->call.inputs[SCALE]->data;
    double epsilon = attribute_float(call->node, "epsilon", 1e-5F);
    for (int64_t channel = 0; channel < call->inputs[SCALE]->shape[0]; channel++) {
        double variance = call_number_at(call, call->inputs[VARIANCE], channel);
        factors[channel] = (float)(factors[channel] / sqrt(variance + epsilon));
    }
    write_formula(formula, call->inputs[INPUT]->type);
    map->call.expression = formula;
    plan_remove_step(plan, step);
    return step_set_output(plan, map, 0, step_output(step, 0));
}

Status express_batch_norms(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        TRY(has_known_statistics(step) ? replace(plan, step) : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}
