/* From index tensors to positions in the data. */
#include "ops/index/addresses.h"

static Status refuse_indices(const Call *call) {
    return call_fail(call, "indices of shape %s do not fit data of shape %s",
                     shape_text(call->inputs[1]).text, shape_text(call->inputs[0]).text);
}

static Status read_elements(const Call *call, Addresses *addresses, Tensor *items) {
    const Tensor *data = call->inputs[0];
    const Tensor *indices = call->inputs[1];
    *addresses = (Addresses){.depth = 1, .count = tensor_count(indices), .item_length = 1};
    TRY(call_axis(call, attribute_int(call->node, "axis", 0), data->rank, &addresses->axis));
    bool fits = indices->rank == data->rank;
    for (int axis = 0; fits && axis < data->rank; axis++) {
        fits = axis == addresses->axis || indices->shape[axis] <= data->shape[axis];
    }
    tensor_copy_shape(items, indices);
    return fits ? ONNXRUN_OK : refuse_indices(call);
}

static Status read_tuples(const Call *call, Addresses *addresses, Tensor *items) {
    const Tensor *data = call->inputs[0];
    const Tensor *indices = call->inputs[1];
    TRY(call_expect_rank(call, 1, 1, MAX_RANK));
    int64_t batch_axes = attribute_int(call->node, "batch_dims", 0);
    int64_t depth = indices->shape[indices->rank - 1];
    bool fits = batch_axes >= 0 && batch_axes < indices->rank && batch_axes + depth <= data->rank;
    for (int axis = 0; fits && axis < batch_axes; axis++) {
        fits = indices->shape[axis] == data->shape[axis];
    }
    if (!fits) {
        return refuse_indices(call);
    }
    int end = (int)(batch_axes + depth);
    *addresses = (Addresses){(int)batch_axes, (int)depth,
                             tensor_count_between(indices, 0, indices->rank - 1),
                             tensor_count_between(data, end, data->rank)};
    TRY(call_check_rank(call, indices->rank - 1 + data->rank - end));
    tensor_set_shape(items, indices->rank - 1, indices->shape);
    for (int axis = end; axis < data->rank; axis++) {
        items->shape[items->rank++] = data->shape[axis];
    }
    return ONNXRUN_OK;
}

Status addresses_read(const Call *call, Addresses *addresses, Tensor *items) {
    return call->op->variant == ADDRESS_ELEMENTS ? read_elements(call, addresses, items)
                                                 : read_tuples(call, addresses, items);
}

/* One member of each tuple. */
static IndexRun members(const Call *call, const Addresses *addresses, int member, int64_t first,
                        int64_t count) {
    return (IndexRun){call->inputs[1], first * addresses->depth + member, addresses->depth, count,
                      call->inputs[0]->shape[addresses->axis + member]};
}

/* An element's other coordinates are its own in the index tensor, which is walked row by row. */
static void add_own_coordinates(const Call *call, int indexed_axis, int64_t first, int64_t count,
                                int64_t *positions) {
    const int64_t *shape = call->inputs[1]->shape;
    int last = call->inputs[1]->rank - 1;
    int64_t strides[MAX_RANK];
    int64_t coordinates[MAX_RANK];
    int64_t indexed_stride = tensor_count_between(call->inputs[0], indexed_axis + 1, last + 1);
    int64_t offset = 0;
    for (int64_t axis = last, stride = 1; axis >= 0; stride *= call->inputs[0]->shape[axis--]) {
        strides[axis] = axis == indexed_axis ? 0 : stride;
        coordinates[axis] = first % shape[axis];
        first /= shape[axis];
        offset += coordinates[axis] * strides[axis];
    }
    for (int64_t at = 0, step = strides[last]; at < count;) {
        for (int64_t end = minimum(count, at + shape[last] - coordinates[last]); at < end; at++) {
            positions[at] = positions[at] * indexed_stride + offset;
            offset += step;
        }
        coordinates[last] = shape[last];
        for (int axis = last; axis > 0 && coordinates[axis] == shape[axis]; axis--) {
            offset += strides[axis - 1] - shape[axis] * strides[axis];
            coordinates[axis] = 0;
            coordinates[axis - 1]++;
        }
    }
}

static bool find_tuples(const Call *call, const Addresses *addresses, int64_t first, int64_t count,
                        int64_t *positions) {
    int64_t batch_length =
        addresses->count / tensor_count_between(call->inputs[0], 0, addresses->axis);
    for (int64_t at = 0, batch = first / batch_length; at < count; batch++) {
        for (int64_t end = minimum(count, (batch + 1) * batch_length - first); at < end; at++) {
            positions[at] = batch;
        }
    }
    for (int member = 0; member < addresses->depth; member++) {
        IndexRun run = members(call, addresses, member, first, count);
        int64_t coordinates[POSITION_BLOCK];
        if (!index_positions(run, coordinates)) {
            return false;
        }
        for (int64_t at = 0; at < count; at++) {
            positions[at] = positions[at] * run.size + coordinates[at];
        }
    }
    return true;
}

bool addresses_find(const Call *call, const Addresses *addresses, int64_t first, int64_t count,
                    int64_t *positions) {
    if (call->op->variant == ADDRESS_TUPLES) {
        return find_tuples(call, addresses, first, count, positions);
    }
    if (!index_positions(members(call, addresses, 0, first, count), positions)) {
        return false;
    }
    add_own_coordinates(call, addresses->axis, first, count, positions);
    return true;
}

Status addresses_explain(const Call *call, const Addresses *addresses) {
    for (int member = 0; member < addresses->depth; member++) {
        TRY(index_check(call, members(call, addresses, member, 0, addresses->count)));
    }
    return ONNXRUN_OK;
}
