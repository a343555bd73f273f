/* Finds the two forms of GELU, which the map engine then computes as one function instead of up to
 * eight. (It finds SiLU by itself, since that keeps every bit.)
 *
 *   x (1 + erf(x / sqrt 2)) / 2      x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2
 */
#include <math.h>

#include "graph/match.h"
#include "optimize/rewrites.h"

enum { X, HALF, SLOPE, CUBIC };

#define SCALED_X SCALED(CUBIC, ANY(X))

static const Pattern cube = {
    PATTERN_EITHER,
    .parts = {NODE("Pow", ANY(X), EXACTLY(3)),
              NODE("Mul", SCALED(CUBIC, NODE("Mul", SCALED_X, SCALED_X)), SCALED_X)}};

static const Pattern odd_part = {
    PATTERN_EITHER,
    .parts = {NODE("Erf", SCALED(SLOPE, ANY(X))),
              NODE("Tanh", SCALED(SLOPE, NODE("Add", SCALED(CUBIC, &cube), ANY(X))))}};

static const Pattern *const gelu = SCALED(
    HALF, NODE("Mul", SCALED(HALF, NODE("Add", &odd_part, EXACTLY(1))), SCALED(HALF, ANY(X))));

/* Exporters round these constants to the type, and people to about seven digits. */
static bool is_near(const Match *match, int slot, double exact) {
    DataType type = match->number_type;
    double tolerance = type == ONNXRUN_FLOAT32 ? 2e-7 : type == ONNXRUN_FLOAT16 ? 0x1p-11 : 0x1p-8;
    return fabs(match->numbers[slot] - exact) <= tolerance * exact;
}

void fuse_gelus(Rewrite *rewrite) {
    const Node *node = rewrite->node;
    Match match = {0};
    if (!(node_is(node, "Mul") || node_is(node, "Div")) ||
        !match_pattern(&match, gelu, node->outputs[0])) {
        return;
    }
    bool by_tanh = match.values[CUBIC];
    if (match.numbers[HALF] != 0.5 || !is_near(&match, SLOPE, by_tanh ? sqrt(M_2_PI) : M_SQRT1_2) ||
        (by_tanh && !is_near(&match, CUBIC, 0.044715)) ||
        !match_is_closed(&match, node->outputs[0])) {
        return;
    }
    Value *x = rewrite->graph->values[match.values[X]->index];
    if (match.number_rank > 0) {
        /* The numbers would have given x at least their rank. Usually this plans to nothing. */
        Value *ones =
            EMIT(rewrite, "Expand", rewrite_int(rewrite, 1), INTS(rewrite, match.number_rank));
        x = EMIT(rewrite, "Expand", x, ones);
    }
    Value *result = EMIT(rewrite, "Gelu", x);
    rewrite_set_text(rewrite, "approximate", by_tanh ? "tanh" : "none");
    if (result) {
        rewrite->current->origin.type = "Gelu";
    }
    rewrite_result(rewrite, 0, result);
}
