/* Concat. The planner may have had an input's producer write straight into the output. */
#include "engines/copy/copy.h"

/* Beside an input with elements, the shapes of empty ones do not count: programs start a cache from
 * an empty tensor of any shape, as PyTorch and ONNX Runtime let them. */
static Status infer_concat(Call *call) {
    Tensor *output = call->outputs[0];
    int *axis = call->state;
    const Tensor *model = call->inputs[0];
    for (int index = 1; tensor_count(model) == 0 && index < call->input_count; index++) {
        model = tensor_count(call->inputs[index]) ? call->inputs[index] : model;
    }
    tensor_copy_shape(output, model);
    TRY(call_axis(call, attribute_int(call->node, "axis", 0), output->rank, axis));
    int64_t total = 0;
    for (int index = 0; index < call->input_count; index++) {
        const Tensor *input = call->inputs[index];
        if (tensor_count(input) == 0 && tensor_count(model) > 0) {
            continue;
        }
        output->shape[*axis] = input->shape[*axis];
        if (!tensor_same_shape(input, output)) {
            return call_fail(call, "shapes %s and %s cannot be joined along axis %d",
                             shape_text(model).text, shape_text(input).text, *axis);
        }
        total = saturating_add(total, input->shape[*axis]);
    }
    output->shape[*axis] = total;
    return ONNXRUN_OK;
}

static void concat_layouts(Call *call, Layout *wanted) {
    const Tensor *largest = call->inputs[0];
    for (int index = 0; index < call->input_count; index++) {
        wanted[index] = LAYOUT_ANY;
        if (tensor_count(call->inputs[index]) > tensor_count(largest)) {
            largest = call->inputs[index];
        }
    }
    tensor_order_like(call->outputs[0], largest);
}

static Status run_concat(Call *call) {
    int axis = *(const int *)call->state;
    Tensor slice = *call->outputs[0];
    int64_t start = 0;
    for (int index = 0; index < call->input_count; index++) {
        const Tensor *input = call->inputs[index];
        slice.shape[axis] = tensor_count(input) ? input->shape[axis] : 0;
        slice.data = tensor_at(call->outputs[0], start * slice.strides[axis]);
        if (slice.shape[axis] > 0 && input->data != slice.data) {
            copy_tensor(call->runtime->kernels, call->runtime->threads, &slice, input);
        }
        start += slice.shape[axis];
    }
    return ONNXRUN_OK;
}

const Operator concat_operators[] = {
    {.name = "Concat",
     .since = 1,
     .signature = "T*->T",
     .types = {TYPES_ALL},
     .attributes = "axis:int!",
     .flags = OPERATOR_SELECTS | OPERATOR_WRITES_SLICES,
     .state_size = sizeof(int),
     .infer = infer_concat,
     .layouts = concat_layouts,
     .run = run_concat},
    {0},
};
