/* Entries in a cache folder: files that processes share by mapping them.
 *
 * An entry appears whole, by rename, and is never changed afterwards, only removed. That makes it
 * safe to map, unlike a model's own file. Only entries that this user has written are used.
 *
 * A function that fails leaves the cause in errno. */
#pragma once

#include "base/allocator.h"

/* Which model the entries are for. */
typedef struct CacheKey {
    const char *folder; /* absolute */
    int64_t limit;      /* on the bytes of all of this user's entries */
    uint64_t name; /* a digest of where the model is, and of all that decides how it is prepared */
    uint64_t contents; /* a digest of the state of its files */
} CacheKey;

/* A model has several entries, told apart by a number: its `part`. */
typedef struct CacheEntry {
    const char *bytes; /* read-only, and aligned to MEMORY_ALIGNMENT */
    int64_t size;
    uint64_t contents;       /* of the key that it was written with */
    struct CacheEntry *next; /* for its owner's list */
} CacheEntry;

typedef struct CachePiece {
    const void *bytes;
    int64_t size;
} CachePiece;

/* Makes the folder and its parents, if need be. `resolved` has OS_PATH_BYTES. */
bool os_cache_make_folder(const char *folder, char *resolved);

/* Removes, and fails for, a file of that name that is not whole, or not this user's own entry.
 * Whether it is stale is for the caller to say. */
bool os_cache_map(const CacheKey *key, uint64_t part, CacheEntry *entry);
void os_cache_unmap(const CacheEntry *entry);
void os_cache_remove(const CacheKey *key, uint64_t part);

/* Makes an entry of the pieces, unless another writer is quicker: then all map that one. It first
 * removes other models' entries that were used least recently, as far as the limit requires. The
 * last `sparse_bytes` are for tables of which runs read a few rows: they come into memory only page
 * by page. */
bool os_cache_write(const CacheKey *key, uint64_t part, const CachePiece *pieces, int64_t count,
                    int64_t sparse_bytes, Allocator *allocator);

/* For os_cache_write, in cache_room.c. Fails with EDQUOT if `size` more bytes cannot be fitted. */
bool os_cache_make_room(const CacheKey *key, int64_t size, Allocator *allocator);

/* Entries are called NAME-PART.onnxrun, with 16 hexadecimal digits for each. While they are
 * written, a dot and six characters follow. */
#define CACHE_SUFFIX ".onnxrun"
enum { CACHE_DIGITS = 16 };

/* A digest of this user and of this code, which changes with each build that differs. */
uint64_t os_user_and_build(void);
