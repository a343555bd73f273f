/* Where a weight waits between the file and its operator's `pack`. Using the same memory for one
 * weight after another spares the page faults, which cost more than the reading does. */
#pragma once

#include "base/thread_pool.h"
#include "graph/graph.h"

typedef struct Staging {
    Allocator *allocator;
    void *bytes;
    int64_t size;
} Staging;

void staging_release(Staging *staging);

/* Gives all of the node's constants data. Those in the caller's memory are used where they lie. Of
 * those in a file, the largest that no other node reads is staged, and the rest are read for good.
 */
Status staging_lend_inputs(Staging *staging, Store *store, ThreadPool *threads, const Node *node);
void staging_take_back_inputs(const Node *node);

/* constant_own, on all threads. */
Status constant_own_in_parallel(Store *store, ThreadPool *threads, Constant *constant);
