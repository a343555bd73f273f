/* Removes what a graph can do without. */
#include "optimize/rewrites.h"
#include "runtime/signature.h"

void remove_node(Graph *graph, const Node *node) {
    for (int index = 0; index < node->input_count; index++) {
        Value *input = node->inputs[index];
        if (input) {
            input->use_count--;
        }
        if (input && input->constant) {
            weight_release(input->constant);
        }
    }
    graph->nodes[node->index] = NULL;
    graph->store->node_count--;
}

Status remove_dead_nodes(Optimizer *optimizer, Graph *graph) {
    (void)optimizer;
    for (int position = graph->node_count - 1; position >= 0; position--) {
        Node *node = graph->nodes[position];
        bool needed = false;
        for (int index = 0; index < node->output_count; index++) {
            if (node->outputs[index] && node->outputs[index]->use_count > 0) {
                needed = true;
            } else if (index > 0 && signature_output_is_optional(node->op, index)) {
                node->outputs[index] = NULL;
            }
        }
        while (node->output_count > 1 && !node->outputs[node->output_count - 1] &&
               signature_output_is_optional(node->op, node->output_count - 1)) {
            node->output_count--;
        }
        if (!needed) {
            remove_node(graph, node);
        }
    }
    graph_count_uses(graph);
    return ONNXRUN_OK;
}

/* Exporters write these for tied weights, and lowering for Dropout. One stays only to give a graph
 * output a value of its own. */
Status bypass_identities(Optimizer *optimizer, Graph *graph) {
    (void)optimizer;
    for (int position = 0; position < graph->node_count; position++) {
        Node *node = graph->nodes[position];
        for (int index = 0; index < node->input_count; index++) {
            const Node *producer = node->inputs[index] ? node->inputs[index]->producer : NULL;
            node->inputs[index] =
                node_is(producer, "Identity") ? producer->inputs[0] : node->inputs[index];
        }
        if (node_is(node, "Identity") && node->outputs[0]->last_use < graph->node_count) {
            graph->nodes[position] = NULL;
        }
    }
    return ONNXRUN_OK;
}

/* As a Cast, it no longer waits for its second input, and one of a constant can be folded. */
void resolve_cast_likes(Rewrite *rewrite) {
    if (node_is(rewrite->node, "CastLike") && rewrite_input(rewrite, 1)->type) {
        Value *cast =
            rewrite_cast(rewrite, rewrite_input(rewrite, 0), rewrite_input(rewrite, 1)->type);
        rewrite_pass_attributes(rewrite);
        rewrite_result(rewrite, 0, cast);
    }
}
