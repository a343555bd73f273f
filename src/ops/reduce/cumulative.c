/* CumSum, CumProd and LogCumSumExp. */
#include <math.h>

#include "engines/copy/copy.h"
#include "engines/reduce/lines.h"
#include "kernels/reduce/cumulate.h"
#include "kernels/reduce/reduce.h"

enum { SUM, PRODUCT };

typedef struct Cumulative {
    LinePlan plan;
    Cumulation how;
} Cumulative;

static Status infer(Call *call) {
    Cumulative *state = call->state;
    const Tensor *input = call->inputs[0];
    TRY(call_expect_scalar(call, 1));
    TRY(call_axis(call, tensor_index_at(call->inputs[1], 0), input->rank, &state->plan.begin));
    state->plan.end = state->plan.begin + 1;
    state->plan.type = type_in(input->type, TYPES_FLOAT) ? type_compute(input->type) : input->type;
    state->plan.single_pass = true;
    state->how = (Cumulation){state->plan.type, call->op->variant == PRODUCT,
                              attribute_int(call->node, "exclusive", 0) != 0,
                              attribute_int(call->node, "reverse", 0) != 0};
    return infer_same_shape(call);
}

static void transform(const Call *call, const Lines *lines, const void *context) {
    (void)context;
    call->runtime->kernels->cumulate->lines(lines, &((const Cumulative *)call->state)->how);
}

static Status run(Call *call) {
    const Cumulative *state = call->state;
    if (state->plan.length == 1 && !state->how.exclusive) {
        copy_tensor(call->runtime->kernels, call->runtime->threads, call->outputs[0],
                    call->inputs[0]);
        return ONNXRUN_OK;
    }
    lines_run(call, transform, NULL);
    return ONNXRUN_OK;
}

static Status infer_log_sums(Call *call) {
    LinePlan *plan = call->state;
    TRY(call_axis(call, attribute_int(call->node, "axis", 0), call->inputs[0]->rank, &plan->begin));
    plan->end = plan->begin + 1;
    plan->type = ONNXRUN_FLOAT64;
    plan->single_pass = true;
    return infer_same_shape(call);
}

/* log(e^a + e^b), without overflow. */
static double add_logarithms(double a, double b) {
    return a == b ? a + M_LN2 : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

static void accumulate_log_sums(const Call *call, const Lines *lines, const void *context) {
    (void)call;
    (void)context;
    const double *from = lines->from;
    double *to = lines->to;
    for (int64_t line = 0; line < lines->count; line++) {
        for (int64_t index = 0; index < lines->sets * lines->length; index++) {
            int64_t at = line * lines->line_stride + index * lines->step;
            to[at] =
                index % lines->length ? add_logarithms(to[at - lines->step], from[at]) : from[at];
        }
    }
}

static Status run_log_sums(Call *call) {
    lines_run(call, accumulate_log_sums, NULL);
    return ONNXRUN_OK;
}

#define CUMULATIVE(operator_name, opset, kind)                                                     \
    {                                                                                              \
        .name = (operator_name), .since = (opset), .signature = "T,I->T",                          \
        .types = {TYPES_ACCUMULATED}, .attributes = "exclusive:int reverse:int",                   \
        .shape_inputs = 1 << 1, .variant = (kind), .state_size = sizeof(Cumulative),               \
        .infer = infer, .layouts = lines_layouts, .prepare = lines_prepare, .run = run             \
    }

const Operator cumulative_operators[] = {
    CUMULATIVE("CumSum", 11, SUM),
    CUMULATIVE("CumProd", 26, PRODUCT),
    {.name = "LogCumSumExp",
     .since = 29,
     .signature = "T->T",
     .types = {TYPES_FLOAT},
     .attributes = "axis:int",
     .state_size = sizeof(LinePlan),
     .infer = infer_log_sums,
     .layouts = lines_layouts,
     .prepare = lines_prepare,
     .run = run_log_sums},
    {0},
};
