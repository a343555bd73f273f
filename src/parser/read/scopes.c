/* Resolves names, and closes subgraphs over the outer values that they read. */
#include "parser/read/reader.h"

const char *scope_qualify(const Reader *reader, const Scope *scope, const char *name) {
    Region *region = &reader->store->region;
    /* Cut, since each level of calls and each node in them would repeat a long name. */
    return scope->frame ? region_format(region, "%.200s/%.200s", scope->frame->name, name)
                        : region_text(region, name);
}

Status scope_define(Reader *reader, Scope *scope, const char *name, Value **value) {
    if (table_slot(&scope->names, name)) {
        return reader_invalid(reader, "the value", name, "is defined twice");
    }
    const char *qualified = scope_qualify(reader, scope, name);
    if (!qualified) {
        return error_out_of_memory(reader->error);
    }
    TRY(graph_add_value(scope->body->graph, qualified, value));
    return table_put(&scope->names, name, *value, reader->error);
}

/* The value that stands in `body` for one of the graph around it. */
static Status stand_in(Body *body, Value *outer, Value **value) {
    *value = table_find(&body->imports, outer);
    if (*value) {
        return ONNXRUN_OK;
    }
    TRY(graph_add_value(body->graph, outer->name, value));
    (*value)->constant = outer->constant;
    (*value)->type = outer->type;
    return table_put(&body->imports, outer, *value, body->graph->store->error);
}

/* Passes *value from its home down through each graph on the way to `body`. */
static Status import(Body *body, const Body *home, Value **value) {
    if (body == home) {
        return ONNXRUN_OK;
    }
    TRY(import(body->outer, home, value));
    Value *outer = *value;
    Captures *captures = body->captures;
    Store *store = body->graph->store;
    if (!outer->constant && !table_slot(&captures->known, outer)) {
        TRY(table_put(&captures->known, outer, NULL, store->error));
        TRY(node_add_input(store, captures->node, outer));
        captures->node->capture_count++;
    }
    return stand_in(body, outer, value);
}

Status scope_resolve(Reader *reader, const Scope *scope, const char *name, Value **value) {
    *value = NULL;
    if (name[0] == '\0') {
        return ONNXRUN_OK;
    }
    for (const Scope *home = scope; home; home = home->parent) {
        void **slot = table_slot(&home->names, name);
        if (slot) {
            *value = *slot;
            return *value ? import(scope->body, home->body, value) : ONNXRUN_OK;
        }
    }
    return reader_invalid(reader, "the value", name,
                          "is not defined by any input, initializer or node");
}

Status captures_close(const Captures *captures) {
    const Node *node = captures->node;
    for (Body *body = captures->bodies; body; body = body->next) {
        for (int index = node->input_count - node->capture_count; index < node->input_count;
             index++) {
            Value *value = NULL;
            TRY(stand_in(body, node->inputs[index], &value));
            TRY(graph_add_input(body->graph, value));
        }
    }
    return ONNXRUN_OK;
}
