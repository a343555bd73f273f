/* Load-time rewrites that need no shapes: dead nodes go, and constant ones are computed. */
#include "base/os/clock.h"
#include "exec/evaluate.h"
#include "exec/load/model.h"
#include "runtime/signature.h"

/* Enough to dequantise every weight and then transpose it. */
enum { FOLDED_BYTES_PER_WEIGHT_BYTE = 16 };

typedef struct Folder {
    Model *model;
    Runtime runtime;
    Region region;
    /* What is left of the budgets, which stop a small file from making loading long. */
    int64_t bytes;
    double flops;
} Folder;

void model_remove_node(Graph *graph, const Node *node) {
    for (int index = 0; index < node->input_count; index++) {
        Value *input = node->inputs[index];
        if (input) {
            input->use_count--;
        }
        if (input && input->constant) {
            model_release_reader(input->constant);
        }
    }
    graph->nodes[node->index] = NULL;
}

static void remove_dead_nodes(Graph *graph) {
    for (int position = graph->node_count - 1; position >= 0; position--) {
        Node *node = graph->nodes[position];
        bool needed = false;
        for (int index = 0; index < node->output_count; index++) {
            if (node->outputs[index] && node->outputs[index]->use_count > 0) {
                needed = true;
            } else if (index > 0 && signature_output_is_optional(node->op, index)) {
                node->outputs[index] = NULL;
            }
        }
        while (node->output_count > 1 && !node->outputs[node->output_count - 1] &&
               signature_output_is_optional(node->op, node->output_count - 1)) {
            node->output_count--;
        }
        if (!needed) {
            model_remove_node(graph, node);
        }
    }
    graph_count_uses(graph);
}

static bool is_foldable(const Node *node) {
    for (int index = 0; index < node->input_count; index++) {
        if (node->inputs[index] && !node->inputs[index]->constant) {
            return false;
        }
    }
    return node->op->infer && !(node->op->flags & (OPERATOR_RANDOM | OPERATOR_NOT_FOLDED));
}

static Status open_call(Folder *folder, const Node *node, Call *call) {
    TRY(call_open(call, node, &folder->runtime, &folder->region));
    for (int index = 0; index < node->attribute_count; index++) {
        if (node->attributes[index].kind == ATTRIBUTE_TENSOR) {
            TRY(constant_own(&folder->model->store, node->attributes[index].tensor));
        }
    }
    for (int index = 0; index < node->input_count; index++) {
        if (node->inputs[index]) {
            TRY(constant_own(&folder->model->store, node->inputs[index]->constant));
            call->inputs[index] = &node->inputs[index]->constant->tensor;
        }
    }
    for (int index = 0; index < node->output_count; index++) {
        if (node->outputs[index]) {
            call->outputs[index] = call_allocate(call, 1, sizeof(Tensor));
            TRY(call->outputs[index] ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
        }
    }
    return ONNXRUN_OK;
}

static int64_t total_bytes(Tensor *const *tensors, int count) {
    int64_t bytes = 0;
    for (int index = 0; index < count; index++) {
        bytes = saturating_add(bytes, tensors[index] ? tensor_bytes(tensors[index]) : 0);
    }
    return bytes;
}

static Status charge(Folder *folder, const Call *call) {
    bool reads_data = !(call->op->flags & OPERATOR_READS_SHAPES);
    int64_t bytes = saturating_add(total_bytes(call->inputs, reads_data ? call->input_count : 0),
                                   total_bytes(call->outputs, call->output_count));
    if (bytes > folder->bytes || call->flops > folder->flops) {
        return ONNXRUN_LIMIT_EXCEEDED;
    }
    folder->bytes -= bytes;
    folder->flops -= call->flops;
    return ONNXRUN_OK;
}

static Status fold_node(Folder *folder, const Node *node) {
    Call call;
    TRY(open_call(folder, node, &call));
    TRY(call_check_cancelled(&call));
    TRY(call_infer(&call));
    TRY(charge(folder, &call));
    Constant **results = call_allocate(&call, node->output_count, sizeof *results);
    TRY(results ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    for (int index = 0; index < node->output_count; index++) {
        Tensor *output = call.outputs[index];
        if (output) {
            TRY(constant_create(&folder->model->store, output->type, output->rank, output->shape,
                                NULL, &results[index]));
            output->data = results[index]->tensor.data;
        }
    }
    TRY(call_evaluate(&call));
    for (int index = 0; index < node->output_count; index++) {
        Value *value = node->outputs[index];
        if (value) {
            value->producer = NULL;
            value->constant = results[index];
            value->constant->readers = value->use_count;
        }
    }
    return ONNXRUN_OK;
}

/* A copy of a weight is that weight. Exporters write these for tied parameters. */
static bool share_constant(const Node *node) {
    if (node->op != operator_find("", "Identity")) {
        return false;
    }
    Value *output = node->outputs[0];
    output->producer = NULL;
    output->constant = node->inputs[0]->constant;
    output->constant->readers += output->use_count;
    return true;
}

static Status fold_constants(Folder *folder, Graph *graph) {
    for (int index = 0; index < graph->node_count; index++) {
        const Node *node = graph->nodes[index];
        if (!is_foldable(node)) {
            continue;
        }
        /* A node that fails is left in place: it may lie in a branch that never runs. */
        Status status = share_constant(node) ? ONNXRUN_OK : fold_node(folder, node);
        region_reset(&folder->region);
        if (status == ONNXRUN_OK) {
            model_remove_node(graph, node);
        } else if (status == ONNXRUN_OUT_OF_MEMORY) {
            return node_blame(node, error_out_of_memory(graph->store->error), graph->store->error);
        }
    }
    graph_count_uses(graph);
    return ONNXRUN_OK;
}

Status model_simplify(Model *model) {
    Store *store = &model->store;
    Folder folder = {.model = model,
                     .runtime = {.kernels = model->kernels,
                                 .buffers = store->buffers,
                                 .store = store,
                                 .strings = &store->region},
                     .region = {.allocator = store->region.allocator},
                     .bytes = MAX_FOLDED_BYTES,
                     .flops = MAX_FOLDED_FLOPS};
    double seconds = MAX_FOLDING_SECONDS;
    for (const Constant *constant = store->constants; constant; constant = constant->next) {
        int64_t bytes = tensor_bytes(&constant->tensor);
        folder.bytes = saturating_add(folder.bytes, FOLDED_BYTES_PER_WEIGHT_BYTE * bytes);
        seconds += MAX_FOLDING_SECONDS * (double)bytes / MAX_FOLDED_BYTES;
    }
    folder.runtime.deadline = os_seconds() + seconds;
    Status status = ONNXRUN_OK;
    for (int number = 0; status == ONNXRUN_OK && number < store->graph_count; number++) {
        if (model->graphs[number]) {
            remove_dead_nodes(model->graphs[number]);
            status = fold_constants(&folder, model->graphs[number]);
            status = status == ONNXRUN_OK ? model_fold_batch_norms(model, model->graphs[number])
                                          : status;
        }
    }
    runtime_release_scratch(&folder.runtime);
    region_release(&folder.region);
    return status;
}
