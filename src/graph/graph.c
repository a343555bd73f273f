/* Builds graphs. */
#include "graph/graph.h"

#include <string.h>

Status graph_create(Store *store, Graph **graph) {
    *graph = store_allocate(store, 1, sizeof **graph);
    if (!*graph) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    (*graph)->store = store;
    (*graph)->index = store->graph_count++;
    return ONNXRUN_OK;
}

static Status append_value(Store *store, Value ***values, int *count, Value *value) {
    Value **grown = region_grow(&store->region, *values, *count, sizeof(Value *));
    if (!grown) {
        return error_out_of_memory(store->error);
    }
    grown[(*count)++] = value;
    *values = grown;
    return ONNXRUN_OK;
}

Status graph_add_value(Graph *graph, const char *name, Value **value) {
    *value = store_allocate(graph->store, 1, sizeof **value);
    if (!*value) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    (*value)->name = name;
    (*value)->index = graph->value_count;
    return append_value(graph->store, &graph->values, &graph->value_count, *value);
}

Status graph_add_input(Graph *graph, Value *value) {
    return append_value(graph->store, &graph->inputs, &graph->input_count, value);
}

Status graph_add_output(Graph *graph, Value *value) {
    return append_value(graph->store, &graph->outputs, &graph->output_count, value);
}

Status graph_append_node(Graph *graph, Node *node) {
    Node **nodes =
        region_grow(&graph->store->region, graph->nodes, graph->node_count, sizeof(Node *));
    if (!nodes) {
        return error_out_of_memory(graph->store->error);
    }
    nodes[graph->node_count++] = node;
    graph->nodes = nodes;
    return ONNXRUN_OK;
}

Status graph_add_node(Graph *graph, const char *name, const char *domain, const char *type,
                      Node **node) {
    Store *store = graph->store;
    if (++store->node_count > MAX_NODES) {
        return error_set(store->error, ONNXRUN_LIMIT_EXCEEDED,
                         "the model has more than %d nodes after inlining", MAX_NODES);
    }
    *node = store_allocate(store, 1, sizeof **node);
    if (!*node) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    **node = (Node){.name = name,
                    .domain = domain,
                    .type = type,
                    .origin = {name, type},
                    .index = graph->node_count};
    return graph_append_node(graph, *node);
}

Status node_add_input(Store *store, Node *node, Value *value) {
    return append_value(store, &node->inputs, &node->input_count, value);
}

Status node_add_output(Store *store, Node *node, Value *value) {
    if (value) {
        value->producer = node;
    }
    return append_value(store, &node->outputs, &node->output_count, value);
}

static void count_uses(Value *const *values, int count, int position) {
    for (int index = 0; index < count; index++) {
        if (values[index]) {
            values[index]->use_count++;
            values[index]->last_use = position;
        }
    }
}

void graph_count_uses(Graph *graph) {
    for (int index = 0; index < graph->value_count; index++) {
        graph->values[index]->use_count = 0;
        graph->values[index]->last_use = -1;
    }
    int kept = 0;
    for (int index = 0; index < graph->node_count; index++) {
        Node *node = graph->nodes[index];
        if (node) {
            node->index = kept;
            graph->nodes[kept++] = node;
            count_uses(node->inputs, node->input_count, node->index);
        }
    }
    graph->node_count = kept;
    count_uses(graph->outputs, graph->output_count, kept);
}

bool node_is(const Node *node, const char *type) {
    return node && node->type[0] == type[0] && strcmp(node->type, type) == 0 && !*node->domain;
}

Status node_blame(const Node *node, Status status, Error *error) {
    return error_prefix(error, status, "node '%.200s' (%.100s)", node->origin.name,
                        node->origin.type);
}
