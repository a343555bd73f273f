/* Checks what every pass must leave true of a plan, so that a faulty pass is named at once rather
 * than found through a wrong result. Only debug and sanitizer builds call this. */
#include "exec/plan/edit.h"

/* Until the memory plan needs them, an operand's first_step says whether it has been written, and
 * its last_step counts its readers. */
static bool is_available(const Operand *operand) {
    return operand->kind != OPERAND_COMPUTED || operand->first_step ||
           tensor_count(&operand->tensor) == 0;
}

static const char *check_step(const Step *step) {
    const Call *call = &step->call;
    if ((step->next && step->next->previous != step) || !step->nodes) {
        return "a step is not linked, or stands for no node";
    }
    for (int index = 0; index < call->input_count; index++) {
        Operand *input = step_input(step, index);
        if (input && !is_available(input)) {
            return "an operand is read before it is written";
        }
        if (input) {
            input->last_step++;
        }
    }
    for (int index = 0; index < call->output_count; index++) {
        Operand *output = step_output(step, index);
        if (output && (output->producer != step || output->kind != OPERAND_COMPUTED ||
                       output->first_step++ || !type_in(output->tensor.type, TYPES_ALL))) {
            return "an output has another producer, or no type";
        }
    }
    return NULL;
}

static const char *check_operand(const Operand *operand) {
    int readers = operand->last_step;
    for (const Use *use = operand->uses; use; use = use->next) {
        readers--;
    }
    if (readers != 0) {
        return "an operand's uses are not its readers";
    }
    return operand->producer && !operand->first_step ? "a producer is not in the plan" : NULL;
}

Status plan_verify(const Plan *plan, const char *stage) {
    const char *fault = NULL;
    for (const Step *step = plan->first_step; step && !fault; step = step->next) {
        fault = check_step(step);
    }
    for (int index = 0; index < plan->export_count && !fault; index++) {
        fault = is_available(plan->exports[index].operand) ? NULL : "a result is never written";
    }
    for (Operand *operand = plan->operands; operand; operand = operand->next) {
        fault = fault ? fault : check_operand(operand);
        operand->first_step = operand->last_step = 0;
    }
    return fault ? error_set(plan->runtime->error, ONNXRUN_UNSUPPORTED,
                             "internal error: after %s, %s", stage, fault)
                 : ONNXRUN_OK;
}
