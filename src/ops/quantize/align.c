/* AlignVector(vector, like): lines up per-channel scales with an axis, for lowerings that cannot
 * know the ranks. `axis` counts the axes of `like`; without that, it counts from the end. A single
 * number becomes a scalar, and a tensor of higher rank is aligned already. */
#include "ops/shape/reshape.h"

static Status infer(Call *call) {
    const Tensor *vector = call->inputs[0];
    Tensor *output = call->outputs[0];
    int64_t axis = clamp(attribute_int(call->node, "axis", 0), -MAX_RANK, MAX_RANK);
    int64_t rank = minimum((call->inputs[1] ? call->inputs[1]->rank : 0) - axis, MAX_RANK);
    tensor_copy_shape(output, vector);
    if (tensor_count(vector) == 1) {
        output->rank = 0;
    }
    while (vector->rank == 1 && output->rank > 0 && output->rank < rank) {
        output->shape[output->rank++] = 1;
    }
    return ONNXRUN_OK;
}

const Operator align_operators[] = {
    {.name = "AlignVector",
     .signature = "T,N?->T",
     .types = {TYPES_REAL},
     .attributes = "axis:int",
     .flags = OPERATOR_INTERNAL,
     .infer = infer,
     .view = view_reshaped},
    {0},
};
