/* The rewrites, whose order is in optimize.c, and what they share. */
#pragma once

#include "optimize/optimize.h"

/* It finds the graph sorted and its uses counted, and keeps it sorted. It may leave nodes that
 * nothing needs, and gaps where it has removed some. */
typedef Status GraphRewrite(Optimizer *optimizer, Graph *graph);

GraphRewrite remove_dead_nodes;
GraphRewrite bypass_identities;
GraphRewrite resolve_cast_likes;
GraphRewrite widen_float16;
GraphRewrite stay_on_bytes;
GraphRewrite fuse_products_to_bytes;
GraphRewrite fuse_products_to_floats;
GraphRewrite fold_constants;
GraphRewrite fold_batch_norms;
GraphRewrite fuse_gelus;
GraphRewrite fuse_log_softmaxes;

/* Leaves a gap, and releases the constants that the node read. */
void remove_node(Graph *graph, const Node *node);

/* Sets Constant.readers throughout the model, and drops the data that has none. */
void weights_count_readers(const Optimizer *optimizer);

/* A float32 constant for a float16 one. A large one gets its data only in weight_read. */
Status weight_widen(const Optimizer *optimizer, Constant *narrow, Constant **wide);

/* weight_read for the node's constant inputs and its attributes. */
Status weights_read_for(const Optimizer *optimizer, const Node *node);
