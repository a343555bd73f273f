/* StringConcat. */
#include <string.h>

#include "engines/copy/copy.h"

static char *append(char *end, String text) {
    return text.length ? mempcpy(end, text.bytes, text.length) : end;
}

static Status run_join(Call *call) {
    const Tensor *output = call->outputs[0];
    int64_t count = tensor_count(output);
    String *heads = output->data;
    String *tails = call_temporary(call, count, sizeof *tails);
    TRY(tails ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    Tensor broadcast = tensor_of(ONNXRUN_STRING, output->rank, output->shape, tails);
    copy_tensor(call->runtime->kernels, call->runtime->threads, output, call->inputs[0]);
    copy_tensor(call->runtime->kernels, call->runtime->threads, &broadcast, call->inputs[1]);

    int64_t size = 0;
    for (int64_t index = 0; index < count; index++) {
        size = saturating_add(size, (int64_t)(heads[index].length + tails[index].length));
    }
    char *text = region_allocate(call->runtime->strings, size, 1);
    TRY(text ? ONNXRUN_OK : error_out_of_memory(call->runtime->error));
    for (int64_t index = 0; index < count; index++) {
        char *end = append(append(text, heads[index]), tails[index]);
        heads[index] = (String){text, end - text};
        text = end;
    }
    return ONNXRUN_OK;
}

const Operator string_join_operators[] = {
    {"StringConcat", .since = 20, .signature = "T,T->T", .types = {TYPE_BIT(STRING)},
     .flags = OPERATOR_NOT_FOLDED, .infer = infer_broadcast, .run = run_join},
    {0},
};
