/* See staging.h. */
#include "exec/load/staging.h"

#include "base/os/memory.h"
#include "base/source.h"

static void read_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Constant *constant = context;
    source_read(constant->source, constant->offset + begin, (char *)constant->tensor.data + begin,
                end - begin, NULL);
}

/* Threads take whole huge pages, so that no two fault on the same. The caller reads what is left,
 * and thereby learns of any failure. */
static Status read_constant(ThreadPool *threads, Constant *constant, Error *error) {
    const int64_t size = tensor_bytes(&constant->tensor);
    const int64_t shared = threads ? size - size % HUGE_PAGE_BYTES : 0;
    parallel_for(threads, shared, HUGE_PAGE_BYTES, read_range, constant);
    return source_read(constant->source, constant->offset + shared,
                       (char *)constant->tensor.data + shared, size - shared, error);
}

Status constant_own_in_parallel(Store *store, ThreadPool *threads, Constant *constant) {
    if (!constant->source) {
        return ONNXRUN_OK;
    }
    TRY(tensor_allocate(&constant->tensor, store->buffers, store->error));
    Status status = read_constant(threads, constant, store->error);
    constant->source = NULL;
    return status;
}

void staging_release(Staging *staging) {
    allocator_release(staging->allocator, staging->bytes, staging->size);
    *staging = (Staging){staging->allocator};
}

static Status stage(Staging *staging, ThreadPool *threads, Constant *constant, Error *error) {
    const int64_t size = tensor_bytes(&constant->tensor);
    if (size > staging->size) {
        staging_release(staging);
        /* From a quarter of a huge page on, a whole one is quicker to get than small ones. */
        const int64_t room = size < HUGE_PAGE_BYTES / 4 ? size : round_up(size, HUGE_PAGE_BYTES);
        staging->bytes = allocator_allocate(staging->allocator, room);
        TRY(staging->bytes ? ONNXRUN_OK : error_out_of_memory(error));
        staging->size = room;
    }
    constant->tensor.data = staging->bytes;
    return read_constant(threads, constant, error);
}

static Constant *unread_input(const Node *node, int index) {
    Constant *constant = node->inputs[index] ? node->inputs[index]->constant : NULL;
    return constant && constant->source ? constant : NULL;
}

Status staging_lend_inputs(Staging *staging, Store *store, ThreadPool *threads, const Node *node) {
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
            TRY(constant == largest ? stage(staging, threads, constant, store->error)
                                    : constant_own_in_parallel(store, threads, constant));
        }
    }
    return ONNXRUN_OK;
}

void staging_take_back_inputs(const Node *node) {
    for (int index = 0; index < node->input_count; index++) {
        Constant *constant = unread_input(node, index);
        if (constant) {
            constant->tensor.data = NULL;
        }
    }
}
