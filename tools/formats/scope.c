/* Resources that end together, and failure messages. */
#include "formats/scope.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { VECTOR_BYTES = 64, HUGE_PAGE_BYTES = 2 << 20 };

typedef struct Resource {
    struct Resource *next;
    void *resource;
    void (*release)(void *);
} Resource;

bool scope_fail(Scope *scope, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(scope->error.message, sizeof scope->error.message, format, arguments);
    va_end(arguments);
    return false;
}

bool scope_blame(Scope *scope, const char *format, ...) {
    onnxrun_error reason = scope->error;
    char context[sizeof reason.message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    return scope_fail(scope, "%s: %s", context, reason.message);
}

bool scope_fail_system(Scope *scope, const char *path) {
    return scope_fail(scope, "%s: %s", path, strerror(errno));
}

static void *present(void *memory) {
    if (!memory) {
        fputs("onnxrun: out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    return memory;
}

void *scope_adopt(Scope *scope, void *resource, void (*release)(void *)) {
    Resource *entry = present(malloc(sizeof(Resource)));
    *entry = (Resource){scope->resources, resource, release};
    scope->resources = entry;
    return resource;
}

void scope_end(Scope *scope) {
    while (scope->resources) {
        Resource *entry = scope->resources;
        scope->resources = entry->next;
        entry->release(entry->resource);
        free(entry);
    }
}

void *scope_allocate(Scope *scope, size_t count, size_t item_size) {
    return scope_adopt(scope, present(calloc(count ? count : 1, item_size)), free);
}

char *scope_format(Scope *scope, const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return scope_adopt(scope, present(length < 0 ? NULL : text), free);
}

void *scope_grow(Scope *scope, void *items, size_t count, size_t item_size) {
    bool is_full = (count & (count - 1)) == 0; /* capacities are powers of two */
    if (!is_full) {
        return items;
    }
    void *larger = scope_allocate(scope, 2 * count, item_size);
    return count ? memcpy(larger, items, count * item_size) : larger;
}

void *scope_reserve(Scope *scope, size_t count, size_t item_size) {
    size_t machine = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t limit = scope->memory_limit ? scope->memory_limit : machine;
    size_t size = 0;
    if (__builtin_mul_overflow(count, item_size, &size) || size > limit) {
        scope_fail(scope, "needs %.0f bytes, past the memory limit of %zu",
                   (double)count * (double)item_size, limit);
        return NULL;
    }
    void *memory = NULL;
    bool is_huge = size >= HUGE_PAGE_BYTES;
    if (posix_memalign(&memory, is_huge ? HUGE_PAGE_BYTES : VECTOR_BYTES, size ? size : 1) != 0) {
        scope_fail(scope, "out of memory for %zu bytes", size);
        return NULL;
    }
    if (is_huge) {
        /* Faults on small pages would cost more than reading the file does. */
        madvise(memory, size, MADV_HUGEPAGE);
    }
    return scope_adopt(scope, memory, free);
}

static void release_json(void *json) { json_decref(json); }

json_t *scope_adopt_json(Scope *scope, json_t *json) {
    return scope_adopt(scope, json, release_json);
}

NameTable *name_table_create(Scope *scope) {
    return scope_adopt_json(scope, present(json_object()));
}

void name_table_set(NameTable *table, const char *name, size_t index) {
    json_object_set_new_nocheck(table, name, json_integer((json_int_t)index));
    present(json_object_get(table, name));
}

int64_t name_table_get(const NameTable *table, const char *name) {
    const json_t *index = json_object_get(table, name);
    return index ? json_integer_value(index) : -1;
}
