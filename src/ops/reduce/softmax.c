/* Softmax and LogSoftmax along one axis. */
#include "engines/reduce/lines.h"

enum { SOFTMAX, LOG_SOFTMAX };

static Status infer(Call *call) {
    LinePlan *plan = call->state;
    const Tensor *input = call->inputs[0];
    TRY(call_axis(call, attribute_int(call->node, "axis", -1), input->rank, &plan->begin));
    /* Before opset 13, all the axes from there on count as one. */
    plan->end = attribute_int(call->node, "through_last", 0) ? input->rank : plan->begin + 1;
    plan->type = type_compute(input->type);
    return infer_same_shape(call);
}

static void transform(const Call *call, const Lines *lines, const void *context) {
    (void)context;
    bool logarithm = call->op->variant == LOG_SOFTMAX;
    if (call->inputs[0]->type == ONNXRUN_FLOAT64) {
        call->runtime->kernels->lines->softmax_doubles(lines, logarithm);
    } else {
        call->runtime->kernels->lines->softmax(lines, logarithm);
    }
}

static Status run(Call *call) {
    lines_run(call, transform, NULL);
    return ONNXRUN_OK;
}

#define ALONG_AXIS(operator_name, kind)                                                            \
    {                                                                                              \
        .name = (operator_name), .since = 1, .signature = "T->T", .types = {TYPES_FLOAT},          \
        .attributes = "axis:int", .private_attributes = "through_last:int", .variant = (kind),     \
        .state_size = sizeof(LinePlan), .infer = infer, .layouts = lines_layouts,                  \
        .prepare = lines_prepare, .run = run                                                       \
    }

const Operator softmax_operators[] = {
    ALONG_AXIS("Softmax", SOFTMAX),
    ALONG_AXIS("LogSoftmax", LOG_SOFTMAX),
    {0},
};
