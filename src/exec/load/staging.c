/* See staging.h. */
#include "exec/load/staging.h"

#include "base/os/memory.h"
#include "base/source.h"
#include "engines/copy/copy.h"
#include "optimize/optimize.h"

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

Status weight_read_in_parallel(Store *store, const Kernels *kernels, ThreadPool *threads,
                               Constant *constant) {
    Constant *stored = constant->narrow ? constant->narrow : constant;
    if (stored->source) {
        TRY(tensor_allocate(&stored->tensor, store->buffers, store->error));
        TRY(read_constant(threads, stored, store->error));
        stored->source = NULL;
    }
    return weight_read(store, kernels, constant);
}

void staging_release(Staging *staging) {
    allocator_release(staging->allocator, staging->bytes, staging->size);
    *staging = (Staging){staging->allocator};
}

static Status reserve(Staging *staging, int64_t size, Error *error) {
    if (size > staging->size) {
        staging_release(staging);
        /* From a quarter of a huge page on, a whole one is quicker to get than small ones. */
        const int64_t room = size < HUGE_PAGE_BYTES / 4 ? size : round_up(size, HUGE_PAGE_BYTES);
        staging->bytes = allocator_allocate(staging->allocator, room);
        TRY(staging->bytes ? ONNXRUN_OK : error_out_of_memory(error));
        staging->size = room;
    }
    return ONNXRUN_OK;
}

/* A float16 weight that is to be widened is read behind the place of its float32 form. */
static Status stage(Staging *staging, const Packing *packing, Constant *constant) {
    Error *error = packing->store->error;
    Constant stored = constant->narrow ? *constant->narrow : *constant;
    const int64_t start = constant->narrow ? tensor_bytes(&constant->tensor) : 0;
    TRY(reserve(staging, start + (stored.source ? tensor_bytes(&stored.tensor) : 0), error));
    if (stored.source) {
        stored.tensor.data = staging->bytes + start;
        TRY(read_constant(packing->threads, &stored, error));
    }
    if (constant->narrow) {
        convert_elements(packing->kernels, staging->bytes, ONNXRUN_FLOAT32, stored.tensor.data,
                         ONNXRUN_FLOAT16, tensor_count(&stored.tensor));
    }
    constant->tensor.data = staging->bytes;
    return ONNXRUN_OK;
}

static Constant *unread_input(const Node *node, int index) {
    Constant *constant = node->inputs[index] ? node->inputs[index]->constant : NULL;
    return constant && (constant->source || constant->narrow) ? constant : NULL;
}

Status staging_lend_inputs(Staging *staging, const Packing *packing) {
    const Node *node = packing->node;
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
        if (constant && constant->source) {
            constant->tensor.data = (void *)source_address(constant->source, constant->offset);
        }
        if (constant && !constant->tensor.data) {
            TRY(constant == largest ? stage(staging, packing, constant)
                                    : weight_read_in_parallel(packing->store, packing->kernels,
                                                              packing->threads, constant));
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
