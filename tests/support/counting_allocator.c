/* Counts allocations, and fails the chosen one. */
#include "support/counting_allocator.h"

#include <stdlib.h>
#include <string.h>

static void *allocate(void *context, size_t size) {
    CountingAllocator *counts = context;
    void *memory = NULL;
    if (++counts->calls == counts->failing_call || posix_memalign(&memory, 64, size + !size) != 0) {
        return NULL;
    }
    counts->live_bytes += (long)size;
    /* Fresh memory is often zero, which would hide a read of it. */
    return memset(memory, 0xa5, size);
}

static void release(void *context, void *memory, size_t size) {
    CountingAllocator *counts = context;
    counts->live_bytes -= (long)size;
    free(memory);
}

onnxrun_allocator counting_allocator(CountingAllocator *counts) {
    return (onnxrun_allocator){allocate, release, counts};
}
