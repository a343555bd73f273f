/* Applies the rules to each node, in the order of execution, so that types flow along. */
#include "parser/lower/lower.h"

#include "parser/lower/rewrite.h"
#include "parser/table.h"

typedef struct Lowering {
    Store *store;
    bool cann_strict, optimize;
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

/* Appends the node, or what replaces it, to the graph. */
static Status lower_node(Lowering *lowering, Graph *graph, Node *node) {
    TRY(lower_subgraphs(lowering, node));
    if (node->domain[0] == '\0' && node->origin.opset < 6) {
        node_remove_attribute(node, "consumed_inputs"); /* only ever a hint about memory */
    }
    Rewrite rewrite = {graph,
                       node,
                       node->origin.opset,
                       lowering->cann_strict,
                       .optimize = lowering->optimize,
                       .first_emitted = graph->node_count};
    rewrite_apply_rules(&rewrite);
    TRY(rewrite.status);
    if (rewrite.replaced) {
        lowering->store->node_count--;
        for (int index = 0; index < node->output_count; index++) {
            if (node->outputs[index] && node->outputs[index]->producer == node) {
                node->outputs[index]->producer = NULL; /* nothing reads it */
            }
        }
        return ONNXRUN_OK;
    }
    lowering->store->bind(node);
    return graph_append_node(graph, node);
}

static Status lower_graph(Lowering *lowering, Graph *graph) {
    for (int index = 0; index < graph->node_count; index++) {
        TRY(name_uniquely(lowering, graph->nodes[index]));
    }
    TRY(graph_sort(graph));
    Node **nodes = graph->nodes;
    int count = graph->node_count;
    graph->nodes = NULL;
    graph->node_count = 0;
    for (int index = 0; index < count; index++) {
        Status status = lower_node(lowering, graph, nodes[index]);
        TRY(node_blame(nodes[index], status, lowering->store->error));
    }
    graph_count_uses(graph);
    return ONNXRUN_OK;
}

Status lower_model(Graph *graph, const onnxrun_model_options *options) {
    Region scratch = {.allocator = graph->store->region.allocator};
    Lowering lowering = {graph->store, options->cann_strict, !options->no_optimize, {&scratch}};
    Status status = collect_names(&lowering, graph);
    if (status == ONNXRUN_OK) {
        status = lower_graph(&lowering, graph);
    }
    region_release(&scratch);
    return status;
}
