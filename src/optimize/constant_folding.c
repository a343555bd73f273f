/* Computes the nodes that read only constants. What this may cost is bounded by counts of bytes and
 * of operations, so that every load of a model folds the same nodes. */
#include "engines/evaluate.h"
#include "optimize/rewrites.h"

static bool is_foldable(const Node *node) {
    for (int index = 0; index < node->input_count; index++) {
        if (node->inputs[index] && !node->inputs[index]->constant) {
            return false;
        }
    }
    return node->op->infer && !(node->op->flags & (OPERATOR_RANDOM | OPERATOR_NOT_FOLDED));
}

static Status open_call(Optimizer *optimizer, Runtime *runtime, const Node *node, Call *call) {
    TRY(call_open(call, node, runtime, &optimizer->scratch));
    for (int index = 0; index < node->input_count; index++) {
        call->inputs[index] = node->inputs[index] ? &node->inputs[index]->constant->tensor : NULL;
    }
    for (int index = 0; index < node->output_count; index++) {
        if (node->outputs[index]) {
            call->outputs[index] = call_allocate(call, 1, sizeof(Tensor));
            TRY(call->outputs[index] ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
        }
    }
    return ONNXRUN_OK;
}

/* Many elements may point to one long string, and each of them counts. */
static Status charge_bytes(Optimizer *optimizer, Tensor *const *tensors, int count) {
    for (int index = 0; index < count; index++) {
        const Tensor *tensor = tensors[index];
        if (tensor && tensor_bytes(tensor) > optimizer->folding_bytes) {
            return ONNXRUN_LIMIT_EXCEEDED;
        }
        optimizer->folding_bytes -= tensor ? tensor_bytes(tensor) : 0;
        const String *strings = tensor && tensor->type == ONNXRUN_STRING ? tensor->data : NULL;
        for (int64_t at = 0, end = strings ? tensor_count(tensor) : 0;
             at < end && optimizer->folding_bytes >= 0; at++) {
            optimizer->folding_bytes -= (int64_t)strings[at].length;
        }
    }
    return optimizer->folding_bytes < 0 ? ONNXRUN_LIMIT_EXCEEDED : ONNXRUN_OK;
}

static Status fold_node(Optimizer *optimizer, Runtime *runtime, const Node *node) {
    Call call;
    TRY(open_call(optimizer, runtime, node, &call));
    TRY(call_infer(&call));
    TRY(charge_bytes(optimizer, call.outputs, call.output_count));
    TRY(charge_bytes(optimizer, call.inputs,
                     call.op->flags & OPERATOR_READS_SHAPES ? 0 : call.input_count));
    Constant **results = call_allocate(&call, node->output_count, sizeof *results);
    TRY(results ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    for (int index = 0; index < node->output_count; index++) {
        Tensor *output = call.outputs[index];
        if (output) {
            TRY(constant_create(optimizer->store, output->type, output->rank, output->shape, NULL,
                                &results[index]));
            output->data = results[index]->tensor.data;
        }
    }
    TRY(call_evaluate(&call, optimizer->folding_flops));
    optimizer->folding_flops -= call.flops;
    for (int index = 0; index < node->output_count; index++) {
        Value *value = node->outputs[index];
        if (value) {
            value->producer = NULL;
            value->type = results[index]->tensor.type;
            value->constant = results[index];
            value->constant->readers = value->use_count;
        }
    }
    return ONNXRUN_OK;
}

static Status fold_nodes(Optimizer *optimizer, Runtime *runtime, Graph *graph) {
    Error *error = optimizer->store->error;
    for (int index = 0; index < graph->node_count; index++) {
        const Node *node = graph->nodes[index];
        if (!is_foldable(node)) {
            continue;
        }
        TRY(node_blame(node, weights_read_for(optimizer, node), error));
        /* A node that fails is left in place: it may lie in a branch that never runs. */
        Status status = fold_node(optimizer, runtime, node);
        region_reset(&optimizer->scratch);
        if (status == ONNXRUN_OK) {
            remove_node(graph, node);
        } else if (status == ONNXRUN_OUT_OF_MEMORY) {
            return node_blame(node, error_out_of_memory(error), error);
        }
    }
    return ONNXRUN_OK;
}

Status fold_constants(Optimizer *optimizer, Graph *graph) {
    Store *store = optimizer->store;
    Runtime runtime = {.kernels = optimizer->kernels,
                       .buffers = store->buffers,
                       .store = store,
                       .strings = &store->region};
    Status status = fold_nodes(optimizer, &runtime, graph);
    runtime_release_scratch(&runtime);
    return status;
}
