/* PyTorch's exports spell attention over a KV cache with dozens of nodes whose shapes follow the
 * cache's length, so that each token would need new plans. This makes one CachedAttention of them,
 * which runs unplanned (exec/run/caches.c). What it misses, fuse_attention still fuses. */
#include <math.h>
#include <string.h>

#include "graph/match.h"
#include "optimize/cache_shapes.h"
#include "optimize/rewrites.h"

/* The slots of all patterns. */
enum { X, LIST, FIRST, SECOND, SCALE, QUERY, KEY, VALUE, MASK, WEIGHTS, GUARDED };

/* ---- The formula ----------------------------------------------------------------------------- */

/* Without a given scale, PyTorch multiplies both Q and K by a root of Q's last size. */
static const Pattern computed_scale = {
    PATTERN_NAMED,
    FIRST,
    {NODE("Sqrt", NODE("Cast", NODE("Div", EXACTLY(1), NODE("Sqrt", NODE("Cast", ANY(SECOND))))))}};

static const Pattern transposed = {PATTERN_NAMED, X, {NODE("Transpose", ANY(KEY))}};

static const Pattern scores = {
    PATTERN_SCALED,
    SCALE,
    {NODE("MatMul", SCALED(SCALE, ANY(QUERY)),
          EITHER(SCALED(SCALE, &transposed), NODE("Mul", &transposed, &computed_scale)))}};

static const Pattern weights = {
    PATTERN_NAMED, WEIGHTS, {NODE("Softmax", EITHER(NODE("Add", &scores, ANY(MASK)), &scores))}};

static const Pattern *const attention =
    NODE("MatMul",
         EITHER(NAMED(GUARDED, NODE("Where", NODE("IsNaN", ANY(WEIGHTS)), EXACTLY(0), &weights)),
                &weights, NODE("Cast", NODE("Cast", &weights))),
         ANY(VALUE));

static bool is_last_size(const Value *value) {
    const Node *node = value->producer;
    int64_t start = 0;
    int64_t end = 0;
    return node_is(node, "Slice") && node->input_count == 3 && value_is_shape(node->inputs[0]) &&
           value_read_integer(node->inputs[1], &start) &&
           value_read_integer(node->inputs[2], &end) && start == -1 && end >= MAX_RANK;
}

/* What the patterns cannot say. */
static bool details_fit(const Match *match, const Value *result) {
    static const int64_t swap_last[] = {0, 1, 3, 2};
    const Attribute order = attribute_get(match->values[X]->producer, "perm", ATTRIBUTE_INTS);
    const int64_t axis = attribute_int(match->values[WEIGHTS]->producer, "axis", -1);
    bool fits = order.count == 4 && memcmp(order.ints, swap_last, sizeof swap_last) == 0 &&
                (axis == -1 || axis == 3) && match->number_rank <= 4 &&
                isnormal((float)match->numbers[SCALE]) &&
                (!match->values[FIRST] || is_last_size(match->values[SECOND]));
    for (int index = 0; index < match->node_count; index++) {
        const Node *node = match->nodes[index];
        fits &= node_is(node, "IsNaN") || node->outputs[0]->type == ONNXRUN_FLOAT32;
    }
    /* Weights that something else reads would be computed twice. */
    return fits && result->type == ONNXRUN_FLOAT32 &&
           match->values[WEIGHTS]->use_count == (match->values[GUARDED] ? 2 : 1);
}

/* ---- The mask -------------------------------------------------------------------------------- */

/* Each layer cuts the one mask to its keys, and turns bools into numbers. */
static const Pattern cut = {PATTERN_NAMED, LIST, {NODE("Slice", ANY(X), EXACTLY(0), ANY(KEY))}};

static const Pattern *const layers_mask =
    EITHER(NODE("Where", &cut, NUMBER(FIRST), NUMBER(SECOND)), &cut);

/* The last mask that was made numbers, which the next layer probably wants too. */
typedef struct Shared {
    const Graph *graph;
    const Value *bools;
    double numbers[2];
    Value *mask;
} Shared;

static Value *editable(const Rewrite *rewrite, const Value *value) {
    return value ? rewrite->graph->values[value->index] : NULL;
}

/* The mask before it was cut to the length of `keys`, or NULL if it was not. */
static Value *emit_uncut(Rewrite *rewrite, const Value *mask, const Value *keys) {
    Match match = {0};
    if (!match_pattern(&match, layers_mask, mask)) {
        return NULL;
    }
    const Node *slice = match.values[LIST]->producer;
    int64_t axis = 0;
    int64_t step = 1;
    if (!value_read_integer(node_input(slice, 3), &axis) || (axis != 3 && axis != -1) ||
        (node_input(slice, 4) && !value_read_integer(slice->inputs[4], &step)) || step != 1 ||
        !value_is_size(match.values[KEY], keys, POSITION_AXIS, 1)) {
        return NULL;
    }
    if (!match.values[FIRST]) {
        return slice->inputs[0];
    }
    Shared *shared = rewrite->context;
    if (shared->bools != match.values[X] || shared->numbers[0] != match.numbers[FIRST] ||
        shared->numbers[1] != match.numbers[SECOND]) {
        Value *const *inputs = mask->producer->inputs;
        *shared = (Shared){shared->graph,
                           match.values[X],
                           {match.numbers[FIRST], match.numbers[SECOND]},
                           EMIT(rewrite, "Where", slice->inputs[0], inputs[1], inputs[2])};
    }
    return shared->mask;
}

/* ---- The rewrite ----------------------------------------------------------------------------- */

/* onnxruntime-genai's builder repeats the heads for MultiHeadAttention, where it cannot use
 * GroupQueryAttention. The operator that this is lowered to shares heads itself. */
static void read_caches_directly(Rewrite *rewrite) {
    enum { KEYS = 1, VALUES, PAST_KEYS = 4 };
    const Shared *shared = rewrite->context;
    Node *node = rewrite->node;
    const int64_t heads = attribute_int(node, "kv_num_heads", 0);
    int64_t groups[2] = {0};
    const Value *keys = cache_before_joining(shared->graph, node->inputs[KEYS], heads, &groups[0]);
    const Value *values =
        cache_before_joining(shared->graph, node->inputs[VALUES], heads, &groups[1]);
    if (keys && values && groups[0] == groups[1] && node->output_count == 1 &&
        !node_input(node, PAST_KEYS)) {
        node->inputs[KEYS] = editable(rewrite, keys);
        node->inputs[VALUES] = editable(rewrite, values);
    }
}

static void fuse(Rewrite *rewrite) {
    const Shared *shared = rewrite->context;
    if (node_is(rewrite->node, "Attention")) {
        read_caches_directly(rewrite);
    }
    const Value *result = node_is(rewrite->node, "MatMul") ? rewrite->node->outputs[0] : NULL;
    Match match = {0};
    if (!result || !match_pattern(&match, attention, result) || !details_fit(&match, result)) {
        return;
    }
    int64_t groups[2];
    const Value *keys = heads_before_repeating(match.values[KEY], &groups[0]);
    const Value *values = heads_before_repeating(match.values[VALUE], &groups[1]);
    if (groups[0] != groups[1] || !value_is_cache(shared->graph, keys) ||
        !value_is_cache(shared->graph, values)) {
        return;
    }
    Value *queries = editable(rewrite, match.values[QUERY]);
    if (match.values[FIRST]) {
        queries = EMIT(rewrite, "Mul", queries, editable(rewrite, match.values[FIRST]));
    }
    Value *uncut = emit_uncut(rewrite, match.values[MASK], match.values[KEY]);
    Value *y =
        EMIT(rewrite, "CachedAttention", queries, editable(rewrite, keys),
             editable(rewrite, values), uncut ? uncut : editable(rewrite, match.values[MASK]));
    rewrite_set_float(rewrite, "scale", (float)match.numbers[SCALE]);
    rewrite_set_int(rewrite, "group", groups[0]);
    rewrite_set_int(rewrite, "cuts_mask", uncut != NULL);
    rewrite_set_int(rewrite, "zeroes_nans", match.values[GUARDED] != NULL);
    rewrite_result(rewrite, 0, y);
}

Status fuse_cached_attention(Optimizer *optimizer, Graph *graph) {
    const Graph before = *graph; /* whose count of nodes tells which values are outputs */
    return optimizer->has_device ? ONNXRUN_OK : graph_rewrite(graph, fuse, &(Shared){&before});
}
