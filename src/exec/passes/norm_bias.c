/* Drops the bias of a convolution that only an instance normalisation reads, which subtracts it
 * again. On a device, adding it would be a pass of its own over the whole result. */
#include <math.h>

#include "engines/copy/copy.h"
#include "exec/passes/passes.h"
#include "ops/norm/instance_norm.h"

enum { BIAS = 2, MEAN = 1 };

static bool is_finite(const Call *call, const Operand *bias) {
    bool finite = bias->kind == OPERAND_KNOWN && bias->tensor.data;
    for (int64_t index = 0; finite && index < tensor_count(&bias->tensor); index++) {
        finite = isfinite(call_number_at(call, &bias->tensor, index));
    }
    return finite;
}

static bool reads_only_as_input(const Step *norm, const Operand *operand) {
    return operand_sole_consumer(operand) == norm && !operand->uses->next;
}

Status drop_biases_before_norms(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        const NormParameters *norm = as_instance_norm(&step->call);
        if (!norm || norm->channel_axis != 1 || step_output(step, MEAN)) {
            continue;
        }
        Step *source = step_input(step, 0)->producer;
        if ((step_is(source, "Conv") || step_is(source, "ConvTranspose")) &&
            !source->call.expression && reads_only_as_input(step, step_input(step, 0)) &&
            step_input(source, BIAS) && is_finite(&step->call, step_input(source, BIAS))) {
            TRY(step_set_input(plan, source, BIAS, NULL));
        }
    }
    return ONNXRUN_OK;
}
