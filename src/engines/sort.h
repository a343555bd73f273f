/* The sort engine. Elements of every type become int64 keys, so there is one sort for all. */
#pragma once

#include "runtime/call.h"

typedef struct SortItem {
    int64_t key, index;
} SortItem;

/* Keys that ascend as `count` adjacent elements do, or as they descend. -0 equals 0, and NaN is the
 * largest number. The key of a string holds its first eight bytes. Not for complex types. */
void sort_keys(const Kernels *kernels, int64_t *keys, const void *elements, DataType type,
               int64_t count, bool descending);

/* Orders two items that have the same key: negative, zero or positive, as memcmp does. */
typedef struct TieBreaker {
    int (*compare)(const void *context, int64_t index, int64_t other_index);
    const void *context;
} TieBreaker;

/* A stable sort by key. `spare` has room for as many items, and `ties` may be NULL. */
void sort_items(SortItem *items, SortItem *spare, int64_t count, const TieBreaker *ties);

/* Much quicker than sorting: keeps, in their order, the items with the `wanted` lowest keys and
 * perhaps some more. Returns how many, and sets `highest` to the highest key among them. */
int64_t keep_lowest(SortItem *items, int64_t count, int64_t wanted, int64_t *highest);
