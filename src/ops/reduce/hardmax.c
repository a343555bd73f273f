/* Hardmax: a one where ArgMax points, and zeros elsewhere. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/reduce/reduce.h"

/* The input as [outer, length, inner]. */
static Status infer(Call *call) {
    const Tensor *input = call->inputs[0];
    int begin = 0;
    TRY(call_axis(call, attribute_int(call->node, "axis", -1), input->rank, &begin));
    /* Before opset 13, all the axes from there on count as one. */
    int end = attribute_int(call->node, "through_last", 0) ? input->rank : begin + 1;
    int64_t *shape = call->state;
    shape[0] = tensor_count_between(input, 0, begin);
    shape[1] = tensor_count_between(input, begin, end);
    shape[2] = tensor_count_between(input, end, input->rank);
    return infer_same_shape(call);
}

static Status run(Call *call) {
    const Tensor *output = call->outputs[0];
    const int64_t *shape = call->state;
    Tensor input = tensor_of(output->type, 3, shape, call->inputs[0]->data);
    Reduction reduction = {
        .fold = FOLD_MAXIMUM, .axes = 1U << 1, .type = reduce_exact_type(FOLD_MAXIMUM, input.type)};
    Tensor peaks;
    TRY(reduce_to_temporary(call, &reduction, &input, &peaks));
    reduction.fold = FOLD_FIRST_MATCH;
    reduction.centres = peaks.data;
    Tensor positions = reduce_result(&input, reduction.axes, ONNXRUN_INT64);
    positions.data = call_temporary(call, tensor_count(&positions), sizeof(int64_t));
    if (!positions.data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(reduce_into(call, &reduction, &input, &positions));
    TRY(call_check_cancelled(call));
    uint64_t element = 0;
    fill_tensor(call->runtime->kernels, call->runtime->threads, output, &element);
    convert_elements(call->runtime->kernels, &element, output->type, &(float){1}, ONNXRUN_FLOAT32,
                     1);
    const int64_t *position = positions.data;
    for (int64_t outer = 0; outer < shape[0]; outer++) {
        for (int64_t inner = 0; inner < shape[2]; inner++, position++) {
            memcpy(tensor_at(output, (outer * shape[1] + *position) * shape[2] + inner), &element,
                   type_size(output->type));
        }
    }
    return ONNXRUN_OK;
}

const Operator hardmax_operators[] = {
    {.name = "Hardmax",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_FLOAT},
     .attributes = "axis:int",
     .private_attributes = "through_last:int",
     .state_size = 3 * sizeof(int64_t),
     .infer = infer,
     .run = run},
    {0},
};
