/* What the CUDA back end keeps for a model and for a session, and the services built on that.
 *
 * The module has its own copy of the few functions of the core that it calls. None of them has
 * global state, but their addresses differ: operators are told apart by name. */
#pragma once

#include <cublasLt.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cudnn_graph.h>

#include "runtime/device.h"

struct DeviceModel {
    Store *store;
    int gpu;
    struct Weights *weights; /* guarded by the store's lock */
};

/* A step may use each of these at once, and none outlasts it. */
typedef enum Scratch {
    SCRATCH_INPUT,
    SCRATCH_WEIGHTS,
    SCRATCH_RESULT,
    SCRATCH_STATISTICS,
    SCRATCH_WORK,
    SCRATCH_COUNT
} Scratch;

typedef struct Context {
    Device device;
    Buffer *self;
    DeviceModel *model;
    CUcontext callers_context; /* what the thread had when the run began; often none */
    cudaStream_t stream;
    cudaEvent_t callers_work;
    /* Each takes a while to start, so they are made on first use. */
    cudnnHandle_t cudnn;
    cublasLtHandle_t cublas;
    Buffer *spares;
    Tensor scratch[SCRATCH_COUNT];
} Context;

static inline Context *context_of(const Runtime *runtime) { return (Context *)runtime->device; }

static inline cudaStream_t stream_of(const Call *call) { return context_of(call->runtime)->stream; }

/* errors.c: turns CUDA's result into a status. `action` completes "CUDA could not". */
Status check_cuda(Error *error, cudaError_t result, const char *action);

static inline Status check_launch(const Call *call, cudaError_t result) {
    return check_cuda(call->runtime->error, result, "start a kernel");
}

/* current.c */

/* If this succeeds, the GPU is the thread's until `gpu_unbind` is given what was there before. */
cudaError_t gpu_bind(int gpu, CUcontext *previous);
void gpu_unbind(CUcontext previous);

/* Calls `release` with the GPU bound, from any thread; but not once CUDA has ended. */
void gpu_release(int gpu, void (*release)(void *object), void *object);

/* backend.c: puts the session's next work behind what is queued on the default stream. */
Status context_follow_caller(Runtime *runtime);

/* memory.c */

/* Zeroed memory on the host, for which `finish` is called on release; or NULL with the error set.
 */
Buffer *handle_create(Runtime *runtime, size_t size, void (*finish)(Buffer *handle));

/* The same for `prepare`, but the plan owns it, and `release` is called with the GPU bound. */
void *call_keep(const Call *call, size_t size, void (*release)(void *contents));

Status memory_open(Runtime *runtime);
void memory_end_run(Context *context);
void memory_trim(Context *context);
void memory_close(Context *context);

/* cudaMalloc, but the session gives up its spare blocks before this fails, with NULL. */
Status memory_allocate_block(Runtime *runtime, size_t size, void **block);
void memory_free_block(int gpu, void *block);

/* These two are the Backend's. */
Status memory_allocate(Runtime *runtime, Tensor *tensor);
Status memory_copy(Runtime *runtime, const Tensor *to, const Tensor *from);

/* For `run`. A run that is recorded asks for what the one before it did, so it allocates nothing.
 */
Status call_device_scratch(const Call *call, Scratch which, int64_t size, void **data);

/* weights.c: the Backend's `settle`, and the end of what it gave to the model. */
Status weights_settle(Runtime *runtime, Tensor *twin, const Tensor *known);
void weights_release(DeviceModel *model);

/* replay.c: the Backend's `join`. */
Status replay_join(Call *const *calls, int count, bool waits);
