/* Anonymous mappings, and the figures of sysconf and /proc/meminfo. */
#include "base/os/memory.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/os/cgroup.h"
#include "base/os/clock.h"
#include "base/os/facts.h"

enum { LARGEST_PAGE_BYTES = 64 << 10 };

static size_t mapping_size(size_t size) { return round_up((int64_t)size, LARGEST_PAGE_BYTES); }

void *os_map_block(size_t size) {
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

void os_unmap_block(void *block, size_t size) { munmap(block, mapping_size(size)); }

void os_discard(void *memory, size_t size) {
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t lead = -(uintptr_t)memory % page;
    if (size >= lead + page) {
        madvise((char *)memory + lead, (size - lead) / page * page, MADV_DONTNEED);
    }
}

void os_prefault(void *memory, size_t size) {
    const int populate_write = 23; /* older headers lack its name; kernels before 5.14 refuse it */
    size_t lead = (uintptr_t)memory % sysconf(_SC_PAGESIZE);
    madvise((char *)memory - lead, lead + size, populate_write);
}

/* The files of a cgroup take longer to read than a model from the cache takes to load. Its limit
 * can change, so the answer is kept for a moment only. */
size_t os_memory_bytes(void) {
    static _Atomic double good_until;
    static atomic_size_t answer;
    const double now = os_rough_seconds();
    if (now >= good_until) {
        int64_t bytes = saturating_multiply(sysconf(_SC_PHYS_PAGES), sysconf(_SC_PAGESIZE));
        answer = (size_t)minimum(bytes, os_cgroup_memory_bytes(""));
        good_until = now + 1;
    }
    return answer;
}

size_t os_available_bytes(void) {
    char text[4096];
    read_fact(text, sizeof text, "/proc/meminfo");
    int64_t memory_kib = labelled_number(text, "MemAvailable:");
    int64_t swap_kib = labelled_number(text, "SwapFree:");
    return memory_kib < 0 || swap_kib < 0 ? SIZE_MAX : (size_t)(memory_kib + swap_kib) << 10;
}
