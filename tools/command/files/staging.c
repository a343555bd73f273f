/* Temporary files and their renaming. */
#include "command/files/staging.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command/interrupt.h"

typedef struct StagedFile {
    const char *temporary; /* NULL for a file that is to go */
    const char *path;
    mode_t mode;
} StagedFile;

static mode_t mode_of_new_files(void) {
    mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

/* As if the file were overwritten: links are followed, and permissions respected and kept. */
static bool find_place(Scope *scope, const char *path, StagedFile *file) {
    struct stat status;
    *file = (StagedFile){.path = path, .mode = mode_of_new_files()};
    if (stat(path, &status) != 0) {
        return true;
    }
    if (!S_ISREG(status.st_mode)) {
        return scope_fail(scope, "%s: this is not a regular file", path);
    }
    file->mode = status.st_mode & 0777;
    file->path = scope_adopt(scope, realpath(path, NULL), free);
    return (file->path && access(path, W_OK) == 0) || scope_fail_system(scope, path);
}

const char *staging_add(Staging *staging, const char *path) {
    Scope *scope = staging->scope;
    StagedFile file;
    if (!find_place(scope, path, &file)) {
        return NULL;
    }
    char *folder = dirname(scope_format(scope, "%s", file.path));
    char *temporary = scope_format(scope, "%s/.onnxrun-XXXXXX", folder);
    staging->files = scope_grow(scope, staging->files, staging->count, sizeof file);
    interrupt_hold();
    int descriptor = mkstemp(temporary);
    if (descriptor < 0) {
        scope_fail_system(scope, path);
        return NULL;
    }
    close(descriptor);
    file.temporary = temporary;
    staging->files[staging->count++] = file;
    return temporary;
}

bool staging_remove(Staging *staging, const char *path) {
    REQUIRE(access(path, W_OK) == 0 || scope_fail_system(staging->scope, path));
    staging->files = scope_grow(staging->scope, staging->files, staging->count, sizeof(StagedFile));
    staging->files[staging->count++] = (StagedFile){.path = path};
    return true;
}

bool staging_write(Staging *staging, const char *path, const onnxrun_string *pieces, size_t count) {
    struct stat status;
    bool is_special = stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    const char *target = is_special ? path : staging_add(staging, path);
    REQUIRE(target);
    /* Appending, since ext4 flushes a file that was opened with truncation when it is closed. */
    FILE *file = fopen(target, "ab");
    REQUIRE(file || scope_fail_system(staging->scope, path));
    bool written = true;
    for (size_t index = 0; written && index < count; index++) {
        written = !pieces[index].length ||
                  fwrite(pieces[index].bytes, pieces[index].length, 1, file) == 1 ||
                  scope_fail_system(staging->scope, path);
    }
    return (fclose(file) == 0 || scope_fail_system(staging->scope, path)) && written;
}

static bool commit(const StagedFile *file) {
    if (!file->temporary) {
        return unlink(file->path) == 0;
    }
    chmod(file->temporary, file->mode); /* some file systems have no modes */
    return rename(file->temporary, file->path) == 0;
}

bool staging_finish(Staging *staging, bool succeeded) {
    succeeded = succeeded && !interrupt_is_pending();
    for (size_t index = 0; index < staging->count; index++) {
        const StagedFile *file = &staging->files[index];
        succeeded = succeeded && (commit(file) || scope_fail_system(staging->scope, file->path));
        if (!succeeded && file->temporary) {
            unlink(file->temporary);
        }
    }
    interrupt_release();
    return succeeded;
}

bool write_whole_file(Scope *scope, const char *path, const char *text) {
    Staging staging = {scope};
    onnxrun_string piece = {text, strlen(text)};
    return staging_finish(&staging, staging_write(&staging, path, &piece, 1));
}
