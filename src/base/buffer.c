/* Free lists by size class, so that a repeated run allocates nothing. */
#include "base/buffer.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/os/lock.h"

enum {
    SMALLEST_CLASS_BYTES = 256,
    CLASSES_PER_DOUBLING = 4,
    CLASS_COUNT = 64 * CLASSES_PER_DOUBLING,
    /* A caller that feeds outputs back in alternates between two sets of buffers. */
    ROUNDS_KEPT = 2,
    /* A run is small if what is held exceeds this many times its need by so many bytes. */
    OVERSIZE_FACTOR = 4,
    OVERSIZE_BYTES = 4 << 20,
    /* Small runs before memory is given back. Each time that doubles, up to 3 << 5, so that a host
     * that keeps returning to large inputs does not keep paying for page faults. */
    FIRST_PATIENCE = 3,
    MOST_DOUBLINGS = 5,
};

struct BufferPool {
    Allocator allocator;
    Lock lock;
    size_t users; /* the owner, and each buffer that is in use */
    bool recycle;
    bool missed; /* in this round; only the owner's thread acquires from a recycling pool */
    uint64_t round;
    size_t idle_bytes;     /* in the free lists */
    size_t acquired_bytes; /* since buffer_pool_is_oversized was last asked */
    int small_runs, doublings;
    Buffer *free_lists[CLASS_COUNT];
};

/* Rounds *size up to its class's capacity. */
static int size_class(size_t *size) {
    uint64_t last = (*size < SMALLEST_CLASS_BYTES ? SMALLEST_CLASS_BYTES : *size) - 1;
    int shift = 63 - __builtin_clzll(last) - __builtin_ctz(CLASSES_PER_DOUBLING);
    uint64_t steps = (last >> shift) + 1;
    *size = steps << shift;
    return shift * CLASSES_PER_DOUBLING + (int)steps;
}

static void free_buffer(Buffer *buffer) {
    allocator_release(&buffer->pool->allocator, buffer, sizeof *buffer + buffer->capacity);
}

static void free_unused_before(BufferPool *pool, uint64_t round) {
    lock_acquire(&pool->lock);
    for (int index = 0; index < CLASS_COUNT; index++) {
        for (Buffer **link = &pool->free_lists[index]; *link;) {
            Buffer *buffer = *link;
            if (buffer->last_round < round) {
                *link = buffer->next;
                pool->idle_bytes -= buffer->capacity;
                free_buffer(buffer);
            } else {
                link = &buffer->next;
            }
        }
    }
    lock_release(&pool->lock);
}

/* Entered with the lock held. */
static void unlock_and_leave(BufferPool *pool) {
    bool last = --pool->users == 0;
    lock_release(&pool->lock);
    if (last) {
        lock_destroy(&pool->lock);
        onnxrun_allocator hooks = pool->allocator.hooks;
        hooks.release(hooks.context, pool, sizeof *pool);
    }
}

BufferPool *buffer_pool_create(const onnxrun_allocator *hooks, size_t limit, bool recycle) {
    Allocator allocator;
    allocator_initialize(&allocator, hooks, limit);
    BufferPool *pool = allocator.hooks.allocate(allocator.hooks.context, sizeof *pool);
    if (!pool) {
        return NULL;
    }
    memset(pool, 0, sizeof *pool);
    allocator_initialize(&pool->allocator, &allocator.hooks, allocator.limit);
    lock_initialize(&pool->lock);
    pool->users = 1;
    pool->recycle = recycle;
    pool->round = ROUNDS_KEPT;
    return pool;
}

void buffer_pool_close(BufferPool *pool) {
    lock_acquire(&pool->lock);
    pool->recycle = false;
    lock_release(&pool->lock);
    buffer_pool_trim(pool);
    lock_acquire(&pool->lock);
    unlock_and_leave(pool);
}

Allocator *buffer_pool_allocator(BufferPool *pool) { return &pool->allocator; }

void buffer_pool_end_round(BufferPool *pool) {
    pool->round++;
    if (pool->missed) {
        pool->missed = false;
        free_unused_before(pool, pool->round - ROUNDS_KEPT);
    }
}

bool buffer_pool_is_oversized(BufferPool *pool, size_t held_bytes, size_t needed_bytes) {
    lock_acquire(&pool->lock);
    size_t held = held_bytes + pool->idle_bytes;
    size_t needed = needed_bytes + pool->acquired_bytes;
    pool->acquired_bytes = 0;
    lock_release(&pool->lock);
    bool is_small = held > OVERSIZE_BYTES && (held - OVERSIZE_BYTES) / OVERSIZE_FACTOR > needed;
    pool->small_runs = is_small ? pool->small_runs + 1 : 0;
    if (pool->small_runs < FIRST_PATIENCE << pool->doublings) {
        return false;
    }
    pool->small_runs = 0;
    pool->doublings += pool->doublings < MOST_DOUBLINGS;
    return true;
}

void buffer_pool_trim(BufferPool *pool) { free_unused_before(pool, UINT64_MAX); }

/* Takes a free buffer of up to twice the size, which spares changing shapes most page faults. */
static Buffer *reuse_buffer(BufferPool *pool, size_t *size) {
    Buffer *buffer = NULL;
    lock_acquire(&pool->lock);
    int first = pool->recycle ? size_class(size) : CLASS_COUNT;
    for (int index = first; !buffer && index < minimum(first + CLASSES_PER_DOUBLING, CLASS_COUNT);
         index++) {
        buffer = pool->free_lists[index];
        pool->free_lists[index] = buffer ? buffer->next : NULL;
    }
    pool->users += buffer != NULL;
    pool->idle_bytes -= buffer ? buffer->capacity : 0;
    pool->acquired_bytes += buffer ? buffer->capacity : *size;
    lock_release(&pool->lock);
    return buffer;
}

void *buffer_pool_allocate(BufferPool *pool, size_t size) {
    void *memory = allocator_allocate(&pool->allocator, size);
    size_t used = atomic_load(&pool->allocator.used);
    if (!memory) {
        buffer_pool_trim(pool);
    }
    bool made_room = !memory && atomic_load(&pool->allocator.used) < used;
    return made_room ? allocator_allocate(&pool->allocator, size) : memory;
}

static Buffer *allocate_buffer(BufferPool *pool, size_t capacity) {
    Buffer *buffer = buffer_pool_allocate(pool, sizeof *buffer + capacity);
    if (buffer) {
        buffer->pool = pool;
        buffer->capacity = capacity;
        lock_acquire(&pool->lock);
        pool->users++;
        pool->missed = true;
        lock_release(&pool->lock);
    }
    return buffer;
}

Buffer *buffer_acquire(BufferPool *pool, size_t size) {
    if (size > pool->allocator.limit) {
        return NULL;
    }
    Buffer *buffer = reuse_buffer(pool, &size);
    buffer = buffer ? buffer : allocate_buffer(pool, size);
    if (buffer) {
        atomic_init(&buffer->references, 1);
        buffer->item_count = 0;
        buffer->finish = NULL;
        buffer->next = NULL;
        buffer->last_round = pool->round;
    }
    return buffer;
}

Buffer *buffer_retain(Buffer *buffer) {
    if (buffer) {
        atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
    }
    return buffer;
}

void buffer_release(Buffer *buffer) {
    if (!buffer || atomic_fetch_sub(&buffer->references, 1) != 1) {
        return;
    }
    if (buffer->finish) {
        buffer->finish(buffer);
    }
    BufferPool *pool = buffer->pool;
    lock_acquire(&pool->lock);
    if (pool->recycle) {
        size_t size = buffer->capacity;
        Buffer **list = &pool->free_lists[size_class(&size)];
        buffer->next = *list;
        *list = buffer;
        pool->idle_bytes += buffer->capacity;
    } else {
        free_buffer(buffer);
    }
    unlock_and_leave(pool);
}
