/* A loaded model, and the stages that follow parsing. */
#pragma once

#include "base/os/cache.h"
#include "parser/parser.h"
#include "runtime/call.h"

struct onnxrun_model {
    Store store; /* the model itself lies in its region */
    atomic_int references;
    ParsedModel parsed;
    /* The main graph and all subgraphs, by their index. Those that lowering dropped are NULL. */
    Graph **graphs;
    const Kernels *kernels;
    onnxrun_precision precision;
    const struct Backend *backend; /* NULL on the CPU */
    struct DeviceModel *device_model;
    bool optimize;
    int64_t weight_count; /* the elements of all its constants, before packing */
    struct CustomOperator *custom_operators;
    size_t custom_operator_count;
    const onnxrun_graph *description; /* only for a model that cannot run */
    const char *cache_problem;
};

typedef onnxrun_model Model;

/* A file's path, or else bytes in memory. */
typedef struct ModelInput {
    const char *path;
    const void *bytes;
    size_t size;
} ModelInput;

/* Copies the host's operators into the model. */
Status model_adopt_custom_operators(Model *model, const onnxrun_model_options *options);

/* The host's operator for this node, or NULL. It takes any attributes but graphs. */
const struct Operator *model_find_custom_operator(const Model *model, const Node *node);

/* The store's `bind`. */
void model_bind_node(Node *node);

/* Gives each node its operator, or refuses the model with a list of all that are missing. */
Status model_bind_operators(Model *model);

/* Packs or copies each weight, after which the model needs its file no more. */
Status model_settle_weights(Model *model, const onnxrun_model_options *options);

/* The steps of packing one node, which a model from the cache takes too. */
bool model_packs(const Model *model, const Node *node);
Packing model_begin_packing(Model *model, Store *store, Node *node);
Status packing_run(Packing *packing);

/* The number of threads that an option asks for, where 0 is the default. */
Status count_threads(int asked, int *count, Error *error);

Status model_describe(Model *model);

/* cache.c. Each leaves the cause of a failure in errno. The first needs a model that has only its
 * kernels and custom operators, and the last fills such a model. `folder` has OS_PATH_BYTES. */
bool cache_find_key(const Model *model, ModelInput input, const onnxrun_model_options *options,
                    char *folder, CacheKey *key);
bool cache_write_model(const Model *model, CacheKey key);
bool cache_read_model(Model *model, ModelInput input, const onnxrun_model_options *options,
                      CacheKey key);

/* Copies as much of a caller's option struct as both sides know; the rest is zero. */
Status options_copy(void *to, size_t size, const void *given, Error *error);

/* NULL if there is none, or if the file names one that only the parser may make. */
const struct Operator *model_find_built_in_operator(const Node *node);
