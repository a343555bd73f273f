/* The rewrites of a model's graphs that need no shapes. They run once, while it is loaded. */
#pragma once

#include "graph/graph.h"
#include "kernels/kernels.h"

/* The caller fills in all but the last three. */
typedef struct Optimizer {
    Store *store;
    Graph *const *graphs; /* by their index; those that lowering dropped are NULL */
    const Kernels *kernels;
    bool optimize; /* without it, only the rewrites that give a model its meaning are applied */
    bool has_device;
    Region scratch; /* ends with each rewrite */
    /* What is left of the budgets for folding, which stop a small file from making loading long. */
    int64_t folding_bytes;
    double folding_flops;
} Optimizer;

/* The graphs are sorted, and each node has been checked against its operator. Afterwards each
 * constant knows its number of readers. */
Status optimize_model(Optimizer optimizer);

/* One of a constant's readers has read it for the last time. After the last, the data goes. */
void weight_release(Constant *constant);

/* Gives a constant its data, whether that is still in the file or is to be widened from float16. */
Status weight_read(Store *store, const Kernels *kernels, Constant *constant);
