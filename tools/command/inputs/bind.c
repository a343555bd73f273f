/* Decides which file goes with which name, and reads it. */
#include "command/inputs/bind.h"

#include <string.h>
#include <unistd.h>

#include "command/print.h"
#include "formats/nifti.h"
#include "formats/npz.h"
#include "formats/text.h"

static void release_value(void *value) { onnxrun_value_release(value); }

static bool read_proto(Scope *scope, Stream *stream, const onnxrun_port *port, Array *array) {
    onnxrun_proto proto =
        port->kind == ONNXRUN_TENSOR ? ONNXRUN_TENSOR_PROTO : ONNXRUN_SEQUENCE_PROTO;
    onnxrun_string contents;
    onnxrun_value *value = NULL;
    REQUIRE(stream_take_rest(scope, stream, INT32_MAX, &contents)); /* protobuf's own limit */
    REQUIRE(onnxrun_value_parse(contents.bytes, contents.length,
                                port->optional ? ONNXRUN_OPTIONAL_PROTO : proto, &value,
                                &scope->error) == ONNXRUN_OK);
    *array = (Array){*(onnxrun_value *)scope_adopt(scope, value, release_value)};
    return true;
}

static bool read_array(Scope *scope, const char *path, const onnxrun_port *port, Array *array) {
    if (nifti_is_named(path)) {
        return nifti_read(scope, path, port, array);
    }
    Stream stream;
    REQUIRE(stream_open(scope, path, &stream));
    /* A pipe has no extension to go by. */
    int first = stream_peek_file(&stream);
    if (text_ends_with(path, ".pb")) {
        return read_proto(scope, &stream, port, array);
    }
    if (text_ends_with(path, ".npy") || first == (uint8_t)NPY_MAGIC[0] || first == EOF) {
        return npy_read(scope, &stream, array);
    }
    return read_proto(scope, &stream, port, array) ||
           scope_blame(scope, "this is neither a .npy, an .npz nor a TensorProto file");
}

bool read_array_file(Scope *scope, const char *path, const onnxrun_port *port, Array *array) {
    return read_array(scope, path, port, array) || scope_blame(scope, "%s", path);
}

static const char *list_names(Scope *scope, const Bindings *bindings) {
    const size_t most = 8;
    const char *list = bindings->positional_count ? "" : "none";
    for (size_t index = 0; index < bindings->positional_count && index <= most; index++) {
        const char *name = scope_format(scope, "'%s'", bindings->items[index].port->name);
        list = scope_format(scope, "%s%s%s", list, index ? ", " : "", index < most ? name : "...");
    }
    return list;
}

static bool claim(Scope *scope, const Bindings *bindings, Binding *binding, const char *path) {
    if (binding->path) {
        return scope_fail(scope, "%s '%s' is given twice: by %s and by %s", bindings->noun,
                          binding->port->name, binding->path, path);
    }
    binding->path = path;
    return true;
}

static Binding *next_free(const Bindings *bindings) {
    for (size_t index = 0; index < bindings->positional_count; index++) {
        if (!bindings->items[index].path) {
            return &bindings->items[index];
        }
    }
    return NULL;
}

static Binding *find(const Bindings *bindings, const NameTable *names, const char *name) {
    int64_t index = name_table_get(names, name);
    return index < 0 ? NULL : &bindings->items[index];
}

/* numpy.savez calls the arrays that it is given without a name arr_0, arr_1 and so on. */
static Binding *find_member(const Bindings *bindings, const NameTable *names, const char *name) {
    Binding *binding = find(bindings, names, name);
    if (binding || strncmp(name, "arr_", strlen("arr_")) != 0) {
        return binding;
    }
    const char *digits = name + strlen("arr_");
    int64_t position = 0;
    bool is_position = parse_dimension(&digits, &position) && !*digits &&
                       (size_t)position < bindings->positional_count;
    return is_position ? &bindings->items[position] : NULL;
}

static bool bind_archive(Scope *scope, const Bindings *bindings, const NameTable *names,
                         const char *path) {
    Npz npz;
    Words unused = {0};
    REQUIRE(npz_open(scope, path, &npz) || scope_blame(scope, "%s", path));
    for (size_t index = 0; index < npz.count; index++) {
        Binding *binding = find_member(bindings, names, npz.names[index]);
        if (!binding) {
            words_add(scope, &unused, npz.names[index]);
            continue;
        }
        REQUIRE(claim(scope, bindings, binding, path));
        REQUIRE(npz_read(scope, &npz, index, &binding->array) || scope_blame(scope, "%s", path));
    }
    if (unused.count == 0) {
        return true;
    }
    const char *others =
        unused.count > 1 ? scope_format(scope, " and %zu more", unused.count - 1) : "";
    if (unused.count == npz.count) {
        return scope_fail(scope, "%s holds '%s'%s, but no array named as any %s of the model: %s",
                          path, unused.items[0], others, bindings->noun,
                          list_names(scope, bindings));
    }
    print_notice(scope, "%s: ignoring '%s'%s: the model has no such %s", path, unused.items[0],
                 others, bindings->noun);
    return true;
}

/* Both the name and the path may hold '='. */
static Binding *find_prefix(Scope *scope, const Bindings *bindings, const NameTable *names,
                            const char *argument) {
    for (const char *sign = strchr(argument, '='); sign; sign = strchr(sign + 1, '=')) {
        Binding *binding =
            find(bindings, names, scope_format(scope, "%.*s", (int)(sign - argument), argument));
        if (binding) {
            return binding;
        }
    }
    return NULL;
}

static bool bind_file(Scope *scope, const Bindings *bindings, Binding *binding, const char *path) {
    if (text_ends_with(path, ".npz")) {
        return scope_fail(scope, "%s: an .npz is bound by its own names; drop 'NAME='", path);
    }
    return claim(scope, bindings, binding, path) &&
           read_array_file(scope, path, binding->port, &binding->array);
}

bool bind_files(Scope *scope, const Words *arguments, Bindings *bindings) {
    NameTable *names = name_table_create(scope);
    for (size_t index = 0; index < bindings->count; index++) {
        name_table_set(names, bindings->items[index].port->name, index);
    }
    Words unnamed = {0};
    for (size_t index = 0; index < arguments->count; index++) {
        const char *argument = arguments->items[index];
        Binding *named = find_prefix(scope, bindings, names, argument);
        if (named) {
            REQUIRE(bind_file(scope, bindings, named, argument + strlen(named->port->name) + 1));
        } else if (strchr(argument, '=') && access(argument, F_OK) != 0) {
            return scope_fail(scope, "%s: there is no such file, and no such %s; the model has %s",
                              argument, bindings->noun, list_names(scope, bindings));
        } else if (text_ends_with(argument, ".npz")) {
            REQUIRE(bind_archive(scope, bindings, names, argument));
        } else {
            words_add(scope, &unnamed, argument);
        }
    }
    for (size_t index = 0; index < unnamed.count; index++) {
        Binding *binding = next_free(bindings);
        if (!binding) {
            return scope_fail(scope, "%s: too many files: no %s is left for it; the model has %s",
                              unnamed.items[index], bindings->noun, list_names(scope, bindings));
        }
        REQUIRE(bind_file(scope, bindings, binding, unnamed.items[index]));
    }
    return true;
}
