/* The one door to memory: it counts bytes, enforces the cap and calls the host's allocator. */
#pragma once

#include <stdatomic.h>

#include "onnxrun.h"

enum { MEMORY_ALIGNMENT = 64 };

typedef struct Allocator {
    onnxrun_allocator hooks;
    size_t limit;
    atomic_size_t used;
} Allocator;

/* Hooks that are NULL mean the system's allocator; a limit of 0, most of the machine's memory. */
void allocator_initialize(Allocator *allocator, const onnxrun_allocator *hooks, size_t limit);

/* Uninitialised and aligned to MEMORY_ALIGNMENT, or NULL. Thread-safe. */
void *allocator_allocate(Allocator *allocator, size_t size);

/* `size` is the one that was asked for. Accepts NULL. */
void allocator_release(Allocator *allocator, void *memory, size_t size);

/* For a block of a size that will not be wanted again, which the C library's heap would keep. */
void allocator_release_for_good(Allocator *allocator, void *memory, size_t size);
