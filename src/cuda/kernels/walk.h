/* What the descriptions of all kernels' jobs share. These headers are C, and the kernels C++. */
#pragma once

#include <cuda_runtime_api.h>

#include "base/types.h"

#ifdef __cplusplus
#define LAUNCHER extern "C" cudaError_t
#else
#define LAUNCHER cudaError_t
#endif

enum {
    BLOCK_THREADS = 256,
    WARP_THREADS = 32,
    PACKET_BYTES = 16, /* the widest access that one thread can make */
    MAX_WALK_RANK = 8,
    /* Kernels count elements in 32 bits, and their last block may count on beyond the end. */
    MAX_WALK_COUNT = INT32_MAX - (1 << 16),
};

/* A GPU has no instruction that divides integers, so the host prepares a multiplication. It is
 * exact for dividends below 2^31. */
typedef struct Divisor {
    uint32_t value, multiplier, shift;
} Divisor;

/* Leads from an element's number to its offset in a tensor. The axes go from the fastest to the
 * slowest, and there is at least one. */
typedef struct Walk {
    int rank;
    Divisor sizes[MAX_WALK_RANK];
    int64_t strides[MAX_WALK_RANK];
} Walk;
