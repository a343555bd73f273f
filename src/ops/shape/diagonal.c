/* Trilu and EyeLike: operators defined by a diagonal of a matrix. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/copy/remap.h"

static Status infer_trilu(Call *call) {
    TRY(call_expect_rank(call, 0, 2, MAX_RANK));
    TRY(call_expect_scalar(call, 1));
    *(bool *)call->state = attribute_int(call->node, "upper", 1) != 0;
    return infer_same_shape(call);
}

static void clear_elements(const Tensor *tensor, int64_t offset, int64_t count) {
    if (tensor->type != ONNXRUN_STRING) {
        memset(tensor_at(tensor, offset), 0, count * type_size(tensor->type));
        return;
    }
    for (int64_t index = 0; index < count; index++) {
        memcpy(tensor_at(tensor, offset + index), zero_element(ONNXRUN_STRING), sizeof(String));
    }
}

static void trilu_task(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Call *call = context;
    const Tensor *output = call->outputs[0];
    bool upper = *(const bool *)call->state;
    int64_t rows = output->shape[output->rank - 2];
    int64_t columns = output->shape[output->rank - 1];
    int64_t diagonal =
        call->inputs[1] ? clamp(tensor_index_at(call->inputs[1], 0), -rows, columns) : 0;
    clear_elements(output, begin * columns, (end - begin) * columns);
    for (int64_t item = begin, row = begin % rows; item < end;
         item++, row = row + 1 < rows ? row + 1 : 0) {
        int64_t border = clamp(row + diagonal + !upper, 0, columns);
        int64_t offset = item * columns + (upper ? border : 0);
        memcpy(tensor_at(output, offset), tensor_at(call->inputs[0], offset),
               (upper ? columns - border : border) * type_size(output->type));
    }
}

static Status run_trilu(Call *call) {
    const Tensor *output = call->outputs[0];
    int64_t columns = output->shape[output->rank - 1];
    call_parallel(call, tensor_count(output) / columns, parallel_grain(columns), trilu_task, call);
    return ONNXRUN_OK;
}

static Status infer_eye(Call *call) {
    TRY(call_expect_rank(call, 0, 2, 2));
    TRY(call_type_attribute(call, "dtype", call->inputs[0]->type, TYPES_NUMERIC | TYPE_BIT(BOOL),
                            &call->outputs[0]->type));
    return infer_same_shape(call);
}

static Status run_eye(Call *call) {
    const Tensor *output = call->outputs[0];
    int64_t rows = output->shape[0];
    int64_t columns = output->shape[1];
    int64_t diagonal = clamp(attribute_int(call->node, "k", 0), -rows, columns);
    uint64_t one = 0;
    convert_elements(call->runtime->kernels, &one, output->type, &(float){1}, ONNXRUN_FLOAT32, 1);
    clear_elements(output, 0, rows * columns);
    for (int64_t row = maximum(-diagonal, 0); row < minimum(rows, columns - diagonal); row++) {
        memcpy(tensor_at(output, row * columns + row + diagonal), &one, type_size(output->type));
    }
    return ONNXRUN_OK;
}

const Operator diagonal_operators[] = {
    {.name = "Trilu",
     .since = 14,
     .signature = "T,L?->T",
     .types = {TYPES_ALL},
     .attributes = "upper:int",
     .state_size = sizeof(bool),
     .flags = OPERATOR_SELECTS,
     .infer = infer_trilu,
     .run = run_trilu},
    {.name = "EyeLike",
     .since = 9,
     .signature = "T->U",
     .types = {TYPES_NUMERIC | TYPE_BIT(BOOL), TYPES_NUMERIC | TYPE_BIT(BOOL)},
     .attributes = "dtype:int k:int",
     .output_type = output_type_by_dtype,
     .infer = infer_eye,
     .run = run_eye},
    {0},
};
