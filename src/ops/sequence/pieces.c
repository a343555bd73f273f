/* From one tensor to a sequence of its pieces, and back. */
#include "engines/copy/copy.h"
#include "ops/control/stack.h"

/* The `length` positions from `start` along `axis`. It holds no reference. */
static Tensor piece_of(const Tensor *whole, int axis, int64_t start, int64_t length) {
    Tensor piece = *whole;
    piece.shape[axis] = length;
    piece.data = tensor_at(whole, tensor_count(&piece) ? start * whole->strides[axis] : 0);
    return piece;
}

static Status append_piece(const Call *call, Tensor *sequence, const Tensor *piece) {
    Tensor dense = {0};
    TRY(tensor_share_or_copy(call, &dense, piece));
    sequence_append(sequence, &dense);
    tensor_release(&dense);
    return ONNXRUN_OK;
}

/* `split` is absent, one length for all pieces, or a list of their lengths. */
static Status count_pieces(const Call *call, const Tensor *split, int64_t size, int64_t *count) {
    if (!split || split->rank == 0) {
        int64_t length = split ? tensor_index_at(split, 0) : 1;
        if (length < 1) {
            return call_fail(call, "'split' is %" PRId64 ", but must be positive", length);
        }
        *count = divide_up(size, length);
        return ONNXRUN_OK;
    }
    *count = split->shape[0];
    int64_t total = 0;
    for (int64_t index = 0; index < *count; index++) {
        int64_t length = tensor_index_at(split, index);
        total = saturating_add(total, length < 0 ? INT64_MAX : length);
    }
    if (total != size) {
        return call_fail(
            call, "the lengths in 'split' must not be negative, and add up to %" PRId64, size);
    }
    return ONNXRUN_OK;
}

static Status run_split(Call *call) {
    const Tensor *input = call->inputs[0];
    const Tensor *split = call->inputs[1];
    Tensor *sequence = call->outputs[0];
    int axis = 0;
    int64_t count = 0;
    TRY(call_axis(call, attribute_int(call->node, "axis", 0), input->rank, &axis));
    TRY(call_expect_rank(call, 1, 0, 1));
    TRY(count_pieces(call, split, input->shape[axis], &count));
    sequence->type = input->type;
    TRY(sequence_allocate(sequence, count, call->runtime->buffers, call->runtime->error));
    bool drops_axis = !split && attribute_int(call->node, "keepdims", 1) == 0;
    for (int64_t index = 0, start = 0; index < count; index++) {
        int64_t length = split ? tensor_index_at(split, split->rank ? index : 0) : 1;
        length = minimum(length, input->shape[axis] - start);
        Tensor piece =
            drops_axis ? tensor_item(input, axis, start) : piece_of(input, axis, start, length);
        TRY(append_piece(call, sequence, &piece));
        start += length;
    }
    return ONNXRUN_OK;
}

static Status stack_items(const Call *call, const Tensor *items, int64_t count) {
    int axis = 0;
    TRY(call_axis(call, attribute_int(call->node, "axis", 0), items[0].rank + 1, &axis));
    TRY(stack_allocate(call, call->outputs[0], &items[0], axis, count));
    for (int64_t index = 0; index < count; index++) {
        TRY(stack_store(call, call->outputs[0], &items[index], axis, index));
    }
    return ONNXRUN_OK;
}

static Status join_items(const Call *call, const Tensor *items, int64_t count) {
    Tensor *output = call->outputs[0];
    int axis = 0;
    TRY(call_axis(call, attribute_int(call->node, "axis", 0), items[0].rank, &axis));
    output->type = items[0].type;
    tensor_copy_shape(output, &items[0]);
    int64_t total = 0;
    for (const Tensor *item = items; item < items + count; item++) {
        output->shape[axis] = item->shape[axis];
        if (item->kind != ONNXRUN_TENSOR || item->type != output->type ||
            !tensor_same_shape(item, output)) {
            return call_fail(call, "%s %s and %s %s cannot be joined along axis %d",
                             type_name(output->type), shape_text(items).text, type_name(item->type),
                             shape_text(item).text, axis);
        }
        total = saturating_add(total, item->shape[axis]);
    }
    output->shape[axis] = total;
    TRY(call_allocate_output(call, 0));
    for (int64_t index = 0, start = 0; index < count; start += items[index++].shape[axis]) {
        Tensor place = piece_of(output, axis, start, items[index].shape[axis]);
        copy_tensor(call->runtime->kernels, call->runtime->threads, &place, &items[index]);
    }
    return ONNXRUN_OK;
}

static Status run_concat(Call *call) {
    const Tensor *sequence = call->inputs[0];
    if (sequence->shape[0] == 0) {
        return call_fail(call, "the sequence is empty");
    }
    return attribute_int(call->node, "new_axis", 0)
               ? stack_items(call, sequence->data, sequence->shape[0])
               : join_items(call, sequence->data, sequence->shape[0]);
}

const Operator pieces_operators[] = {
    {.name = "SplitToSequence",
     .since = 11,
     .signature = "T,I?->S",
     .types = {TYPES_ALL},
     .attributes = "axis:int keepdims:int",
     .run = run_split},
    {.name = "ConcatFromSequence",
     .since = 11,
     .signature = "S->N",
     .attributes = "axis:int! new_axis:int",
     .output_type = output_type_by_dtype,
     .run = run_concat},
    {0},
};
