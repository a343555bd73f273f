/* Inlines model-local functions. What a call expands to is measured first, so that a small file of
 * functions that multiply each other is refused at once. */
#include <inttypes.h>
#include <string.h>

#include "parser/read/reader.h"

struct Function {
    const Onnx__FunctionProto *proto;
    Table opsets;
    bool measured;
    size_t own_bytes;
    int64_t node_count, bytes; /* with all that it calls */
};

const char *canonical_domain(const char *domain) {
    return !domain || strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

Status index_opsets(Reader *reader, Onnx__OperatorSetIdProto *const *imports, size_t count,
                    Table *opsets) {
    *opsets = (Table){reader->scratch};
    for (size_t index = 0; index < count; index++) {
        const char *domain = canonical_domain(imports[index]->domain);
        const Onnx__OperatorSetIdProto *earlier = table_find(opsets, domain);
        if (!earlier || earlier->version < imports[index]->version) {
            TRY(table_put(opsets, domain, imports[index], reader->error));
        }
    }
    return ONNXRUN_OK;
}

/* The lengths keep apart keys whose parts would join to the same text. */
static const char *function_key(const Reader *reader, const char *domain, const char *name,
                                const char *overload) {
    domain = canonical_domain(domain);
    name = text_or_empty(name);
    return region_format(reader->scratch, "%zu %zu %s%s%s", strlen(domain), strlen(name), domain,
                         name, text_or_empty(overload));
}

Status index_functions(Reader *reader, const Onnx__ModelProto *model) {
    for (size_t index = 0; index < model->n_functions; index++) {
        const Onnx__FunctionProto *proto = model->functions[index];
        const char *key = function_key(reader, proto->domain, proto->name, proto->overload);
        Function *function = region_allocate(reader->scratch, 1, sizeof *function);
        if (!key || !function) {
            return error_out_of_memory(reader->error);
        }
        if (table_slot(&reader->functions, key)) {
            return reader_invalid(reader, "the function", text_or_empty(proto->name),
                                  "is defined twice");
        }
        if (proto->n_attribute_proto > MAX_ATTRIBUTES) {
            return error_set(reader->error, ONNXRUN_LIMIT_EXCEEDED,
                             "the function '%.200s' has more than %d attributes",
                             text_or_empty(proto->name), MAX_ATTRIBUTES);
        }
        function->proto = proto;
        TRY(index_opsets(reader, proto->opset_import, proto->n_opset_import, &function->opsets));
        TRY(table_put(&reader->functions, key, function, reader->error));
    }
    return ONNXRUN_OK;
}

Status find_function(Reader *reader, const Onnx__NodeProto *call, Function **function) {
    *function = NULL;
    if (reader->functions.count == 0) {
        return ONNXRUN_OK;
    }
    const char *key = function_key(reader, call->domain, call->op_type, call->overload);
    if (!key) {
        return error_out_of_memory(reader->error);
    }
    *function = table_find(&reader->functions, key);
    return ONNXRUN_OK;
}

static Status check_depth(const Reader *reader, const Function *function, int depth) {
    if (depth < MAX_FUNCTION_DEPTH) {
        return ONNXRUN_OK;
    }
    return error_set(reader->error, ONNXRUN_LIMIT_EXCEEDED,
                     "the function '%.200s' is recursive, or calls are nested more than %d deep",
                     text_or_empty(function->proto->name), MAX_FUNCTION_DEPTH);
}

typedef struct Nesting {
    int functions, graphs;
} Nesting;

static Status measure(Reader *reader, Function *function, Nesting nesting);

/* Graphs past the depth limit are left for the reader to refuse. */
static Status measure_nodes(Reader *reader, Onnx__NodeProto *const *nodes, size_t count,
                            Nesting nesting, Function *total) {
    for (size_t index = 0; index < count && nesting.graphs <= MAX_GRAPH_DEPTH; index++) {
        Function *callee = NULL;
        TRY(find_function(reader, nodes[index], &callee));
        if (callee) {
            TRY(measure(reader, callee, nesting));
        }
        total->node_count = saturating_add(total->node_count, callee ? callee->node_count : 1);
        total->bytes = saturating_add(total->bytes, callee ? callee->bytes : 0);
        for (size_t position = 0; position < nodes[index]->n_attribute; position++) {
            const Onnx__GraphProto *graph = nodes[index]->attribute[position]->g;
            if (graph) {
                Nesting deeper = {nesting.functions, nesting.graphs + 1};
                TRY(measure_nodes(reader, graph->node, graph->n_node, deeper, total));
            }
        }
    }
    return ONNXRUN_OK;
}

static Status measure(Reader *reader, Function *function, Nesting nesting) {
    if (function->measured) {
        return ONNXRUN_OK;
    }
    TRY(check_depth(reader, function, nesting.functions++));
    const Onnx__FunctionProto *proto = function->proto;
    function->own_bytes = protobuf_c_message_get_packed_size(&proto->base);
    function->bytes = (int64_t)function->own_bytes;
    function->node_count = 1; /* even an empty call takes time */
    TRY(measure_nodes(reader, proto->node, proto->n_node, nesting, function));
    function->measured = true;
    return ONNXRUN_OK;
}

static int64_t memory_in_use(const Reader *reader) {
    return (int64_t)atomic_load(&reader->scratch->allocator->used);
}

static Status check_size(const Reader *reader, int64_t node_count, int64_t bytes) {
    if (node_count > MAX_NODES - maximum(reader->store->node_count, reader->call_count)) {
        return error_set(reader->error, ONNXRUN_LIMIT_EXCEEDED,
                         "the model has more than %d nodes after inlining", MAX_NODES);
    }
    if (bytes > MAX_INLINED_BYTES - reader->inlined_bytes) {
        return error_set(reader->error, ONNXRUN_LIMIT_EXCEEDED,
                         "the model's functions take more than %" PRId64 " MiB after inlining",
                         MAX_INLINED_BYTES >> 20);
    }
    return ONNXRUN_OK;
}

Status charge_inlining(Reader *reader, size_t bytes) {
    reader->inlined_bytes += (int64_t)bytes;
    if (reader->inlining_memory + memory_in_use(reader) - reader->memory_before >
        MAX_INLINING_MEMORY) {
        return error_set(reader->error, ONNXRUN_LIMIT_EXCEEDED,
                         "inlining the model's functions takes more than %" PRId64 " MiB of memory",
                         MAX_INLINING_MEMORY >> 20);
    }
    return check_size(reader, 0, 0);
}

static Status bind_inputs(Reader *reader, Scope *scope) {
    const Frame *frame = scope->frame;
    for (size_t index = 0; index < frame->function->n_input; index++) {
        const char *name = frame->function->input[index];
        Value *value = NULL;
        if (table_slot(&scope->names, name)) {
            return reader_invalid(reader, "the function's input", name, "is listed twice");
        }
        if (index < frame->call->n_input) {
            TRY(scope_resolve(reader, frame->caller, frame->call->input[index], &value));
        }
        TRY(table_put(&scope->names, name, value, reader->error));
    }
    return ONNXRUN_OK;
}

/* The caller's value for an output, or NULL if it does not want that one. */
static Value *wanted_output(const Frame *frame, size_t index) {
    const char *name = frame->call->output[index];
    return name[0] ? table_find(&frame->caller->names, name) : NULL;
}

/* The body's nodes write straight to the caller's values. */
static Status promise_outputs(Reader *reader, Scope *scope, Table *promised) {
    const Frame *frame = scope->frame;
    for (size_t index = 0; index < frame->call->n_output; index++) {
        const char *name = frame->function->output[index];
        Value *wanted = wanted_output(frame, index);
        if (wanted && !table_slot(&scope->names, name)) {
            TRY(table_put(&scope->names, name, wanted, reader->error));
            TRY(table_put(promised, name, wanted, reader->error));
        }
    }
    return ONNXRUN_OK;
}

/* An output that is also an input, or is listed twice, needs a node to produce it. */
static Status copy_other_outputs(Reader *reader, const Scope *scope) {
    const Frame *frame = scope->frame;
    for (size_t index = 0; index < frame->call->n_output; index++) {
        Value *wanted = wanted_output(frame, index);
        if (wanted && !wanted->producer && !wanted->constant) {
            const char *name = frame->function->output[index];
            Value *source = table_find(&scope->names, name);
            if (!source || source == wanted) {
                return reader_invalid(reader, "the function's output", name, "is not defined");
            }
            Node *node = NULL;
            TRY(graph_add_node(scope->body->graph, "", "", "Identity", &node));
            node->origin.opset = parser_newest_opset("");
            TRY(node_add_input(reader->store, node, source));
            TRY(node_add_output(reader->store, node, wanted));
        }
    }
    return ONNXRUN_OK;
}

Status inline_function(Reader *reader, const Scope *caller, const Onnx__NodeProto *call,
                       Function *function) {
    const Onnx__FunctionProto *proto = function->proto;
    if (call->n_input > proto->n_input || call->n_output > proto->n_output) {
        return reader_invalid(reader, "the function", call->op_type,
                              "has fewer inputs or outputs than this call");
    }
    if (reader->function_depth == 0) {
        reader->memory_before = memory_in_use(reader);
    }
    TRY(check_depth(reader, function, reader->function_depth));
    TRY(measure(reader, function, (Nesting){reader->function_depth, reader->graph_depth}));
    TRY(check_size(reader, function->node_count, function->bytes));
    TRY(charge_inlining(reader, function->own_bytes));

    const char *label = text_or_empty(call->name)[0] ? call->name : call->op_type;
    Frame frame = {call, caller, proto, &function->opsets,
                   region_format(reader->scratch, "%.100s#%d", label, ++reader->call_count)};
    if (!frame.name) {
        return error_out_of_memory(reader->error);
    }
    Scope scope = {caller->body, {reader->scratch}, .frame = &frame};
    Table promised = {reader->scratch};
    TRY(bind_inputs(reader, &scope));
    TRY(promise_outputs(reader, &scope, &promised));
    reader->function_depth++;
    TRY(read_nodes(reader, &scope, proto->node, proto->n_node, &promised));
    if (--reader->function_depth == 0) {
        reader->inlining_memory += memory_in_use(reader) - reader->memory_before;
    }
    return copy_other_outputs(reader, &scope);
}
