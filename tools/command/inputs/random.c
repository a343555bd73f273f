/* Inputs for timing or planning a model when the user has no files. */
#include <string.h>

#include "command/inputs/inputs.h"
#include "command/print.h"
#include "formats/array.h"

enum { BLOCK = 1024 };

typedef struct Inventor {
    Scope *scope;
    const Options *options;
    bool for_planning;
    NameTable *used; /* the settings that have matched something */
    uint64_t random_state;
} Inventor;

/* What follows "NAME=" in the last setting for that name, or NULL. */
static const char *find_setting(Inventor *inventor, const Words *settings, const char *name) {
    const char *found = NULL;
    for (size_t index = 0; name && index < settings->count; index++) {
        const char *setting = settings->items[index];
        size_t length = strrchr(setting, '=') - setting;
        if (length == strlen(name) && strncmp(setting, name, length) == 0) {
            name_table_set(inventor->used, setting, index);
            found = setting + length + 1;
        }
    }
    return found;
}

static bool choose_shape(Inventor *inventor, const onnxrun_port *port, onnxrun_value *value) {
    Scope *scope = inventor->scope;
    const char *sizes = find_setting(inventor, &inventor->options->shapes, port->name);
    if (!sizes && port->rank < 0) {
        return scope_fail(scope, "it declares no shape: give a file, or --shape");
    }
    int64_t *shape =
        scope_allocate(scope, sizes ? strlen(sizes) : (size_t)port->rank, sizeof *shape);
    value->shape = shape;
    if (sizes) {
        while (parse_dimension(&sizes, &shape[value->rank++]) && *sizes++) {
        }
        return true;
    }
    bool is_guessed = false;
    for (value->rank = 0; value->rank < port->rank; value->rank++) {
        int axis = value->rank;
        const char *name = port->dimension_names ? port->dimension_names[axis] : NULL;
        const char *size = find_setting(inventor, &inventor->options->dimensions, name);
        shape[axis] = port->shape[axis] < 0 ? 1 : port->shape[axis];
        is_guessed |= port->shape[axis] < 0 && !(size && parse_dimension(&size, &shape[axis]));
    }
    if (is_guessed) {
        print_notice(scope, "taking %s for input '%s', which is %s; --dim or --shape changes that",
                     describe_shape(scope, value->rank, shape, NULL), port->name,
                     describe_port(scope, port));
    }
    return true;
}

/* Floats are uniform in [-1, 1). Integers are 0 or 1, which suits both masks and indices. */
static bool fill_randomly(Inventor *inventor, onnxrun_value *value) {
    size_t size = onnxrun_type_size(value->type);
    size_t count = 1;
    for (int axis = 0; axis < value->rank; axis++) {
        if (__builtin_mul_overflow(count, value->shape[axis], &count)) {
            return scope_fail(inventor->scope, "its shape is too large");
        }
    }
    char *data = scope_reserve(inventor->scope, count, size);
    REQUIRE(data);
    value->data = data;
    if (inventor->for_planning && count > BLOCK) {
        return true;
    }
    bool is_float = element_kind(value->type) == 'f';
    uint64_t state = inventor->random_state;
    for (size_t start = 0; start < count; start += BLOCK) {
        float block[BLOCK];
        size_t length = count - start < BLOCK ? count - start : BLOCK;
        for (size_t index = 0; index < length; index++) {
            state = state * 6364136223846793005U + 1; /* Knuth's 64-bit congruential generator */
            block[index] = is_float ? (float)(state >> 40) * 0x1p-23F - 1 : (float)(state >> 63);
        }
        REQUIRE(onnxrun_convert(data + start * size, value->type, block, ONNXRUN_FLOAT32, length,
                                &inventor->scope->error) == ONNXRUN_OK);
    }
    inventor->random_state = state;
    return true;
}

static bool invent(Inventor *inventor, const onnxrun_port *port, onnxrun_value *value) {
    char kind = element_kind(port->type);
    if (port->kind != ONNXRUN_TENSOR || !kind || kind == 'U' || kind == 'c') {
        return scope_fail(inventor->scope, "it is %s, which is not made up at random: give a file",
                          describe_port(inventor->scope, port));
    }
    value->type = port->type;
    return choose_shape(inventor, port, value) && fill_randomly(inventor, value);
}

static bool check_used(const Inventor *inventor, const Words *settings, const char *what) {
    for (size_t index = 0; index < settings->count; index++) {
        if (name_table_get(inventor->used, settings->items[index]) < 0) {
            return scope_fail(inventor->scope, "%s names no %s; onnxrun inspect lists them",
                              settings->items[index], what);
        }
    }
    return true;
}

bool inputs_invent(Scope *scope, const Options *options, bool for_planning, Runner *runner) {
    Inventor inventor = {scope, options, for_planning, name_table_create(scope)};
    for (size_t index = 0; index < runner->required_count; index++) {
        const onnxrun_port *port = onnxrun_model_input(runner->model, index);
        if (!is_given(&runner->inputs[index]) && !invent(&inventor, port, &runner->inputs[index])) {
            return scope_blame(scope, "%s: input '%s'", runner->path, port->name);
        }
    }
    return check_used(&inventor, &options->dimensions, "dimension of a random input") &&
           check_used(&inventor, &options->shapes, "random input");
}
