/* A model for scripts. */
#include "command/inspect/inspect.h"
#include "command/print.h"
#include "command/profile.h"
#include "formats/text.h"

static json_t *names_as_json(Scope *scope, const char *const *names, size_t count) {
    json_t *list = json_array();
    for (size_t index = 0; index < count; index++) {
        json_array_append_new(list, text_as_json(scope, names[index]));
    }
    return list;
}

static json_t *nodes_as_json(Scope *scope, const onnxrun_graph *graph) {
    json_t *list = json_array();
    for (size_t index = 0; index < graph->node_count; index++) {
        const onnxrun_node *node = &graph->nodes[index];
        json_t *subgraphs = node->subgraph_count ? json_object() : NULL;
        for (size_t subgraph = 0; subgraph < node->subgraph_count; subgraph++) {
            json_object_set_new(subgraphs, printable(scope, node->subgraphs[subgraph].name),
                                nodes_as_json(scope, &node->subgraphs[subgraph]));
        }
        json_t *object =
            json_pack("{so so so}", "name", text_as_json(scope, node->name), "op",
                      text_as_json(scope, node->op), "domain", text_as_json(scope, node->domain));
        json_object_set_new(object, "inputs",
                            names_as_json(scope, node->inputs, node->input_count));
        json_object_set_new(object, "outputs",
                            names_as_json(scope, node->outputs, node->output_count));
        if (subgraphs) {
            json_object_set_new(object, "subgraphs", subgraphs);
        }
        json_array_append_new(list, object);
    }
    return list;
}

/* A dimension is a number, a name or null. */
static json_t *shape_as_json(Scope *scope, const onnxrun_port *port) {
    json_t *shape = port->rank < 0 ? json_null() : json_array();
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dimension_names ? port->dimension_names[axis] : NULL;
        if (port->shape[axis] >= 0) {
            json_array_append_new(shape, json_integer(port->shape[axis]));
        } else {
            json_array_append_new(shape, name ? text_as_json(scope, name) : json_null());
        }
    }
    return shape;
}

static json_t *ports_as_json(Scope *scope, const onnxrun_model *model,
                             const onnxrun_port *(*port_at)(const onnxrun_model *, size_t)) {
    static const char *const kinds[] = {"tensor", "sequence", "map", "none"};
    json_t *list = json_array();
    const onnxrun_port *port = NULL;
    for (size_t index = 0; (port = port_at(model, index)); index++) {
        json_array_append_new(
            list, json_pack("{so ss ss so sb sb}", "name", text_as_json(scope, port->name), "kind",
                            kinds[port->kind], "type", onnxrun_type_name(port->type), "shape",
                            shape_as_json(scope, port), "optional", port->optional, "has_default",
                            port->has_default));
    }
    return list;
}

bool inspect_as_json(Scope *scope, const Inspection *inspection) {
    const onnxrun_model *model = inspection->described.model;
    const onnxrun_graph *graph = inspection->graph;
    json_t *object = json_object();
    json_object_set_new(object, "inputs", ports_as_json(scope, model, onnxrun_model_input));
    json_object_set_new(object, "outputs", ports_as_json(scope, model, onnxrun_model_output));
    json_object_set_new(object, "nodes", nodes_as_json(scope, graph));
    json_object_set(object, "operators", inspection->operators);
    json_object_set(object, "unsupported", inspection->unsupported);
    json_object_set_new(object, "parameters", json_integer((json_int_t)graph->parameter_count));
    json_object_set_new(object, "parameter_bytes",
                        json_integer((json_int_t)graph->parameter_bytes));
    if (inspection->plan) {
        profile_add_to_json(scope, inspection->plan, object);
    }
    return print_json(scope, object);
}
