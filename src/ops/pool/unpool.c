/* MaxUnpool: puts each value back where MaxPool found it, among zeros.
 *
 * ONNX says two things about an output_shape that is larger than the shape which the window
 * implies. Its text takes the indices from MaxPool, so they count in output_shape. Its example and
 * its reference count them in the implied shape, and pad the result. Indices from MaxPool are known
 * by each lying in its own window; only others are read the second way, and only if they fit. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/window.h"

static Status infer_unpool(Call *call) {
    Window *window = call->state;
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    TRY(window_read_transposed(call, input, NULL, window));
    TRY(call_expect_shape(call, 1, input->rank, input->shape));
    TRY(call_expect_shape(call, 2, 1, (int64_t[]){input->rank}));
    window_set_output_shape(window, input->shape[0], input->shape[1], output);
    TRY(tensor_check_shape(output, call->runtime->error));
    if (call->inputs[2]) {
        tensor_set_shape(output, input->rank, call->inputs[2]->data);
    }
    return ONNXRUN_OK;
}

static bool indices_lie_in_their_windows(const Call *call) {
    const Window *window = call->state;
    const int64_t *indices = call->inputs[1]->data;
    int64_t count = tensor_count(call->inputs[1]);
    int64_t place[MAX_WINDOW_RANK] = {0};
    for (int64_t element = 0; element < count; element++) {
        int64_t index = indices[element];
        bool carries = true;
        for (int axis = window->rank - 1; axis >= 0; axis--) {
            const WindowAxis *along = &window->axes[axis];
            int64_t size = call->outputs[0]->shape[axis + 2];
            int64_t tap = index % size - window_position(along, place[axis], 0);
            if (tap < 0 || tap >= along->kernel) {
                return false;
            }
            index /= size;
            place[axis] += carries;
            carries = place[axis] == along->input;
            place[axis] *= !carries;
        }
    }
    return true;
}

static bool counts_in_implied_shape(const Call *call, const Tensor *implied) {
    const Tensor *output = call->outputs[0];
    bool fits = !tensor_same_shape(implied, output) && tensor_count(output) > 0;
    for (int axis = 0; axis < output->rank; axis++) {
        fits &= implied->shape[axis] <= output->shape[axis];
    }
    const int64_t *indices = call->inputs[1]->data;
    int64_t limit = tensor_count(implied);
    for (int64_t element = tensor_count(call->inputs[1]) - 1; fits && element >= 0; element--) {
        fits = indices[element] >= 0 && indices[element] < limit;
    }
    return fits && !indices_lie_in_their_windows(call);
}

/* Returns the number of elements before the first whose index is out of range. */
static inline int64_t scatter_sized(char *to, const char *from, const int64_t *indices,
                                    int64_t count, int64_t limit, size_t size) {
    int64_t element = 0;
    for (; element < count && (uint64_t)indices[element] < (uint64_t)limit; element++) {
        memcpy(to + indices[element] * size, from + element * size, size);
    }
    return element;
}

static Status scatter(const Call *call, const Tensor *target) {
    const void *from = call->inputs[0]->data;
    const int64_t *indices = call->inputs[1]->data;
    int64_t count = tensor_count(call->inputs[0]);
    int64_t limit = tensor_count(target);
    int64_t size = type_size(target->type);
    int64_t done = size == 2   ? scatter_sized(target->data, from, indices, count, limit, 2)
                   : size == 4 ? scatter_sized(target->data, from, indices, count, limit, 4)
                               : scatter_sized(target->data, from, indices, count, limit, 8);
    return done == count ? ONNXRUN_OK
                         : call_fail(call, "index %" PRId64 " is out of range for the output %s",
                                     indices[done], shape_text(target).text);
}

static Status run_unpool(Call *call) {
    const Runtime *runtime = call->runtime;
    const Tensor *input = call->inputs[0];
    const Tensor *output = call->outputs[0];
    const double zero = 0;
    fill_tensor(runtime->kernels, runtime->threads, output, &zero);
    Tensor corner = *output;
    window_set_output_shape(call->state, input->shape[0], input->shape[1], &corner);
    if (!counts_in_implied_shape(call, &corner)) {
        return scatter(call, output);
    }
    void *data = call_temporary(call, tensor_count(&corner), type_size(corner.type));
    if (!data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    Tensor implied = tensor_of(corner.type, corner.rank, corner.shape, data);
    fill_tensor(runtime->kernels, runtime->threads, &implied, &zero);
    TRY(scatter(call, &implied));
    copy_tensor(runtime->kernels, runtime->threads, &corner, &implied);
    return ONNXRUN_OK;
}

const Operator unpool_operators[] = {
    {.name = "MaxUnpool",
     .since = 9,
     .signature = "T,L,L?->T",
     .types = {TYPES_FLOAT},
     .attributes = "kernel_shape:ints! pads:ints strides:ints",
     .shape_inputs = 1 << 2,
     .state_size = sizeof(Window),
     .infer = infer_unpool,
     .run = run_unpool},
    {0},
};
