/* With bfloat16 products, lets a depthwise convolution store its result as bfloat16 if all that
 * read it would round it to that anyway. They can then read it where it lies. No bit changes. */
#include "engines/convolution/convolution.h"
#include "exec/passes/passes.h"

static bool would_round(const Step *step, const Operand *operand) {
    const Convolution *convolution = as_convolution(&step->call);
    bool rounds = convolution && convolution->filter.kernel->type == ONNXRUN_BFLOAT16 &&
                  !convolution->normalizes && !convolution->gated;
    for (int index = 0; rounds && index < step->call.input_count; index++) {
        rounds = (step_input(step, index) == operand) == (index == INPUT_X);
    }
    return rounds;
}

/* Whether the kernel applies all of the chain itself. */
static bool only_clamps(const Call *call) {
    float low = 0;
    float high = 0;
    bool clamps = epilogue_is_clamp(call, &low, &high);
    for (int index = 0; clamps && index < call->expression->count; index++) {
        clamps = call->expression->terms[index].type == ONNXRUN_FLOAT32;
    }
    return clamps || !call->expression;
}

static bool can_narrow(const Step *step) {
    const Convolution *convolution = as_convolution(&step->call);
    return convolution && convolution->filter.method == &depthwise_method &&
           !convolution->filter.transposed && !convolution->measures && !convolution->averages &&
           step_output(step, OUTPUT_Y)->tensor.type == ONNXRUN_FLOAT32 && only_clamps(&step->call);
}

Status store_results_as_bfloat16(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        Operand *result = can_narrow(step) ? step_output(step, OUTPUT_Y) : NULL;
        bool narrows = result && result->uses && !result->escapes;
        for (const Use *use = narrows ? result->uses : NULL; use; use = use->next) {
            narrows = narrows && would_round(use->step, result);
        }
        if (narrows) {
            result->tensor.type = ONNXRUN_BFLOAT16;
            as_convolution(&step->call)->finishes = true;
        }
    }
    return ONNXRUN_OK;
}
