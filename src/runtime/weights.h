/* How a model holds the weights that operators have made. Only the loader needs to know. */
#pragma once

#include "runtime/call.h"

/* An item of a node's `packing_log` or `derived`. */
typedef struct KeptWeights {
    uint64_t key; /* of derived weights; in the log, a finding */
    void *data;   /* NULL for a finding */
    int64_t size;
    struct KeptWeights *next;
} KeptWeights;

/* One block that threads cut packed weights from, as far as it goes. Most weights are smaller than
 * a huge page, and the system takes five times as long to provide the same memory in small ones. */
typedef struct Slab {
    char *bytes;
    int64_t size;
    _Atomic int64_t used;
} Slab;

/* The store owns the memory. If there is none to be had, the slab is empty. */
void weight_slab_open(Slab *slab, Store *store, int64_t size);
