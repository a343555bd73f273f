/* The inputs and outputs as the model declares them. Nothing is ever sized from these shapes. */
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "parser/read/reader.h"

#define TYPE_CASE(name) ONNX__TYPE_PROTO__VALUE_##name##_TYPE

/* The tensors inside any sequences, maps and optionals. */
typedef struct Innermost {
    int32_t type;
    const Onnx__TensorShapeProto *shape;
} Innermost;

static Innermost innermost(const Onnx__TypeProto *type) {
    switch (type ? type->value_case : ONNX__TYPE_PROTO__VALUE__NOT_SET) {
    case TYPE_CASE(TENSOR):
        return (Innermost){type->tensor_type->elem_type, type->tensor_type->shape};
    case TYPE_CASE(SPARSE_TENSOR):
        return (Innermost){type->sparse_tensor_type->elem_type, type->sparse_tensor_type->shape};
    case TYPE_CASE(SEQUENCE):
        return innermost(type->sequence_type->elem_type);
    case TYPE_CASE(OPTIONAL):
        return innermost(type->optional_type->elem_type);
    case TYPE_CASE(MAP):
        return (Innermost){innermost(type->map_type->value_type).type};
    default:
        return (Innermost){ONNXRUN_UNDEFINED};
    }
}

DataType declared_element_type(const Onnx__TypeProto *type) {
    DataType element = (DataType)innermost(type).type;
    return type_in(element, TYPES_ALL) ? element : ONNXRUN_UNDEFINED;
}

static Status read_shape(Store *store, const Onnx__TensorShapeProto *proto, onnxrun_port *port) {
    if (proto->n_dim > MAX_RANK) {
        return error_set(store->error, ONNXRUN_LIMIT_EXCEEDED, "rank %zu is past the limit of %d",
                         proto->n_dim, MAX_RANK);
    }
    int64_t *shape = store_allocate(store, proto->n_dim, sizeof *shape);
    const char **names = store_allocate(store, proto->n_dim, sizeof *names);
    if (!shape || !names) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (size_t axis = 0; axis < proto->n_dim; axis++) {
        const Onnx__TensorShapeProto__Dimension *dimension = proto->dim[axis];
        shape[axis] = -1;
        if (dimension->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE) {
            shape[axis] = maximum(dimension->dim_value, -1);
        } else if (dimension->value_case && dimension->dim_param[0] != '\0') {
            names[axis] = region_text(&store->region, dimension->dim_param);
            if (!names[axis]) {
                return error_out_of_memory(store->error);
            }
        }
    }
    port->rank = (int)proto->n_dim;
    port->shape = shape;
    port->dimension_names = names;
    return ONNXRUN_OK;
}

static Status read_port(Store *store, const char *name, const Onnx__TypeProto *type,
                        onnxrun_port *port);

static Status read_contents(Store *store, const Onnx__TypeProto *type, onnxrun_port *port) {
    onnxrun_port *contents = store_allocate(store, 1, sizeof *contents);
    port->contents = contents;
    return contents ? read_port(store, port->name, type, contents) : ONNXRUN_OUT_OF_MEMORY;
}

static Status read_port(Store *store, const char *name, const Onnx__TypeProto *type,
                        onnxrun_port *port) {
    *port = (onnxrun_port){.name = name, .rank = -1, .type = declared_element_type(type)};
    Innermost tensors = innermost(type);
    if (tensors.type != (int32_t)port->type) {
        return error_set(store->error, ONNXRUN_UNSUPPORTED, "unknown element type %d",
                         tensors.type);
    }
    while (type && type->value_case == TYPE_CASE(OPTIONAL)) {
        port->optional = true;
        type = type->optional_type->elem_type;
    }
    if (type && type->value_case == TYPE_CASE(SEQUENCE)) {
        port->kind = ONNXRUN_SEQUENCE;
        TRY(read_contents(store, type->sequence_type->elem_type, port));
    } else if (type && type->value_case == TYPE_CASE(MAP)) {
        DataType key = (DataType)type->map_type->key_type;
        port->kind = ONNXRUN_MAP;
        port->key_type = type_in(key, TYPES_ALL) ? key : ONNXRUN_UNDEFINED;
        TRY(read_contents(store, type->map_type->value_type, port));
    }
    return tensors.shape ? read_shape(store, tensors.shape, port) : ONNXRUN_OK;
}

static bool is_dimension(const Onnx__TensorShapeProto__Dimension *proto, const char *name,
                         const onnxrun_dimension *given) {
    const char *own = given->by_denotation ? proto->denotation : name;
    return own && own[0] && given->name &&
           (given->by_denotation ? strcasecmp : strcmp)(own, given->name) == 0;
}

static Status fix_dimensions(const Onnx__TypeProto *type, const onnxrun_model_options *options,
                             const onnxrun_port *port, Error *error) {
    int64_t *shape = (int64_t *)port->shape; /* read_shape has just made it */
    for (int axis = 0; port->kind == ONNXRUN_TENSOR && axis < port->rank; axis++) {
        for (size_t index = 0; index < options->dimension_count; index++) {
            const onnxrun_dimension *given = &options->dimensions[index];
            if (!is_dimension(innermost(type).shape->dim[axis], port->dimension_names[axis],
                              given)) {
                continue;
            }
            if (given->size < 0 || (shape[axis] >= 0 && shape[axis] != given->size)) {
                return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                                 "dimension %d, '%.100s', cannot be given the size %" PRId64 "%s",
                                 axis, given->name, given->size,
                                 given->size < 0 ? "" : ": it has another");
            }
            shape[axis] = given->size;
        }
        if (shape[axis] >= 0) {
            ((const char **)port->dimension_names)[axis] = NULL;
        }
    }
    return ONNXRUN_OK;
}

static Status read_input_ports(Reader *reader, const Graph *graph, const Onnx__GraphProto *proto,
                               const onnxrun_model_options *options, onnxrun_port *ports) {
    Table types = {reader->scratch};
    for (size_t index = 0; index < proto->n_input; index++) {
        TRY(table_put(&types, proto->input[index]->name, proto->input[index]->type, reader->error));
    }
    for (int index = 0; index < graph->input_count; index++) {
        const Value *value = graph->inputs[index];
        const Onnx__TypeProto *type = table_find(&types, value->name);
        Status status = read_port(reader->store, value->name, type, &ports[index]);
        status = status == ONNXRUN_OK ? fix_dimensions(type, options, &ports[index], reader->error)
                                      : status;
        TRY(error_prefix(reader->error, status, "input '%.200s'", value->name));
        ports[index].has_default = value->default_value != NULL;
    }
    return ONNXRUN_OK;
}

static Status read_output_ports(const Graph *graph, const Onnx__GraphProto *proto,
                                onnxrun_port **ports) {
    Store *store = graph->store;
    *ports = store_allocate(store, graph->output_count, sizeof **ports);
    if (!*ports) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int index = 0; index < graph->output_count; index++) {
        const Value *value = graph->outputs[index];
        const Onnx__TypeProto *type =
            (size_t)index < proto->n_output ? proto->output[index]->type : NULL;
        TRY(error_prefix(store->error, read_port(store, value->name, type, &(*ports)[index]),
                         "output '%.200s'", value->name));
    }
    return ONNXRUN_OK;
}

Status read_subgraph_ports(Graph *graph, const Onnx__GraphProto *proto) {
    onnxrun_port *ports = NULL;
    TRY(read_output_ports(graph, proto, &ports));
    graph->declared_outputs = ports;
    return ONNXRUN_OK;
}

Status read_ports(Reader *reader, const Scope *scope, const Onnx__GraphProto *proto,
                  const onnxrun_model_options *options, ParsedModel *model) {
    Graph *graph = scope->body->graph;
    for (size_t index = 0; index < options->extra_output_count; index++) {
        const char *name = text_or_empty(options->extra_outputs[index]);
        Value *value = table_find(&scope->names, name);
        if (!value) {
            return error_set(reader->error, ONNXRUN_INVALID_ARGUMENT,
                             "the main graph has no value '%.200s' to add to its outputs", name);
        }
        TRY(graph_add_output(graph, value));
    }
    TRY(read_output_ports(graph, proto, &model->outputs));
    model->inputs = store_allocate(reader->store, graph->input_count, sizeof(onnxrun_port));
    return model->inputs ? read_input_ports(reader, graph, proto, options, model->inputs)
                         : ONNXRUN_OUT_OF_MEMORY;
}
