/* CumSum and CumProd. Running totals are doubles, so that they do not drift, or wrapping integers.
 */
#include "kernels/reduce.h"
#include "ops/engines/lines.h"

enum { SUM, PRODUCT };

/* Lines that advance together, so that their additions overlap. */
enum { BUNDLE = 8 };

typedef struct Cumulation {
    LinePlan plan;
    bool exclusive, reverse;
} Cumulation;

static Status infer(Call *call) {
    Cumulation *state = call->state;
    const Tensor *input = call->inputs[0];
    TRY(call_expect_scalar(call, 1));
    TRY(call_axis(call, tensor_index_at(call->inputs[1], 0), input->rank, &state->plan.begin));
    state->plan.end = state->plan.begin + 1;
    state->plan.type = type_in(input->type, TYPES_FLOAT) ? ONNXRUN_FLOAT64
                       : type_size(input->type) == 8     ? input->type
                                                         : ONNXRUN_INT64;
    state->exclusive = attribute_int(call->node, "exclusive", 0) != 0;
    state->reverse = attribute_int(call->node, "reverse", 0) != 0;
    return infer_same_shape(call);
}

static Total accumulate(Total total, Total x, bool real, bool product) {
    if (real) {
        return (Total){.real = product ? total.real * x.real : total.real + x.real};
    }
    return (Total){.natural = product ? total.natural * x.natural : total.natural + x.natural};
}

static void transform(const Call *call, const Lines *lines, const void *context) {
    (void)context;
    const Cumulation state = *(const Cumulation *)call->state;
    bool real = state.plan.type == ONNXRUN_FLOAT64;
    bool product = call->op->variant == PRODUCT;
    const Total *from = lines->from;
    Total *to = lines->to;
    int64_t line_stride = lines->line_stride;
    for (int64_t first = 0; first < lines->count; first += BUNDLE) {
        int64_t count = minimum(lines->count - first, BUNDLE);
        Total totals[BUNDLE];
        for (int line = 0; line < BUNDLE; line++) {
            totals[line] = real ? (Total){.real = product} : (Total){.natural = product};
        }
        for (int64_t index = 0; index < lines->length; index++) {
            int64_t position = state.reverse ? lines->length - 1 - index : index;
            int64_t at = first * line_stride + position * lines->step;
            for (int64_t line = 0; line < count; line++, at += line_stride) {
                Total next = accumulate(totals[line], from[at], real, product);
                to[at] = state.exclusive ? totals[line] : next;
                totals[line] = next;
            }
        }
    }
}

static Status run(Call *call) {
    lines_run(call, transform, NULL);
    return ONNXRUN_OK;
}

#define CUMULATIVE(operator_name, opset, kind)                                                     \
    {                                                                                              \
        .name = (operator_name), .since = (opset), .signature = "T,I->T",                          \
        .types = {TYPES_ACCUMULATED}, .attributes = "exclusive:int reverse:int",                   \
        .shape_inputs = 1 << 1, .variant = (kind), .state_size = sizeof(Cumulation),               \
        .infer = infer, .arrange = lines_arrange, .prepare = lines_prepare, .run = run             \
    }

const Operator cumulative_operators[] = {
    CUMULATIVE("CumSum", 11, SUM),
    CUMULATIVE("CumProd", 26, PRODUCT),
    {0},
};
