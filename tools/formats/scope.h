/* One job of the command: the resources that end with it, and the reason if it fails.
 *
 * Functions that can fail take a scope and return false, so no error path has anything to free. */
#pragma once

#include <jansson.h>

#include "onnxrun.h"

/* Start one with `Scope scope = {0};`. */
typedef struct Scope {
    onnxrun_error error;
    size_t memory_limit; /* for one block of scope_reserve; 0 is the memory of the machine */
    struct Resource *resources;
} Scope;

/* Returns from the calling function if `call` fails. */
#define REQUIRE(call)                                                                              \
    do {                                                                                           \
        if (!(call)) {                                                                             \
            return false;                                                                          \
        }                                                                                          \
    } while (0)

#define FORMAT_AT(position) __attribute__((format(printf, position, (position) + 1)))

/* Both return false. The second puts "context: " before the reason that is already there. */
bool scope_fail(Scope *scope, const char *format, ...) FORMAT_AT(2);
bool scope_blame(Scope *scope, const char *format, ...) FORMAT_AT(2);

/* Fails with the text of errno. */
bool scope_fail_system(Scope *scope, const char *path);

/* Calls `release` when the scope ends, the newest resource first. Returns `resource`. */
void *scope_adopt(Scope *scope, void *resource, void (*release)(void *));
void scope_end(Scope *scope);

/* For bookkeeping, and never NULL: without such memory the process ends with status 1. The first
 * gives zeroed memory. */
void *scope_allocate(Scope *scope, size_t count, size_t item_size);
char *scope_format(Scope *scope, const char *format, ...) FORMAT_AT(2);

/* For an array that starts as NULL and grows only here: makes room for item number `count`. */
void *scope_grow(Scope *scope, void *items, size_t count, size_t item_size);

/* For data whose size a file dictates: uninitialised and aligned for vectors, or NULL on failure.
 */
void *scope_reserve(Scope *scope, size_t count, size_t item_size);

/* Takes over a reference to a JSON value, and returns it. Accepts NULL. */
json_t *scope_adopt_json(Scope *scope, json_t *json);

/* A table from names, in any encoding, to indices. A name that is not there gives -1. */
typedef json_t NameTable;
NameTable *name_table_create(Scope *scope);
void name_table_set(NameTable *table, const char *name, size_t index);
int64_t name_table_get(const NameTable *table, const char *name);
