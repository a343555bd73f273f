/* The one list of rewrites. */
#include "optimize/rewrites.h"

/* Enough to dequantise every weight and then transpose it. */
enum { FOLDED_BYTES_PER_WEIGHT_BYTE = 16 };

static const struct {
    GraphRewrite *whole;
    NodeRewrite *each_node;
    const char *needs; /* an operator without which a graph has nothing for it, or NULL */
    bool always;       /* even without optimisation */
} rewrites[] = {
    {remove_dead_nodes},
    {bypass_identities, .needs = "Identity", .always = true},
    {.each_node = resolve_cast_likes, .needs = "CastLike", .always = true},
    /* While the constants of a float16 model still show that they were rounded. */
    {.each_node = fuse_gelus},
    /* While float16 weights are still the constants that the file names. */
    {keep_block_weights, .needs = "DequantizeLinear"},
    {tie_embeddings},
    /* Before folding, whose results must not overflow either. */
    {widen_float16, .always = true},
    /* Before folding, which would dequantise the weights. */
    {.each_node = stay_on_bytes, .needs = "DequantizeLinear"},
    {.each_node = fuse_products_to_bytes, .needs = "DequantizeLinear"},
    {.each_node = fuse_products_to_floats, .needs = "DequantizeLinear"},
    {look_up_one_hots, .needs = "Equal"},
    {fold_constants},
    {fold_batch_norms},
    /* Again, for the exporters that compute its constants. */
    {.each_node = fuse_gelus},
    {.each_node = fuse_log_softmaxes, .needs = "Log"},
    /* The longer formula first. */
    {.each_node = fuse_biased_norms, .needs = "ReduceMean"},
    {.each_node = fuse_scaled_norms, .needs = "ReduceMean"},
    {fuse_cached_attention, .needs = "Concat"},
};

static bool has_operator(const Graph *graph, const char *type) {
    for (int index = 0; type && index < graph->node_count; index++) {
        if (node_is(graph->nodes[index], type)) {
            return true;
        }
    }
    return !type;
}

static Status apply_rewrite(Optimizer *optimizer, size_t index) {
    bool applied = false;
    for (int number = 0; number < optimizer->store->graph_count; number++) {
        Graph *graph = optimizer->graphs[number];
        if (graph && has_operator(graph, rewrites[index].needs)) {
            Status status = rewrites[index].whole
                                ? rewrites[index].whole(optimizer, graph)
                                : graph_rewrite(graph, rewrites[index].each_node, NULL);
            region_release(&optimizer->scratch);
            TRY(status);
            graph_count_uses(graph);
            applied = true;
        }
    }
    if (applied) {
        weights_count_readers(optimizer);
    }
    for (int number = 0; applied && optimizer->optimize && number < optimizer->store->graph_count;
         number++) {
        TRY(optimizer->graphs[number] ? remove_dead_nodes(optimizer, optimizer->graphs[number])
                                      : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}

Status optimize_model(Optimizer optimizer) {
    optimizer.scratch.allocator = optimizer.store->region.allocator;
    optimizer.folding_bytes = MAX_FOLDED_BYTES;
    optimizer.folding_flops = MAX_FOLDED_FLOPS;
    for (const Constant *constant = optimizer.store->constants; constant;
         constant = constant->next) {
        optimizer.folding_bytes =
            saturating_add(optimizer.folding_bytes,
                           FOLDED_BYTES_PER_WEIGHT_BYTE * tensor_bytes(&constant->tensor));
    }
    weights_count_readers(&optimizer);
    for (size_t index = 0; index < COUNT_OF(rewrites); index++) {
        TRY(optimizer.optimize || rewrites[index].always ? apply_rewrite(&optimizer, index)
                                                         : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}
