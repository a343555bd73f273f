/* The public functions of a model. Loading is: parse, bind, optimise, settle the weights. Or it
 * is mapping what an earlier load has left in a cache. */
#include <errno.h>
#include <string.h>

#include "base/float_mode.h"
#include "base/os/file.h"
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

/* A model with all that does not come from its file. It needs releasing even after a failure. */
static Status open_model(const onnxrun_model_options *options, Model **result, Error *error) {
    Store store;
    TRY(store_open(&store, &options->allocator, options->memory_limit, error));
    Model *model = *result = store_allocate(&store, 1, sizeof *model);
    if (!model) {
        store_close(&store);
        return ONNXRUN_OUT_OF_MEMORY;
    }
    model->store = store;
    atomic_init(&model->references, 1);
    model->store.bind = model_bind_node;
    model->optimize = !options->no_optimize;
    model->precision = options->precision;
    TRY(kernels_select(options->instruction_set, &model->kernels, error));
    return model_adopt_custom_operators(model, options);
}

static Status build_model(Model *model, ModelInput input, const onnxrun_model_options *options) {
    Store *store = &model->store;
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

static Status read_model(Model *model, ModelInput input, const onnxrun_model_options *options) {
    return parsed_model_close(&model->parsed, build_model(model, input, options),
                              model->store.error);
}

/* Puts the cache's model in the place of `*model`, or gives an errno value. */
static int take_from_cache(Model **model, ModelInput input, const onnxrun_model_options *options,
                           CacheKey key) {
    Model *cached = NULL;
    int cause = ENOMEM;
    if (open_model(options, &cached, NULL) == ONNXRUN_OK &&
        (!options->device || model_open_device(cached, options) == ONNXRUN_OK)) {
        cause = cache_read_model(cached, input, options, key) ? 0 : errno;
        cause = parsed_model_close(&cached->parsed, ONNXRUN_OK, NULL) ? ESTALE : cause;
    }
    onnxrun_model_release(cause ? cached : *model);
    *model = cause ? *model : cached;
    return cause;
}

static const char *explain_cache_problem(Model *model, int cause) {
    errno = cause;
    const char *text = cause == ESPIPE   ? "the model is not a regular file"
                       : cause == ESTALE ? "the model has changed meanwhile"
                       : cause == EDQUOT ? "the model does not fit within the limit"
                                         : region_format(&model->store.region, "%m");
    return text ? text : "out of memory";
}

/* The process that writes an entry goes on to map it, so that it shares the weights too. */
static Status load_with_cache(Model **model, ModelInput input,
                              const onnxrun_model_options *options) {
    char folder[OS_PATH_BYTES];
    CacheKey key;
    const bool has_key = cache_find_key(*model, input, options, folder, &key);
    int cause = errno;
    if (has_key && take_from_cache(model, input, options, key) == 0) {
        return ONNXRUN_OK;
    }
    TRY(read_model(*model, input, options));
    if (has_key) {
        cause =
            cache_write_model(*model, key) ? take_from_cache(model, input, options, key) : errno;
    }
    (*model)->cache_problem = cause ? explain_cache_problem(*model, cause) : NULL;
    return ONNXRUN_OK;
}

static Status load(ModelInput input, const onnxrun_model_options *given, Model **result,
                   Error *error) {
    if (!result || (!input.path && !input.bytes)) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT, "a required argument is NULL");
    }
    *result = NULL;
    onnxrun_model_options options;
    TRY(options_copy(&options, sizeof options, given, error));
    options.cache_folder = options.describe_only ? NULL : options.cache_folder;
    /* Sessions on any thread will share the weights, so this thread's mode must leave no mark. */
    SavedFloatMode float_mode;
    float_mode_enter(&float_mode, 0);
    Model *model = NULL;
    Status status = open_model(&options, &model, error);
    if (status == ONNXRUN_OK) {
        status = options.cache_folder ? load_with_cache(&model, input, &options)
                                      : read_model(model, input, &options);
    }
    float_mode_leave(&float_mode);
    if (status != ONNXRUN_OK) {
        onnxrun_model_release(model);
        return status;
    }
    model->store.error = NULL;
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

const char *onnxrun_model_cache_problem(const Model *model) { return model->cache_problem; }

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
