/* OneHot: a fill, and one scattered element for each index that is in range. */
#include <string.h>

#include "engines/copy/copy.h"
#include "ops/shape/lists.h"

static Status infer_one_hot(Call *call) {
    const Tensor *indices = call->inputs[0];
    Tensor *output = call->outputs[0];
    int *axis = call->state;
    TRY(call_check_rank(call, indices->rank + 1));
    TRY(call_axis(call, attribute_int(call->node, "axis", -1), indices->rank + 1, axis));
    TRY(call_expect_scalar(call, 1));
    TRY(expect_length(call, 2, "values", 2));
    double depth = call_number_at(call, call->inputs[1], 0);
    if (!(depth >= 0 && depth <= MAX_TENSOR_BYTES)) {
        return call_fail(call, "the depth cannot be %g", depth);
    }
    output->rank = indices->rank + 1;
    for (int index = 0; index < output->rank; index++) {
        output->shape[index] =
            index == *axis ? (int64_t)depth : indices->shape[index - (index > *axis)];
    }
    return ONNXRUN_OK;
}

/* Indices are read as float64, in which NaN and the largest uint64 are plainly out of range. */
static Status run_one_hot(Call *call) {
    const Tensor *output = call->outputs[0];
    const double *indices = call_read_as(call, call->inputs[0], ONNXRUN_FLOAT64);
    if (!indices) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int axis = *(const int *)call->state;
    int64_t depth = output->shape[axis];
    int64_t inner = tensor_count_between(output, axis + 1, output->rank);
    int64_t count = tensor_count(output);
    fill_tensor(call->runtime->kernels, call->runtime->threads, output, call->inputs[2]->data);
    for (int64_t start = 0; start < count; start += depth * inner) {
        for (int64_t column = 0; column < inner; column++, indices++) {
            if (*indices > (double)(-depth - 1) && *indices < (double)depth) {
                int64_t index = (int64_t)*indices;
                memcpy(
                    tensor_at(output, start + (index < 0 ? index + depth : index) * inner + column),
                    tensor_at(call->inputs[2], 1), type_size(output->type));
            }
        }
    }
    return ONNXRUN_OK;
}

const Operator one_hot_operators[] = {
    {.name = "OneHot",
     .since = 9,
     .signature = "U,V,T->T",
     .types = {TYPES_ALL, TYPES_NUMERIC, TYPES_NUMERIC},
     .attributes = "axis:int",
     .shape_inputs = 1 << 1,
     .state_size = sizeof(int),
     .infer = infer_one_hot,
     .run = run_one_hot},
    {0},
};
