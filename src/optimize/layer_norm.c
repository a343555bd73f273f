/* Finds the commonest spelled-out norms: along axis -1, with a constant scale. The pass that finds
 * the others would find these too, but again for each new shape, and they are a third of the nodes
 * of an older transformer. */
#include "optimize/norm_formula.h"
#include "optimize/rewrites.h"

static const Pattern root = {
    PATTERN_NODE, .type = "Sqrt",
    .parts = {NODE(
        "Add",
        NAMED(VARIANCE, NODE("ReduceMean", EITHER(NODE("Pow", ANY(DEVIATION), EXACTLY(2)),
                                                  NODE("Mul", ANY(DEVIATION), ANY(DEVIATION))))),
        NUMBER(EPSILON))}};

static const Pattern plain = {
    PATTERN_EITHER,
    .parts = {NODE("Mul", EITHER(NODE("Reciprocal", &root), NODE("Div", EXACTLY(1), &root)),
                   ANY(DIVIDEND)),
              NODE("Div", ANY(DIVIDEND), &root),
              NAMED(UNGROUPED, NODE("Reshape", NAMED(GROUPS, NODE("InstanceNormalization",
                                                                  NODE("Reshape", ANY(X))))))}};

static const Pattern scaled = {PATTERN_EITHER, .parts = {&plain, NODE("Mul", &plain, ANY(SCALE))}};
const Pattern *const norm_formula = EITHER(&scaled, NODE("Add", &scaled, ANY(BIAS)));

static const Pattern *const centring = NODE("Sub", ANY(X), NODE("ReduceMean", ANY(X)));

/* Some exporters subtract the mean twice over, once for each use. */
bool match_centring(Match *match) {
    Match centred = *match;
    const bool fits = match_pattern(&centred, centring, match->values[DEVIATION]) &&
                      match_pattern(&centred, centring, match->values[DIVIDEND]);
    *match = fits ? centred : *match;
    return fits;
}

static bool is_constant_list(const Value *value) {
    return value && value->constant && value->constant->tensor.rank == 1;
}

static bool is_along_last_axis(const Match *match) {
    bool fits = match->number_rank <= 1;
    for (int index = 0; fits && index < match->node_count; index++) {
        int64_t axis = 0;
        fits = !node_is(match->nodes[index], "ReduceMean") ||
               (reduction_keeps_one_axis(match->nodes[index], &axis) && axis == -1);
    }
    return fits;
}

static void fuse(Rewrite *rewrite, const char *last_type) {
    const Node *node = rewrite->node;
    Match match = {0};
    if (!node_is(node, last_type) || node->outputs[0]->type != ONNXRUN_FLOAT32 ||
        !match_pattern(&match, norm_formula, node->outputs[0]) || match.values[GROUPS] ||
        !is_constant_list(match.values[SCALE])) {
        return;
    }
    const Value *bias = match.values[BIAS];
    const Tensor *scale = &match.values[SCALE]->constant->tensor;
    const bool is_centred = match_centring(&match);
    const bool is_formula =
        is_centred || (!bias && match.values[DEVIATION] == match.values[DIVIDEND]);
    if (!is_formula || !is_along_last_axis(&match) || !match_is_closed(&match, node->outputs[0]) ||
        (bias && !(is_constant_list(bias) && tensor_same_shape(&bias->constant->tensor, scale)))) {
        return;
    }
    Value *const *values = rewrite->graph->values;
    Value *inputs[] = {values[match.values[is_centred ? X : DEVIATION]->index],
                       values[match.values[SCALE]->index], bias ? values[bias->index] : NULL};
    /* The scale would have spread a last axis of size 1. Usually this plans to nothing. */
    inputs[X] = EMIT(rewrite, "Expand", inputs[X], INTS(rewrite, scale->shape[0]));
    const char *type = is_centred ? "LayerNormalization" : "RMSNormalization";
    Value *result = rewrite_emit(rewrite, type, bias ? 3 : 2, inputs);
    rewrite_set_float(rewrite, "epsilon", (float)match.numbers[EPSILON]);
    if (result) {
        rewrite->current->origin.type = type;
    }
    rewrite_result(rewrite, 0, result);
}

void fuse_biased_norms(Rewrite *rewrite) { fuse(rewrite, "Add"); }

void fuse_scaled_norms(Rewrite *rewrite) { fuse(rewrite, "Mul"); }
