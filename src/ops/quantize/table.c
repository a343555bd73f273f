/* ByteTable(x, table): any function of one byte, as the 256 results for its bit patterns. */
#include "ops/quantize/table.h"
#include "kernels/integer/integer.h"
#include "runtime/call.h"

static void choose_layouts(Call *call, Layout *wanted) {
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
    enum { FEWEST_TASK_BYTES = 1 << 15 };
    /* One piece for each thread, which is most likely the one that it has just written. */
    int64_t count = tensor_count(call->inputs[0]);
    int64_t share = divide_up(count, thread_pool_size(call->runtime->threads));
    call_parallel(call, count, maximum(share, FEWEST_TASK_BYTES), look_up, call);
    return ONNXRUN_OK;
}

const Operator byte_table_operator = {.name = "ByteTable",
                                      .signature = "N,N->N",
                                      .flags = OPERATOR_INTERNAL,
                                      .layouts = choose_layouts,
                                      .run = run};
