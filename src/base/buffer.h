/* Reference-counted memory for tensors that live outside the arena, and the pool that recycles it.
 */
#pragma once

#include "base/allocator.h"

typedef struct BufferPool BufferPool;

typedef struct Buffer {
    BufferPool *pool;
    atomic_size_t references;
    size_t capacity;
    /* For a buffer that holds other tensors: how many, and what releases them when it ends. */
    int64_t item_count;
    void (*finish)(struct Buffer *buffer);
    struct Buffer *next; /* in the pool's free list, or in a list of the sole owner's */
    uint64_t last_round;
    _Alignas(MEMORY_ALIGNMENT) char bytes[];
} Buffer;

/* A pool owns its allocator, and lives until it is closed and its last buffer is released. Without
 * `recycle`, released buffers go straight back to the allocator. */
BufferPool *buffer_pool_create(const onnxrun_allocator *hooks, size_t limit, bool recycle);
void buffer_pool_close(BufferPool *pool);
Allocator *buffer_pool_allocator(BufferPool *pool);

/* Called after each run. If it needed new buffers, those that recent runs left unused are freed, so
 * that memory stays flat while shapes change. */
void buffer_pool_end_round(BufferPool *pool);

/* Called after each run, with what the owner holds besides buffers and how much of that the run
 * needed. True if several runs in a row have needed far less than is held, so it is time to trim.
 */
bool buffer_pool_is_oversized(BufferPool *pool, size_t held_bytes, size_t needed_bytes);

/* Frees all buffers that are not in use. */
void buffer_pool_trim(BufferPool *pool);

/* allocator_allocate, but the pool gives up its unused buffers before it fails. */
void *buffer_pool_allocate(BufferPool *pool, size_t size);

/* At least `size` uninitialised bytes with one reference, or NULL. Thread-safe, as are the rest. */
Buffer *buffer_acquire(BufferPool *pool, size_t size);

/* Both accept NULL. */
Buffer *buffer_retain(Buffer *buffer);
void buffer_release(Buffer *buffer);
