/* The dynamic loader. */
#include "base/os/library.h"

#include <dlfcn.h>
#include <stdlib.h>

typedef void *OpenFunction(const char *path, int flags);

/* Naming dlopen would get every static program a warning from the linker. */
static OpenFunction *find_dlopen(void) { return dlsym(RTLD_DEFAULT, "dlopen"); }

bool os_can_load_libraries(void) { return find_dlopen() != NULL; }

void *os_library_load(const char *path, const char **cause) {
    void *library = find_dlopen()(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    *cause = library ? NULL : dlerror();
    return library;
}

void *os_library_symbol(void *library, const char *name) { return dlsym(library, name); }

const char *os_trusted_variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}
