/* Softmax and LogSoftmax along one axis. */
#include "ops/reduce/softmax.h"

#include <math.h>

#include "ops/engines/reduce/lines.h"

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

/* The offset of the first largest element, or of the first NaN. */
static int64_t find_peak(const double *line, int64_t length, int64_t step) {
    int64_t best = 0;
    double peak = line[0];
    for (int64_t at = step; at < length * step && !isnan(peak); at += step) {
        if (!(line[at] <= peak)) {
            best = at;
            peak = line[at];
        }
    }
    return best;
}

void softmax_doubles(const Lines *lines, bool logarithm) {
    int64_t end = lines->length * lines->step;
    for (int64_t line = 0; line < lines->count; line++) {
        const double *from = (const double *)lines->from + line * lines->line_stride;
        double *to = (double *)lines->to + line * lines->line_stride;
        double peak = from[find_peak(from, lines->length, lines->step)];
        double sum = 0;
        for (int64_t at = 0; at < end; at += lines->step) {
            double power = exp(from[at] - peak);
            sum += power;
            to[at] = logarithm ? from[at] - peak : power;
        }
        double log_sum = log(sum);
        for (int64_t at = 0; at < end; at += lines->step) {
            to[at] = logarithm ? to[at] - log_sum : to[at] / sum;
        }
    }
}

static void transform(const Call *call, const Lines *lines, const void *context) {
    (void)context;
    bool logarithm = call->op->variant == LOG_SOFTMAX;
    if (call->inputs[0]->type == ONNXRUN_FLOAT64) {
        softmax_doubles(lines, logarithm);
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
        .attributes = "axis:int through_last:int", .variant = (kind),                              \
        .state_size = sizeof(LinePlan), .infer = infer, .arrange = lines_arrange,                  \
        .prepare = lines_prepare, .run = run                                                       \
    }

const Operator softmax_operators[] = {
    ALONG_AXIS("Softmax", SOFTMAX),
    ALONG_AXIS("LogSoftmax", LOG_SOFTMAX),
    {0},
};
