/* The memory of a model, and its constants. */
#include <errno.h>
#include <string.h>

#include "base/os/cache.h"
#include "base/source.h"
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
    for (const CacheEntry *entry = store->entries; entry; entry = entry->next) {
        os_cache_unmap(entry);
    }
    lock_destroy(&store->lock);
    region_release(&store->region);
    buffer_pool_close(store->buffers);
}

const CacheEntry *store_map_entry(Store *store, const CacheKey *key, uint64_t part) {
    CacheEntry *entry = region_allocate(&store->region, 1, sizeof *entry);
    errno = ENOMEM;
    if (!entry || !os_cache_map(key, part, entry)) {
        return NULL;
    }
    entry->next = store->entries;
    store->entries = entry;
    return entry;
}

Store store_branch(const Store *parent, Error *error) {
    return (Store){{.allocator = parent->region.allocator}, parent->buffers, .error = error};
}

void store_join(Store *parent, Store *branch) {
    region_adopt(&parent->region, &branch->region);
    while (branch->constants) {
        Constant *constant = branch->constants;
        branch->constants = constant->next;
        constant->next = parent->constants;
        parent->constants = constant;
    }
}

void *store_allocate(Store *store, size_t count, size_t item_size) {
    void *memory = region_allocate(&store->region, count, item_size);
    if (!memory) {
        error_out_of_memory(store->error);
    }
    return memory;
}

static Status add_constant(Store *store, DataType type, int rank, const int64_t *shape,
                           Constant **constant) {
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
    return tensor_check_shape(tensor, store->error);
}

Status constant_create(Store *store, DataType type, int rank, const int64_t *shape,
                       const void *data, Constant **constant) {
    TRY(add_constant(store, type, rank, shape, constant));
    Tensor *tensor = &(*constant)->tensor;
    TRY(tensor_allocate(tensor, store->buffers, store->error));
    if (data) {
        memcpy(tensor->data, data, tensor_bytes(tensor));
    }
    return ONNXRUN_OK;
}

Status constant_create_unread(Store *store, const Tensor *like, Source *source, int64_t offset,
                              Constant **constant) {
    TRY(add_constant(store, like->type, like->rank, like->shape, constant));
    tensor_set_layout(&(*constant)->tensor, LAYOUT_DENSE);
    (*constant)->source = source;
    (*constant)->offset = offset;
    return tensor_count(like) <= MAX_PLAN_TIME_ELEMENTS ? constant_own(store, *constant)
                                                        : ONNXRUN_OK;
}

Status constant_own(Store *store, Constant *constant) {
    Source *source = constant->source;
    if (!source) {
        return ONNXRUN_OK;
    }
    Tensor *tensor = &constant->tensor;
    TRY(tensor_allocate(tensor, store->buffers, store->error));
    constant->source = NULL;
    return source_read(source, constant->offset, tensor->data, tensor_bytes(tensor), store->error);
}
