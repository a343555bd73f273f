/* With bfloat16 products, lets a depthwise convolution store its result as bfloat16 if all that
 * read it would round it to that anyway. They can then read it where it lies. No bit changes. */
#include "engines/convolution/convolution.h"
#include "exec/passes/passes.h"

static bool would_round(const Step *step, const Operand *operand) {
    bool rounds = convolution_parameters(&step->call) &&
                  convolution_operand_type(&step->call) == ONNXRUN_BFLOAT16 &&
                  convolution_reads_x_unchanged(&step->call);
    for (int index = 0; rounds && index < step->call.input_count; index++) {
        rounds = (step_input(step, index) == operand) == (index == INPUT_X);
    }
    return rounds;
}

Status store_results_as_bfloat16(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        Operand *result = convolution_parameters(&step->call) ? step_output(step, OUTPUT_Y) : NULL;
        bool is_rounded = result && result->uses && !result->escapes;
        for (const Use *use = is_rounded ? result->uses : NULL; use; use = use->next) {
            is_rounded = is_rounded && would_round(use->step, result);
        }
        if (is_rounded && convolution_fuse(&step->call, &(Fusion){FUSE_BFLOAT16_OUTPUT})) {
            result->tensor.type = ONNXRUN_BFLOAT16;
        }
    }
    return ONNXRUN_OK;
}
