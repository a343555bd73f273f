/* ByteTable(x, table): any function of one byte, as the 256 results for its bit patterns. */
#include "kernels/dot/integer.h"
#include "ops/call.h"
#include "ops/quantize/linear.h"

static void arrange(Call *call, Layout *wanted) {
    if (tensor_is_compact(call->inputs[0])) {
        wanted[0] = LAYOUT_ANY;
        tensor_order_like(call->outputs[0], call->inputs[0]);
    }
}

static void look_up(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Call *call = context;
    call->runtime->kernels->integer->look_up(tensor_at(call->outputs[0], begin),
                                             tensor_at(call->inputs[0], begin), end - begin,
                                             call->inputs[1]->data);
}

static Status run(Call *call) {
    enum { TASK_BYTES = 1 << 16 };
    call_parallel(call, tensor_count(call->inputs[0]), TASK_BYTES, look_up, call);
    return ONNXRUN_OK;
}

const Operator byte_table_operator = {.name = "ByteTable",
                                      .signature = "N,N->N",
                                      .flags = OPERATOR_INTERNAL,
                                      .arrange = arrange,
                                      .run = run};
