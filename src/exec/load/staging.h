/* Where a weight waits between the file and its operator's `pack`. Using the same memory for one
 * weight after another spares the page faults, which cost more than the reading does. */
#pragma once

#include "runtime/call.h"

typedef struct Staging {
    Allocator *allocator;
    char *bytes;
    int64_t size;
} Staging;

void staging_release(Staging *staging);

/* Gives all of the node's constants data. Those in the caller's memory are used where they lie. Of
 * those that have to be read or widened, the largest that no other node reads is staged, and the
 * rest get their data for good. */
Status staging_lend_inputs(Staging *staging, const Packing *packing);
void staging_take_back_inputs(const Node *node);

/* weight_read, where all threads read the file. */
Status weight_read_in_parallel(Store *store, const Kernels *kernels, ThreadPool *threads,
                               Constant *constant);
