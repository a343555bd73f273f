/* The rewrites, whose order is in optimize.c, and what they share. */
#pragma once

#include "graph/builder.h"
#include "optimize/optimize.h"

/* Most are offered each node in turn, and may replace it through the builder. */
typedef void NodeRewrite(Rewrite *rewrite);

/* One that needs the whole graph finds it sorted, with its uses counted, and keeps it sorted. It
 * may leave nodes that nothing needs, and gaps where it has removed some. */
typedef Status GraphRewrite(Optimizer *optimizer, Graph *graph);

GraphRewrite remove_dead_nodes;
GraphRewrite bypass_identities;
NodeRewrite resolve_cast_likes;
GraphRewrite keep_block_weights;
GraphRewrite tie_embeddings;
GraphRewrite widen_float16;
NodeRewrite stay_on_bytes;
NodeRewrite fuse_products_to_bytes;
NodeRewrite fuse_products_to_floats;
GraphRewrite look_up_one_hots;
GraphRewrite fold_constants;
GraphRewrite fold_batch_norms;
NodeRewrite fuse_gelus;
NodeRewrite fuse_log_softmaxes;
NodeRewrite fuse_biased_norms;
NodeRewrite fuse_scaled_norms;
GraphRewrite fuse_cached_attention;

/* If the value is a matrix, and the transpose of another: that one. Otherwise NULL. */
Value *value_transposed(const Value *value);

/* Whether the reduction is along one known axis, which it keeps. */
bool reduction_keeps_one_axis(const Node *reduction, int64_t *axis);

/* Leaves a gap, and releases the constants that the node read. */
void remove_node(Graph *graph, const Node *node);

/* Sets Constant.readers throughout the model, and drops the data that has none. */
void weights_count_readers(const Optimizer *optimizer);

/* A float32 constant for a float16 one. A large one gets its data only in weight_read. */
Status weight_widen(const Optimizer *optimizer, Constant *narrow, Constant **wide);

/* weight_read for the node's constant inputs and its attributes. */
Status weights_read_for(const Optimizer *optimizer, const Node *node);
