/* The lookup engine: hash tables from numbers or strings to positions, made once per model. */
#pragma once

#include "runtime/call.h"

/* A number, or the length and bytes of a string. */
typedef struct Key {
    uint64_t number;
    const char *bytes;
} Key;

static inline Key key_of_string(String text) { return (Key){text.length, text.bytes}; }

/* For two numbers below 2^32. */
static inline Key key_of_pair(uint64_t a, uint64_t b) { return (Key){a << 32 | b}; }

typedef struct Lookup {
    DataType type; /* what elements are compared as: string, int64 or float64 */
    uint64_t seed;
    int shift;
    struct LookupSlot *slots;
} Lookup;

/* An empty table, in `region`, for up to `capacity` keys that are elements of `type`. */
Status lookup_create(const Store *store, Region *region, DataType type, int64_t capacity,
                     Lookup *lookup);

/* The key's bytes must live as long as the model. The position is not negative. */
void lookup_set(Lookup *lookup, Key key, int64_t position);

/* The key's position, or -1. */
int64_t lookup_find(const Lookup *lookup, Key key);

/* A table from each element of a dense tensor to its last position there. NaN is a key too. */
Status lookup_of_elements(const Packing *packing, const Tensor *keys, Lookup *lookup);

/* For `pack`: such a table of the attribute_list with those names becomes node->packed. */
Status lookup_pack_attribute(const Packing *packing, const char *names);

/* Looks up `count` elements of a dense tensor, from `first` on, converting numbers as Cast does.
 * Either both the tensor and the table hold strings, or neither does. */
void lookup_elements(const Kernels *kernels, const Lookup *lookup, const Tensor *tensor,
                     int64_t first, int64_t count, int64_t *positions);

/* Fails unless `keys` meet that condition. */
Status lookup_check_keys(const Call *call, const Lookup *lookup, const Tensor *keys);

/* What looking up an element costs, for parallel_grain. */
enum { LOOKUP_COST = 16 };
