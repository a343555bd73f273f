/* Open addressing at a load of at most a half. */
#include "ops/engines/lookup.h"

#include <math.h>
#include <string.h>

#include "ops/engines/copy.h"

enum { BLOCK = 256 };

/* Up to this size a table is kept emptier, since each collision is a mispredicted branch. */
enum { SPARSE_SLOTS = 2048 };

typedef struct LookupSlot {
    Key key;
    int64_t successor; /* the position plus one, so that zeroed slots are empty */
} LookupSlot;

static uint64_t mix(uint64_t bits) {
    const uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    bits *= golden_ratio;
    return (bits ^ bits >> 32) * golden_ratio;
}

static uint64_t hash_text(uint64_t hash, const char *bytes, size_t length) {
    uint64_t word = 0;
    for (; length > sizeof word; bytes += sizeof word, length -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = mix(hash ^ word);
    }
    for (size_t index = 0; index < length; index++) {
        word = word << 8 | (uint8_t)bytes[index];
    }
    return mix(hash ^ word);
}

static inline LookupSlot *find_slot(const Lookup *lookup, Key key) {
    bool has_text = key.bytes && key.number;
    uint64_t hash = mix(lookup->seed ^ key.number);
    hash = has_text ? hash_text(hash, key.bytes, key.number) : hash;
    for (uint64_t index = hash >> lookup->shift;;
         index = (index + 1) & UINT64_MAX >> lookup->shift) {
        LookupSlot *slot = &lookup->slots[index];
        if (!slot->successor || (slot->key.number == key.number &&
                                 (!has_text || !memcmp(slot->key.bytes, key.bytes, key.number)))) {
            return slot;
        }
    }
}

Status lookup_create(Store *store, DataType type, int64_t capacity, Lookup *lookup) {
    DataType number_type = type_in(type, TYPES_FLOAT) ? ONNXRUN_FLOAT64 : ONNXRUN_INT64;
    lookup->type = type == ONNXRUN_STRING ? type : number_type;
    lookup->shift =
        __builtin_clzll(maximum(clamp(8 * capacity, 64, SPARSE_SLOTS), 2 * capacity) - 1);
    lookup->slots = store_allocate(store, (UINT64_MAX >> lookup->shift) + 1, sizeof(LookupSlot));
    /* A model cannot know this address, and so cannot choose keys that collide. */
    lookup->seed = mix((uintptr_t)lookup->slots);
    return lookup->slots ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}

void lookup_set(Lookup *lookup, Key key, int64_t position) {
    *find_slot(lookup, key) = (LookupSlot){key, position + 1};
}

int64_t lookup_find(const Lookup *lookup, Key key) { return find_slot(lookup, key)->successor - 1; }

static void load_keys(const Kernels *kernels, DataType type, const Tensor *tensor, int64_t first,
                      int64_t count, Key *keys) {
    if (type == ONNXRUN_STRING) {
        for (int64_t index = 0; index < count; index++) {
            keys[index] = key_of_string(((const String *)tensor->data)[first + index]);
        }
        return;
    }
    union {
        double real;
        uint64_t bits;
    } numbers[BLOCK];
    convert_elements(kernels, numbers, type, tensor_at(tensor, first), tensor->type, count);
    for (int64_t index = 0; index < count; index++) {
        if (type == ONNXRUN_FLOAT64) { /* one NaN, and one zero */
            numbers[index].real = isnan(numbers[index].real) ? NAN : numbers[index].real + 0.0;
        }
        keys[index] = (Key){numbers[index].bits};
    }
}

Status lookup_of_elements(const Packing *packing, const Tensor *keys, Lookup *lookup) {
    int64_t count = tensor_count(keys);
    TRY(lookup_create(packing->store, keys->type, count, lookup));
    for (int64_t index = 0; index < count; index++) {
        Key key;
        load_keys(packing->kernels, lookup->type, keys, index, 1, &key);
        lookup_set(lookup, key, index);
    }
    return ONNXRUN_OK;
}

void lookup_elements(const Kernels *kernels, const Lookup *lookup, const Tensor *tensor,
                     int64_t first, int64_t count, int64_t *positions) {
    for (int64_t done = 0; done < count; done += BLOCK) {
        Key keys[BLOCK];
        int64_t length = minimum(BLOCK, count - done);
        load_keys(kernels, lookup->type, tensor, first + done, length, keys);
        for (int64_t index = 0; index < length; index++) {
            positions[done + index] = find_slot(lookup, keys[index])->successor - 1;
        }
    }
}

Status lookup_check_input(const Call *call, const Lookup *lookup) {
    bool has_strings = lookup->type == ONNXRUN_STRING;
    if ((call->inputs[0]->type == ONNXRUN_STRING) != has_strings) {
        return call_fail(call, "the input is %s, but the attributes list %s",
                         type_name(call->inputs[0]->type), has_strings ? "strings" : "numbers");
    }
    return ONNXRUN_OK;
}
