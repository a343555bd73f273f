/* Follows who reads each weight, so that loading holds none for longer than it must. */
#include "engines/copy/copy.h"
#include "optimize/rewrites.h"

static void add_reader(Constant *constant) {
    if (constant && constant->readers++ == 0) {
        add_reader(constant->narrow);
    }
}

static void count_graph_readers(const Graph *graph) {
    for (int index = 0; index < graph->input_count; index++) {
        add_reader(graph->inputs[index]->default_value);
    }
    for (int index = 0; index < graph->output_count; index++) {
        add_reader(graph->outputs[index]->constant);
    }
    for (int position = 0; position < graph->node_count; position++) {
        const Node *node = graph->nodes[position];
        for (int index = 0; index < node->input_count; index++) {
            add_reader(node->inputs[index] ? node->inputs[index]->constant : NULL);
        }
        for (int index = 0; index < node->attribute_count; index++) {
            const Attribute *attribute = &node->attributes[index];
            add_reader(attribute->kind == ATTRIBUTE_TENSOR ? attribute->tensor : NULL);
        }
    }
}

static void drop_if_unread(Constant *constant) {
    /* Small constants stay, so that passes can always look at them. */
    if (constant->readers > 0 || tensor_count(&constant->tensor) <= MAX_PLAN_TIME_ELEMENTS) {
        return;
    }
    constant->source = NULL;
    /* Other string constants may point into this one's memory. */
    if (constant->tensor.type != ONNXRUN_STRING) {
        tensor_release(&constant->tensor);
    }
}

void weights_count_readers(const Optimizer *optimizer) {
    const Store *store = optimizer->store;
    for (Constant *constant = store->constants; constant; constant = constant->next) {
        constant->readers = 0;
    }
    for (int number = 0; number < store->graph_count; number++) {
        if (optimizer->graphs[number]) {
            count_graph_readers(optimizer->graphs[number]);
        }
    }
    for (Constant *constant = store->constants; constant; constant = constant->next) {
        drop_if_unread(constant);
    }
}

void weight_release(Constant *constant) {
    if (--constant->readers == 0 && constant->narrow) {
        weight_release(constant->narrow);
    }
    drop_if_unread(constant);
}

Status weight_widen(const Optimizer *optimizer, Constant *narrow, Constant **wide) {
    Tensor like = narrow->tensor;
    like.type = ONNXRUN_FLOAT32;
    TRY(constant_create_unread(optimizer->store, &like, NULL, 0, wide));
    (*wide)->narrow = narrow;
    (*wide)->is_tied = narrow->is_tied;
    narrow->readers++;
    return tensor_count(&like) <= MAX_PLAN_TIME_ELEMENTS
               ? weight_read(optimizer->store, optimizer->kernels, *wide)
               : ONNXRUN_OK;
}

Status weight_read(Store *store, const Kernels *kernels, Constant *constant) {
    Constant *narrow = constant->narrow;
    if (!narrow) {
        return constant_own(store, constant);
    }
    TRY(constant_own(store, narrow));
    TRY(tensor_allocate(&constant->tensor, store->buffers, store->error));
    convert_elements(kernels, constant->tensor.data, ONNXRUN_FLOAT32, narrow->tensor.data,
                     ONNXRUN_FLOAT16, tensor_count(&narrow->tensor));
    constant->narrow = NULL;
    weight_release(narrow);
    return ONNXRUN_OK;
}

Status weights_read_for(const Optimizer *optimizer, const Node *node) {
    for (int index = 0; index < node->input_count; index++) {
        Constant *constant = node->inputs[index] ? node->inputs[index]->constant : NULL;
        TRY(constant ? weight_read(optimizer->store, optimizer->kernels, constant) : ONNXRUN_OK);
    }
    for (int index = 0; index < node->attribute_count; index++) {
        const Attribute *attribute = &node->attributes[index];
        TRY(attribute->kind == ATTRIBUTE_TENSOR ? constant_own(optimizer->store, attribute->tensor)
                                                : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}
