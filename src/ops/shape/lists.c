/* Reading the short integer lists that decide shapes. Their own shape does not matter. */
#include "ops/shape/lists.h"

Status read_dimensions(const Call *call, int index, Tensor *result) {
    const Tensor *list = call->inputs[index];
    TRY(call_check_rank(call, tensor_count(list)));
    tensor_set_shape(result, (int)tensor_count(list), list->data);
    return ONNXRUN_OK;
}

Status read_axes(const Call *call, const Tensor *list, int rank, AxisList *result) {
    *result = (AxisList){0};
    for (int64_t index = 0; index < (list ? tensor_count(list) : rank); index++) {
        int axis = 0;
        TRY(call_axis(call, list ? tensor_index_at(list, index) : index, rank, &axis));
        if (result->bits >> axis & 1) {
            return call_fail(call, "axis %d is listed twice", axis);
        }
        result->bits |= 1U << axis;
        result->axes[result->count++] = axis;
    }
    return ONNXRUN_OK;
}

Status read_axes_attribute(const Call *call, const char *name, int rank, AxisList *result) {
    Attribute attribute = attribute_get(call->node, name, ATTRIBUTE_INTS);
    Tensor list = tensor_of(ONNXRUN_INT64, 1, &attribute.count, (void *)attribute.ints);
    return read_axes(call, attribute.count > 0 ? &list : NULL, rank, result);
}

Status expect_length(const Call *call, int index, const char *name, int64_t count) {
    const Tensor *list = call->inputs[index];
    if (list && tensor_count(list) != count) {
        return call_fail(call, "'%s' must have %" PRId64 " elements, but its shape is %s", name,
                         count, shape_text(list).text);
    }
    return ONNXRUN_OK;
}
