/* ZipMap: one map from class labels to scores for each row. Nothing is copied. */
#include "ops/learning/learning.h"

static Status run_zip_map(Call *call) {
    Runtime *runtime = call->runtime;
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    Tensor keys = attribute_list(call->node, LABEL_NAMES);
    TRY(call_expect_rank(call, 0, 1, 2));
    if (!keys.data || keys.shape[0] != input->shape[input->rank - 1]) {
        return call_fail(call, "there are %" PRId64 " class labels for an input of shape %s",
                         keys.shape[0], shape_text(input).text);
    }
    int64_t rows = input->rank == 2 ? input->shape[0] : 1;
    output->type = ONNXRUN_FLOAT32;
    TRY(sequence_allocate(output, rows, runtime->buffers, runtime->error));
    for (int64_t row = 0; row < rows; row++) {
        Tensor values =
            tensor_of(ONNXRUN_FLOAT32, 1, keys.shape, tensor_at(input, row * keys.shape[0]));
        values.buffer = input->buffer;
        Tensor map = {.type = ONNXRUN_FLOAT32};
        TRY(sequence_allocate(&map, 2, runtime->buffers, runtime->error));
        map.kind = ONNXRUN_MAP;
        sequence_append(&map, &keys);
        sequence_append(&map, &values);
        sequence_append(output, &map);
        tensor_release(&map);
    }
    return ONNXRUN_OK;
}

const Operator zip_map_operators[] = {
    {"ZipMap", LEARNING_DOMAIN, 1, .signature = "T->S", .types = {TYPE_BIT(FLOAT32)},
     .attributes = "classlabels_int64s:ints classlabels_strings:strings", .run = run_zip_map},
    {0},
};
