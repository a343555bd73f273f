/* Files that appear whole or not at all: each is written under a hidden name beside its place, and
 * renamed once all of them are complete. */
#pragma once

#include "formats/scope.h"

/* Start one with `Staging staging = {scope};`, and always finish it. */
typedef struct Staging {
    Scope *scope;
    struct StagedFile *files;
    size_t count;
} Staging;

/* Creates an empty file that will replace `path`, and returns its name, or NULL on failure. */
const char *staging_add(Staging *staging, const char *path);

/* The file goes once those that were staged before it are in place. */
bool staging_remove(Staging *staging, const char *path);

/* Stages a file made of these pieces. A pipe or a device is written to directly. */
bool staging_write(Staging *staging, const char *path, const onnxrun_string *pieces, size_t count);

/* Puts the files in place if `succeeded` and nothing has interrupted; removes them otherwise. */
bool staging_finish(Staging *staging, bool succeeded);

/* All of the above, for one file. */
bool write_whole_file(Scope *scope, const char *path, const char *text);
