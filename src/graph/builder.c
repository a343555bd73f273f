/* Emits nodes, and walks a graph to replace some by them. */
#include "graph/builder.h"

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

Value *rewrite_input(const Rewrite *rewrite, int index) { return node_input(rewrite->node, index); }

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

static void drop_node(Store *store, const Node *node) {
    store->node_count--;
    for (int index = 0; index < node->output_count; index++) {
        if (node->outputs[index] && node->outputs[index]->producer == node) {
            node->outputs[index]->producer = NULL; /* nothing reads it */
        }
    }
}

Status graph_rewrite(Graph *graph, void (*apply)(Rewrite *rewrite), void *context) {
    Node **nodes = graph->nodes;
    int count = graph->node_count;
    graph->nodes = NULL;
    graph->node_count = 0;
    for (int index = 0; index < count; index++) {
        Node *node = nodes[index];
        Rewrite rewrite = {graph, node, context, .current = node,
                           .first_emitted = graph->node_count};
        apply(&rewrite);
        TRY(node_blame(node, rewrite.status, graph->store->error));
        if (rewrite.replaced) {
            drop_node(graph->store, node);
        } else {
            TRY(graph_append_node(graph, node));
        }
    }
    graph_count_uses(graph);
    return ONNXRUN_OK;
}
