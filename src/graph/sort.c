/* Topological sort: a depth-first walk with its own stack, since graphs can be very long. */
#include "graph/graph.h"

typedef enum Progress { UNSEEN, OPEN, PLACED } Progress;

typedef struct Visit {
    Progress progress;
    int next_input;
    Node *consumer; /* the node that is waiting for this one */
} Visit;

typedef struct Sorter {
    Error *error;
    Visit *visits; /* by the node's index before sorting */
    bool *is_input;
    Node **sorted;
    int sorted_count;
} Sorter;

static Status check_defined(const Sorter *sorter, const Value *value) {
    if (value->producer || value->constant || sorter->is_input[value->index]) {
        return ONNXRUN_OK;
    }
    return error_set(sorter->error, ONNXRUN_INVALID_MODEL,
                     "'%.200s' is not defined by any input, initializer or node", value->name);
}

static Status place_with_ancestors(Sorter *sorter, Node *node) {
    while (node) {
        Visit *visit = &sorter->visits[node->index];
        visit->progress = OPEN;
        if (visit->next_input == node->input_count) {
            visit->progress = PLACED;
            sorter->sorted[sorter->sorted_count++] = node;
            node = visit->consumer;
            continue;
        }
        const Value *input = node->inputs[visit->next_input++];
        if (!input) {
            continue;
        }
        TRY(node_blame(node, check_defined(sorter, input), sorter->error));
        Progress progress =
            input->producer ? sorter->visits[input->producer->index].progress : PLACED;
        if (progress == OPEN) {
            error_set(sorter->error, ONNXRUN_INVALID_MODEL,
                      "the graph has a cycle through '%.200s'", input->name);
            return node_blame(node, ONNXRUN_INVALID_MODEL, sorter->error);
        }
        if (progress == UNSEEN) {
            sorter->visits[input->producer->index].consumer = node;
            node = input->producer;
        }
    }
    return ONNXRUN_OK;
}

static Status sort(Graph *graph, Region *region) {
    Sorter sorter = {.error = graph->store->error,
                     .visits = region_allocate(region, graph->node_count, sizeof(Visit)),
                     .is_input = region_allocate(region, graph->value_count, sizeof(bool)),
                     .sorted = region_allocate(region, graph->node_count, sizeof(Node *))};
    if (!sorter.visits || !sorter.is_input || !sorter.sorted) {
        return error_out_of_memory(sorter.error);
    }
    for (int index = 0; index < graph->input_count; index++) {
        sorter.is_input[graph->inputs[index]->index] = true;
    }
    for (int index = 0; index < graph->node_count; index++) {
        if (sorter.visits[index].progress == UNSEEN) {
            TRY(place_with_ancestors(&sorter, graph->nodes[index]));
        }
    }
    for (int index = 0; index < graph->output_count; index++) {
        TRY(error_prefix(sorter.error, check_defined(&sorter, graph->outputs[index]), "output"));
    }
    for (int index = 0; index < graph->node_count; index++) {
        graph->nodes[index] = sorter.sorted[index];
    }
    return ONNXRUN_OK;
}

Status graph_sort(Graph *graph) {
    graph_count_uses(graph);
    Region region = {.allocator = graph->store->region.allocator};
    Status status = sort(graph, &region);
    region_release(&region);
    graph_count_uses(graph);
    return status;
}
