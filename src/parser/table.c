/* Open addressing with linear probes, at most half full. */
#include "parser/table.h"

#include <string.h>

enum { FIRST_CAPACITY = 8 };

typedef struct TableEntry {
    const void *key;
    void *item;
    uint64_t hash;
} TableEntry;

static uint64_t mix(uint64_t state, uint64_t word) {
    __uint128_t product = (__uint128_t)(state ^ word) * 0x9E3779B97F4A7C15U;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* The seed is an address, which differs between processes: a file cannot hold names that are known
 * to collide. Nothing iterates over a table, so results do not depend on it. */
static uint64_t hash_key(const Table *table, const void *key) {
    uint64_t state = mix(0, (uintptr_t)table->region);
    if (table->by_address) {
        return mix(mix(state, (uintptr_t)key), 0);
    }
    const char *text = key;
    size_t length = strlen(text);
    for (size_t done = 0; done < length; done += sizeof state) {
        uint64_t word = 0;
        memcpy(&word, text + done, length - done < sizeof word ? length - done : sizeof word);
        state = mix(state, word);
    }
    return mix(state, length);
}

/* The key's entry, or the empty one where it belongs. */
static TableEntry *probe(const Table *table, const void *key, uint64_t hash) {
    for (size_t position = hash;; position++) {
        TableEntry *entry = &table->entries[position & (table->capacity - 1)];
        if (!entry->key || entry->key == key ||
            (!table->by_address && entry->hash == hash && strcmp(entry->key, key) == 0)) {
            return entry;
        }
    }
}

void **table_slot(const Table *table, const void *key) {
    TableEntry *entry = table->count ? probe(table, key, hash_key(table, key)) : NULL;
    return entry && entry->key ? &entry->item : NULL;
}

void *table_find(const Table *table, const void *key) {
    void **slot = table_slot(table, key);
    return slot ? *slot : NULL;
}

static Status grow(Table *table, Error *error) {
    Table larger = *table;
    larger.capacity = table->capacity ? 2 * table->capacity : FIRST_CAPACITY;
    larger.entries = region_allocate(table->region, larger.capacity, sizeof(TableEntry));
    if (!larger.entries) {
        return error_out_of_memory(error);
    }
    for (size_t index = 0; index < table->capacity; index++) {
        const TableEntry *entry = &table->entries[index];
        if (entry->key) {
            *probe(&larger, entry->key, entry->hash) = *entry;
        }
    }
    *table = larger;
    return ONNXRUN_OK;
}

Status table_put(Table *table, const void *key, void *item, Error *error) {
    if (2 * table->count >= table->capacity) {
        TRY(grow(table, error));
    }
    uint64_t hash = hash_key(table, key);
    TableEntry *entry = probe(table, key, hash);
    table->count += !entry->key;
    *entry = (TableEntry){key, item, hash};
    return ONNXRUN_OK;
}
