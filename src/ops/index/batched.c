/* TensorScatter and ReverseSequence: operators with one index for each sequence of a batch. */
#include "engines/copy/copy.h"
#include "engines/copy/index.h"

typedef struct CacheUpdate {
    int axis;
    bool circular;
} CacheUpdate;

static Status infer_tensor_scatter(Call *call) {
    const Tensor *cache = call->inputs[0];
    const Tensor *update = call->inputs[1];
    CacheUpdate *state = call->state;
    int mode = 0;
    TRY(call_choice(call, "mode", "linear|circular", &mode));
    state->circular = mode == 1;
    TRY(call_axis(call, attribute_int(call->node, "axis", -2), cache->rank, &state->axis));
    if (state->axis == 0) {
        return call_fail(call, "the sequence axis cannot be the batch axis");
    }
    TRY(call_expect_rank(call, 1, cache->rank, cache->rank));
    Tensor expected = *cache;
    expected.shape[state->axis] = minimum(update->shape[state->axis], cache->shape[state->axis]);
    TRY(call_expect_shape(call, 1, expected.rank, expected.shape));
    TRY(call_expect_shape(call, 2, 1, cache->shape));
    return infer_same_shape(call);
}

static void tensor_scatter_layouts(Call *call, Layout *wanted) {
    (void)call;
    wanted[0] = wanted[1] = LAYOUT_ANY;
}

static Tensor stretch_of(const Tensor *tensor, int64_t batch, int axis, int64_t first,
                         int64_t count) {
    Tensor part = *tensor;
    part.data = tensor_at(tensor, batch * tensor->strides[0] + first * tensor->strides[axis]);
    part.shape[0] = 1;
    part.shape[axis] = count;
    return part;
}

static Status run_tensor_scatter(Call *call) {
    const CacheUpdate *state = call->state;
    const Tensor *output = call->outputs[0];
    int64_t size = output->shape[state->axis];
    int64_t length = call->inputs[1]->shape[state->axis];
    if (output->data != call->inputs[0]->data) {
        copy_tensor(call->runtime->kernels, call->runtime->threads, output, call->inputs[0]);
    }
    for (int64_t batch = 0; batch < output->shape[0]; batch++) {
        int64_t start = call->inputs[2] ? tensor_index_at(call->inputs[2], batch) : 0;
        if (!state->circular && (start < 0 || start > size - length)) {
            return call_fail(
                call, "%" PRId64 " steps from index %" PRId64 " do not fit a cache of %" PRId64,
                length, start, size);
        }
        start = (start % size + size) % size;
        for (int64_t done = 0; done < length; start = 0) {
            int64_t count = minimum(length - done, size - start);
            Tensor to = stretch_of(output, batch, state->axis, start, count);
            Tensor from = stretch_of(call->inputs[1], batch, state->axis, done, count);
            copy_tensor(call->runtime->kernels, call->runtime->threads, &to, &from);
            done += count;
        }
    }
    return ONNXRUN_OK;
}

static Status infer_reverse_sequence(Call *call) {
    TRY(call_expect_rank(call, 0, 2, MAX_RANK));
    int64_t batch_axis = attribute_int(call->node, "batch_axis", 1);
    if ((batch_axis != 0 && batch_axis != 1) ||
        attribute_int(call->node, "time_axis", 0) != 1 - batch_axis) {
        return call_fail(call, "one of 'batch_axis' and 'time_axis' must be 0, and the other 1");
    }
    *(int *)call->state = (int)batch_axis;
    TRY(call_expect_shape(call, 1, 1, &call->inputs[0]->shape[batch_axis]));
    return infer_same_shape(call);
}

static Status run_reverse_sequence(Call *call) {
    const Tensor *input = call->inputs[0];
    int batch_axis = *(const int *)call->state;
    int64_t steps = input->shape[1 - batch_axis];
    int64_t strides[] = {input->shape[1], 1};
    int64_t shape[] = {tensor_count_between(input, 0, 2),
                       tensor_count_between(input, 2, input->rank)};
    int64_t *positions = call_temporary(call, shape[0], sizeof(int64_t));
    if (!positions) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int64_t batch = 0; batch < input->shape[batch_axis]; batch++) {
        int64_t length = tensor_index_at(call->inputs[1], batch);
        if (length < 0 || length > steps) {
            return call_fail(call, "the length %" PRId64 " does not fit %" PRId64 " time steps",
                             length, steps);
        }
        int64_t start = batch * strides[batch_axis];
        int64_t stride = strides[1 - batch_axis];
        for (int64_t step = 0; step < steps; step++) {
            positions[start + step * stride] =
                start + (step < length ? length - 1 - step : step) * stride;
        }
    }
    Tensor items = tensor_of(input->type, 2, shape, input->data);
    gather_along(call, call->outputs[0]->data, &items, 0, positions, shape[0]);
    return ONNXRUN_OK;
}

const Operator batched_operators[] = {
    {.name = "TensorScatter",
     .since = 24,
     .signature = "T,T,L?->T",
     .types = {TYPES_ALL},
     .attributes = "axis:int mode:string",
     .state_size = sizeof(CacheUpdate),
     .flags = OPERATOR_SELECTS,
     .in_place_inputs = 1 << 0,
     .infer = infer_tensor_scatter,
     .layouts = tensor_scatter_layouts,
     .run = run_tensor_scatter},
    {.name = "ReverseSequence",
     .since = 10,
     .signature = "T,L->T",
     .types = {TYPES_ALL},
     .attributes = "batch_axis:int time_axis:int",
     .state_size = sizeof(int),
     .flags = OPERATOR_SELECTS,
     .infer = infer_reverse_sequence,
     .run = run_reverse_sequence},
    {0},
};
