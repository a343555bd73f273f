/* Views that keep the elements in their row-major order and only change the shape. */
#include "ops/shape/reshape.h"

#include "ops/shape/lists.h"

/* Both shapes are walked from the back. A run is a stretch of input axes that are evenly spaced in
 * memory; an output axis must not straddle two runs. */
bool reshape_strides(Tensor *output, const Tensor *input) {
    if (tensor_count(input) == 0) {
        tensor_set_layout(output, LAYOUT_DENSE);
        return true;
    }
    int next = input->rank - 1;
    int64_t run_length = 1;
    int64_t stride = 1;
    for (int axis = output->rank - 1; axis >= 0; axis--) {
        for (; run_length % output->shape[axis] != 0; next--) {
            if (run_length == 1) {
                stride = input->strides[next];
            } else if (input->shape[next] > 1 && input->strides[next] != stride * run_length) {
                return false;
            }
            run_length *= input->shape[next];
        }
        output->strides[axis] = stride;
        stride *= output->shape[axis];
        run_length /= output->shape[axis];
    }
    return true;
}

bool view_reshaped(const Call *call, int output, int64_t *offset) {
    *offset = 0;
    return reshape_strides(call->outputs[output], call->inputs[0]);
}

static Status infer_identity(Call *call) {
    call->outputs[0]->type = call->inputs[0]->type;
    return infer_same_shape(call);
}

/* Only sequences, maps and empty optionals come here. */
static Status run_identity(Call *call) {
    tensor_share(call->outputs[0], call->inputs[0]);
    return ONNXRUN_OK;
}

/* The dimension that -1 stands for, or -1 if there is none. Copied axes are left out on both sides,
 * so that [0, -1] also flattens an empty batch. */
static int64_t open_dimension(const Tensor *input, const Tensor *output, uint32_t copied) {
    int64_t total = 1;
    int64_t known = 1;
    for (int axis = 0; axis < input->rank; axis++) {
        total *= copied >> axis & 1 ? 1 : input->shape[axis];
    }
    for (int axis = 0; axis < output->rank; axis++) {
        if (!(copied >> axis & 1) && output->shape[axis] >= 0) {
            known = saturating_multiply(known, output->shape[axis]);
        }
    }
    return known > 0 && total % known == 0 ? total / known : -1;
}

static Status infer_reshape(Call *call) {
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    TRY(read_dimensions(call, 1, output));
    const Tensor asked = *output;
    bool zero_copies = attribute_int(call->node, "allowzero", 0) == 0;
    uint32_t copied = 0;
    int open_axis = -1;
    bool valid = true;
    for (int axis = 0; axis < output->rank; axis++) {
        if (asked.shape[axis] == 0 && zero_copies) {
            output->shape[axis] = axis < input->rank ? input->shape[axis] : -1;
            copied |= 1U << axis;
        } else if (asked.shape[axis] == -1) {
            valid &= open_axis < 0;
            open_axis = axis;
        }
    }
    if (open_axis >= 0) {
        output->shape[open_axis] = open_dimension(input, output, copied);
    }
    int64_t count = 1;
    for (int axis = 0; axis < output->rank; axis++) {
        valid &= output->shape[axis] >= 0;
        count = saturating_multiply(count, output->shape[axis]);
    }
    if (!valid || count != tensor_count(input)) {
        return call_fail(call, "cannot reshape %s to %s", shape_text(input).text,
                         shape_text(&asked).text);
    }
    return ONNXRUN_OK;
}

static Status infer_flatten(Call *call) {
    const Tensor *input = call->inputs[0];
    int64_t asked = attribute_int(call->node, "axis", 1);
    int axis = input->rank;
    if (asked != input->rank) {
        TRY(call_axis(call, asked, input->rank, &axis));
    }
    int64_t shape[] = {tensor_count_between(input, 0, axis),
                       tensor_count_between(input, axis, input->rank)};
    tensor_set_shape(call->outputs[0], 2, shape);
    return ONNXRUN_OK;
}

static Status infer_squeeze(Call *call) {
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    AxisList listed;
    TRY(read_axes(call, call->inputs[1], input->rank, &listed));
    output->rank = 0;
    for (int axis = 0; axis < input->rank; axis++) {
        bool drop = call->inputs[1] ? listed.bits >> axis & 1 : input->shape[axis] == 1;
        if (!drop) {
            output->shape[output->rank++] = input->shape[axis];
        } else if (input->shape[axis] != 1) {
            return call_fail(call, "axis %d of %s does not have size 1", axis,
                             shape_text(input).text);
        }
    }
    return ONNXRUN_OK;
}

static Status infer_unsqueeze(Call *call) {
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    int64_t rank = input->rank + tensor_count(call->inputs[1]);
    TRY(call_check_rank(call, rank));
    output->rank = (int)rank;
    AxisList added;
    TRY(read_axes(call, call->inputs[1], output->rank, &added));
    for (int axis = 0, next = 0; axis < output->rank; axis++) {
        output->shape[axis] = added.bits >> axis & 1 ? 1 : input->shape[next++];
    }
    return ONNXRUN_OK;
}

const Operator reshape_operators[] = {
    {.name = "Identity",
     .since = 1,
     .signature = "A->A",
     .infer = infer_identity,
     .view = view_reshaped,
     .run = run_identity},
    {.name = "Reshape",
     .since = 1,
     .signature = "T,L->T",
     .types = {TYPES_ALL},
     .attributes = "allowzero:int",
     .shape_inputs = 1 << 1,
     .infer = infer_reshape,
     .view = view_reshaped},
    {.name = "Flatten",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_ALL},
     .attributes = "axis:int",
     .infer = infer_flatten,
     .view = view_reshaped},
    {.name = "Squeeze",
     .since = 1,
     .signature = "T,L?->T",
     .types = {TYPES_ALL},
     .shape_inputs = 1 << 1,
     .infer = infer_squeeze,
     .view = view_reshaped},
    {.name = "Unsqueeze",
     .since = 1,
     .signature = "T,L->T",
     .types = {TYPES_ALL},
     .shape_inputs = 1 << 1,
     .infer = infer_unsqueeze,
     .view = view_reshaped},
    {0},
};
