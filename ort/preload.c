/* LD_PRELOAD wins only where a program looks OrtGetApiBase up among all its libraries. Many open
 * ONNX Runtime themselves and ask that handle, so the preloaded library also answers their dlopen.
 */
#include <dlfcn.h>
#include <string.h>

#include "onnxrun.h"

typedef void *Open(const char *path, int flags);

static bool is_onnx_runtime(const char *path) {
    static const char wanted[] = "libonnxruntime.so";
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    size_t length = sizeof wanted - 1;
    return strncmp(name, wanted, length) == 0 && (name[length] == '\0' || name[length] == '.');
}

/* The loader expands $ORIGIN and searches the run path of whichever library calls it, which it
 * tells by the return address. So this has to end in a jump: see CMakeLists.txt. */
ONNXRUN_API void *dlopen(const char *file, int mode) {
    Open *open_library = (Open *)dlsym(RTLD_NEXT, "dlopen");
    /* That is this library's soname, and a library that is loaded is found by its soname. */
    return open_library(file && is_onnx_runtime(file) ? "libonnxrun_ort.so" : file, mode);
}
