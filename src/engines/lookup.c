/* Open addressing at a load of at most a half. */
#include "engines/lookup.h"

#include <math.h>
#include <string.h>

#include "engines/attribute_lists.h"
#include "engines/copy/copy.h"

/* Up to this size a table is kept emptier, since each collision is a mispredicted branch. */
enum { SPARSE_SLOTS = 2048 };

typedef struct LookupSlot {
    Key key;
    int64_t successor; /* the position plus one, so that zeroed slots are empty */
} LookupSlot;

/* The high bits of a product with this spread consecutive numbers evenly. */
static const uint64_t golden_ratio = 0x9E3779B97F4A7C15;

static uint64_t mix(uint64_t bits) { return (bits ^ bits >> 32) * golden_ratio; }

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

__attribute__((always_inline)) static inline LookupSlot *find_slot(const Lookup *lookup, Key key) {
    bool has_text = key.bytes && key.number;
    uint64_t hash = (lookup->seed ^ key.number) * golden_ratio;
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

Status lookup_create(const Store *store, Region *region, DataType type, int64_t capacity,
                     Lookup *lookup) {
    DataType number_type = type_in(type, TYPES_FLOAT) ? ONNXRUN_FLOAT64 : ONNXRUN_INT64;
    lookup->type = type == ONNXRUN_STRING ? type : number_type;
    lookup->shift =
        __builtin_clzll(maximum(clamp(8 * capacity, 64, SPARSE_SLOTS), 2 * capacity) - 1);
    lookup->slots = region_allocate(region, (UINT64_MAX >> lookup->shift) + 1, sizeof(LookupSlot));
    /* A model cannot know this address, and so cannot choose keys that collide. */
    lookup->seed = mix((uintptr_t)lookup->slots);
    return lookup->slots ? ONNXRUN_OK : error_out_of_memory(store->error);
}

void lookup_set(Lookup *lookup, Key key, int64_t position) {
    *find_slot(lookup, key) = (LookupSlot){key, position + 1};
}

int64_t lookup_find(const Lookup *lookup, Key key) { return find_slot(lookup, key)->successor - 1; }

/* The bits that stand for each number. Among floats there is one NaN, and one zero. */
static void load_numbers(const Kernels *kernels, DataType type, const Tensor *tensor, int64_t first,
                         int64_t count, int64_t *bits) {
    convert_elements(kernels, bits, type, tensor_at(tensor, first), tensor->type, count);
    for (int64_t index = 0; type == ONNXRUN_FLOAT64 && index < count; index++) {
        double real = 0;
        memcpy(&real, &bits[index], sizeof real);
        real = isnan(real) ? NAN : real + 0.0;
        memcpy(&bits[index], &real, sizeof real);
    }
}

Status lookup_of_elements(const Packing *packing, const Tensor *keys, Lookup *lookup) {
    int64_t count = tensor_count(keys);
    TRY(lookup_create(packing->store, &packing->store->region, keys->type, count, lookup));
    for (int64_t index = 0; index < count; index++) {
        if (keys->type == ONNXRUN_STRING) {
            lookup_set(lookup, key_of_string(((const String *)keys->data)[index]), index);
        } else {
            int64_t bits = 0;
            load_numbers(packing->kernels, lookup->type, keys, index, 1, &bits);
            lookup_set(lookup, (Key){bits}, index);
        }
    }
    return ONNXRUN_OK;
}

Status lookup_pack_attribute(const Packing *packing, const char *names) {
    Tensor keys = attribute_list(packing->node, names);
    Status status = keys.data ? ONNXRUN_OK : packing_fail(packing, "it needs one of: %s", names);
    Lookup *lookup = packing_zeros(packing, 1, sizeof *lookup, &status);
    TRY(status);
    packing->node->packed = lookup;
    return lookup_of_elements(packing, &keys, lookup);
}

void lookup_elements(const Kernels *kernels, const Lookup *lookup, const Tensor *tensor,
                     int64_t first, int64_t count, int64_t *restrict positions) {
    if (lookup->type == ONNXRUN_STRING) {
        const String *strings = tensor_at(tensor, first);
        for (int64_t index = 0; index < count; index++) {
            positions[index] = lookup_find(lookup, key_of_string(strings[index]));
        }
    } else if (count > 0) {
        load_numbers(kernels, lookup->type, tensor, first, count, positions);
        for (int64_t index = 0; index < count; index++) {
            positions[index] = find_slot(lookup, (Key){positions[index]})->successor - 1;
        }
    }
}

Status lookup_check_keys(const Call *call, const Lookup *lookup, const Tensor *keys) {
    bool has_strings = lookup->type == ONNXRUN_STRING;
    if ((keys->type == ONNXRUN_STRING) != has_strings) {
        return call_fail(call, "the input is %s, but the attributes list %s", type_name(keys->type),
                         has_strings ? "strings" : "numbers");
    }
    return ONNXRUN_OK;
}
