/* Finds the CUDA back end. It is loaded on request, so that the library needs none of CUDA. */
#include <string.h>

#include "base/os/library.h"
#include "exec/device/device.h"

#define MODULE_FILE "libonnxrun_cuda.so"

/* The module stays loaded: CUDA cannot be started twice, and kept outputs call into it. */
static Status open_module(void **module, Error *error) {
    if (!os_can_load_libraries()) {
        return error_set(error, ONNXRUN_UNSUPPORTED,
                         "a static program cannot load the CUDA back end");
    }
    /* Beside this code, where an installed command has its libraries, and on the loader's path. */
    static const char *const usual[] = {"$ORIGIN/" MODULE_FILE, "$ORIGIN/../lib/" MODULE_FILE,
                                        MODULE_FILE};
    const char *named = os_trusted_variable("ONNXRUN_CUDA_MODULE");
    for (size_t index = 0; index < COUNT_OF(usual); index++) {
        const char *path = named ? named : usual[index];
        const char *cause = NULL;
        *module = os_library_load(path, &cause);
        if (*module) {
            return ONNXRUN_OK;
        }
        /* A message about a file that was found starts with its full path, or with what it needs.
         */
        if (named || strncmp(cause, path, strlen(path)) != 0) {
            return error_set(error, ONNXRUN_UNSUPPORTED, "the CUDA back end cannot be loaded: %s",
                             cause);
        }
    }
    return error_set(error, ONNXRUN_UNSUPPORTED,
                     "there is no CUDA back end: " MODULE_FILE " is neither beside onnxrun nor on "
                     "the library path. It is built with -DONNXRUN_CUDA=ON");
}

Status model_open_device(Model *model, const onnxrun_model_options *options) {
    Error *error = model->store.error;
    if (options->device != ONNXRUN_DEVICE_CUDA) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT, "there is no device number %d",
                         options->device);
    }
    void *module = NULL;
    TRY(open_module(&module, error));
    const Backend *backend = os_library_symbol(module, BACKEND_SYMBOL);
    if (!backend || strcmp(backend->version, BACKEND_VERSION) != 0 ||
        backend->layout != BACKEND_LAYOUT) {
        return error_set(error, ONNXRUN_UNSUPPORTED,
                         "the module is not the CUDA back end of this build of onnxrun");
    }
    TRY(backend->open_model(&model->store, options->gpu, &model->device_model));
    model->backend = backend;
    return ONNXRUN_OK;
}
