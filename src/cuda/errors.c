/* Says what went wrong in CUDA, in terms of what the user can change. */
#include "cuda/context.h"

static Status refuse_driver(Error *error) {
    int version = 0;
    if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) {
        return error_set(error, ONNXRUN_SYSTEM_ERROR,
                         "CUDA cannot start: no NVIDIA driver is installed");
    }
    return error_set(error, ONNXRUN_SYSTEM_ERROR,
                     "CUDA cannot start: the NVIDIA driver supports CUDA %d.%d, but the back end "
                     "was built with %d.%d",
                     version / 1000, version % 1000 / 10, CUDART_VERSION / 1000,
                     CUDART_VERSION % 1000 / 10);
}

Status check_cuda(Error *error, cudaError_t result, const char *action) {
    switch (result) {
    case cudaSuccess:
        return ONNXRUN_OK;
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
        return refuse_driver(error);
    case cudaErrorNoDevice:
        return error_set(error, ONNXRUN_SYSTEM_ERROR,
                         "CUDA cannot start: there is no GPU, or CUDA_VISIBLE_DEVICES hides it");
    case cudaErrorNoKernelImageForDevice:
        return error_set(error, ONNXRUN_UNSUPPORTED,
                         "the CUDA back end has no code for this GPU: build it with that GPU in "
                         "CMAKE_CUDA_ARCHITECTURES");
    case cudaErrorMemoryAllocation:
        return error_set(error, ONNXRUN_OUT_OF_MEMORY, "out of GPU memory: CUDA could not %s",
                         action);
    default:
        return error_set(error, ONNXRUN_SYSTEM_ERROR, "CUDA could not %s: %s", action,
                         cudaGetErrorString(result));
    }
}
