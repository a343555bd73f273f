/* Turns a lowered graph into the plain structs of the public header. */
#include "exec/load/model.h"

static const char *const *value_names(Store *store, Value *const *values, int count) {
    const char **names = store_allocate(store, count, sizeof *names);
    for (int index = 0; names && index < count; index++) {
        names[index] = values[index] ? values[index]->name : "";
    }
    return names;
}

/* A constant counts once, in the first graph that reads it. */
static void count_parameter(Constant *constant, onnxrun_graph *description) {
    if (constant && constant->readers++ == 0) {
        description->parameter_count += tensor_count(&constant->tensor);
        description->parameter_bytes += tensor_bytes(&constant->tensor);
    }
}

static Status describe_graph(Model *model, const Graph *graph, const char *name,
                             onnxrun_graph *description);

static Status describe_node(Model *model, const Node *node, onnxrun_node *description) {
    Store *store = &model->store;
    onnxrun_graph *subgraphs = store_allocate(store, node->attribute_count, sizeof *subgraphs);
    *description = (onnxrun_node){.name = node->name,
                                  .op = node->type,
                                  .domain = node->domain,
                                  .supported = model_find_built_in_operator(node) ||
                                               model_find_custom_operator(model, node),
                                  .input_count = node->input_count - node->capture_count,
                                  .output_count = node->output_count,
                                  .inputs = value_names(store, node->inputs, node->input_count),
                                  .outputs = value_names(store, node->outputs, node->output_count),
                                  .subgraphs = subgraphs};
    if (!subgraphs || !description->inputs || !description->outputs) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int index = 0; index < node->attribute_count; index++) {
        const Attribute *attribute = &node->attributes[index];
        if (attribute->kind == ATTRIBUTE_GRAPH) {
            TRY(describe_graph(model, attribute->graph, attribute->name,
                               &subgraphs[description->subgraph_count++]));
        }
    }
    return ONNXRUN_OK;
}

static Status describe_graph(Model *model, const Graph *graph, const char *name,
                             onnxrun_graph *description) {
    onnxrun_node *nodes = store_allocate(graph->store, graph->node_count, sizeof *nodes);
    if (!nodes) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    *description = (onnxrun_graph){.name = name, .node_count = graph->node_count, .nodes = nodes};
    for (int index = 0; index < graph->value_count; index++) {
        count_parameter(graph->values[index]->constant, description);
        count_parameter(graph->values[index]->default_value, description);
    }
    for (int index = 0; index < graph->node_count; index++) {
        TRY(describe_node(model, graph->nodes[index], &nodes[index]));
    }
    return ONNXRUN_OK;
}

Status model_describe(Model *model) {
    onnxrun_graph *description = store_allocate(&model->store, 1, sizeof *description);
    model->description = description;
    return description ? describe_graph(model, model->parsed.graph, "", description)
                       : ONNXRUN_OUT_OF_MEMORY;
}
