/* MaxUnpool: puts each value back where MaxPool found it, among zeros. Indices count in the
 * output's shape. */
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
    const Tensor *output = call->outputs[0];
    const double zero = 0;
    fill_tensor(runtime->kernels, runtime->threads, output, &zero);
    return scatter(call, output);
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
