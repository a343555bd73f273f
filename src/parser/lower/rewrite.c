/* The builder of rewrites. */
#include "parser/lower/rewrite.h"

#include <string.h>

static Store *store_of(const Rewrite *rewrite) { return rewrite->graph->store; }

bool rewrite_check(Rewrite *rewrite, Status status) {
    if (rewrite->status == ONNXRUN_OK) {
        rewrite->status = status;
    }
    return rewrite->status == ONNXRUN_OK;
}

static bool is_working(const Rewrite *rewrite) { return rewrite->status == ONNXRUN_OK; }

static bool check_memory(Rewrite *rewrite, const void *memory) {
    if (!memory && is_working(rewrite)) {
        rewrite->status = error_out_of_memory(store_of(rewrite)->error);
    }
    return is_working(rewrite);
}

void *rewrite_allocate(Rewrite *rewrite, size_t count, size_t item_size) {
    void *memory = region_allocate(&store_of(rewrite)->region, count, item_size);
    return check_memory(rewrite, memory) ? memory : NULL;
}

void rewrite_fail(Rewrite *rewrite, const char *format, ...) {
    if (is_working(rewrite)) {
        va_list arguments;
        va_start(arguments, format);
        rewrite->status =
            error_set_list(store_of(rewrite)->error, ONNXRUN_INVALID_MODEL, format, arguments);
        va_end(arguments);
    }
}

void rewrite_unsupported(Rewrite *rewrite, const char *format, ...) {
    if (is_working(rewrite)) {
        va_list arguments;
        va_start(arguments, format);
        rewrite->status =
            error_set_list(store_of(rewrite)->error, ONNXRUN_UNSUPPORTED, format, arguments);
        va_end(arguments);
    }
}

Value *rewrite_input(const Rewrite *rewrite, int index) {
    return index < rewrite->node->input_count ? rewrite->node->inputs[index] : NULL;
}

const Tensor *rewrite_initializer(const Rewrite *rewrite, int index) {
    const Value *value = rewrite_input(rewrite, index);
    if (value && value->constant) {
        return &value->constant->tensor;
    }
    return value && value->default_value ? &value->default_value->tensor : NULL;
}

bool rewrite_needs(const Rewrite *rewrite, int index) {
    const Node *node = rewrite->node;
    return index < node->output_count && node->outputs[index] &&
           node->outputs[index]->use_count > 0;
}

bool rewrite_expect_arity(Rewrite *rewrite, int required, int inputs, int outputs) {
    const Node *node = rewrite->node;
    for (int index = 0; index < required; index++) {
        if (!rewrite_input(rewrite, index)) {
            rewrite_fail(rewrite, "input %d is missing", index);
        }
    }
    if (node->input_count > inputs || node->output_count > outputs) {
        rewrite_fail(rewrite, "it has %d inputs and %d outputs, but opset %d allows %d and %d",
                     node->input_count, node->output_count, rewrite->opset, inputs, outputs);
    }
    return is_working(rewrite);
}

bool rewrite_expect(Rewrite *rewrite, int required, int inputs, int outputs) {
    const Node *node = rewrite->node;
    if (node->attribute_count > 0) {
        rewrite_fail(rewrite, "opset %d has no attribute '%.100s'", rewrite->opset,
                     node->attributes[0].name);
    }
    return rewrite_expect_arity(rewrite, required, inputs, outputs);
}

Attribute rewrite_take(Rewrite *rewrite, const char *name, AttributeKind kind) {
    static const char *const kinds[] = {"an int",         "a float",          "a string",
                                        "a list of ints", "a list of floats", "a list of strings",
                                        "a tensor",       "a graph"};
    const Attribute *found = attribute_find(rewrite->node, name);
    if (found && found->kind != kind) {
        rewrite_fail(rewrite, "attribute '%s' must be %s", name, kinds[kind]);
    }
    Attribute taken = attribute_get(rewrite->node, name, kind);
    node_remove_attribute(rewrite->node, name);
    return taken;
}

int64_t rewrite_take_int(Rewrite *rewrite, const char *name, int64_t fallback) {
    Attribute taken = rewrite_take(rewrite, name, ATTRIBUTE_INT);
    return taken.count ? taken.ints[0] : fallback;
}

float rewrite_take_float(Rewrite *rewrite, const char *name, float fallback) {
    Attribute taken = rewrite_take(rewrite, name, ATTRIBUTE_FLOAT);
    return taken.count ? taken.floats[0] : fallback;
}

const char *rewrite_take_text(Rewrite *rewrite, const char *name, const char *fallback) {
    Attribute taken = rewrite_take(rewrite, name, ATTRIBUTE_STRING);
    return taken.count ? taken.strings[0].bytes : fallback;
}

void rewrite_expect_int(Rewrite *rewrite, const char *name, int64_t supported) {
    if (rewrite_take_int(rewrite, name, supported) != supported) {
        rewrite_unsupported(rewrite, "'%s' is supported only with the value %d", name,
                            (int)supported);
    }
}

void rewrite_refuse_output(Rewrite *rewrite, int index, const char *name) {
    if (rewrite_needs(rewrite, index)) {
        rewrite_unsupported(rewrite, "the output '%s' is not supported", name);
    }
}

void rewrite_set_input(Rewrite *rewrite, int index, Value *value) {
    Node *node = rewrite->node;
    while (is_working(rewrite) && node->input_count <= index) {
        rewrite_check(rewrite, node_add_input(store_of(rewrite), node, NULL));
    }
    if (is_working(rewrite)) {
        node->inputs[index] = value;
    }
}

/* A new value called "owner:number". */
static Value *add_value(Rewrite *rewrite, const char *owner, int number) {
    const char *name = region_format(&store_of(rewrite)->region, "%.1000s:%d", owner, number);
    Value *value = NULL;
    bool added = check_memory(rewrite, name) &&
                 rewrite_check(rewrite, graph_add_value(rewrite->graph, name, &value));
    return added ? value : NULL;
}

Value *rewrite_constant(Rewrite *rewrite, DataType type, int rank, int64_t count,
                        const void *data) {
    Store *store = store_of(rewrite);
    Value *value = add_value(rewrite, rewrite->node->name, rewrite->graph->value_count);
    if (!value || !rewrite_check(rewrite, constant_create(store, type, rank, &count, data,
                                                          &value->constant))) {
        return NULL;
    }
    value->type = type;
    return value;
}

Value *rewrite_float(Rewrite *rewrite, float number) {
    return rewrite_constant(rewrite, ONNXRUN_FLOAT32, 0, 1, &number);
}

Value *rewrite_int(Rewrite *rewrite, int64_t number) {
    return rewrite_constant(rewrite, ONNXRUN_INT64, 0, 1, &number);
}

/* N_Type the first time that a rule emits that type, and with a number after it from then on. */
static const char *name_for(const Rewrite *rewrite, const char *type) {
    const Graph *graph = rewrite->graph;
    Region *region = &store_of(rewrite)->region;
    for (int index = graph->node_count - 1; index >= rewrite->first_emitted; index--) {
        if (strcmp(graph->nodes[index]->type, type) == 0) {
            return region_format(region, "%.200s_%s_%d", rewrite->node->name, type,
                                 graph->node_count - rewrite->first_emitted);
        }
    }
    return region_format(region, "%s_%s", rewrite->node->name, type);
}

Value *rewrite_emit(Rewrite *rewrite, const char *type, int count, Value *const *inputs) {
    static const char npu_prefix[] = "npu.";
    bool is_npu = strncmp(type, npu_prefix, strlen(npu_prefix)) == 0;
    type += is_npu ? strlen(npu_prefix) : 0;
    const char *name = is_working(rewrite) ? name_for(rewrite, type) : NULL;
    Node *node = NULL;
    if (!check_memory(rewrite, name) ||
        !rewrite_check(rewrite,
                       graph_add_node(rewrite->graph, name, is_npu ? "npu" : "", type, &node))) {
        return NULL;
    }
    node->origin = rewrite->node->origin;
    rewrite->current = node;
    for (int index = 0; index < count && is_working(rewrite); index++) {
        rewrite_check(rewrite, node_add_input(store_of(rewrite), node, inputs[index]));
    }
    Value *output = rewrite_next_output(rewrite);
    if (output) {
        store_of(rewrite)->bind(node);
    }
    return output;
}

Value *rewrite_next_output(Rewrite *rewrite) {
    Node *node = rewrite->current;
    Value *output = add_value(rewrite, node->name, node->output_count);
    bool added = output && rewrite_check(rewrite, node_add_output(store_of(rewrite), node, output));
    return added ? output : NULL;
}

void rewrite_pass_attributes(Rewrite *rewrite) {
    Node *node = rewrite->node;
    for (; node->attribute_count > 0 && is_working(rewrite); node->attribute_count--) {
        rewrite_set(rewrite, node->attributes[node->attribute_count - 1]);
    }
}

void rewrite_name(Rewrite *rewrite, const char *suffix) {
    Region *region = &store_of(rewrite)->region;
    const char *name = region_format(region, "%s_%s", rewrite->node->name, suffix);
    const char *output = name ? region_format(region, "%s:0", name) : NULL;
    if (check_memory(rewrite, output)) {
        rewrite->current->name = name;
        rewrite->current->outputs[0]->name = output;
    }
}

void rewrite_set(Rewrite *rewrite, Attribute attribute) {
    if (is_working(rewrite) &&
        rewrite_check(rewrite,
                      node_set_attribute(store_of(rewrite), rewrite->current, attribute))) {
        store_of(rewrite)->bind(rewrite->current);
    }
}

/* Copies the attribute's items into the store. */
static void set_copy(Rewrite *rewrite, const char *name, AttributeKind kind, const void *items,
                     int count, size_t item_size) {
    void *copy = region_copy(&store_of(rewrite)->region, items, count, item_size);
    check_memory(rewrite, copy);
    rewrite_set(rewrite, (Attribute){name, kind, count, {copy}});
}

void rewrite_set_int(Rewrite *rewrite, const char *name, int64_t number) {
    set_copy(rewrite, name, ATTRIBUTE_INT, &number, 1, sizeof number);
}

void rewrite_set_ints(Rewrite *rewrite, const char *name, int count, const int64_t *numbers) {
    set_copy(rewrite, name, ATTRIBUTE_INTS, numbers, count, sizeof *numbers);
}

void rewrite_set_float(Rewrite *rewrite, const char *name, float number) {
    set_copy(rewrite, name, ATTRIBUTE_FLOAT, &number, 1, sizeof number);
}

void rewrite_set_text(Rewrite *rewrite, const char *name, const char *text) {
    set_copy(rewrite, name, ATTRIBUTE_STRING, &(String){text, strlen(text)}, 1, sizeof(String));
}

Value *rewrite_result(Rewrite *rewrite, int index, Value *value) {
    Graph *graph = rewrite->graph;
    Value *output = index < rewrite->node->output_count ? rewrite->node->outputs[index] : NULL;
    rewrite->replaced = true;
    if (!output || !is_working(rewrite)) {
        return value;
    }
    /* Nothing reads the newest value of an emitted node yet, so the output can take its place. */
    bool is_fresh = rewrite->current != rewrite->node && value == rewrite->current->outputs[0] &&
                    value == graph->values[graph->value_count - 1];
    if (!is_fresh && !EMIT(rewrite, "Identity", value)) {
        return NULL;
    }
    output->type = graph->values[--graph->value_count]->type;
    output->producer = rewrite->current;
    rewrite->current->outputs[0] = output;
    rewrite->current = rewrite->node;
    return output;
}
