/* Shared libraries that are loaded on request. */
#pragma once

#include <stdbool.h>

/* False in a static program. */
bool os_can_load_libraries(void);

/* The library stays loaded for good. NULL comes with a `cause`, which lasts until this thread's
 * next call. $ORIGIN in the path is the folder of the file that this code is linked into. */
void *os_library_load(const char *path, const char **cause);

void *os_library_symbol(void *library, const char *name);

/* A variable of the environment. NULL if it is unset or empty, or if the program is setuid. */
const char *os_trusted_variable(const char *name);
