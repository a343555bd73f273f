/* Reads attributes, and through them subgraphs and Constant nodes. */
#include <string.h>

#include "parser/read/reader.h"

#define PROTO_KIND(name) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##name

/* Where an attribute's value is written: for a reference, in a caller or in the function's head. */
typedef struct BoundAttribute {
    const Onnx__AttributeProto *proto; /* NULL if it has no value anywhere */
    const Scope *scope;
} BoundAttribute;

static const Onnx__AttributeProto *find_named(Onnx__AttributeProto *const *list, size_t count,
                                              const char *name) {
    for (size_t index = 0; index < count; index++) {
        if (strcmp(text_or_empty(list[index]->name), name) == 0) {
            return list[index];
        }
    }
    return NULL;
}

static bool is_reference(const Onnx__AttributeProto *proto) {
    return proto && text_or_empty(proto->ref_attr_name)[0] != '\0';
}

/* The caller's value, or else the function's default. */
static BoundAttribute follow(BoundAttribute source) {
    const Frame *frame = source.scope->frame;
    if (!is_reference(source.proto) || !frame) {
        return source;
    }
    const char *name = source.proto->ref_attr_name;
    const Onnx__AttributeProto *given =
        find_named(frame->call->attribute, frame->call->n_attribute, name);
    BoundAttribute found = follow((BoundAttribute){given, frame->caller});
    if (!found.proto) {
        found.scope = source.scope;
        found.proto =
            find_named(frame->function->attribute_proto, frame->function->n_attribute_proto, name);
    }
    return found;
}

static Status find_source(Reader *reader, const Scope *scope, const Onnx__AttributeProto *proto,
                          BoundAttribute *source) {
    *source = follow((BoundAttribute){proto, scope});
    if (is_reference(source->proto)) {
        return reader_invalid(reader, "the reference to", source->proto->ref_attr_name,
                              "is outside the body of a function");
    }
    if (source->proto && source->proto != proto) {
        return charge_inlining(reader, protobuf_c_message_get_packed_size(&source->proto->base));
    }
    return ONNXRUN_OK;
}

Status read_shared_tensor(Reader *reader, const Onnx__TensorProto *dense,
                          const Onnx__SparseTensorProto *sparse, Constant **constant) {
    const void *proto = dense ? (const void *)dense : sparse;
    if (!proto) {
        return error_set(reader->error, ONNXRUN_INVALID_MODEL, "the tensor is missing");
    }
    *constant = table_find(&reader->shared_constants, proto);
    if (*constant) {
        return ONNXRUN_OK;
    }
    TRY(dense ? read_tensor(&reader->tensors, dense, constant)
              : read_sparse_tensor(&reader->tensors, sparse, constant));
    return reader->function_depth > 0
               ? table_put(&reader->shared_constants, proto, *constant, reader->error)
               : ONNXRUN_OK;
}

static Status copy_ints(Store *store, const int64_t *ints, size_t count, Attribute *attribute) {
    attribute->count = (int64_t)count;
    attribute->ints = region_copy(&store->region, ints, count, sizeof *ints);
    return attribute->ints ? ONNXRUN_OK : error_out_of_memory(store->error);
}

static Status copy_floats(Store *store, const float *floats, size_t count, Attribute *attribute) {
    attribute->count = (int64_t)count;
    attribute->floats = region_copy(&store->region, floats, count, sizeof *floats);
    return attribute->floats ? ONNXRUN_OK : error_out_of_memory(store->error);
}

static Status copy_strings(Store *store, const ProtobufCBinaryData *sources, size_t count,
                           Attribute *attribute) {
    String *strings = store_allocate(store, count, sizeof *strings);
    attribute->count = (int64_t)count;
    attribute->strings = strings;
    return strings ? read_strings(store, sources, count, strings) : ONNXRUN_OUT_OF_MEMORY;
}

/* Anything but a graph. A type becomes the number of its element type. */
static Status read_data(Reader *reader, const Onnx__AttributeProto *proto, Attribute *attribute) {
    Store *store = reader->store;
    switch (proto->type) {
    case PROTO_KIND(INT):
        attribute->kind = ATTRIBUTE_INT;
        return copy_ints(store, &proto->i, 1, attribute);
    case PROTO_KIND(TYPE_PROTO):
        attribute->kind = ATTRIBUTE_INT;
        return copy_ints(store, &(int64_t){declared_element_type(proto->tp)}, 1, attribute);
    case PROTO_KIND(INTS):
        attribute->kind = ATTRIBUTE_INTS;
        return copy_ints(store, proto->ints, proto->n_ints, attribute);
    case PROTO_KIND(FLOAT):
        attribute->kind = ATTRIBUTE_FLOAT;
        return copy_floats(store, &proto->f, 1, attribute);
    case PROTO_KIND(FLOATS):
        attribute->kind = ATTRIBUTE_FLOATS;
        return copy_floats(store, proto->floats, proto->n_floats, attribute);
    case PROTO_KIND(STRING):
        attribute->kind = ATTRIBUTE_STRING;
        return copy_strings(store, &proto->s, 1, attribute);
    case PROTO_KIND(STRINGS):
        attribute->kind = ATTRIBUTE_STRINGS;
        return copy_strings(store, proto->strings, proto->n_strings, attribute);
    case PROTO_KIND(TENSOR):
    case PROTO_KIND(SPARSE_TENSOR):
        attribute->kind = ATTRIBUTE_TENSOR;
        attribute->count = 1;
        return read_shared_tensor(reader, proto->t, proto->sparse_tensor, &attribute->tensor);
    default:
        return error_set(reader->error, ONNXRUN_INVALID_MODEL,
                         "its type, %d, is not one that this operator can have", (int)proto->type);
    }
}

static Status read_subgraph(Reader *reader, BoundAttribute source, Body *outer, Captures *captures,
                            Attribute *attribute) {
    if (!source.proto->g) {
        return error_set(reader->error, ONNXRUN_INVALID_MODEL, "the graph is missing");
    }
    if (reader->graph_depth == MAX_GRAPH_DEPTH) {
        return error_set(reader->error, ONNXRUN_LIMIT_EXCEEDED,
                         "subgraphs are nested more than %d deep", MAX_GRAPH_DEPTH);
    }
    Body *body = region_allocate(reader->scratch, 1, sizeof *body);
    if (!body) {
        return error_out_of_memory(reader->error);
    }
    *body = (Body){.outer = outer,
                   .captures = captures,
                   .imports = {reader->scratch, .by_address = true},
                   .next = captures->bodies};
    captures->bodies = body;
    TRY(graph_create(reader->store, &body->graph));
    attribute->kind = ATTRIBUTE_GRAPH;
    attribute->count = 1;
    attribute->graph = body->graph;

    Scope scope = {body, {reader->scratch}, source.scope, source.scope->frame};
    reader->graph_depth++;
    Status status = read_graph(reader, &scope, source.proto->g);
    reader->graph_depth--;
    return status == ONNXRUN_OK ? read_subgraph_ports(body->graph, source.proto->g) : status;
}

static Status read_attribute(Reader *reader, const Scope *scope, const Onnx__AttributeProto *proto,
                             Captures *captures) {
    BoundAttribute source;
    TRY(find_source(reader, scope, proto, &source));
    if (!source.proto) {
        return ONNXRUN_OK;
    }
    Attribute attribute = {region_text(&reader->store->region, text_or_empty(proto->name)),
                           .from_file = true};
    if (!attribute.name) {
        return error_out_of_memory(reader->error);
    }
    if (attribute_find(captures->node, attribute.name)) {
        return error_set(reader->error, ONNXRUN_INVALID_MODEL, "it is given twice");
    }
    TRY(source.proto->type == PROTO_KIND(GRAPH)
            ? read_subgraph(reader, source, scope->body, captures, &attribute)
            : read_data(reader, source.proto, &attribute));
    return node_set_attribute(reader->store, captures->node, attribute);
}

Status read_attributes(Reader *reader, const Scope *scope, const Onnx__NodeProto *proto,
                       Node *node) {
    Captures captures = {node, {reader->scratch, .by_address = true}};
    for (size_t index = 0; index < proto->n_attribute; index++) {
        const Onnx__AttributeProto *attribute = proto->attribute[index];
        TRY(error_prefix(reader->error, read_attribute(reader, scope, attribute, &captures),
                         "attribute '%.100s'", text_or_empty(attribute->name)));
    }
    return captures_close(&captures);
}

static Status constant_from(Reader *reader, const Onnx__AttributeProto *proto,
                            Constant **constant) {
    static const struct {
        DataType type;
        int rank;
    } forms[] = {
        [ATTRIBUTE_INT] = {ONNXRUN_INT64, 0},     [ATTRIBUTE_INTS] = {ONNXRUN_INT64, 1},
        [ATTRIBUTE_FLOAT] = {ONNXRUN_FLOAT32, 0}, [ATTRIBUTE_FLOATS] = {ONNXRUN_FLOAT32, 1},
        [ATTRIBUTE_STRING] = {ONNXRUN_STRING, 0}, [ATTRIBUTE_STRINGS] = {ONNXRUN_STRING, 1}};
    Attribute attribute = {0};
    TRY(read_data(reader, proto, &attribute));
    if (attribute.kind == ATTRIBUTE_TENSOR) {
        *constant = attribute.tensor;
        return ONNXRUN_OK;
    }
    return constant_create(reader->store, forms[attribute.kind].type, forms[attribute.kind].rank,
                           &attribute.count, attribute.ints, constant);
}

Status read_constant_node(Reader *reader, const Scope *scope, const Onnx__NodeProto *proto) {
    Constant *constant = NULL;
    int count = 0;
    for (size_t index = 0; index < proto->n_attribute; index++) {
        const char *name = text_or_empty(proto->attribute[index]->name);
        if (strncmp(name, "value", strlen("value")) != 0 && strcmp(name, "sparse_value") != 0) {
            return reader_invalid(reader, "the attribute", name, "is unknown");
        }
        BoundAttribute source;
        TRY(find_source(reader, scope, proto->attribute[index], &source));
        if (source.proto) {
            TRY(constant_from(reader, source.proto, &constant));
            count++;
        }
    }
    if (count != 1 || proto->n_input != 0 || proto->n_output != 1 || !proto->output[0][0]) {
        return error_set(reader->error, ONNXRUN_INVALID_MODEL,
                         "it must have one value, one output and no input");
    }
    Value *value = table_find(&scope->names, proto->output[0]);
    value->constant = constant;
    value->type = constant->tensor.type;
    return ONNXRUN_OK;
}
