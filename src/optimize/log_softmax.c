/* Finds a LogSoftmax that is spelled out, as ONNX's own function for it is. The operator takes one
 * step, and keeps the small results that the sum of the spelled-out form rounds away.
 *
 *   shifted = x - max x      y = shifted - log sum exp shifted
 */
#include "graph/match.h"
#include "optimize/rewrites.h"

enum { X, PEAK, SHIFTED, SUM };

static const Pattern *const log_softmax =
    NODE("Sub", NAMED(SHIFTED, NODE("Sub", ANY(X), NAMED(PEAK, NODE("ReduceMax", ANY(X))))),
         NODE("Log", NAMED(SUM, NODE("ReduceSum", NODE("Exp", ANY(SHIFTED))))));

bool reduction_keeps_one_axis(const Node *reduction, int64_t *axis) {
    const Value *axes = reduction->input_count > 1 ? reduction->inputs[1] : NULL;
    const Tensor *list = axes && axes->constant ? &axes->constant->tensor : NULL;
    if (!list || list->type != ONNXRUN_INT64 || tensor_count(list) != 1 ||
        !attribute_int(reduction, "keepdims", 1)) {
        return false;
    }
    *axis = tensor_index_at(list, 0);
    return true;
}

void fuse_log_softmaxes(Rewrite *rewrite) {
    const Node *node = rewrite->node;
    Match match = {0};
    int64_t axis = 0;
    int64_t sum_axis = 0;
    if (!node_is(node, "Sub") || !match_pattern(&match, log_softmax, node->outputs[0]) ||
        !reduction_keeps_one_axis(match.values[PEAK]->producer, &axis) ||
        !reduction_keeps_one_axis(match.values[SUM]->producer, &sum_axis) || axis != sum_axis ||
        !match_is_closed(&match, node->outputs[0])) {
        return;
    }
    Value *result = EMIT(rewrite, "LogSoftmax", rewrite->graph->values[match.values[X]->index]);
    rewrite_set_int(rewrite, "axis", axis);
    if (result) {
        rewrite->current->origin.type = "LogSoftmax";
    }
    rewrite_result(rewrite, 0, result);
}
