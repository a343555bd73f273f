/* Moves weights out of the model's file one at a time, so that loading never holds two copies of
 * more than one of them. */
#include "base/source.h"
#include "exec/load/model.h"
#include "optimize/optimize.h"
#include "runtime/device.h"

/* Where a weight waits between the file and its operator's `pack`. Using the same memory for one
 * weight after another spares the page faults, which cost more than the reading does. */
typedef struct Staging {
    Allocator allocator; /* its own, so that a model needs no more of its limit than it keeps */
    void *bytes;
    int64_t size;
    int64_t largest;      /* weight that may be staged */
    int64_t unread_bytes; /* of the weights that are still to come */
} Staging;

static void release_staging(Staging *staging) {
    allocator_release(&staging->allocator, staging->bytes, staging->size);
    staging->bytes = NULL;
    staging->size = 0;
}

static Status stage(Staging *staging, Constant *constant, Error *error) {
    int64_t size = tensor_bytes(&constant->tensor);
    if (size > staging->size) {
        release_staging(staging);
        /* Room for later weights costs nothing until they touch its pages. */
        int64_t room = maximum(size, minimum(staging->largest, staging->unread_bytes / 2));
        staging->bytes = allocator_allocate(&staging->allocator, room);
        TRY(staging->bytes ? ONNXRUN_OK : error_out_of_memory(error));
        staging->size = room;
    }
    constant->tensor.data = staging->bytes;
    return source_read(constant->source, constant->offset, staging->bytes, size, error);
}

static Constant *unread_input(const Node *node, int index) {
    Constant *constant = node->inputs[index] ? node->inputs[index]->constant : NULL;
    return constant && constant->source ? constant : NULL;
}

/* Gives all of the node's constants data. Those in the caller's memory are used where they lie. Of
 * those in a file, the largest that no other node reads is staged, and the rest are read for good.
 */
static Status lend_inputs(Store *store, const Node *node, Staging *staging) {
    Constant *largest = NULL;
    for (int index = 0; index < node->input_count; index++) {
        Constant *constant = unread_input(node, index);
        if (constant && constant->readers == 1 &&
            (!largest || tensor_bytes(&constant->tensor) > tensor_bytes(&largest->tensor))) {
            largest = constant;
        }
    }
    for (int index = 0; index < node->input_count; index++) {
        Constant *constant = unread_input(node, index);
        if (!constant) {
            continue;
        }
        constant->tensor.data = (void *)source_address(constant->source, constant->offset);
        if (!constant->tensor.data) {
            staging->unread_bytes -= tensor_bytes(&constant->tensor);
            TRY(constant == largest ? stage(staging, constant, store->error)
                                    : constant_own(store, constant));
        }
    }
    return ONNXRUN_OK;
}

static void take_back_inputs(const Node *node, Staging *staging) {
    for (int index = 0; index < node->input_count; index++) {
        Constant *constant = unread_input(node, index);
        if (constant) {
            constant->tensor.data = NULL;
        }
    }
    /* Keeping it any longer would raise the peak of memory. */
    if (staging->size > staging->unread_bytes) {
        release_staging(staging);
    }
}

static Status pack_node(Model *model, Node *node, int64_t weight_count, Staging *staging) {
    if (model->backend && model->backend->reads_weights(node)) {
        return ONNXRUN_OK;
    }
    for (int index = 0; index < node->input_count; index++) {
        Constant *constant = node->inputs[index] ? node->inputs[index]->constant : NULL;
        TRY(constant && constant->narrow ? weight_read(&model->store, model->kernels, constant)
                                         : ONNXRUN_OK);
    }
    Packing packing = {node,
                       &model->store,
                       model->kernels,
                       model->precision,
                       model->optimize,
                       weight_count,
                       {.allocator = model->store.region.allocator}};
    Status status = lend_inputs(&model->store, node, staging);
    status = status == ONNXRUN_OK ? node->op->pack(&packing) : status;
    take_back_inputs(node, staging);
    region_release(&packing.scratch);
    TRY(node_blame(node, status, model->store.error));
    for (int index = 0; index < minimum(node->input_count, 32); index++) {
        if (node->packed_inputs >> index & 1) {
            weight_release(node->inputs[index]->constant);
        }
    }
    return ONNXRUN_OK;
}

static Status pack_nodes(Model *model, int64_t weight_count, Staging *staging) {
    for (int number = 0; number < model->store.graph_count; number++) {
        const Graph *graph = model->graphs[number];
        for (int index = 0; graph && index < graph->node_count; index++) {
            Node *node = graph->nodes[index];
            TRY(node->op->pack ? pack_node(model, node, weight_count, staging) : ONNXRUN_OK);
        }
    }
    return ONNXRUN_OK;
}

Status model_settle_weights(Model *model) {
    const Allocator *allocator = model->store.region.allocator;
    Staging staging = {0};
    allocator_initialize(&staging.allocator, &allocator->hooks, allocator->limit);
    int64_t weight_count = 0;
    for (const Constant *constant = model->store.constants; constant; constant = constant->next) {
        if (constant->readers > 0 && !constant->narrow) {
            weight_count = saturating_add(weight_count, tensor_count(&constant->tensor));
            int64_t unread = constant->source ? tensor_bytes(&constant->tensor) : 0;
            staging.unread_bytes = saturating_add(staging.unread_bytes, unread);
            staging.largest = maximum(staging.largest, unread);
        }
    }
    Status status = pack_nodes(model, weight_count, &staging);
    release_staging(&staging);
    TRY(status);
    for (Constant *constant = model->store.constants; constant; constant = constant->next) {
        TRY(constant->readers > 0 ? weight_read(&model->store, model->kernels, constant)
                                  : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}
