/* A model's graph: values, and the nodes between them. It is immutable once the model is loaded. */
#pragma once

#include "base/os/lock.h"
#include "base/region.h"
#include "base/tensor.h"

typedef struct Graph Graph;
typedef struct Node Node;

/* The memory of one model, shared by its main graph and all subgraphs. */
typedef struct Store {
    Region region;
    BufferPool *buffers;
    struct Constant *constants;
    Lock lock; /* for weights that sessions derive after loading */
    int graph_count;
    int node_count;
    size_t derived_bytes; /* of weights made by call_derive_weights; guarded by the lock */
    /* For a model from a cache, which its derived weights then go to as well; otherwise NULL. */
    const struct CacheKey *cache;
    struct CacheEntry *entries; /* that are mapped; guarded by the lock */
    Error *error;               /* where the functions below report, while the model is loading */
    /* Gives a new or edited node its operator, if that is built in, and its outputs their types.
     * The loader supplies this, since graphs and the parser know no operators. */
    void (*bind)(Node *node);
} Store;

/* A weight. Values in several graphs may share one. */
typedef struct Constant {
    Tensor tensor; /* dense */
    /* Set while the data is unread: it is still in the model's file or the caller's bytes, and
     * tensor.data is NULL. Call constant_own before looking at it. Constants of up to
     * MAX_PLAN_TIME_ELEMENTS are read at once, and loading ends by reading or packing the rest. */
    struct Source *source;
    int64_t offset; /* in the source */
    /* The float16 weight that this is the float32 form of, for as long as it has no data yet. */
    struct Constant *narrow;
    int readers;  /* counted by the loader, which drops the data after the last one */
    bool is_tied; /* embeddings are looked up in its packed form: see optimize/embeddings.c */
    /* As the right-hand matrix of a product, plain and transposed: layers often share one. */
    const void *packed[2];
    struct Constant *next;
} Constant;

typedef struct Value {
    const char *name;
    int index;      /* among its graph's values */
    DataType type;  /* of its elements, if that is known at load time; or ONNXRUN_UNDEFINED */
    Node *producer; /* NULL for inputs and constants */
    Constant *constant;
    Constant *default_value; /* for an input that the caller may leave out */
    /* From graph_count_uses. A graph output counts as a use by the node one past the last. */
    int use_count;
    int last_use;
} Value;

typedef enum AttributeKind {
    ATTRIBUTE_INT,
    ATTRIBUTE_FLOAT,
    ATTRIBUTE_STRING,
    ATTRIBUTE_INTS,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_STRINGS,
    ATTRIBUTE_TENSOR, /* sparse tensors arrive dense */
    ATTRIBUTE_GRAPH,
} AttributeKind;

/* A single number or string is a list of one. Strings also end in a NUL. */
typedef struct Attribute {
    const char *name;
    AttributeKind kind;
    int64_t count;
    union {
        const int64_t *ints;
        const float *floats;
        const String *strings;
        Constant *tensor;
        Graph *graph;
    };
    bool from_file; /* rather than from a rule or a rewrite */
} Attribute;

/* The ONNX node that a node was lowered from, as users know it. */
typedef struct Origin {
    const char *name;
    const char *type;
    int opset; /* of its domain; nothing after the parser depends on it */
} Origin;

/* Subgraphs are closed: the outer values that a node's subgraphs read are its last `capture_count`
 * inputs, and the last `capture_count` inputs of each of those subgraphs, in the same order. Outer
 * constants are not captured: the subgraph gets a value of its own with the same Constant. */
struct Node {
    const char *name;
    const char *domain; /* "" for ONNX's own */
    const char *type;
    Origin origin;
    int index; /* among its graph's nodes */
    int input_count, output_count, attribute_count, capture_count;
    Value **inputs; /* NULL where an optional one is absent */
    Value **outputs;
    Attribute *attributes;
    /* Filled in after parsing. */
    const struct Operator *op;
    const void *packed;     /* what the operator's `pack` made of the constant inputs */
    uint32_t packed_inputs; /* a bit for each input whose data `packed` replaces */
    int serial;             /* among all nodes of a model from a cache, from 1 */
    /* What `pack` allocated and found out, in order; and the weights that plans have derived. */
    struct KeptWeights *packing_log, *derived;
};

struct Graph {
    Store *store;
    int index; /* among the model's graphs */
    int node_count, value_count, input_count, output_count;
    Node **nodes;
    Value **values;
    Value **inputs;
    Value **outputs; /* may repeat, and may be inputs or constants */
    /* A subgraph's outputs as declared, or NULL: all that a loop without iterations can go by. */
    const onnxrun_port *declared_outputs;
};

Status store_open(Store *store, const onnxrun_allocator *hooks, size_t limit, Error *error);
void store_close(Store *store);

/* An entry that stays mapped as long as the model lives; or NULL, with errno set. */
const struct CacheEntry *store_map_entry(Store *store, const struct CacheKey *key, uint64_t part);

/* A store for another thread, which only allocates. Joining makes all that it holds the parent's.
 */
Store store_branch(const Store *parent, Error *error);
void store_join(Store *parent, Store *branch);

/* Zeroed memory that lives as long as the model, or NULL with the error set. */
void *store_allocate(Store *store, size_t count, size_t item_size);

/* A constant with a copy of `data`, or uninitialised if that is NULL. */
Status constant_create(Store *store, DataType type, int rank, const int64_t *shape,
                       const void *data, Constant **constant);

/* A constant with the type and shape of `like`, whose data lies in `source`. */
Status constant_create_unread(Store *store, const Tensor *like, struct Source *source,
                              int64_t offset, Constant **constant);

/* Reads an unread constant into memory of its own. Does nothing to any other. */
Status constant_own(Store *store, Constant *constant);

/* Names are not copied by any of these: they must live as long as the store. */
Status graph_create(Store *store, Graph **graph);
Status graph_add_value(Graph *graph, const char *name, Value **value);
Status graph_add_input(Graph *graph, Value *value);
Status graph_add_output(Graph *graph, Value *value);

/* Appends a node without inputs, outputs or attributes. Its origin is itself. */
Status graph_add_node(Graph *graph, const char *name, const char *domain, const char *type,
                      Node **node);

/* Appends a node that exists already. */
Status graph_append_node(Graph *graph, Node *node);

/* `value` may be NULL, for an absent one. */
Status node_add_input(Store *store, Node *node, Value *value);
Status node_add_output(Store *store, Node *node, Value *value);

/* Adds the attribute, or replaces the one of that name. What it points to is not copied. */
Status node_set_attribute(Store *store, Node *node, Attribute attribute);
void node_remove_attribute(Node *node, const char *name);

/* Puts producers before consumers, and otherwise keeps the order. Refuses a cycle, and a value that
 * is read but never defined, by name. Subgraphs are not visited. */
Status graph_sort(Graph *graph);

/* Numbers the nodes, closing the gaps left by entries set to NULL, and counts the values' uses. */
void graph_count_uses(Graph *graph);

/* Reading attributes. An operator's record has vouched for their kinds; one of another kind reads
 * as absent. */
const Attribute *attribute_find(const Node *node, const char *name);
int64_t attribute_int(const Node *node, const char *name, int64_t fallback);
float attribute_float(const Node *node, const char *name, float fallback);
const char *attribute_text(const Node *node, const char *name, const char *fallback);

/* The attribute, or one whose count is 0 and whose pointer is NULL. */
Attribute attribute_get(const Node *node, const char *name, AttributeKind kind);

/* An int attribute that names an element type. A number that is none gives ONNXRUN_UNDEFINED. */
DataType attribute_type(const Node *node, const char *name, DataType fallback);

/* NULL, or ONNXRUN_UNDEFINED, for an absent input. */
static inline Value *node_input(const Node *node, int index) {
    return index < node->input_count ? node->inputs[index] : NULL;
}

static inline DataType node_input_type(const Node *node, int index) {
    return node_input(node, index) ? node->inputs[index]->type : ONNXRUN_UNDEFINED;
}

/* Whether the node, which may be NULL, is of that type in ONNX's own domain. */
bool node_is(const Node *node, const char *type);

/* Names the node, as users know it, before the message of a failure. */
Status node_blame(const Node *node, Status status, Error *error);
