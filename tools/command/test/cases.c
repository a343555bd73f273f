/* Finds test cases in folders and through suites. */
#include "command/test/cases.h"

#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "command/files/folders.h"
#include "formats/text.h"

static bool holds(Scope *scope, const char *folder, const char *name) {
    return access(scope_format(scope, "%s/%s", folder, name), F_OK) == 0;
}

/* Half a case counts too, and then fails. */
static bool is_case(Scope *scope, const char *folder) {
    return holds(scope, folder, "model.onnx") || holds(scope, folder, "test_data_set_0") ||
           holds(scope, folder, "data.json");
}

static void add_case(Scope *scope, const char *path, Case pattern, Cases *cases) {
    pattern.path = path;
    pattern.name = basename(scope_format(scope, "%s", path));
    cases->items = scope_grow(scope, cases->items, cases->count, sizeof(Case));
    cases->items[cases->count++] = pattern;
}

static bool add_folder(Scope *scope, const char *folder, Case pattern, Cases *cases) {
    if (is_case(scope, folder)) {
        add_case(scope, folder, pattern, cases);
        return true;
    }
    Words paths;
    REQUIRE(list_folder(scope, folder, "*", &paths));
    size_t before = cases->count;
    for (size_t index = 0; index < paths.count; index++) {
        if (is_case(scope, paths.items[index])) {
            add_case(scope, paths.items[index], pattern, cases);
        }
    }
    return cases->count > before ||
           scope_fail(scope, "%s: neither it nor a folder in it holds a model.onnx", folder);
}

static const char *resolve(Scope *scope, const char *base, const char *path) {
    return path[0] == '/' ? path : scope_format(scope, "%s/%s", base, path);
}

static bool mark_known_failures(Scope *scope, const Suite *suite, Case *cases, size_t count) {
    NameTable *known = name_table_create(scope);
    NameTable *present = name_table_create(scope);
    for (size_t index = 0; index < suite->known_failure_count; index++) {
        name_table_set(known, suite->known_failures[index].name, index);
    }
    for (size_t index = 0; index < count; index++) {
        int64_t place = name_table_get(known, cases[index].name);
        cases[index].known_failure = place < 0 ? NULL : &suite->known_failures[place];
        name_table_set(present, cases[index].name, index);
    }
    for (size_t index = 0; index < suite->known_failure_count; index++) {
        const KnownFailure *failure = &suite->known_failures[index];
        if (name_table_get(present, failure->name) < 0) {
            return scope_fail(scope, "line %zu: the suite has no case named '%s'", failure->line,
                              failure->name);
        }
    }
    return true;
}

/* A case that several entries reach runs once, with the tolerance of the last that sets one. */
static void merge_repeats(Scope *scope, Cases *cases, size_t first) {
    NameTable *seen = name_table_create(scope);
    size_t count = first;
    for (size_t index = first; index < cases->count; index++) {
        Case test = cases->items[index];
        const char *real_path = scope_adopt(scope, realpath(test.path, NULL), free);
        const char *key = real_path ? real_path : test.path;
        int64_t place = name_table_get(seen, key);
        if (place < 0) {
            name_table_set(seen, key, count);
            cases->items[count++] = test;
        } else {
            Tolerance *earlier = &cases->items[place].tolerance;
            *earlier = tolerance_or(test.tolerance, *earlier);
        }
    }
    cases->count = count;
}

static bool add_suite(Scope *scope, const Options *options, const char *path, Cases *cases) {
    Stream stream;
    Suite suite;
    if (text_ends_with(path, ".onnx")) {
        return scope_fail(scope, "name the case's folder, or compare one model by --expect");
    }
    REQUIRE(stream_open(scope, path, &stream) && suite_read(scope, &stream, &suite));
    const char *root = dirname(scope_format(scope, "%s", path));
    root = suite.root ? resolve(scope, root, suite.root) : root;
    root = options->root ? options->root : root;
    size_t first = cases->count;
    for (size_t index = 0; index < suite.entry_count; index++) {
        const SuiteEntry *entry = &suite.entries[index];
        Case pattern = {.group = path, .tolerance = entry->tolerance};
        if (!add_folder(scope, resolve(scope, root, entry->path), pattern, cases)) {
            return scope_blame(scope, "line %zu", entry->line);
        }
    }
    merge_repeats(scope, cases, first);
    for (size_t index = first; index < cases->count; index++) {
        cases->items[index].tolerance =
            tolerance_or(cases->items[index].tolerance, suite.tolerance);
    }
    return mark_known_failures(scope, &suite, cases->items + first, cases->count - first);
}

static bool passes_filters(Scope *scope, const Words *filters, const char *name) {
    for (size_t index = 0; index < filters->count; index++) {
        if (fnmatch(scope_format(scope, "*%s*", filters->items[index]), name, 0) == 0) {
            return true;
        }
    }
    return filters->count == 0;
}

bool cases_collect(Scope *scope, const Options *options, Cases *cases) {
    Cases all = {0};
    for (size_t index = 0; index < options->paths.count; index++) {
        const char *path = options->paths.items[index];
        if (is_folder(path)) {
            REQUIRE(
                add_folder(scope, path, (Case){.group = path, .tolerance = TOLERANCE_UNSET}, &all));
        } else if (!add_suite(scope, options, path, &all)) {
            return scope_blame(scope, "%s", path);
        }
    }
    *cases = (Cases){all.items};
    for (size_t index = 0; index < all.count; index++) {
        if (passes_filters(scope, &options->filters, all.items[index].name)) {
            cases->items[cases->count++] = all.items[index];
        }
    }
    return cases->count > 0 ||
           scope_fail(scope, "none of the %zu cases passes --filter", all.count);
}
