/* Views that permute, cut or repeat axes: Transpose, Slice, Split and Expand. */
#include "ops/shape/lists.h"

static Status infer_transpose(Call *call) {
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    AxisList *order = call->state;
    TRY(read_axes_attribute(call, "perm", input->rank, order));
    if (order->count != input->rank) {
        return call_fail(call, "'perm' has %d axes, but the input's shape is %s", order->count,
                         shape_text(input).text);
    }
    bool reverse = attribute_get(call->node, "perm", ATTRIBUTE_INTS).count == 0;
    output->rank = input->rank;
    for (int axis = 0; axis < input->rank; axis++) {
        order->axes[axis] = reverse ? input->rank - 1 - axis : order->axes[axis];
        output->shape[axis] = input->shape[order->axes[axis]];
    }
    return ONNXRUN_OK;
}

static bool view_transpose(const Call *call, int output, int64_t *offset) {
    const AxisList *order = call->state;
    for (int axis = 0; axis < order->count; axis++) {
        call->outputs[output]->strides[axis] = call->inputs[0]->strides[order->axes[axis]];
    }
    *offset = 0;
    return true;
}

typedef struct AxisSlice {
    int64_t start, step, length;
} AxisSlice;

static AxisSlice slice_axis(int64_t size, int64_t start, int64_t end, int64_t step) {
    int64_t last = step > 0 ? size : size - 1;
    start = clamp(start < 0 ? start + size : start, 0, last);
    end = clamp(end < 0 ? end + size : end, step > 0 ? 0 : -1, last);
    /* Any step past the size takes one element, and must not overflow a stride. */
    int64_t bounded = clamp(step, -size - 1, size + 1);
    int64_t length = step > 0 ? divide_up(maximum(end - start, 0), bounded)
                              : divide_up(maximum(start - end, 0), -bounded);
    return (AxisSlice){length > 0 ? start : 0, length > 1 ? step : 1, length};
}

static Status infer_slice(Call *call) {
    const Tensor *input = call->inputs[0];
    AxisSlice *slices = call->state;
    int64_t count = tensor_count(call->inputs[1]);
    TRY(expect_length(call, 2, "ends", count));
    TRY(expect_length(call, 3, "axes", count));
    TRY(expect_length(call, 4, "steps", count));
    AxisList listed;
    TRY(read_axes(call, call->inputs[3], input->rank, &listed));
    if (count > listed.count) {
        return call_fail(call, "%" PRId64 " starts for shape %s", count, shape_text(input).text);
    }
    tensor_copy_shape(call->outputs[0], input);
    for (int axis = 0; axis < input->rank; axis++) {
        slices[axis] = (AxisSlice){.step = 1};
    }
    for (int index = 0; index < count; index++) {
        int axis = listed.axes[index];
        int64_t step = call->inputs[4] ? tensor_index_at(call->inputs[4], index) : 1;
        if (step == 0) {
            return call_fail(call, "the step along axis %d is 0", axis);
        }
        slices[axis] = slice_axis(input->shape[axis], tensor_index_at(call->inputs[1], index),
                                  tensor_index_at(call->inputs[2], index), step);
        call->outputs[0]->shape[axis] = slices[axis].length;
    }
    return ONNXRUN_OK;
}

static bool view_slice(const Call *call, int output, int64_t *offset) {
    const Tensor *input = call->inputs[0];
    const AxisSlice *slices = call->state;
    bool empty = tensor_count(call->outputs[output]) == 0;
    *offset = 0;
    for (int axis = 0; axis < input->rank; axis++) {
        call->outputs[output]->strides[axis] = input->strides[axis] * slices[axis].step;
        *offset += empty ? 0 : input->strides[axis] * slices[axis].start;
    }
    return true;
}

typedef struct Split {
    int axis;
    int64_t *starts; /* one for each output */
} Split;

static Status check_split_count(const Call *call) {
    int64_t count = attribute_int(call->node, "num_outputs", call->output_count);
    if (count != call->output_count || count == 0) {
        return call_fail(call, "'num_outputs' is %" PRId64 ", but there are %d outputs", count,
                         call->output_count);
    }
    return call_is_given(call, 1) ? expect_length(call, 1, "split", count) : ONNXRUN_OK;
}

static Status infer_split(Call *call) {
    const Tensor *input = call->inputs[0];
    const Tensor *lengths = call_is_given(call, 1) ? call->inputs[1] : NULL;
    Split *split = call->state;
    TRY(call_axis(call, attribute_int(call->node, "axis", 0), input->rank, &split->axis));
    TRY(check_split_count(call));
    split->starts = call_allocate(call, call->output_count, sizeof(int64_t));
    if (!split->starts) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int64_t size = input->shape[split->axis];
    int64_t start = 0;
    for (int index = 0; index < call->output_count; index++) {
        int64_t length = lengths ? tensor_index_at(lengths, index)
                                 : minimum(divide_up(size, call->output_count), size - start);
        if (length < 0) {
            return call_fail(call, "'split' has the negative length %" PRId64, length);
        }
        if (call->outputs[index]) {
            tensor_copy_shape(call->outputs[index], input);
            call->outputs[index]->shape[split->axis] = length;
        }
        split->starts[index] = start;
        start = saturating_add(start, length);
    }
    if (start != size) {
        return call_fail(call, "'split' adds up to %" PRId64 ", which is not axis %d of %s", start,
                         split->axis, shape_text(input).text);
    }
    return ONNXRUN_OK;
}

static bool view_split(const Call *call, int output, int64_t *offset) {
    const Tensor *input = call->inputs[0];
    const Split *split = call->state;
    for (int axis = 0; axis < input->rank; axis++) {
        call->outputs[output]->strides[axis] = input->strides[axis];
    }
    bool empty = tensor_count(call->outputs[output]) == 0;
    *offset = empty ? 0 : split->starts[output] * input->strides[split->axis];
    return true;
}

static Status infer_expand(Call *call) {
    TRY(read_dimensions(call, 1, call->outputs[0]));
    TRY(tensor_check_shape(call->outputs[0], call->runtime->error));
    return call_broadcast(call, call->outputs[0], call->inputs[0]);
}

static bool view_expand(const Call *call, int output, int64_t *offset) {
    const Tensor *input = call->inputs[0];
    Tensor *result = call->outputs[output];
    for (int axis = 0; axis < result->rank; axis++) {
        int source = axis - (result->rank - input->rank);
        bool kept = source >= 0 && input->shape[source] == result->shape[axis];
        result->strides[axis] = kept ? input->strides[source] : 0;
    }
    *offset = 0;
    return true;
}

const Operator restride_operators[] = {
    {.name = "Transpose",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_ALL},
     .attributes = "perm:ints",
     .state_size = sizeof(AxisList),
     .infer = infer_transpose,
     .view = view_transpose},
    {.name = "Slice",
     .since = 1,
     .signature = "T,I,I,I?,I?->T",
     .types = {TYPES_ALL},
     .shape_inputs = 1 << 1 | 1 << 2 | 1 << 3 | 1 << 4,
     .state_size = MAX_RANK * sizeof(AxisSlice),
     .infer = infer_slice,
     .view = view_slice},
    {.name = "Split",
     .since = 1,
     .signature = "T,L?->T*",
     .types = {TYPES_ALL},
     .attributes = "axis:int num_outputs:int",
     .shape_inputs = 1 << 1,
     .state_size = sizeof(Split),
     .infer = infer_split,
     .view = view_split},
    {.name = "Expand",
     .since = 8,
     .signature = "T,L->T",
     .types = {TYPES_ALL},
     .shape_inputs = 1 << 1,
     .infer = infer_expand,
     .view = view_expand},
    {0},
};
