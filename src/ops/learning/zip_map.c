/* ZipMap: one map from class labels to scores for each row. The maps share two buffers. */
#include <string.h>

#include "ops/learning/learning.h"

static Status zip_rows(const Call *call, const Tensor *keys) {
    Runtime *runtime = call->runtime;
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    int64_t rows = input->rank == 2 ? input->shape[0] : 1;
    Tensor values = tensor_of(ONNXRUN_FLOAT32, 1, keys->shape, NULL);
    Tensor map = {.type = ONNXRUN_FLOAT32};
    values.buffer = input->buffer;
    output->type = ONNXRUN_FLOAT32;
    TRY(sequence_allocate(output, rows, runtime->buffers, runtime->error));
    for (int64_t row = 0; row < rows; row++) {
        values.data = tensor_at(input, row * keys->shape[0]);
        TRY(sequence_allocate(&map, 2, runtime->buffers, runtime->error));
        map.kind = ONNXRUN_MAP;
        sequence_append(&map, keys);
        sequence_append(&map, &values);
        sequence_append(output, &map);
        tensor_release(&map);
    }
    return ONNXRUN_OK;
}

static Status run_zip_map(Call *call) {
    const Tensor *input = call->inputs[0];
    Tensor labels = attribute_list(call->node, LABEL_NAMES);
    TRY(call_expect_rank(call, 0, 1, 2));
    if (!labels.data || labels.shape[0] != input->shape[input->rank - 1]) {
        return call_fail(call, "there are %" PRId64 " class labels for an input of shape %s",
                         labels.shape[0], shape_text(input).text);
    }
    Tensor keys = labels;
    TRY(tensor_allocate(&keys, call->runtime->buffers, call->runtime->error));
    memcpy(keys.data, labels.data, tensor_bytes(&labels));
    Status status = zip_rows(call, &keys);
    tensor_release(&keys);
    return status;
}

const Operator zip_map_operators[] = {
    {"ZipMap", LEARNING_DOMAIN, 1, .signature = "T->S", .types = {TYPE_BIT(FLOAT32)},
     .attributes = "classlabels_int64s:ints classlabels_strings:strings", .run = run_zip_map},
    {0},
};
