/* FlexAttention: softmax(Q K' * scale) V, with the subgraphs that modify the scores and the
 * probabilities inlined, so that they are planned and fused with the rest. */
#include "parser/lower/rewrite.h"

/* For each of the subgraph's values, the one that takes its place in the rule's graph. */
static Value **adopt_values(Rewrite *rewrite, const Graph *graph, Value *argument) {
    const Node *node = rewrite->node;
    Value **adopted = rewrite_allocate(rewrite, graph->value_count, sizeof *adopted);
    for (int index = 0; adopted && index < graph->input_count; index++) {
        adopted[graph->inputs[index]->index] =
            index == 0 ? argument : node->inputs[node->input_count - graph->input_count + index];
    }
    for (int index = 0; adopted && index < graph->value_count; index++) {
        const Value *value = graph->values[index];
        if (!adopted[index] &&
            rewrite_check(rewrite, graph_add_value(rewrite->graph, value->name, &adopted[index]))) {
            adopted[index]->type = value->type;
            adopted[index]->constant = value->constant;
            adopted[index]->producer = value->producer;
        }
    }
    return rewrite->status == ONNXRUN_OK ? adopted : NULL;
}

static void replace_values(Value **values, int count, Value *const *adopted) {
    for (int index = 0; index < count; index++) {
        values[index] = values[index] ? adopted[values[index]->index] : NULL;
    }
}

static Value *emit_modifier(Rewrite *rewrite, Attribute modifier, Value *argument) {
    if (!modifier.count) {
        return argument;
    }
    const Graph *graph = modifier.graph;
    if (graph->input_count != 1 + rewrite->node->capture_count || graph->output_count != 1) {
        rewrite_fail(rewrite, "'%s' must have one input and one output", modifier.name);
    }
    Value **adopted = adopt_values(rewrite, graph, argument);
    for (int index = 0; adopted && index < graph->node_count; index++) {
        Node *node = graph->nodes[index];
        replace_values(node->inputs, node->input_count, adopted);
        replace_values(node->outputs, node->output_count, adopted);
        rewrite_check(rewrite, graph_append_node(rewrite->graph, node));
    }
    return adopted ? adopted[graph->outputs[0]->index] : NULL;
}

/* Multiplies each head of [B, H, L, X] by its group's head of [B, G, X, Y]. */
static Value *emit_grouped_product(Rewrite *rewrite, Value *heads, Value *shared) {
    Value *outer =
        rewrite_join(rewrite, rewrite_dimensions(rewrite, shared, 0, 2), INTS(rewrite, -1));
    Value *shape = rewrite_join(rewrite, outer, rewrite_dimensions(rewrite, heads, 2, 4));
    Value *groups = EMIT(rewrite, "Reshape", heads, shape);
    Value *product =
        EMIT(rewrite, "MatMul", groups, EMIT(rewrite, "Unsqueeze", shared, INTS(rewrite, 2)));
    Value *rows = rewrite_dimensions(rewrite, heads, 0, 3);
    shape = rewrite_join(rewrite, rows, rewrite_dimensions(rewrite, shared, 3, 4));
    return EMIT(rewrite, "Reshape", product, shape);
}

static Value *emit_scores(Rewrite *rewrite, Value *query, Value *key, Attribute scale) {
    static const int64_t swap_last[] = {0, 1, 3, 2};
    key = EMIT(rewrite, "Transpose", key);
    rewrite_set_ints(rewrite, "perm", COUNT_OF(swap_last), swap_last);
    Value *scores = emit_grouped_product(rewrite, query, key);
    if (scale.count) {
        return rewrite_with_number(rewrite, "Mul", scores, scale.floats[0]);
    }
    Value *head_size = EMIT(rewrite, "CastLike", rewrite_dimensions(rewrite, query, 3, 4), scores);
    return EMIT(rewrite, "Div", scores, EMIT(rewrite, "Sqrt", head_size));
}

static void lower_flex_attention(Rewrite *rewrite) {
    Attribute scale = rewrite_take(rewrite, "scale", ATTRIBUTE_FLOAT);
    Attribute precision = rewrite_take(rewrite, "softmax_precision", ATTRIBUTE_INT);
    Attribute score_modifier = rewrite_take(rewrite, "score_mod", ATTRIBUTE_GRAPH);
    Attribute probability_modifier = rewrite_take(rewrite, "prob_mod", ATTRIBUTE_GRAPH);
    if (rewrite->node->input_count - rewrite->node->capture_count != 3) {
        rewrite_fail(rewrite, "it must have three inputs");
    }
    rewrite_expect(rewrite, 3, rewrite->node->input_count, 1);
    Value *query = rewrite_widen(rewrite, rewrite_input(rewrite, 0));
    Value *key = EMIT(rewrite, "CastLike", rewrite_input(rewrite, 1), query);
    Value *value = EMIT(rewrite, "CastLike", rewrite_input(rewrite, 2), query);
    Value *scores = emit_scores(rewrite, query, key, scale);
    if (precision.count) {
        scores = EMIT(rewrite, "Cast", scores);
        rewrite_set_int(rewrite, "to", precision.ints[0]);
    }
    Value *weights = EMIT(rewrite, "Softmax", emit_modifier(rewrite, score_modifier, scores));
    weights =
        EMIT(rewrite, "CastLike", emit_modifier(rewrite, probability_modifier, weights), query);
    Value *result = emit_grouped_product(rewrite, weights, value);
    rewrite_result(rewrite, 0, rewrite_narrow(rewrite, result, rewrite_input(rewrite, 0)));
}

const Rule flex_attention_rules[] = {
    {"FlexAttention", 1, NEWEST, lower_flex_attention, .only_form = true, "ai.onnx.preview"},
    {0},
};
