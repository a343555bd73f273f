/* A host allocator that counts, and that can be told to fail. */
#pragma once

#include <stdatomic.h>

#include "onnxrun.h"

typedef struct CountingAllocator {
    atomic_long calls;
    atomic_long live_bytes;
    long failing_call; /* counted from 1; 0 for none */
} CountingAllocator;

onnxrun_allocator counting_allocator(CountingAllocator *counts);
