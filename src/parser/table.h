/* A hash table in a region, which keeps the parser linear in the number of names. */
#pragma once

#include "base/region.h"

/* Start one with `Table table = {.region = region};`. Keys are not copied. */
typedef struct Table {
    Region *region;
    bool by_address; /* keys are addresses rather than the text that they point to */
    size_t count, capacity;
    struct TableEntry *entries;
} Table;

/* Where the key's item is kept, or NULL if there is no such key. The item itself may be NULL. */
void **table_slot(const Table *table, const void *key);

/* The key's item, or NULL. */
void *table_find(const Table *table, const void *key);

/* Adds the key, or replaces its item. */
Status table_put(Table *table, const void *key, void *item, Error *error);
