/* Many small allocations that end together, so that no error path has anything to free. */
#pragma once

#include "base/allocator.h"
#include "base/status.h"

/* Start one with `Region region = {.allocator = allocator};`. It serves one thread at a time. */
typedef struct Region {
    Allocator *allocator;
    struct RegionChunk *chunks;
    char *next;
    size_t room;
    size_t chunk_size;
} Region;

/* Zeroed memory for `count` items, or NULL. A block of MEMORY_ALIGNMENT bytes or more is aligned to
 * that; a smaller one, for any scalar. */
void *region_allocate(Region *region, size_t count, size_t item_size);

void *region_copy(Region *region, const void *items, size_t count, size_t item_size);
char *region_text(Region *region, const char *text);
char *region_format(Region *region, const char *format, ...) PRINTF_LIKE(2);

/* For an array that starts as NULL and grows only through this function: returns it, perhaps moved,
 * with room for one more item after the first `count`. NULL leaves the old array as it was. */
void *region_grow(Region *region, void *items, size_t count, size_t item_size);

/* The sum of its allocations of over a megabyte. */
size_t region_large_bytes(const Region *region);

/* Makes the allocations of `other`, which has the same allocator, last as long as this region's. */
void region_adopt(Region *region, Region *other);

/* Ends all allocations. The region can be used again. */
void region_release(Region *region);

/* The same, but keeps the newest chunk, so that a repeated job settles on allocating nothing;
 * unless that is a large one which has gone mostly unused. */
void region_reset(Region *region);
