/* Memory straight from the system, and how much of it there is. */
#pragma once

#include <stddef.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

/* Zeroed pages, or NULL. They start on a huge page boundary, which saves 511 of 512 page faults and
 * most TLB misses. Unlike free, os_unmap_block always returns them to the system. */
void *os_map_block(size_t size);
void os_unmap_block(void *block, size_t size);

/* Has the pages of memory that is about to be written made in one call, not by a fault each. */
void os_prefault(void *memory, size_t size);

/* Gives the whole pages of private memory back to the system. They stay mapped, as zeros. */
void os_discard(void *memory, size_t size);

/* The physical memory, or the cgroup's limit if that is lower. */
size_t os_memory_bytes(void);

/* What could be used now without pushing anything else out, swap included. */
size_t os_available_bytes(void);
