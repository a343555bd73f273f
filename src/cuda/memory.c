/* Memory on the GPU. A session keeps the blocks that it has released, because allocating is slow,
 * and because a graph can be replayed only on the addresses that it was recorded with. */
#include <string.h>

#include "base/os/lock.h"
#include "cuda/context.h"

/* A caller that feeds outputs back in alternates between two sets of blocks. */
enum { MAX_SPARES = 256, RUNS_KEPT = 2 };

typedef struct Block {
    void *data;
    size_t size;
    uint64_t last_run;
} Block;

/* It lives until the session and all blocks are released, which any thread may do. */
typedef struct Spares {
    Lock lock;
    int gpu;
    bool closed;
    uint64_t run;
    int count;
    Block blocks[MAX_SPARES];
} Spares;

/* The contents of the buffer of a tensor on the device. */
typedef struct Loan {
    Block block;
    Buffer *spares;
} Loan;

/* What a plan keeps for one of its steps. */
typedef struct Kept {
    int gpu;
    void (*release)(void *contents);
    max_align_t contents[];
} Kept;

Buffer *handle_create(Runtime *runtime, size_t size, void (*finish)(Buffer *handle)) {
    Buffer *handle = buffer_acquire(runtime->buffers, size);
    if (!handle) {
        error_out_of_memory(runtime->error);
        return NULL;
    }
    memset(handle->bytes, 0, size);
    handle->finish = finish;
    return handle;
}

static void finish_kept(Buffer *handle) {
    Kept *kept = (Kept *)handle->bytes;
    gpu_release(kept->gpu, kept->release, kept->contents);
}

void *call_keep(const Call *call, size_t size, void (*release)(void *contents)) {
    Buffer *handle = handle_create(call->runtime, sizeof(Kept) + size, finish_kept);
    if (!handle) {
        return NULL;
    }
    device_keep(call->runtime->device, handle);
    Kept *kept = (Kept *)handle->bytes;
    kept->gpu = context_of(call->runtime)->model->gpu;
    kept->release = release;
    return kept->contents;
}

static void free_block(void *block) { cudaFree(block); }

void memory_free_block(int gpu, void *block) { gpu_release(gpu, free_block, block); }

static Spares *spares_of(const Context *context) { return (Spares *)context->spares->bytes; }

static void finish_spares(Buffer *handle) { lock_destroy(&((Spares *)handle->bytes)->lock); }

Status memory_open(Runtime *runtime) {
    Context *context = context_of(runtime);
    context->spares = handle_create(runtime, sizeof(Spares), finish_spares);
    if (!context->spares) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    lock_initialize(&spares_of(context)->lock);
    spares_of(context)->gpu = context->model->gpu;
    spares_of(context)->run = RUNS_KEPT;
    return ONNXRUN_OK;
}

static void free_unused_before(Spares *spares, uint64_t run) {
    lock_acquire(&spares->lock);
    for (int index = spares->count - 1; index >= 0; index--) {
        if (spares->blocks[index].last_run < run) {
            memory_free_block(spares->gpu, spares->blocks[index].data);
            spares->blocks[index] = spares->blocks[--spares->count];
        }
    }
    lock_release(&spares->lock);
}

void memory_end_run(Context *context) { spares_of(context)->run++; }

void memory_trim(Context *context) {
    for (int which = 0; which < SCRATCH_COUNT; which++) {
        tensor_release(&context->scratch[which]);
    }
    if (context->spares) {
        free_unused_before(spares_of(context), UINT64_MAX);
    }
}

void memory_close(Context *context) {
    if (context->spares) {
        Spares *spares = spares_of(context);
        lock_acquire(&spares->lock);
        spares->closed = true;
        lock_release(&spares->lock);
        memory_trim(context);
        buffer_release(context->spares);
    }
}

Status memory_allocate_block(Runtime *runtime, size_t size, void **block) {
    Spares *spares = spares_of(context_of(runtime));
    free_unused_before(spares, spares->run - RUNS_KEPT);
    cudaError_t result = cudaMalloc(block, size);
    if (result == cudaErrorMemoryAllocation) {
        free_unused_before(spares, UINT64_MAX);
        result = cudaMalloc(block, size);
    }
    *block = result == cudaSuccess ? *block : NULL;
    if (result != cudaErrorMemoryAllocation) {
        return check_cuda(runtime->error, result, "allocate memory");
    }
    size_t available = 0;
    size_t total = 0;
    cudaMemGetInfo(&available, &total);
    return error_set(runtime->error, ONNXRUN_OUT_OF_MEMORY,
                     "out of GPU memory for %zu bytes: %zu of %zu are free", size, available,
                     total);
}

/* The smallest spare of up to twice the size. Among equals the lowest address wins, so that a
 * repeated run gets the same blocks in whatever order they came back. */
static Block take_spare(Spares *spares, size_t size) {
    Block *best = NULL;
    lock_acquire(&spares->lock);
    for (Block *block = spares->blocks; block < spares->blocks + spares->count; block++) {
        bool better = !best || block->size < best->size ||
                      (block->size == best->size && (uintptr_t)block->data < (uintptr_t)best->data);
        best = block->size >= size && block->size / 2 <= size && better ? block : best;
    }
    Block taken = best ? *best : (Block){NULL, size};
    if (best) {
        *best = spares->blocks[--spares->count];
    }
    lock_release(&spares->lock);
    return taken;
}

/* Work on the block may still be queued. Its next user queues behind that, and cudaFree waits. */
static void return_block(Buffer *handle) {
    const Loan *loan = (const Loan *)handle->bytes;
    Spares *spares = (Spares *)loan->spares->bytes;
    lock_acquire(&spares->lock);
    if (loan->block.data && !spares->closed && spares->count < MAX_SPARES) {
        spares->blocks[spares->count++] = loan->block;
    } else if (loan->block.data) {
        memory_free_block(spares->gpu, loan->block.data);
    }
    lock_release(&spares->lock);
    buffer_release(loan->spares);
}

Status memory_allocate(Runtime *runtime, Tensor *tensor) {
    Context *context = context_of(runtime);
    Buffer *handle = handle_create(runtime, sizeof(Loan), return_block);
    if (!handle) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    Loan *loan = (Loan *)handle->bytes;
    loan->spares = buffer_retain(context->spares);
    Block block = take_spare(spares_of(context), maximum(tensor_bytes(tensor), 1));
    /* A spare may be an output that another thread released just now, with a reader still queued.
     */
    Status status = block.data ? context_follow_caller(runtime)
                               : memory_allocate_block(runtime, block.size, &block.data);
    loan->block = (Block){block.data, block.size, spares_of(context)->run};
    if (status != ONNXRUN_OK) {
        buffer_release(handle);
        return status;
    }
    tensor->buffer = handle;
    tensor->data = block.data;
    tensor->on_device = true;
    return ONNXRUN_OK;
}

Status memory_copy(Runtime *runtime, const Tensor *to, const Tensor *from) {
    cudaStream_t stream = context_of(runtime)->stream;
    enum cudaMemcpyKind kind = !to->on_device    ? cudaMemcpyDeviceToHost
                               : from->on_device ? cudaMemcpyDeviceToDevice
                                                 : cudaMemcpyHostToDevice;
    TRY(check_cuda(runtime->error,
                   cudaMemcpyAsync(to->data, from->data, tensor_bytes(from), kind, stream),
                   "copy a tensor"));
    return check_cuda(runtime->error, cudaStreamSynchronize(stream), "finish its work");
}

Status call_device_scratch(const Call *call, Scratch which, int64_t size, void **data) {
    Tensor *scratch = &context_of(call->runtime)->scratch[which];
    if (!scratch->data || scratch->shape[0] < size) {
        tensor_release(scratch);
        *scratch = tensor_of(ONNXRUN_UINT8, 1, &size, NULL);
        TRY(memory_allocate(call->runtime, scratch));
    }
    *data = scratch->data;
    return ONNXRUN_OK;
}
