/* Counts allocations, and provides the default allocator. */
#include "base/allocator.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/machine.h"

enum { HUGE_PAGE_BYTES = 2 << 20, LARGEST_PAGE_BYTES = 64 << 10 };

/* Linux grants memory that it does not have, and later kills the process for using it. From this
 * size on, a request is worth checking first. */
enum { CHECKED_BYTES = 64 << 20 };

#if defined(__SANITIZE_ADDRESS__) || defined(ONNXRUN_SANITIZE)
static const size_t smallest_mapping = SIZE_MAX; /* sanitizers watch only the heap */
#else
static const size_t smallest_mapping = HUGE_PAGE_BYTES;
#endif

static size_t mapping_size(size_t size) { return round_up((int64_t)size, LARGEST_PAGE_BYTES); }

/* Large blocks are mapped, so that releasing them really returns them, and start on a huge page
 * boundary, which saves 511 of 512 page faults and most TLB misses. */
static void *map_block(size_t size) {
    size = mapping_size(size);
    char *mapping = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        return NULL;
    }
    size_t lead = -(uintptr_t)mapping % HUGE_PAGE_BYTES;
    if (lead > 0) {
        munmap(mapping, lead);
    }
    munmap(mapping + lead + size, HUGE_PAGE_BYTES - lead);
    madvise(mapping + lead, size, MADV_HUGEPAGE);
    return mapping + lead;
}

static void *system_allocate(void *context, size_t size) {
    (void)context;
    if (size >= CHECKED_BYTES && size > machine_available_bytes()) {
        return NULL;
    }
    if (size >= smallest_mapping) {
        return map_block(size);
    }
    void *memory = NULL;
    return posix_memalign(&memory, MEMORY_ALIGNMENT, size ? size : 1) == 0 ? memory : NULL;
}

static void system_release(void *context, void *memory, size_t size) {
    (void)context;
    if (size >= smallest_mapping) {
        munmap(memory, mapping_size(size));
    } else {
        free(memory);
    }
}

void allocator_initialize(Allocator *allocator, const onnxrun_allocator *hooks, size_t limit) {
    bool custom = hooks && hooks->allocate && hooks->release;
    allocator->hooks = custom ? *hooks : (onnxrun_allocator){system_allocate, system_release, NULL};
    /* The default leaves an eighth of the memory to the host and the system. */
    allocator->limit = limit ? limit : machine_memory_bytes() / 8 * 7;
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
