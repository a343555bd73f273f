/* Moves weights out of the model's file one at a time, so that loading never holds two copies of
 * more than one of them. */
#include <string.h>

#include "exec/load/model.h"
#include "runtime/device.h"

static void count_readers(Value *const *values, int count) {
    for (int index = 0; index < count; index++) {
        if (values[index] && values[index]->constant) {
            values[index]->constant->readers++;
        }
    }
}

static void count_graph_readers(const Graph *graph) {
    for (int index = 0; index < graph->input_count; index++) {
        if (graph->inputs[index]->default_value) {
            graph->inputs[index]->default_value->readers++;
        }
    }
    count_readers(graph->outputs, graph->output_count);
    for (int position = 0; position < graph->node_count; position++) {
        const Node *node = graph->nodes[position];
        count_readers(node->inputs, node->input_count);
        for (int index = 0; index < node->attribute_count; index++) {
            if (node->attributes[index].kind == ATTRIBUTE_TENSOR) {
                node->attributes[index].tensor->readers++;
            }
        }
    }
}

void model_count_readers(Model *model) {
    for (int number = 0; number < model->store.graph_count; number++) {
        if (model->graphs[number]) {
            count_graph_readers(model->graphs[number]);
        }
    }
}

void model_release_reader(Model *model, Constant *constant) {
    /* Small constants stay, so that passes can always look at them. */
    if (--constant->readers > 0 || tensor_count(&constant->tensor) <= MAX_PLAN_TIME_ELEMENTS) {
        return;
    }
    if (constant->borrowed) {
        parsed_model_drop_pages(&model->parsed, constant->tensor.data,
                                tensor_bytes(&constant->tensor));
    }
    constant->borrowed = false;
    /* Other string constants may point into this one's memory. */
    if (constant->tensor.type != ONNXRUN_STRING) {
        tensor_release(&constant->tensor);
    }
}

Status model_own_constant(Model *model, Constant *constant) {
    /* Piece by piece, since an embedding table can be half of the model. */
    const int64_t piece = 4 << 20;
    if (!constant->borrowed) {
        return ONNXRUN_OK;
    }
    const char *source = constant->tensor.data;
    int64_t size = tensor_bytes(&constant->tensor);
    TRY(tensor_allocate(&constant->tensor, model->store.buffers, model->store.error));
    for (int64_t done = 0; done < size; done += piece) {
        memcpy((char *)constant->tensor.data + done, source + done, minimum(size - done, piece));
        parsed_model_drop_pages(&model->parsed, source + done, minimum(size - done, piece));
    }
    constant->borrowed = false;
    return ONNXRUN_OK;
}

static Status pack_node(Model *model, Node *node, int64_t weight_count) {
    if (model->backend && model->backend->reads_weights(node)) {
        return ONNXRUN_OK;
    }
    Packing packing = {node,
                       &model->store,
                       model->kernels,
                       model->precision,
                       model->optimize,
                       weight_count,
                       {.allocator = model->store.region.allocator}};
    Status status = node->op->pack(&packing);
    region_release(&packing.scratch);
    TRY(node_blame(node, status, model->store.error));
    for (int index = 0; index < minimum(node->input_count, 32); index++) {
        if (node->packed_inputs >> index & 1) {
            model_release_reader(model, node->inputs[index]->constant);
        }
    }
    return ONNXRUN_OK;
}

Status model_settle_weights(Model *model) {
    int64_t weight_count = 0;
    for (const Constant *constant = model->store.constants; constant; constant = constant->next) {
        int64_t count = constant->readers > 0 ? tensor_count(&constant->tensor) : 0;
        weight_count = saturating_add(weight_count, count);
    }
    for (int number = 0; number < model->store.graph_count; number++) {
        const Graph *graph = model->graphs[number];
        for (int index = 0; graph && index < graph->node_count; index++) {
            Node *node = graph->nodes[index];
            TRY(node->op->pack ? pack_node(model, node, weight_count) : ONNXRUN_OK);
        }
    }
    for (Constant *constant = model->store.constants; constant; constant = constant->next) {
        if (constant->readers > 0) {
            TRY(model_own_constant(model, constant));
        } else if (constant->borrowed) {
            constant->tensor.data = NULL;
        }
    }
    return ONNXRUN_OK;
}
