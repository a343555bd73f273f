/* Binds a GPU to the calling thread for a while, and then puts back exactly what was bound before.
 *
 * That takes two functions of the driver. With the runtime alone, a thread that had no GPU would be
 * left with GPU 0, which starts a context there and takes some of its memory. */
#include <cudaTypedefs.h>

#include "base/os/lock.h"
#include "cuda/context.h"

static struct {
    cudaError_t result;
    PFN_cuCtxGetCurrent_v4000 get_context;
    PFN_cuCtxSetCurrent_v4000 set_context;
} driver;

static void find_function(const char *name, void **function) {
    const unsigned version = 4000;
    if (driver.result == cudaSuccess) {
        driver.result =
            cudaGetDriverEntryPointByVersion(name, function, version, cudaEnableDefault, NULL);
    }
    if (driver.result == cudaSuccess && !*function) {
        driver.result = cudaErrorSymbolNotFound;
    }
}

static void find_driver(void) {
    find_function("cuCtxGetCurrent", (void **)&driver.get_context);
    find_function("cuCtxSetCurrent", (void **)&driver.set_context);
}

cudaError_t gpu_bind(int gpu, CUcontext *previous) {
    static Once once = ONCE_INITIALIZER;
    os_once(&once, find_driver);
    if (driver.result != cudaSuccess) {
        return driver.result;
    }
    *previous = NULL;
    driver.get_context(previous);
    return cudaSetDevice(gpu);
}

void gpu_unbind(CUcontext previous) { driver.set_context(previous); }

void gpu_release(int gpu, void (*release)(void *object), void *object) {
    CUcontext previous = NULL;
    cudaError_t result = gpu_bind(gpu, &previous);
    /* From a destructor that runs after CUDA's own, and so perhaps after those of the libraries. */
    if (result != cudaErrorCudartUnloading) {
        release(object);
    }
    if (result == cudaSuccess) {
        gpu_unbind(previous);
    }
}
