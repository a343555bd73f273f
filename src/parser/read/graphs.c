/* Reads a graph's initializers, inputs, nodes and outputs. Nodes may come in any order, so all
 * names are defined before any is resolved. */
#include <inttypes.h>
#include <string.h>

#include "parser/read/reader.h"

/* Up to this version of the format, every initializer had to be listed as an input. */
enum { LAST_IR_WITHOUT_DEFAULTS = 3 };

/* Tools that merge graphs write a shared weight twice. That is harmless if both are the same. */
static Status check_duplicate(Reader *reader, const Value *first, const Onnx__TensorProto *proto) {
    Constant *second = NULL;
    TRY(read_shared_tensor(reader, proto, NULL, &second));
    TRY(constant_own(reader->store, first->constant));
    TRY(constant_own(reader->store, second));
    const Tensor *a = &first->constant->tensor;
    const Tensor *b = &second->tensor;
    bool is_same = a->type == b->type && a->type != ONNXRUN_STRING && tensor_same_shape(a, b) &&
                   (tensor_count(a) == 0 || memcmp(a->data, b->data, tensor_bytes(a)) == 0);
    return is_same ? ONNXRUN_OK
                   : reader_invalid(reader, "the initializer", first->name,
                                    "is a duplicate with other contents");
}

static Status read_initializer(Reader *reader, Scope *scope, const Onnx__TensorProto *dense,
                               const Onnx__SparseTensorProto *sparse) {
    const Onnx__TensorProto *named = dense ? dense : sparse->values;
    const char *name = named ? text_or_empty(named->name) : "";
    const Value *earlier = table_find(&scope->names, name);
    if (earlier && earlier->constant && dense) {
        return check_duplicate(reader, earlier, dense);
    }
    if (table_slot(&scope->names, name)) {
        return reader_invalid(reader, "the initializer", name, "is a duplicate");
    }
    Value *value = NULL;
    TRY(scope_define(reader, scope, name, &value));
    TRY(error_prefix(reader->error, read_shared_tensor(reader, dense, sparse, &value->constant),
                     "initializer '%.200s'", name));
    value->type = value->constant->tensor.type;
    return ONNXRUN_OK;
}

static Status read_input(Reader *reader, Scope *scope, const Onnx__ValueInfoProto *proto) {
    const char *name = text_or_empty(proto->name);
    if (name[0] == '\0') {
        return error_set(reader->error, ONNXRUN_INVALID_MODEL, "an input has no name");
    }
    Value *value = table_find(&scope->names, name);
    if (value && value->constant) {
        if (reader->ir_version > LAST_IR_WITHOUT_DEFAULTS && !scope->body->outer) {
            value->default_value = value->constant;
            value->constant = NULL;
        }
        return ONNXRUN_OK;
    }
    TRY(scope_define(reader, scope, name, &value));
    if (proto->type) {
        value->type = declared_element_type(proto->type);
    }
    return graph_add_input(scope->body->graph, value);
}

static Status read_inputs(Reader *reader, Scope *scope, const Onnx__GraphProto *proto) {
    for (size_t index = 0; index < proto->n_input; index++) {
        TRY(read_input(reader, scope, proto->input[index]));
    }
    for (size_t index = 0; index < proto->n_input; index++) {
        Value *value = table_find(&scope->names, proto->input[index]->name);
        if (value->default_value) {
            TRY(graph_add_input(scope->body->graph, value));
        }
    }
    return ONNXRUN_OK;
}

static Status find_opset(const Reader *reader, const Scope *scope, const char *domain, int *opset) {
    const Onnx__OperatorSetIdProto *import =
        scope->frame ? table_find(scope->frame->opsets, domain) : NULL;
    import = import ? import : table_find(&reader->opsets, domain);
    int newest = parser_newest_opset(domain);
    if (import && newest && import->version > newest && !reader->allows_newer_opsets) {
        return error_set(reader->error, ONNXRUN_UNSUPPORTED,
                         "the model uses opset %" PRId64 " of %s, and the newest that this version "
                         "knows is %d; operators may have changed since. To run it anyway, set "
                         "try_newer_opset (in the command, --try-newer-opset)",
                         import->version, domain[0] ? domain : "ai.onnx", newest);
    }
    if (import) {
        *opset = (int)clamp(import->version, 0, INT32_MAX);
    } else if (domain[0] != '\0') {
        *opset = (int)maximum(newest, 1);
    } else {
        /* Imports came with version 3 of the format. */
        *opset = reader->ir_version == 1 || reader->ir_version == 2;
    }
    return *opset > 0 ? ONNXRUN_OK
                      : reader_invalid(reader, "the domain", domain[0] ? domain : "ai.onnx",
                                       "has no valid opset among the model's imports");
}

static Status read_operator_node(Reader *reader, const Scope *scope, const Onnx__NodeProto *proto) {
    Store *store = reader->store;
    const char *name = text_or_empty(proto->name);
    const char *domain = canonical_domain(proto->domain);
    name = name[0] ? scope_qualify(reader, scope, name) : "";
    domain = domain[0] ? region_text(&store->region, domain) : "";
    const char *type = region_text(&store->region, proto->op_type);
    if (!name || !domain || !type) {
        return error_out_of_memory(reader->error);
    }
    Node *node = NULL;
    TRY(graph_add_node(scope->body->graph, name, domain, type, &node));
    TRY(find_opset(reader, scope, domain, &node->origin.opset));
    for (size_t index = 0; index < proto->n_input; index++) {
        Value *value = NULL;
        TRY(scope_resolve(reader, scope, proto->input[index], &value));
        TRY(node_add_input(store, node, value));
    }
    for (size_t index = 0; index < proto->n_output; index++) {
        const char *output = proto->output[index];
        TRY(node_add_output(store, node, output[0] ? table_find(&scope->names, output) : NULL));
    }
    TRY(read_attributes(reader, scope, proto, node));
    /* Absent inputs at the end mean nothing, except that Loop counts its places. */
    while (node->input_count > 0 && !node->inputs[node->input_count - 1] &&
           strcmp(type, "Loop") != 0) {
        node->input_count--;
    }
    return ONNXRUN_OK;
}

static Status read_node(Reader *reader, const Scope *scope, const Onnx__NodeProto *proto) {
    if (!proto->op_type || proto->op_type[0] == '\0') {
        return error_set(reader->error, ONNXRUN_INVALID_MODEL, "it names no operator");
    }
    if (proto->n_attribute > MAX_ATTRIBUTES) {
        return error_set(reader->error, ONNXRUN_LIMIT_EXCEEDED, "it has more than %d attributes",
                         MAX_ATTRIBUTES);
    }
    Function *function = NULL;
    TRY(find_function(reader, proto, &function));
    if (function) {
        return inline_function(reader, scope, proto, function);
    }
    if (strcmp(proto->op_type, "Constant") == 0 && canonical_domain(proto->domain)[0] == '\0') {
        return read_constant_node(reader, scope, proto);
    }
    return read_operator_node(reader, scope, proto);
}

static Status define_outputs(Reader *reader, Scope *scope, const Onnx__NodeProto *proto,
                             Table *promised) {
    for (size_t index = 0; index < proto->n_output; index++) {
        const char *name = proto->output[index];
        void **promise = promised ? table_slot(promised, name) : NULL;
        Value *value = NULL;
        if (promise && *promise) {
            *promise = NULL;
        } else if (name[0] != '\0') {
            TRY(scope_define(reader, scope, name, &value));
        }
    }
    return ONNXRUN_OK;
}

static Status blame(const Reader *reader, const Onnx__NodeProto *proto, Status status) {
    const char *name = text_or_empty(proto->name);
    name = name[0] == '\0' && proto->n_output > 0 ? proto->output[0] : name;
    return node_blame(&(Node){.origin = {name, text_or_empty(proto->op_type)}}, status,
                      reader->error);
}

Status read_nodes(Reader *reader, Scope *scope, Onnx__NodeProto *const *nodes, size_t count,
                  Table *promised) {
    for (size_t index = 0; index < count; index++) {
        TRY(blame(reader, nodes[index], define_outputs(reader, scope, nodes[index], promised)));
    }
    for (size_t index = 0; index < count; index++) {
        TRY(blame(reader, nodes[index], read_node(reader, scope, nodes[index])));
    }
    return ONNXRUN_OK;
}

Status read_graph(Reader *reader, Scope *scope, const Onnx__GraphProto *proto) {
    for (size_t index = 0; index < proto->n_initializer; index++) {
        TRY(read_initializer(reader, scope, proto->initializer[index], NULL));
    }
    for (size_t index = 0; index < proto->n_sparse_initializer; index++) {
        TRY(read_initializer(reader, scope, NULL, proto->sparse_initializer[index]));
    }
    TRY(read_inputs(reader, scope, proto));
    TRY(read_nodes(reader, scope, proto->node, proto->n_node, NULL));
    for (size_t index = 0; index < proto->n_output; index++) {
        const char *name = text_or_empty(proto->output[index]->name);
        Value *value = NULL;
        TRY(error_prefix(reader->error, scope_resolve(reader, scope, name, &value), "output"));
        if (!value) {
            return reader_invalid(reader, "the output", name, "has no value");
        }
        TRY(graph_add_output(scope->body->graph, value));
    }
    return ONNXRUN_OK;
}
