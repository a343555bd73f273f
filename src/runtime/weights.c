/* Weights in the form that operators want them. They belong to the model, so sessions share them.
 */
#include "runtime/weights.h"

#include "base/float_mode.h"
#include "base/hash.h"
#include "base/os/cache.h"
#include "base/os/memory.h"

/* Smaller derived weights are quicker to make than to map. */
enum { LEAST_CACHED_BYTES = 64 << 10 };

bool call_input_is_constant(const Call *call, int index) {
    return call->inputs[index] && call->inputs[index]->constant;
}

const Tensor *packing_constant(const Packing *packing, int index) {
    const Node *node = packing->node;
    const Value *input = index < node->input_count ? node->inputs[index] : NULL;
    return input && input->constant ? &input->constant->tensor : NULL;
}

static Tensor *allocate_tensor(Store *store, int64_t size) {
    Constant *constant = NULL;
    Status status = constant_create(store, ONNXRUN_UINT8, 1, &size, NULL, &constant);
    return status == ONNXRUN_OK ? &constant->tensor : NULL;
}

static void *allocate_weights(Store *store, int64_t size) {
    const Tensor *tensor = allocate_tensor(store, size);
    return tensor ? tensor->data : NULL;
}

/* ---- Packed while loading -------------------------------------------------------------------- */

void weight_slab_open(Slab *slab, Store *store, int64_t size) {
#ifdef ONNXRUN_SANITIZE
    size = 0; /* sanitizers would see no overruns */
#endif
    Error *error = store->error;
    store->error = NULL;
    /* Whole huge pages, with the buffer's header. */
    size =
        size < HUGE_PAGE_BYTES / 2 ? 0 : round_up(size, HUGE_PAGE_BYTES) - (int64_t)sizeof(Buffer);
    *slab = (Slab){.bytes = size ? allocate_weights(store, size) : NULL};
    slab->size = slab->bytes ? size : 0;
    store->error = error;
}

static void *weight_slab_take(Slab *slab, int64_t size) {
    for (int64_t used = slab->used; size > 0 && size <= slab->size - used;) {
        if (atomic_compare_exchange_weak(&slab->used, &used,
                                         used + round_up(size, MEMORY_ALIGNMENT))) {
            return slab->bytes + used;
        }
    }
    return NULL;
}

/* A new record, or in a replay the next one. */
static KeptWeights *next_record(Packing *packing) {
    if (!packing->is_replay) {
        *packing->log = store_allocate(packing->store, 1, sizeof(KeptWeights));
    }
    KeptWeights *record = *packing->log;
    packing->log = record ? &record->next : packing->log;
    packing->lacks_memory |= !record;
    return record;
}

void *packing_allocate(Packing *packing, int64_t count, size_t item_size) {
    const int64_t size = saturating_multiply(count, (int64_t)item_size);
    KeptWeights *record = next_record(packing);
    if (record && !packing->is_replay) {
        record->size = size;
        record->data = weight_slab_take(packing->slab, size);
        record->data = record->data ? record->data : allocate_weights(packing->store, size);
    }
    return record && record->size == size ? record->data : NULL;
}

int packing_remember(Packing *packing, int finding) {
    KeptWeights *record = next_record(packing);
    if (record && !packing->is_replay) {
        record->key = finding;
    }
    return record ? (int)record->key : finding;
}

/* ---- Derived while planning ------------------------------------------------------------------ */

static KeptWeights *find_derived(const Node *node, uint64_t key) {
    KeptWeights *kept = node->derived;
    while (kept && kept->key != key) {
        kept = kept->next;
    }
    return kept;
}

bool call_can_derive(const Call *call, uint64_t key, size_t size, size_t budget) {
    Store *store = call->runtime->store;
    lock_acquire(&store->lock);
    const bool possible = (!call->runtime->runs_once && store->derived_bytes + size <= budget) ||
                          find_derived(call->node, key);
    lock_release(&store->lock);
    return possible;
}

/* The weights must not depend on which session came first. The host's poll must not run either,
 * since it could start another session on this model, whose lock is held. */
static Status fill_weights(Call *call, void (*fill)(Call *call, void *weights), void *weights) {
    SavedFloatMode float_mode;
    float_mode_enter(&float_mode, 0);
    call->runtime->poll.is_suspended = true;
    fill(call, weights);
    Status status = call_check_cancelled(call);
    call->runtime->poll.is_suspended = false;
    float_mode_leave(&float_mode);
    return status;
}

static void *map_derived(Store *store, uint64_t part, int64_t size) {
    const CacheEntry *entry = store_map_entry(store, store->cache, part);
    if (entry && (entry->contents != store->cache->contents || entry->size != size)) {
        os_cache_remove(store->cache, part);
        return NULL;
    }
    return entry ? (void *)entry->bytes : NULL;
}

/* In a cache, they are an entry of their own, since the model's is complete before any plan is. */
static Status derive(Call *call, KeptWeights *kept, void (*fill)(Call *call, void *weights)) {
    Store *store = call->runtime->store;
    const bool is_cached = store->cache && kept->size >= LEAST_CACHED_BYTES;
    const uint64_t part = hash_number(call->node->serial, kept->key);
    kept->data = is_cached ? map_derived(store, part, kept->size) : NULL;
    if (kept->data) {
        return ONNXRUN_OK;
    }
    Tensor *tensor = allocate_tensor(store, kept->size);
    TRY(tensor ? ONNXRUN_OK : error_out_of_memory(call->runtime->error));
    const Status status = fill_weights(call, fill, tensor->data);
    if (status == ONNXRUN_OK && is_cached &&
        os_cache_write(store->cache, part, &(CachePiece){tensor->data, kept->size}, 1, 0,
                       store->region.allocator)) {
        kept->data = map_derived(store, part, kept->size);
    }
    if (status != ONNXRUN_OK || kept->data) {
        tensor_release(tensor);
    } else {
        kept->data = tensor->data;
    }
    return status;
}

static Status add_derived(Call *call, KeptWeights wanted, void (*fill)(Call *call, void *weights)) {
    Store *store = call->runtime->store;
    /* This list is the one part of a loaded model that changes. */
    Node *node = (Node *)call->node;
    KeptWeights *kept = region_copy(&store->region, &wanted, 1, sizeof wanted);
    TRY(kept ? derive(call, kept, fill) : error_out_of_memory(call->runtime->error));
    kept->next = node->derived;
    node->derived = kept;
    store->derived_bytes += kept->size;
    return ONNXRUN_OK;
}

Status call_derive_weights(Call *call, uint64_t key, size_t size,
                           void (*fill)(Call *call, void *weights), const void **weights) {
    TRY(runtime_reserve_scratch(call->runtime, call->scratch_size));
    Store *store = call->runtime->store;
    lock_acquire(&store->lock);
    const Status status = find_derived(call->node, key)
                              ? ONNXRUN_OK
                              : add_derived(call, (KeptWeights){key, .size = (int64_t)size}, fill);
    *weights = status == ONNXRUN_OK ? find_derived(call->node, key)->data : NULL;
    lock_release(&store->lock);
    return status;
}
