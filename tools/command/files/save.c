/* Turns outputs into named arrays, and those into files. */
#include "command/files/save.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command/files/folders.h"
#include "command/files/staging.h"
#include "command/print.h"
#include "formats/npz.h"
#include "formats/text.h"

typedef struct Tensors {
    NamedTensor *items;
    size_t count;
    NameTable *names;
} Tensors;

/* The items of a sequence become NAME.0, NAME.1 and so on; a map, NAME.keys and NAME.values. */
static bool flatten(Scope *scope, const char *name, const onnxrun_value *value, Tensors *tensors) {
    if (value->kind == ONNXRUN_TENSOR) {
        if (name_table_get(tensors->names, name) >= 0) {
            return scope_fail(scope, "two outputs would both be saved as '%s'", name);
        }
        name_table_set(tensors->names, name, tensors->count);
        tensors->items = scope_grow(scope, tensors->items, tensors->count, sizeof(NamedTensor));
        tensors->items[tensors->count++] = (NamedTensor){name, value};
        return true;
    }
    if (element_count(value) == 0) {
        print_notice(scope, "output '%s' holds no tensor, and is not saved", name);
    }
    for (size_t index = 0; index < element_count(value); index++) {
        const char *item = scope_format(scope, "%s.%s", name, item_name(scope, value, index));
        REQUIRE(flatten(scope, item, (const onnxrun_value *)value->data + index, tensors));
    }
    return true;
}

static bool gather_tensors(Scope *scope, const Runner *runner, Tensors *tensors) {
    *tensors = (Tensors){.names = name_table_create(scope)};
    NameTable *seen = name_table_create(scope);
    for (size_t index = 0; index < runner->output_count; index++) {
        const char *name = onnxrun_model_output(runner->model, index)->name;
        if (name_table_get(seen, name) < 0) { /* a model may list an output twice */
            name_table_set(seen, name, index);
            REQUIRE(flatten(scope, name, &runner->outputs[index], tensors));
        }
    }
    return true;
}

static bool stage_npy(Staging *staging, const char *path, const NamedTensor *named) {
    NpyFile file;
    REQUIRE(npy_encode(staging->scope, named->tensor, &file));
    return staging_write(staging, path, (onnxrun_string[]){file.header, file.data}, 2);
}

static bool stage_npz(Staging *staging, const char *path, const Tensors *tensors) {
    const char *temporary = staging_add(staging, path);
    return temporary && (npz_write(staging->scope, temporary, tensors->items, tensors->count) ||
                         scope_blame(staging->scope, "%s", path));
}

/* A name too long for a file is cut, and marked by "%-" and its index, which no encoding gives. */
static const char *file_name(Scope *scope, const char *name, size_t index) {
    const char *encoded = text_for(scope, name, MEDIUM_FILE_NAME);
    if (strlen(encoded) + strlen(".npy") <= NAME_MAX) {
        return scope_format(scope, "%s.npy", encoded);
    }
    int length = NAME_MAX / 2;
    while ((encoded[length] & 0xC0) == 0x80) { /* inside a character */
        length--;
    }
    return scope_format(scope, "%.*s%%-%zu.npy", length, encoded, index);
}

static bool save_in_folder(Scope *scope, const char *folder, const Tensors *tensors) {
    bool is_new = mkdir(folder, 0777) == 0;
    REQUIRE(is_new || errno == EEXIST || scope_fail_system(scope, folder));
    Staging staging = {scope};
    bool saved = true;
    for (size_t index = 0; saved && index < tensors->count; index++) {
        const char *name = file_name(scope, tensors->items[index].name, index);
        const char *path = scope_format(scope, "%s/%s", folder, name);
        saved = stage_npy(&staging, path, &tensors->items[index]);
    }
    saved = staging_finish(&staging, saved);
    if (!saved && is_new) {
        rmdir(folder);
    }
    return saved;
}

static bool names_file(const char *path, const char *extension) {
    return text_ends_with(path, extension) && !is_folder(path);
}

static bool check_one_array(Scope *scope, const char *path, size_t count) {
    return count == 1 ||
           scope_fail(scope,
                      "%s: a .npy file holds one array, but there are %zu; use -o FILE.npz "
                      "or -o DIRECTORY",
                      path, count);
}

bool save_check_path(Scope *scope, const Runner *runner, const char *path) {
    if (names_file(path, ".npy")) {
        return check_one_array(scope, path, runner->output_count);
    }
    if (names_file(path, ".npz") || is_folder(path)) {
        return true;
    }
    if (access(path, F_OK) == 0 || text_ends_with(path, ".pb") || text_ends_with(path, ".txt") ||
        text_ends_with(path, ".json") || text_ends_with(path, ".csv")) {
        return scope_fail(scope, "%s: -o takes FILE.npy, FILE.npz or a directory", path);
    }
    return true;
}

bool save_outputs(Scope *scope, const Runner *runner, const char *path) {
    Tensors tensors;
    REQUIRE(gather_tensors(scope, runner, &tensors));
    Staging staging = {scope};
    if (names_file(path, ".npy")) {
        return check_one_array(scope, path, tensors.count) &&
               staging_finish(&staging, stage_npy(&staging, path, tensors.items));
    }
    if (names_file(path, ".npz")) {
        REQUIRE(tensors.count || scope_fail(scope, "%s: there is no array to save", path));
        return staging_finish(&staging, stage_npz(&staging, path, &tensors));
    }
    return save_in_folder(scope, path, &tensors);
}
