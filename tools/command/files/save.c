/* Turns outputs into named arrays, and those into files. */
#include "command/files/save.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command/files/folders.h"
#include "command/files/staging.h"
#include "command/interrupt.h"
#include "command/print.h"
#include "formats/nifti.h"
#include "formats/npz.h"
#include "formats/text.h"

/* Where a sequence ends, or an optional is empty: an earlier run may have saved more there. */
typedef struct Gap {
    const char *name;
    const onnxrun_value *value;
    size_t position; /* that the next tensor would have had */
} Gap;

typedef struct Tensors {
    NamedTensor *items;
    size_t count;
    NameTable *names;
    Gap *gaps;
    size_t gap_count;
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
    if (value->kind != ONNXRUN_MAP) {
        tensors->gaps = scope_grow(scope, tensors->gaps, tensors->gap_count, sizeof(Gap));
        tensors->gaps[tensors->gap_count++] = (Gap){name, value, tensors->count};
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

static bool stage_nifti(Staging *staging, const char *path, const NamedTensor *named,
                        const Scan *scan) {
    const char *temporary = staging_add(staging, path);
    NiftiFile file = {temporary, nifti_is_compressed(path), interrupt_is_pending};
    return temporary && (nifti_write(staging->scope, &file, named->tensor, scan) ||
                         scope_blame(staging->scope, "%s: output '%s'", path, named->name));
}

/* A name too long for a file is cut, and marked by "%-" and its index, which no encoding gives. */
static const char *path_in(Scope *scope, const char *folder, const char *name, size_t index) {
    const char *encoded = text_for(scope, name, MEDIUM_FILE_NAME);
    if (strlen(encoded) + strlen(".npy") <= NAME_MAX) {
        return scope_format(scope, "%s/%s.npy", folder, encoded);
    }
    int length = NAME_MAX / 2;
    while ((encoded[length] & 0xC0) == 0x80) { /* inside a character */
        length--;
    }
    return scope_format(scope, "%s/%.*s%%-%zu.npy", folder, length, encoded, index);
}

/* The files that an earlier run left where this one has nothing. */
typedef struct Leftovers {
    Scope *scope;
    const char *folder;
    NameTable *taken; /* the paths that are written or removed */
    Words paths;
} Leftovers;

static bool holds_array(const char *path) {
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rb") : NULL;
    char magic[sizeof NPY_MAGIC] = "";
    if (file) {
        (void)!fread(magic, 1, strlen(NPY_MAGIC), file);
        fclose(file);
    }
    return strcmp(magic, NPY_MAGIC) == 0;
}

/* Notes the files of a tensor or a map of this name, and tells whether there are any. */
static bool find_item(Leftovers *leftovers, const char *name, size_t *position) {
    static const char *const suffixes[] = {"", ".keys", ".values"};
    Scope *scope = leftovers->scope;
    size_t first = *position;
    for (size_t index = 0; index < sizeof suffixes / sizeof *suffixes; index++) {
        const char *whole = scope_format(scope, "%s%s", name, suffixes[index]);
        const char *path = path_in(scope, leftovers->folder, whole, *position);
        if (holds_array(path)) {
            ++*position;
            if (name_table_get(leftovers->taken, path) < 0) {
                name_table_set(leftovers->taken, path, 0);
                words_add(scope, &leftovers->paths, path);
            }
        }
    }
    return *position > first;
}

/* Only arrays that continue a sequence without a break count as its earlier items. They have names
 * that a longer result would have overwritten. */
static void find_leftovers(Leftovers *leftovers, Gap gap) {
    if (gap.value->kind == ONNXRUN_NONE) {
        find_item(leftovers, gap.name, &gap.position);
    }
    size_t index = element_count(gap.value);
    while (find_item(leftovers, scope_format(leftovers->scope, "%s.%zu", gap.name, index),
                     &gap.position)) {
        index++;
    }
}

static bool stage_folder(Staging *staging, const char *folder, const Tensors *tensors) {
    Scope *scope = staging->scope;
    Leftovers leftovers = {scope, folder, name_table_create(scope)};
    for (size_t index = 0; index < tensors->count; index++) {
        const char *path = path_in(scope, folder, tensors->items[index].name, index);
        name_table_set(leftovers.taken, path, index);
        REQUIRE(stage_npy(staging, path, &tensors->items[index]));
    }
    for (size_t index = 0; index < tensors->gap_count; index++) {
        find_leftovers(&leftovers, tensors->gaps[index]);
    }
    for (size_t index = 0; index < leftovers.paths.count; index++) {
        REQUIRE(staging_remove(staging, leftovers.paths.items[index]));
    }
    return true;
}

static bool save_in_folder(Scope *scope, const char *folder, const Tensors *tensors) {
    bool is_new = mkdir(folder, 0777) == 0;
    REQUIRE(is_new || errno == EEXIST || scope_fail_system(scope, folder));
    Staging staging = {scope};
    bool saved = staging_finish(&staging, stage_folder(&staging, folder, tensors));
    if (!saved && is_new) {
        rmdir(folder);
    }
    return saved;
}

static bool names_file(const char *path, const char *extension) {
    return text_ends_with(path, extension) && !is_folder(path);
}

static bool names_scan(const char *path) { return nifti_is_named(path) && !is_folder(path); }

static bool check_one_array(Scope *scope, const char *path, size_t count) {
    return count == 1 ||
           scope_fail(scope,
                      "%s: a %s file holds one array, but there are %zu; use -o FILE.npz "
                      "or -o DIRECTORY",
                      path, names_scan(path) ? "NIfTI" : ".npy", count);
}

bool save_check_path(Scope *scope, const Runner *runner, const char *path) {
    bool exists = access(path, F_OK) == 0;
    REQUIRE(access(exists ? path : dirname(scope_format(scope, "%s", path)), W_OK) == 0 ||
            scope_fail_system(scope, path));
    if (names_file(path, ".npy") || names_scan(path)) {
        return check_one_array(scope, path, runner->output_count);
    }
    if (names_file(path, ".npz") || is_folder(path)) {
        return true;
    }
    if (exists || text_ends_with(path, ".pb") || text_ends_with(path, ".txt") ||
        text_ends_with(path, ".json") || text_ends_with(path, ".csv")) {
        return scope_fail(scope, "%s: -o takes FILE.npy, FILE.npz, FILE.nii[.gz] or a directory",
                          path);
    }
    return true;
}

bool save_check_geometry(Scope *scope, const Runner *runner, const char *path) {
    return runner->scan || !names_scan(path) ||
           scope_fail(scope,
                      "%s: a NIfTI output takes its geometry from a NIfTI input, and there is none",
                      path);
}

bool save_outputs(Scope *scope, const Runner *runner, const char *path) {
    Tensors tensors;
    REQUIRE(gather_tensors(scope, runner, &tensors));
    Staging staging = {scope};
    if (names_file(path, ".npy")) {
        return check_one_array(scope, path, tensors.count) &&
               staging_finish(&staging, stage_npy(&staging, path, tensors.items));
    }
    if (names_scan(path)) {
        return check_one_array(scope, path, tensors.count) &&
               staging_finish(&staging, stage_nifti(&staging, path, tensors.items, runner->scan));
    }
    if (names_file(path, ".npz")) {
        REQUIRE(tensors.count || scope_fail(scope, "%s: there is no array to save", path));
        return staging_finish(&staging, stage_npz(&staging, path, &tensors));
    }
    return save_in_folder(scope, path, &tensors);
}
