/* Squeeze-and-excitation starts with the mean of each channel of a depthwise convolution's result.
 * The convolution averages each line while it is in cache, which leaves the mean little to read. */
#include "base/machine.h"
#include "engines/convolution/convolution.h"
#include "engines/reduce/reduce.h"
#include "exec/passes/passes.h"

/* Lines are summed in float32, so they must not be long. */
enum { SHORTEST_LINE = 7, LONGEST_LINE = 512 };

static bool stays_in_cache(const Tensor *image) {
    return tensor_bytes(image) < machine()->l2_bytes / 4;
}

static Convolution *find_producer(const Step *mean) {
    const Operand *y = step_input(mean, 0);
    const Tensor *tensor = &y->tensor;
    Convolution *convolution = y->producer ? as_convolution(&y->producer->call) : NULL;
    if (!convolution || convolution->filter.method != &depthwise_method ||
        convolution->filter.transposed || step_output(y->producer, OUTPUT_LINE_MEANS) ||
        y != step_output(y->producer, OUTPUT_Y) || tensor->type != ONNXRUN_FLOAT32 ||
        stays_in_cache(tensor) || tensor->rank < 4) {
        return NULL;
    }
    int last = tensor->rank - 1;
    bool covers_lines = ((const Reduction *)mean->call.state)->axes >> last & 1;
    return covers_lines && tensor->shape[last] >= SHORTEST_LINE &&
                   tensor->shape[last] <= LONGEST_LINE
               ? convolution
               : NULL;
}

Status gather_line_means(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        bool is_mean = step_is(step, "GlobalAveragePool") || step_is(step, "ReduceMean");
        Convolution *convolution = is_mean ? find_producer(step) : NULL;
        if (convolution) {
            Operand *y = step_input(step, 0);
            Tensor shape = y->tensor;
            shape.shape[shape.rank - 1] = 1;
            Operand *means = NULL;
            TRY(plan_add_operand(plan, ONNXRUN_FLOAT32, shape.rank, shape.shape, &means));
            TRY(step_set_output(plan, y->producer, OUTPUT_LINE_MEANS, means));
            TRY(step_set_input(plan, step, 0, means));
            step->call.flops = (double)tensor_count(&shape);
            convolution->averages = true;
        }
    }
    return ONNXRUN_OK;
}
