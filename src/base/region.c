/* A bump allocator over chunks that double in size. */
#include "base/region.h"

#include <stdio.h>
#include <string.h>

#include "base/arithmetic.h"

enum { SCALAR_ALIGNMENT = 16, FIRST_ARRAY_CAPACITY = 4 };

/* A chunk past this size was made for a single allocation. */
enum { LARGE_BYTES = 1 << 20 };
enum { MOST_IDLE_BYTES = 4 << 20 };

#ifdef ONNXRUN_SANITIZE
/* A chunk for each allocation lets sanitizers see overruns. */
enum { FIRST_CHUNK_BYTES = 0, LARGEST_CHUNK_BYTES = 0 };
#else
enum { FIRST_CHUNK_BYTES = 4 << 10, LARGEST_CHUNK_BYTES = LARGE_BYTES };
#endif

typedef struct RegionChunk {
    struct RegionChunk *older;
    size_t size;
    _Alignas(MEMORY_ALIGNMENT) char bytes[];
} RegionChunk;

static bool add_chunk(Region *region, size_t needed) {
    region->chunk_size =
        clamp(2 * (int64_t)region->chunk_size, FIRST_CHUNK_BYTES, LARGEST_CHUNK_BYTES);
    size_t size = needed > region->chunk_size ? needed : region->chunk_size;
    RegionChunk *chunk = allocator_allocate(region->allocator, sizeof *chunk + size);
    if (!chunk) {
        return false;
    }
    chunk->older = region->chunks;
    chunk->size = size;
    region->chunks = chunk;
    region->next = chunk->bytes;
    region->room = size;
    return true;
}

void *region_allocate(Region *region, size_t count, size_t item_size) {
    size_t size = 0;
    if (__builtin_mul_overflow(count, item_size, &size) || size > region->allocator->limit) {
        return NULL;
    }
    size_t alignment = size >= MEMORY_ALIGNMENT ? MEMORY_ALIGNMENT : SCALAR_ALIGNMENT;
    size_t padding = -(uintptr_t)region->next & (alignment - 1);
    if (!region->chunks || padding + size > region->room) {
        if (!add_chunk(region, size)) {
            return NULL;
        }
        padding = 0;
    }
    char *memory = region->next + padding;
    region->next = memory + size;
    region->room -= padding + size;
    return memset(memory, 0, size);
}

void *region_copy(Region *region, const void *items, size_t count, size_t item_size) {
    void *copy = region_allocate(region, count, item_size);
    return copy && count > 0 ? memcpy(copy, items, count * item_size) : copy;
}

char *region_text(Region *region, const char *text) {
    return region_copy(region, text, strlen(text) + 1, 1);
}

char *region_format(Region *region, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : region_allocate(region, (size_t)length + 1, 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

/* The capacity is not stored: it is always the next power of two. */
void *region_grow(Region *region, void *items, size_t count, size_t item_size) {
    bool full = !items || (count >= FIRST_ARRAY_CAPACITY && (count & (count - 1)) == 0);
    if (!full) {
        return items;
    }
    void *larger = region_allocate(region, count ? 2 * count : FIRST_ARRAY_CAPACITY, item_size);
    return larger && items ? memcpy(larger, items, count * item_size) : larger;
}

size_t region_large_bytes(const Region *region) {
    size_t bytes = 0;
    for (const RegionChunk *chunk = region->chunks; chunk; chunk = chunk->older) {
        bytes += chunk->size > LARGE_BYTES ? chunk->size : 0;
    }
    return bytes;
}

void region_adopt(Region *region, Region *other) {
    RegionChunk **oldest = &region->chunks;
    while (*oldest) {
        oldest = &(*oldest)->older;
    }
    *oldest = other->chunks;
    *other = (Region){.allocator = other->allocator};
}

static void release_chunks(Allocator *allocator, RegionChunk *chunk) {
    while (chunk) {
        RegionChunk *older = chunk->older;
        allocator_release(allocator, chunk, sizeof *chunk + chunk->size);
        chunk = older;
    }
}

void region_release(Region *region) {
    release_chunks(region->allocator, region->chunks);
    *region = (Region){.allocator = region->allocator};
}

void region_reset(Region *region) {
    RegionChunk *newest = region->chunks;
    if (newest && newest->size > MOST_IDLE_BYTES &&
        newest->size - region->room < newest->size / 4) {
        region_release(region);
    } else if (newest) {
        release_chunks(region->allocator, newest->older);
        newest->older = NULL;
        region->next = newest->bytes;
        region->room = newest->size;
    }
}
