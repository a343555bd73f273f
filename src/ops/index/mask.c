/* NonZero and Compress: dynamic operators whose output grows with the true elements of a mask. */
#include "engines/copy/copy.h"
#include "engines/copy/index.h"

static bool is_nonzero(const Tensor *tensor, int64_t offset) {
    const void *element = tensor_at(tensor, offset);
    if (tensor->type == ONNXRUN_STRING) {
        return ((const String *)element)->length > 0;
    }
    if (tensor->type == ONNXRUN_COMPLEX64) {
        return *(const float _Complex *)element != 0;
    }
    return *(const double _Complex *)element != 0;
}

static const uint8_t *read_mask(const Call *call, const Tensor *tensor) {
    if (type_in(tensor->type, TYPES_REAL)) {
        return call_read_as(call, tensor, ONNXRUN_BOOL);
    }
    int64_t count = tensor_count(tensor);
    uint8_t *mask = call_temporary(call, count, 1);
    for (int64_t offset = 0; mask && offset < count; offset++) {
        mask[offset] = is_nonzero(tensor, offset);
    }
    return mask;
}

/* Splits ascending positions into a row number and the position in that row. */
static void split_positions(int64_t *positions, int64_t *rows, int64_t count, int64_t row_length) {
    int64_t row = 0;
    int64_t row_start = 0;
    for (int64_t index = 0; index < count; index++) {
        if (positions[index] - row_start >= row_length) {
            row = positions[index] / row_length;
            row_start = row * row_length;
        }
        rows[index] = row;
        positions[index] -= row_start;
    }
}

static Status run_nonzero(Call *call) {
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    int64_t size = tensor_count(input);
    const uint8_t *mask = size > 0 ? read_mask(call, input) : NULL;
    if (size > 0 && !mask) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int64_t found = mask_count(mask, size);
    output->type = ONNXRUN_INT64;
    tensor_set_shape(output, 2, (int64_t[]){input->rank, found});
    TRY(call_allocate_output(call, 0));
    if (tensor_count(output) == 0) {
        return ONNXRUN_OK;
    }
    int64_t *coordinates = tensor_at(output, (input->rank - 1) * found);
    mask_positions(mask, size, coordinates, found);
    for (int axis = input->rank - 1; axis > 0; axis--, coordinates -= found) {
        split_positions(coordinates, coordinates - found, found, input->shape[axis]);
    }
    return ONNXRUN_OK;
}

static Status run_compress(Call *call) {
    Tensor *output = call->outputs[0];
    Tensor input;
    int axis = 0;
    TRY(along_axis_or_flat(call, &input, &axis));
    TRY(call_expect_rank(call, 1, 1, 1));
    const uint8_t *mask = call->inputs[1]->data;
    int64_t size = call->inputs[1]->shape[0];
    int64_t found = mask_count(mask, size);
    int64_t *positions = call_temporary(call, found, sizeof(int64_t));
    if (!positions) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    mask_positions(mask, size, positions, found);
    if (found > 0 && positions[found - 1] >= input.shape[axis]) {
        return call_fail(call, "'condition' is true at %" PRId64 ", past an axis of size %" PRId64,
                         positions[found - 1], input.shape[axis]);
    }
    output->type = input.type;
    tensor_copy_shape(output, &input);
    output->shape[axis] = found;
    TRY(call_allocate_output(call, 0));
    gather_along(call, output->data, &input, axis, positions, found);
    return ONNXRUN_OK;
}

const Operator mask_operators[] = {
    {.name = "NonZero", .since = 9, .signature = "T->L", .types = {TYPES_ALL}, .run = run_nonzero},
    {.name = "Compress",
     .since = 9,
     .signature = "T,B->T",
     .types = {TYPES_ALL},
     .attributes = "axis:int",
     .flags = OPERATOR_SELECTS,
     .run = run_compress},
    {0},
};
