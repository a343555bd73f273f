/* Counts allocations, and provides the default allocator. */
#include "base/allocator.h"

#include <stdlib.h>

#include "base/os/memory.h"

/* Linux grants memory that it does not have, and later kills the process for using it. From this
 * size on, a request is worth checking first. */
enum { CHECKED_BYTES = 64 << 20 };

/* From here up to a huge page, faults are a good part of the time that filling a block takes. */
enum { PREFAULTED_BYTES = 32 << 10 };

/* Large blocks are mapped, so that releasing them really returns them. */
#if defined(__SANITIZE_ADDRESS__) || defined(ONNXRUN_SANITIZE)
static const size_t smallest_mapping = SIZE_MAX; /* sanitizers watch only the heap */
#else
static const size_t smallest_mapping = HUGE_PAGE_BYTES;
#endif

static void *system_allocate(void *context, size_t size) {
    (void)context;
    if (size >= CHECKED_BYTES && size > os_available_bytes()) {
        return NULL;
    }
    if (size >= smallest_mapping) {
        return os_map_block(size);
    }
    void *memory = NULL;
    if (posix_memalign(&memory, MEMORY_ALIGNMENT, size ? size : 1) != 0) {
        return NULL;
    }
    if (size >= PREFAULTED_BYTES && size < HUGE_PAGE_BYTES) {
        os_prefault(memory, size);
    }
    return memory;
}

static void system_release(void *context, void *memory, size_t size) {
    (void)context;
    if (size >= smallest_mapping) {
        os_unmap_block(memory, size);
    } else {
        free(memory);
    }
}

void allocator_initialize(Allocator *allocator, const onnxrun_allocator *hooks, size_t limit) {
    bool custom = hooks && hooks->allocate && hooks->release;
    allocator->hooks = custom ? *hooks : (onnxrun_allocator){system_allocate, system_release, NULL};
    /* The default leaves an eighth of the memory to the host and the system. */
    allocator->limit = limit ? limit : os_memory_bytes() / 8 * 7;
    if (allocator->limit > SIZE_MAX / 4) {
        allocator->limit = SIZE_MAX / 4; /* sums of sizes must not wrap */
    }
    atomic_init(&allocator->used, 0);
}

void *allocator_allocate(Allocator *allocator, size_t size) {
    if (size > allocator->limit) {
        return NULL;
    }
    bool fits = atomic_fetch_add(&allocator->used, size) + size <= allocator->limit;
    void *memory = fits ? allocator->hooks.allocate(allocator->hooks.context, size) : NULL;
    if (!memory) {
        atomic_fetch_sub(&allocator->used, size);
    }
    return memory;
}

void allocator_release(Allocator *allocator, void *memory, size_t size) {
    if (memory) {
        atomic_fetch_sub(&allocator->used, size);
        allocator->hooks.release(allocator->hooks.context, memory, size);
    }
}

void allocator_release_for_good(Allocator *allocator, void *memory, size_t size) {
    if (allocator->hooks.release == system_release && size >= PREFAULTED_BYTES &&
        size < smallest_mapping) {
        os_discard(memory, size);
    }
    allocator_release(allocator, memory, size);
}
