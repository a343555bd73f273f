/* What the files that read a ModelProto share. They build the graph as the file has it, with
 * functions inlined and subgraphs closed; lower/ then takes it to the canonical form. */
#pragma once

#include "parser/decode/tensors.h"

typedef struct Reader {
    Store *store;
    Error *error;
    Region *scratch; /* ends with the parse, and holds the decoded protos */
    TensorReader tensors;
    int64_t ir_version;
    bool allows_newer_opsets;
    Table opsets;           /* domain -> OperatorSetIdProto */
    Table functions;        /* see functions.c */
    Table shared_constants; /* the address of a tensor's proto -> Constant */
    int graph_depth, function_depth;
    int call_count;
    int64_t inlined_bytes;
    int64_t inlining_memory; /* taken by the calls that have ended */
    int64_t memory_before;   /* in use when the outermost open call began */
} Reader;

/* The outer values that the subgraphs of one node read. They are appended to its inputs. */
typedef struct Captures {
    Node *node;
    Table known; /* by address */
    struct Body *bodies;
} Captures;

/* A graph that is being read. */
typedef struct Body {
    Graph *graph;
    struct Body *outer;
    Captures *captures; /* of the node in `outer` that holds it */
    Table imports;      /* a value of `outer` -> the value that stands for it here */
    struct Body *next;  /* among that node's subgraphs */
} Body;

/* One call of a model-local function. */
typedef struct Frame {
    const Onnx__NodeProto *call;
    const struct Scope *caller;
    const Onnx__FunctionProto *function;
    const Table *opsets;
    const char *name; /* goes before the names of its nodes and values */
} Frame;

/* The names of a graph or of a function's body. A function adds its nodes to the caller's graph,
 * but sees none of the caller's names. */
typedef struct Scope {
    Body *body;
    Table names; /* -> Value, or NULL for an argument that the caller left out */
    const struct Scope *parent;
    const Frame *frame; /* NULL outside functions */
} Scope;

static inline Status reader_invalid(const Reader *reader, const char *what, const char *name,
                                    const char *problem) {
    return error_set(reader->error, ONNXRUN_INVALID_MODEL, "%s '%.200s' %s", what, name, problem);
}

/* ---- scopes.c ---- */

/* A copy that lives in the store, with the name of the function's call before it. */
const char *scope_qualify(const Reader *reader, const Scope *scope, const char *name);

/* Adds a value to the scope and its graph, unless the name is taken. */
Status scope_define(Reader *reader, Scope *scope, const char *name, Value **value);

/* The value of that name as the scope's own graph sees it, captured if need be. "" gives NULL. */
Status scope_resolve(Reader *reader, const Scope *scope, const char *name, Value **value);

/* Gives each subgraph of the node an input for each value that any of them has captured. */
Status captures_close(const Captures *captures);

/* ---- graphs.c ---- */

/* `scope` has its body, and no names yet. */
Status read_graph(Reader *reader, Scope *scope, const Onnx__GraphProto *proto);

/* The scope has all its other names already. It may have some of the nodes' outputs too: those of a
 * function, which the caller has defined. `promised` maps their names to them, until a node claims
 * one. */
Status read_nodes(Reader *reader, Scope *scope, Onnx__NodeProto *const *nodes, size_t count,
                  Table *promised);

/* ---- attributes.c ---- */

/* Reads whichever is not NULL. All calls of a function share the constants in it. */
Status read_shared_tensor(Reader *reader, const Onnx__TensorProto *dense,
                          const Onnx__SparseTensorProto *sparse, Constant **constant);

Status read_attributes(Reader *reader, const Scope *scope, const Onnx__NodeProto *proto,
                       Node *node);

/* Gives a Constant node's tensor to its output. */
Status read_constant_node(Reader *reader, const Scope *scope, const Onnx__NodeProto *proto);

/* ---- functions.c ---- */

typedef struct Function Function;

/* "ai.onnx" is another name of the default domain. */
const char *canonical_domain(const char *domain);

Status index_opsets(Reader *reader, Onnx__OperatorSetIdProto *const *imports, size_t count,
                    Table *opsets);
Status index_functions(Reader *reader, const Onnx__ModelProto *model);

/* Gives NULL if the node calls no function of the model. */
Status find_function(Reader *reader, const Onnx__NodeProto *call, Function **function);
Status inline_function(Reader *reader, const Scope *caller, const Onnx__NodeProto *call,
                       Function *function);

/* Counts a part of a function that is read once more against MAX_INLINED_BYTES. */
Status charge_inlining(Reader *reader, size_t bytes);

/* ---- metadata.c ---- */

Status read_metadata(Store *store, const Onnx__ModelProto *proto, onnxrun_metadata *metadata);

/* ---- ports.c ---- */

/* The type of the tensors that a value holds, or ONNXRUN_UNDEFINED. */
DataType declared_element_type(const Onnx__TypeProto *type);

Status read_subgraph_ports(Graph *graph, const Onnx__GraphProto *proto);

/* Describes the main graph's inputs and outputs, and appends the extra outputs to it. */
Status read_ports(Reader *reader, const Scope *scope, const Onnx__GraphProto *proto,
                  const onnxrun_model_options *options, ParsedModel *model);
