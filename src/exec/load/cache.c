/* Keeps a model in a cache folder as it is after optimising and packing, and gets it back.
 *
 * Its entry is named after where the model is and how it is loaded. So a model that has changed
 * finds the old entry, sees that the state of its files differs, and replaces it. */
#include <errno.h>

#include "base/hash.h"
#include "base/machine.h"
#include "base/os/file.h"
#include "exec/load/image.h"

enum { MODEL_PART = 0 };

_Static_assert(sizeof(onnxrun_model_options) == 144,
               "if a new option can change a loaded model, hash_options must know of it");

static uint64_t hash_options(uint64_t digest, const onnxrun_model_options *options) {
    const uint64_t numbers[] = {
        options->no_optimize,        options->cann_strict,    options->precision,
        options->memory_limit,       options->device,         options->try_newer_opset,
        options->extra_output_count, options->dimension_count};
    digest = hash_text(hash_bytes(digest, numbers, sizeof numbers), options->external_data_folder);
    for (size_t index = 0; index < options->extra_output_count; index++) {
        digest = hash_text(digest, options->extra_outputs[index]);
    }
    for (size_t index = 0; index < options->dimension_count; index++) {
        const onnxrun_dimension *given = &options->dimensions[index];
        digest = hash_number(hash_text(digest, given->name), given->size);
        digest = hash_number(digest, given->by_denotation);
    }
    return digest;
}

static uint64_t hash_surroundings(const Model *model) {
    const Machine *host = machine();
    const int64_t numbers[] = {host->features, host->l1_bytes, host->l2_bytes,
                               host->last_level_bytes};
    uint64_t digest = hash_bytes(os_user_and_build(), numbers, sizeof numbers);
    return hash_text(hash_text(digest, host->family->name), model->kernels->name);
}

static uint64_t hash_custom_operators(uint64_t digest, const onnxrun_model_options *options) {
    for (size_t index = 0; options->custom_operators && index < options->custom_operator_count;
         index++) {
        const onnxrun_custom_operator *custom = &options->custom_operators[index];
        digest = hash_text(hash_text(digest, custom->domain), custom->name);
    }
    return digest;
}

bool cache_find_key(const Model *model, ModelInput input, const onnxrun_model_options *options,
                    char *folder, CacheKey *key) {
    uint64_t name = hash_options(hash_custom_operators(hash_surroundings(model), options), options);
    char path[OS_PATH_BYTES];
    if (input.path && !(os_is_regular_file(input.path) && os_resolve_path(input.path, path))) {
        errno = ESPIPE;
        return false;
    }
    *key = (CacheKey){
        folder,
        options->cache_limit ? (int64_t)(options->cache_limit & INT64_MAX) : DEFAULT_CACHE_BYTES,
        input.path ? hash_text(name, path) : hash_bytes(~name, input.bytes, input.size)};
    return os_cache_make_folder(options->cache_folder, folder);
}

bool cache_write_model(const Model *model, CacheKey key) {
    Allocator allocator;
    allocator_initialize(&allocator, &model->store.region.allocator->hooks, 0);
    Region scratch = {.allocator = &allocator};
    Image image;
    key.contents = model->parsed.contents;
    const bool is_made = image_make(model, &scratch, &image);
    const bool is_written =
        is_made && os_cache_write(&key, MODEL_PART, image.pieces, image.piece_count,
                                  image.sparse_bytes, &allocator);
    const int cause = is_made ? errno : ENOMEM;
    region_release(&scratch);
    errno = cause;
    return is_written;
}

/* An image holds no addresses of code, and none of the structs that operators keep. */
static Status revive_node(Model *model, Node *node) {
    const Operator *custom = model_find_custom_operator(model, node);
    node->op = custom ? custom : operator_find(node->domain, node->type);
    if (!node->op || !model_packs(model, node)) {
        return node->op ? ONNXRUN_OK : ONNXRUN_INVALID_MODEL;
    }
    Packing packing = model_begin_packing(model, &model->store, node);
    packing.is_replay = true;
    return packing_run(&packing);
}

static Status revive_nodes(Model *model) {
    for (int number = 0, serial = MODEL_PART; number < model->store.graph_count; number++) {
        Graph *graph = model->graphs[number];
        for (int index = 0; graph && index < graph->node_count; index++) {
            graph->nodes[index]->serial = ++serial;
            TRY(revive_node(model, graph->nodes[index]));
        }
        if (graph) {
            graph->store = &model->store;
        }
    }
    return ONNXRUN_OK;
}

bool cache_read_model(Model *model, ModelInput input, const onnxrun_model_options *options,
                      CacheKey key) {
    Store *store = &model->store;
    const CacheEntry *entry = store_map_entry(store, &key, MODEL_PART);
    if (!entry) {
        return false;
    }
    Status status = image_load(model, entry);
    if (status == ONNXRUN_OK) {
        status = parsed_model_examine(store, input.path, options, &model->parsed);
    }
    const bool is_stale = status == ONNXRUN_OK ? model->parsed.contents != entry->contents
                                               : status != ONNXRUN_OUT_OF_MEMORY;
    if (is_stale) {
        os_cache_remove(&key, MODEL_PART);
    }
    key.contents = entry->contents;
    key.folder = region_text(&store->region, key.folder);
    store->cache = region_copy(&store->region, &key, 1, sizeof key);
    const bool is_read = status == ONNXRUN_OK && !is_stale && key.folder && store->cache &&
                         revive_nodes(model) == ONNXRUN_OK;
    errno = is_stale ? ESTALE : ENOMEM;
    return is_read;
}
