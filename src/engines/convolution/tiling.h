/* The terms of the algorithms' cost models, in vector multiply-adds, and the search that uses them.
 */
#pragma once

#include "base/machine.h"
#include "engines/convolution/work.h"

/* Weights this small stay in the cache from one tile to the next. */
static inline int64_t cached_weight_bytes(void) { return machine()->l2_bytes / 4; }

/* Prefetching more than this would push out what is in use. */
static inline int64_t most_prefetched_bytes(void) { return machine()->l2_bytes * 3 / 8; }

/* A working set that the second-level cache holds beside what streams through it. */
static inline int64_t cached_bytes(void) { return machine()->l2_bytes * 3 / 4; }

/* For the schedule's algorithm: finds the tile with which `threads` finish soonest, and that time.
 */
double choose_tile(Convolution *convolution, int threads);

/* The time of `steps` steps of the microkernel on that many rows and columns. */
double multiply_cost(const GemmKernel *kernel, int64_t rows, int64_t columns, double steps);

/* The time that `bytes` take to arrive when they are part of a working set of `footprint`. */
double traffic_cost(double bytes, double footprint);

/* The time to read the inputs of that many outputs; infinite if they would need too much scratch.
 */
double patch_cost(double bytes, double pixels);
