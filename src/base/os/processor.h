/* What Linux knows about the processor. `root` is put before every path: "" except in tests. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Data caches in bytes, or 0 where the system does not say. */
typedef struct CacheSizes {
    int64_t l1, l2;     /* one core's share */
    int64_t last_level; /* whole */
} CacheSizes;

/* Those of processor 0, wherever the caller runs, so that every run sizes its blocks alike. */
CacheSizes os_cache_sizes(const char *root);

/* The physical cores that have a hardware thread in the calling thread's affinity mask. */
int os_allowed_cores(void);

/* The same for a list of `count` hardware threads. */
int os_cores_among(const char *root, const int *processors, int count);

bool os_has_arm_dot_product(void);
