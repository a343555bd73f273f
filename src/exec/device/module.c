/* Finds the CUDA back end. It is loaded on request, so that the library needs none of CUDA. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "exec/device/device.h"

#define MODULE_FILE "libonnxrun_cuda.so"

/* The module stays loaded: CUDA cannot be started twice, and kept outputs call into it. */
static Status open_module(void **module, Error *error) {
    /* Beside this code, where an installed command has its libraries, and on the loader's path. */
    static const char *const usual[] = {"$ORIGIN/" MODULE_FILE, "$ORIGIN/../lib/" MODULE_FILE,
                                        MODULE_FILE};
    const char *named = secure_getenv("ONNXRUN_CUDA_MODULE");
    named = named && *named ? named : NULL;
    Error causes = {0};
    for (size_t index = 0; index < (named ? 1 : COUNT_OF(usual)); index++) {
        *module = dlopen(named ? named : usual[index], RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
        if (*module) {
            return ONNXRUN_OK;
        }
        const char *cause = dlerror();
        if (!strstr(causes.message, cause)) {
            error_append(&causes, "%s%s", index ? "; " : "", cause);
        }
    }
    return error_set(error, ONNXRUN_UNSUPPORTED,
                     "the CUDA back end, which is built only with -DONNXRUN_CUDA=ON, could not be "
                     "loaded: %s",
                     causes.message);
}

Status model_open_device(Model *model, onnxrun_device device) {
    Error *error = model->store.error;
    if (device != ONNXRUN_DEVICE_CUDA) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT, "there is no device number %d", device);
    }
    void *module = NULL;
    TRY(open_module(&module, error));
    const Backend *backend = dlsym(module, BACKEND_SYMBOL);
    if (!backend || strcmp(backend->version, BACKEND_VERSION) != 0 ||
        backend->layout != BACKEND_LAYOUT) {
        return error_set(error, ONNXRUN_UNSUPPORTED,
                         "the module is not the CUDA back end of this build of onnxrun");
    }
    TRY(backend->open_model(&model->store, &model->device_model));
    model->backend = backend;
    return ONNXRUN_OK;
}
