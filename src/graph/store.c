/* The memory of a model, and its constants. */
#include <string.h>

#include "graph/graph.h"

Status store_open(Store *store, const onnxrun_allocator *hooks, size_t limit, Error *error) {
    *store = (Store){.buffers = buffer_pool_create(hooks, limit, false), .error = error};
    if (!store->buffers) {
        return error_out_of_memory(error);
    }
    lock_initialize(&store->lock);
    store->region.allocator = buffer_pool_allocator(store->buffers);
    return ONNXRUN_OK;
}

void store_close(Store *store) {
    for (Constant *constant = store->constants; constant; constant = constant->next) {
        tensor_release(&constant->tensor);
    }
    lock_destroy(&store->lock);
    region_release(&store->region);
    buffer_pool_close(store->buffers);
}

void *store_allocate(Store *store, size_t count, size_t item_size) {
    void *memory = region_allocate(&store->region, count, item_size);
    if (!memory) {
        error_out_of_memory(store->error);
    }
    return memory;
}

Status constant_create(Store *store, DataType type, int rank, const int64_t *shape,
                       const void *borrowed_data, Constant **constant) {
    if (rank > MAX_RANK) {
        return error_set(store->error, ONNXRUN_LIMIT_EXCEEDED, "rank %d is past the limit of %d",
                         rank, MAX_RANK);
    }
    Constant *created = store_allocate(store, 1, sizeof *created);
    if (!created) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    created->next = store->constants;
    store->constants = created;
    *constant = created;

    Tensor *tensor = &created->tensor;
    tensor->type = type;
    tensor->constant = true;
    tensor_set_shape(tensor, rank, shape);
    if (!borrowed_data) {
        return tensor_allocate(tensor, store->buffers, store->error);
    }
    TRY(tensor_check_shape(tensor, store->error));
    tensor_set_layout(tensor, LAYOUT_DENSE);
    tensor->data = (void *)borrowed_data;
    created->borrowed = true;
    return tensor_count(tensor) <= MAX_PLAN_TIME_ELEMENTS ? constant_own(store, created)
                                                          : ONNXRUN_OK;
}

Status constant_own(Store *store, Constant *constant) {
    if (constant->borrowed) {
        const void *source = constant->tensor.data;
        TRY(tensor_allocate(&constant->tensor, store->buffers, store->error));
        memcpy(constant->tensor.data, source, tensor_bytes(&constant->tensor));
        constant->borrowed = false;
    }
    return ONNXRUN_OK;
}
