/* From index tensors to positions in the data. */
#include "ops/index/addresses.h"

#include <string.h>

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
    const Tensor *data = call->inputs[0];
    int axis = addresses->axis + member;
    IndexRun run =
        index_run(call->inputs[1], first * addresses->depth + member, count, data->shape[axis]);
    run.step = addresses->depth;
    run.scale = tensor_count_between(data, axis + 1, addresses->axis + addresses->depth);
    return run;
}

/* An element's other coordinates are its own in the index tensor, whose last two axes are taken
 * many rows at a time. */
static void place_elements(const Call *call, int indexed_axis, int64_t first, int64_t count,
                           int64_t *positions) {
    const Tensor *data = call->inputs[0];
    const int64_t *shape = call->inputs[1]->shape;
    int last = data->rank - 1;
    for (int64_t done = 0; done < count;) {
        int64_t start = 0;
        int64_t steps[2] = {0}; /* along the last axis and the one before */
        int64_t left[2] = {1, 1};
        int64_t rest = first + done;
        for (int64_t axis = last, stride = 1; axis >= 0; stride *= data->shape[axis--]) {
            int64_t step = axis == indexed_axis ? 0 : stride;
            start += rest % shape[axis] * step;
            if (last - axis < 2) {
                steps[last - axis] = step;
                left[last - axis] = shape[axis] - rest % shape[axis];
            }
            rest /= shape[axis];
        }
        int64_t columns = minimum(left[0], count - done);
        int64_t rows = columns == shape[last] ? minimum(left[1], (count - done) / columns) : 1;
        call->runtime->kernels->index->count_positions(positions + done, rows, columns, start,
                                                       steps[1], steps[0]);
        done += rows * columns;
    }
}

static bool find_elements(const Call *call, const Addresses *addresses, int64_t first,
                          int64_t count, int64_t *positions) {
    const Tensor *data = call->inputs[0];
    place_elements(call, addresses->axis, first, count, positions);
    IndexRun run = members(call, addresses, 0, first, count);
    run.scale = tensor_count_between(data, addresses->axis + 1, data->rank);
    return call->runtime->kernels->index->add_positions(&run, positions);
}

static bool find_tuples(const Call *call, const Addresses *addresses, int64_t first, int64_t count,
                        int64_t *positions) {
    const Tensor *data = call->inputs[0];
    int64_t batch_length = addresses->count / tensor_count_between(data, 0, addresses->axis);
    int64_t batch_stride =
        tensor_count_between(data, addresses->axis, addresses->axis + addresses->depth);
    memset(positions, 0, count * sizeof *positions);
    for (int64_t at = 0, batch = first / batch_length; addresses->axis > 0 && at < count; batch++) {
        for (int64_t end = minimum(count, (batch + 1) * batch_length - first); at < end; at++) {
            positions[at] = batch * batch_stride;
        }
    }
    bool in_range = true;
    for (int member = 0; member < addresses->depth; member++) {
        IndexRun run = members(call, addresses, member, first, count);
        in_range &= call->runtime->kernels->index->add_positions(&run, positions);
    }
    return in_range;
}

bool addresses_find(const Call *call, const Addresses *addresses, int64_t first, int64_t count,
                    PositionBlock positions) {
    return (call->op->variant == ADDRESS_TUPLES ? find_tuples : find_elements)(
        call, addresses, first, count, positions);
}

Status addresses_explain(const Call *call, const Addresses *addresses) {
    for (int member = 0; member < addresses->depth; member++) {
        TRY(index_check(call, members(call, addresses, member, 0, addresses->count)));
    }
    return ONNXRUN_OK;
}
