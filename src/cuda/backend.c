/* The module's one export, and the life of a model and a session on the GPU. */
#include "cuda/operators/operators.h"

ONNXRUN_API extern const Backend onnxrun_backend;

static Status open_model(Store *store, int gpu, DeviceModel **result) {
    int count = 0;
    TRY(check_cuda(store->error, cudaGetDeviceCount(&count), "start"));
    if (gpu < 0 || gpu >= count) {
        return error_set(store->error, ONNXRUN_INVALID_ARGUMENT,
                         "there is no GPU %d: CUDA sees %d, numbered from 0", gpu, count);
    }
    *result = store_allocate(store, 1, sizeof **result);
    if (!*result) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    **result = (DeviceModel){store, gpu};
    return ONNXRUN_OK;
}

static Status enter(Runtime *runtime) {
    Context *context = context_of(runtime);
    return check_cuda(runtime->error, gpu_bind(context->model->gpu, &context->callers_context),
                      "use the GPU");
}

/* Recording a stream that waits for the default one by itself would make that fail for others. */
static Status open_stream(Context *context, Error *error) {
    TRY(check_cuda(error, cudaStreamCreateWithFlags(&context->stream, cudaStreamNonBlocking),
                   "create a stream"));
    return check_cuda(error,
                      cudaEventCreateWithFlags(&context->callers_work, cudaEventDisableTiming),
                      "create an event");
}

static Status open_session(DeviceModel *model, Runtime *runtime) {
    Buffer *self = handle_create(runtime, sizeof(Context), NULL);
    if (!self) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    Context *context = (Context *)self->bytes;
    *context = (Context){.device.backend = &onnxrun_backend, .self = self, .model = model};
    runtime->device = &context->device;
    TRY(memory_open(runtime));
    TRY(enter(runtime));
    Status status = open_stream(context, runtime->error);
    gpu_unbind(context->callers_context);
    return status;
}

static void trim(Device *device) { memory_trim((Context *)device); }

static void destroy_handles(void *object) {
    const Context *context = object;
    if (context->cudnn) {
        cudnnDestroy(context->cudnn);
    }
    if (context->cublas) {
        cublasLtDestroy(context->cublas);
    }
    if (context->callers_work) {
        cudaEventDestroy(context->callers_work);
    }
    if (context->stream) {
        cudaStreamDestroy(context->stream);
    }
}

static void close_session(Device *device) {
    Context *context = (Context *)device;
    memory_close(context);
    gpu_release(context->model->gpu, destroy_handles, context);
    buffer_release(context->self);
}

static Status end(Runtime *runtime, Status status) {
    Context *context = context_of(runtime);
    cudaError_t result = cudaStreamSynchronize(context->stream);
    memory_end_run(context);
    gpu_unbind(context->callers_context);
    return status != ONNXRUN_OK ? status : check_cuda(runtime->error, result, "finish its work");
}

Status context_follow_caller(Runtime *runtime) {
    const Context *context = context_of(runtime);
    cudaError_t result = cudaEventRecord(context->callers_work, cudaStreamLegacy);
    if (result == cudaSuccess) {
        result = cudaStreamWaitEvent(context->stream, context->callers_work, 0);
    }
    return check_cuda(runtime->error, result, "wait for the default stream");
}

/* The caller's queued work may still write the inputs. */
static Status begin(Runtime *runtime) {
    TRY(enter(runtime));
    Status status = context_follow_caller(runtime);
    return status == ONNXRUN_OK ? status : end(runtime, status);
}

/* A kernel that met a bad address would ruin CUDA for the whole process. */
static Status check_pointer(Runtime *runtime, const void *data) {
    struct cudaPointerAttributes attributes;
    TRY(check_cuda(runtime->error, cudaPointerGetAttributes(&attributes, data), "look it up"));
    int gpu = context_of(runtime)->model->gpu;
    if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged) {
        return error_set(runtime->error, ONNXRUN_INVALID_ARGUMENT,
                         "it is said to be on the GPU, but its address is not");
    }
    if (attributes.type == cudaMemoryTypeDevice && attributes.device != gpu) {
        return error_set(runtime->error, ONNXRUN_INVALID_ARGUMENT,
                         "it is on GPU %d, but the model is on GPU %d", attributes.device, gpu);
    }
    return ONNXRUN_OK;
}

const Backend onnxrun_backend = {
    .version = BACKEND_VERSION,
    .layout = BACKEND_LAYOUT,
    .open_model = open_model,
    .close_model = weights_release,
    .reads_weights = operators_read_weights,
    .open = open_session,
    .trim = trim,
    .close = close_session,
    .begin = begin,
    .end = end,
    .check = check_pointer,
    .allocate = memory_allocate,
    .copy = memory_copy,
    .settle = weights_settle,
    .adopt = operators_adopt,
    .join = replay_join,
};
