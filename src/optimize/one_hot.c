/* Finds a lookup that is spelled as a product, as JAX writes it, and makes it a Gather:
 *
 *   MatMul(Cast(Equal(x, [0, 1, ..., n - 1])), weights)
 *
 * An x that equals none of those gives zeros, so the table gets a row of them at each end. Weights
 * that are not finite would spoil every row of the product, and keep it as it is. */
#include <math.h>

#include "graph/match.h"
#include "optimize/rewrites.h"

enum { LEFT, RIGHT };

/* Bounds the search for what a shape is made of. */
enum { MAX_DEPTH = 8 };

static const Pattern *const lookup =
    NODE("MatMul", NODE("Cast", NODE("Equal", ANY(LEFT), ANY(RIGHT))));

/* The integers of a constant, or NULL. */
static const Tensor *read_integers(Rewrite *rewrite, const Value *value) {
    const Optimizer *optimizer = rewrite->context;
    Constant *constant = value ? value->constant : NULL;
    return constant && type_in(constant->tensor.type, TYPES_INDEX) &&
                   rewrite_check(rewrite,
                                 weight_read(optimizer->store, optimizer->kernels, constant))
               ? &constant->tensor
               : NULL;
}

static bool list_ends_in(Rewrite *rewrite, const Value *list, int64_t number) {
    for (int depth = 0; list && list->producer && depth < MAX_DEPTH; depth++) {
        const Node *node = list->producer;
        if (!node_is(node, "Concat") &&
            !(node_is(node, "Cast") && type_in(list->type, TYPES_INDEX))) {
            return false;
        }
        list = node->inputs[node->input_count - 1];
    }
    const Tensor *numbers = read_integers(rewrite, list);
    return numbers && tensor_count(numbers) > 0 &&
           tensor_index_at(numbers, tensor_count(numbers) - 1) == number;
}

/* Whether the last axis has size 1, whatever the model's inputs are. */
static bool is_column(Rewrite *rewrite, const Value *value) {
    const Node *node = value->producer;
    if (node_is(node, "Expand") && list_ends_in(rewrite, node_input(node, 1), 1)) {
        node = node->inputs[0]->producer;
    }
    return (node_is(node, "Reshape") && list_ends_in(rewrite, node_input(node, 1), 1)) ||
           (node_is(node, "Unsqueeze") && list_ends_in(rewrite, node_input(node, 1), -1));
}

static bool counts_up_to(const Tensor *numbers, int64_t count) {
    bool counts = numbers && numbers->rank > 0 && numbers->shape[numbers->rank - 1] == count &&
                  tensor_count(numbers) == count;
    for (int64_t index = 0; counts && index < count; index++) {
        counts = tensor_index_at(numbers, index) == index;
    }
    return counts;
}

static bool is_finite(Rewrite *rewrite, Constant *weights) {
    const Optimizer *optimizer = rewrite->context;
    bool finite =
        rewrite_check(rewrite, weight_read(optimizer->store, optimizer->kernels, weights));
    for (int64_t index = 0; finite && index < tensor_count(&weights->tensor); index++) {
        finite = isfinite(((const float *)weights->tensor.data)[index]);
    }
    return finite;
}

static void emit_lookup(Rewrite *rewrite, Value *x, int rank, Value *weights) {
    /* The numbers would have given x at least their rank. */
    Value *ones = EMIT(rewrite, "Expand", rewrite_int(rewrite, 1), INTS(rewrite, rank));
    Value *row = rewrite_cast(rewrite, EMIT(rewrite, "Expand", x, ones), ONNXRUN_INT64);
    row = EMIT(rewrite, "npu.Maximum", row, rewrite_int(rewrite, -1));
    row =
        EMIT(rewrite, "npu.Minimum", row, rewrite_int(rewrite, weights->constant->tensor.shape[0]));
    row = EMIT(rewrite, "Add", row, rewrite_int(rewrite, 1));
    row = EMIT(rewrite, "Squeeze", row, INTS(rewrite, -1));
    Value *table = EMIT(rewrite, "Pad", weights, INTS(rewrite, 1, 0, 1, 0));
    rewrite_result(rewrite, 0, EMIT(rewrite, "Gather", table, row));
}

static void look_up(Rewrite *rewrite) {
    const Node *node = rewrite->node;
    Match match = {0};
    if (!node_is(node, "MatMul") || !match_pattern(&match, lookup, node->outputs[0])) {
        return;
    }
    Constant *weights = node->inputs[1]->constant;
    const bool x_is_left = !match.values[LEFT]->constant;
    Value *x = rewrite->graph->values[match.values[x_is_left ? LEFT : RIGHT]->index];
    const Tensor *numbers = read_integers(rewrite, match.values[x_is_left ? RIGHT : LEFT]);
    if (weights && weights->tensor.type == ONNXRUN_FLOAT32 && weights->tensor.rank == 2 &&
        node->inputs[0]->type == ONNXRUN_FLOAT32 &&
        counts_up_to(numbers, weights->tensor.shape[0]) && x->type == numbers->type &&
        is_column(rewrite, x) && is_finite(rewrite, weights)) {
        emit_lookup(rewrite, x, numbers->rank, node->inputs[1]);
    }
}

Status look_up_one_hots(Optimizer *optimizer, Graph *graph) {
    return graph_rewrite(graph, look_up, optimizer);
}
