/* The public functions of a model. Loading is: parse, bind, optimise, settle the weights. */
#include <string.h>

#include "base/float_mode.h"
#include "exec/device/device.h"
#include "optimize/optimize.h"

const char *onnxrun_version(void) { return ONNXRUN_VERSION; }

Status options_copy(void *to, size_t size, const void *given, Error *error) {
    memset(to, 0, size);
    if (!given) {
        return ONNXRUN_OK;
    }
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT, "set options.size to sizeof(options)");
    }
    memcpy(to, given, given_size < size ? given_size : size);
    return ONNXRUN_OK;
}

static void collect_graphs(Model *model, Graph *graph) {
    model->graphs[graph->index] = graph;
    for (int position = 0; position < graph->node_count; position++) {
        const Node *node = graph->nodes[position];
        for (int index = 0; index < node->attribute_count; index++) {
            if (node->attributes[index].kind == ATTRIBUTE_GRAPH) {
                collect_graphs(model, node->attributes[index].graph);
            }
        }
    }
}

/* A file's path, or else bytes in memory. */
typedef struct ModelInput {
    const char *path;
    const void *bytes;
    size_t size;
} ModelInput;

static Status build_model(Model *model, ModelInput input, const onnxrun_model_options *options) {
    Store *store = &model->store;
    store->bind = model_bind_node;
    model->optimize = !options->no_optimize;
    model->precision = options->precision;
    TRY(kernels_select(options->instruction_set, &model->kernels, store->error));
    TRY(model_adopt_custom_operators(model, options));
    TRY(input.path ? parse_model_file(store, input.path, options, &model->parsed)
                   : parse_model_bytes(store, input.bytes, input.size, options, &model->parsed));
    if (options->describe_only) {
        return model_describe(model);
    }
    TRY(options->device ? model_open_device(model, options) : ONNXRUN_OK);
    model->graphs = store_allocate(store, store->graph_count, sizeof *model->graphs);
    if (!model->graphs) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    collect_graphs(model, model->parsed.graph);
    TRY(model_bind_operators(model));
    TRY(optimize_model((Optimizer){store, model->graphs, model->kernels, model->optimize,
                                   model->backend != NULL}));
    return model_settle_weights(model, options);
}

static Status load(ModelInput input, const onnxrun_model_options *given, Model **result,
                   Error *error) {
    if (!result || (!input.path && !input.bytes)) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT, "a required argument is NULL");
    }
    *result = NULL;
    onnxrun_model_options options;
    TRY(options_copy(&options, sizeof options, given, error));
    Store store;
    TRY(store_open(&store, &options.allocator, options.memory_limit, error));
    Model *model = store_allocate(&store, 1, sizeof *model);
    if (!model) {
        store_close(&store);
        return ONNXRUN_OUT_OF_MEMORY;
    }
    model->store = store;
    atomic_init(&model->references, 1);
    /* Sessions on any thread will share the weights, so this thread's mode must leave no mark. */
    SavedFloatMode float_mode;
    float_mode_enter(&float_mode, 0);
    Status status = build_model(model, input, &options);
    float_mode_leave(&float_mode);
    status = parsed_model_close(&model->parsed, status, error);
    model->store.error = NULL;
    if (status != ONNXRUN_OK) {
        onnxrun_model_release(model);
        return status;
    }
    *result = model;
    return ONNXRUN_OK;
}

Status onnxrun_model_load(const char *path, const onnxrun_model_options *options, Model **model,
                          Error *error) {
    return load((ModelInput){.path = path}, options, model, error);
}

Status onnxrun_model_load_memory(const void *bytes, size_t size,
                                 const onnxrun_model_options *options, Model **model,
                                 Error *error) {
    return load((ModelInput){.bytes = size ? bytes : "", .size = size}, options, model, error);
}

void onnxrun_model_release(Model *model) {
    if (model && atomic_fetch_sub(&model->references, 1) == 1) {
        if (model->backend) {
            model->backend->close_model(model->device_model);
        }
        Store store = model->store;
        store_close(&store);
    }
}

size_t onnxrun_model_input_count(const Model *model) { return model->parsed.graph->input_count; }

size_t onnxrun_model_output_count(const Model *model) { return model->parsed.graph->output_count; }

const onnxrun_port *onnxrun_model_input(const Model *model, size_t index) {
    return index < onnxrun_model_input_count(model) ? &model->parsed.inputs[index] : NULL;
}

const onnxrun_port *onnxrun_model_output(const Model *model, size_t index) {
    return index < onnxrun_model_output_count(model) ? &model->parsed.outputs[index] : NULL;
}

const onnxrun_graph *onnxrun_model_graph(const Model *model) { return model->description; }

const onnxrun_metadata *onnxrun_model_metadata(const Model *model) {
    return &model->parsed.metadata;
}
