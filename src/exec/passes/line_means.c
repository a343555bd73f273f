/* Squeeze-and-excitation starts with the mean of each channel of a depthwise convolution's result.
 * The convolution averages each line while it is in cache, which leaves the mean little to read. */
#include "engines/convolution/convolution.h"
#include "exec/passes/passes.h"
#include "ops/reduce/reductions.h"

static bool averages_lines_of_a_result(const Step *step) {
    if (!step_is(step, "GlobalAveragePool") && !step_is(step, "ReduceMean")) {
        return false;
    }
    const Operand *y = step_input(step, 0);
    return y->producer && y == step_output(y->producer, OUTPUT_Y) && y->tensor.rank > 0 &&
           reduction_parameters(&step->call)->axes >> (y->tensor.rank - 1) & 1;
}

Status gather_line_means(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        if (averages_lines_of_a_result(step) &&
            convolution_fuse(&step_input(step, 0)->producer->call, &(Fusion){FUSE_LINE_MEANS})) {
            Operand *y = step_input(step, 0);
            Tensor shape = y->tensor;
            shape.shape[shape.rank - 1] = 1;
            Operand *means = NULL;
            TRY(plan_add_operand(plan, ONNXRUN_FLOAT32, shape.rank, shape.shape, &means));
            TRY(step_set_output(plan, y->producer, OUTPUT_LINE_MEANS, means));
            TRY(step_set_input(plan, step, 0, means));
            step->call.flops = (double)tensor_count(&shape);
        }
    }
    return ONNXRUN_OK;
}
