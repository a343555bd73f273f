/* Applies the rules to each node, in the order of execution, so that types flow along. */
#include "parser/lower/lower.h"

#include "parser/lower/rewrite.h"
#include "parser/table.h"

typedef struct Lowering {
    Store *store;
    bool cann_strict;
    Table names; /* of nodes -> the first node that has it */
    int names_made;
} Lowering;

static Status collect_names(Lowering *lowering, const Graph *graph) {
    for (int index = 0; index < graph->node_count; index++) {
        Node *node = graph->nodes[index];
        if (node->name[0] != '\0' && !table_slot(&lowering->names, node->name)) {
            TRY(table_put(&lowering->names, node->name, node, lowering->store->error));
        }
        for (int position = 0; position < node->attribute_count; position++) {
            if (node->attributes[position].kind == ATTRIBUTE_GRAPH) {
                TRY(collect_names(lowering, node->attributes[position].graph));
            }
        }
    }
    return ONNXRUN_OK;
}

/* Made-up names end in a number that no other has, so only the file's own names can clash. */
static Status name_uniquely(Lowering *lowering, Node *node) {
    if (table_find(&lowering->names, node->name) == node) {
        return ONNXRUN_OK;
    }
    const char *stem = node->name[0] ? node->name : node->type;
    do {
        node->name =
            region_format(&lowering->store->region, "%.200s_%d", stem, lowering->names_made++);
        if (!node->name) {
            return error_out_of_memory(lowering->store->error);
        }
    } while (table_slot(&lowering->names, node->name));
    node->origin.name = node->origin.name[0] ? node->origin.name : node->name;
    return ONNXRUN_OK;
}

static Status lower_graph(Lowering *lowering, Graph *graph);

static Status lower_subgraphs(Lowering *lowering, const Node *node) {
    for (int position = 0; position < node->attribute_count; position++) {
        if (node->attributes[position].kind != ATTRIBUTE_GRAPH) {
            continue;
        }
        Graph *graph = node->attributes[position].graph;
        /* The body of a Loop, a Scan or a SequenceMap has an input for each of the node's. */
        int shared =
            graph->input_count == node->input_count ? node->input_count : node->capture_count;
        for (int back = 1; back <= shared; back++) {
            DataType given = node_input_type(node, node->input_count - back);
            Value *input = graph->inputs[graph->input_count - back];
            input->type = given ? given : input->type;
        }
        TRY(lower_graph(lowering, graph));
    }
    return ONNXRUN_OK;
}

static void lower_node(Rewrite *rewrite) {
    Lowering *lowering = rewrite->context;
    Node *node = rewrite->node;
    rewrite->opset = node->origin.opset;
    rewrite->cann_strict = lowering->cann_strict;
    if (node->domain[0] == '\0' && node->origin.opset < 6) {
        node_remove_attribute(node, "consumed_inputs"); /* only ever a hint about memory */
    }
    if (rewrite_check(rewrite, lower_subgraphs(lowering, node))) {
        rewrite_apply_rules(rewrite);
    }
    if (!rewrite->replaced) {
        lowering->store->bind(node);
    }
}

static Status lower_graph(Lowering *lowering, Graph *graph) {
    for (int index = 0; index < graph->node_count; index++) {
        TRY(name_uniquely(lowering, graph->nodes[index]));
    }
    TRY(graph_sort(graph));
    return graph_rewrite(graph, lower_node, lowering);
}

Status lower_model(Graph *graph, const onnxrun_model_options *options) {
    Region scratch = {.allocator = graph->store->region.allocator};
    Lowering lowering = {graph->store, options->cann_strict, {&scratch}};
    Status status = collect_names(&lowering, graph);
    if (status == ONNXRUN_OK) {
        status = lower_graph(&lowering, graph);
    }
    region_release(&scratch);
    return status;
}
