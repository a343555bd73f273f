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
enum { WIDTH = GUARDED + 1, CAP, TABLE, FILL };

/* ---- The formula ----------------------------------------------------------------------------- */

/* Without a given scale, PyTorch multiplies both Q and K by a root of Q's last size. */
static const Pattern computed_scale = {
    PATTERN_NAMED,
    FIRST,
    {NODE("Sqrt", NODE("Cast", NODE("Div", EXACTLY(1), NODE("Sqrt", NODE("Cast", ANY(SECOND))))))}};

static const Pattern transposed = {PATTERN_NAMED, X, {NODE("Transpose", ANY(KEY))}};

static const Pattern product = {
    PATTERN_NODE,
    .parts = {SCALED(SCALE, ANY(QUERY)),
              EITHER(SCALED(SCALE, &transposed), NODE("Mul", &transposed, &computed_scale))},
    .type = "MatMul"};

/* GPT-2 divides by a root of V's last size, and hides later keys by a table as well as the mask. */
static const Pattern root = {
    PATTERN_NODE, .parts = {EXACTLY(0), NODE("Pow", NODE("Cast", ANY(WIDTH)), EXACTLY(0.5))},
    .type = "Add"};

static const Pattern scaled = {
    PATTERN_SCALED, SCALE, {EITHER(&product, NODE("Div", &product, &root))}};

static const Pattern scores = {
    PATTERN_EITHER,
    .parts = {&scaled, SCALED(CAP, NODE("Tanh", &scaled)),
              NODE("Where", ANY(TABLE), EITHER(NODE("Cast", &scaled), &scaled), NUMBER(FILL))}};

static const Pattern weights = {
    PATTERN_NAMED, WEIGHTS, {NODE("Softmax", EITHER(NODE("Add", &scores, ANY(MASK)), &scores))}};

static const Pattern *const attention =
    NODE("MatMul",
         EITHER(NAMED(GUARDED, NODE("Where", NODE("IsNaN", ANY(WEIGHTS)), EXACTLY(0), &weights)),
                &weights, NODE("Cast", EITHER(&weights, NODE("Cast", &weights)))),
         ANY(VALUE));

/* Of the logits before any cap, which is cap * tanh(logit / cap). */
static double scale_of(const Match *match) {
    return match->numbers[SCALE] * (match->values[CAP] ? match->numbers[CAP] : 1);
}

/* What the patterns cannot say. */
static bool details_fit(const Match *match, const Value *result) {
    static const int64_t swap_last[] = {0, 1, 3, 2};
    const Attribute order = attribute_get(match->values[X]->producer, "perm", ATTRIBUTE_INTS);
    const int64_t axis = attribute_int(match->values[WEIGHTS]->producer, "axis", -1);
    const Value *width = match->values[WIDTH];
    bool fits = order.count == 4 && memcmp(order.ints, swap_last, sizeof swap_last) == 0 &&
                (axis == -1 || axis == 3) && match->number_rank <= 4 &&
                isnormal((float)scale_of(match)) && match->numbers[CAP] >= 0 &&
                (!match->values[FIRST] || value_is_last_size(match->values[SECOND])) &&
                (!width || value_is_size(width, match->values[VALUE], FEATURE_AXIS, 1));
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
static const Pattern cut = {PATTERN_NAMED, LIST, {NODE("Slice", ANY(X), EXACTLY(0))}};

static const Pattern *const layers_mask =
    EITHER(NODE("Where", &cut, NUMBER(FIRST), NUMBER(SECOND)), &cut);

/* A mask that was made numbers, which later layers probably want too. */
typedef struct Converted {
    const Value *bools;
    double numbers[2];
    Value *mask;
} Converted;

typedef struct Shared {
    const Graph *graph;
    Converted latest[2]; /* layers with a sliding window may alternate with others */
} Shared;

static Value *editable(const Rewrite *rewrite, const Value *value) {
    return value ? rewrite->graph->values[value->index] : NULL;
}

/* Whether the node takes adjacent items along that axis of four, up to the length of `keys`. */
static bool slices_to_keys(const Node *slice, int64_t axis, const Value *keys) {
    int64_t given = 0;
    int64_t step = 1;
    return value_read_integer(node_input(slice, 3), &given) &&
           (given == axis || given == axis - 4) &&
           (!node_input(slice, 4) || value_read_integer(slice->inputs[4], &step)) && step == 1 &&
           value_is_size(slice->inputs[2], keys, POSITION_AXIS, 1);
}

static const Pattern *const corner = NODE(
    "Slice",
    NAMED(LIST, NODE("Slice", ANY(X), NODE("Unsqueeze", NODE("Sub", ANY(FIRST), ANY(SECOND))))),
    EXACTLY(0));

/* The constant whose corner of keys x keys has the match's table as its last rows, or NULL. */
static const Value *whole_table(const Match *found) {
    const Value *keys = found->values[KEY];
    Match match = {0};
    return match_pattern(&match, corner, found->values[TABLE]) && match.values[X]->constant &&
                   match.values[X]->constant->tensor.rank == 4 &&
                   tensor_count_between(&match.values[X]->constant->tensor, 0, 2) == 1 &&
                   slices_to_keys(found->values[TABLE]->producer, 3, keys) &&
                   slices_to_keys(match.values[LIST]->producer, 2, keys) &&
                   value_is_size(match.values[FIRST], keys, POSITION_AXIS, 1) &&
                   value_is_size(match.values[SECOND], found->values[QUERY], POSITION_AXIS, 1)
               ? match.values[X]
               : NULL;
}

/* The mask before it was cut to the length of `keys`, or NULL if it was not. */
static Value *emit_uncut(Rewrite *rewrite, const Value *mask, const Value *keys) {
    Match match = {0};
    if (!match_pattern(&match, layers_mask, mask) ||
        !slices_to_keys(match.values[LIST]->producer, 3, keys)) {
        return NULL;
    }
    const Node *slice = match.values[LIST]->producer;
    if (!match.values[FIRST]) {
        return slice->inputs[0];
    }
    Converted *latest = ((Shared *)rewrite->context)->latest;
    for (const Converted *known = latest; known < latest + 2; known++) {
        if (known->bools == match.values[X] && known->numbers[0] == match.numbers[FIRST] &&
            known->numbers[1] == match.numbers[SECOND]) {
            return known->mask;
        }
    }
    Value *const *inputs = mask->producer->inputs;
    latest[1] = latest[0];
    latest[0] = (Converted){match.values[X],
                            {match.numbers[FIRST], match.numbers[SECOND]},
                            EMIT(rewrite, "Where", slice->inputs[0], inputs[1], inputs[2])};
    return latest->mask;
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

/* GPT-J casts its keys to the type that they have, which would hide that they are a cache. */
static void bypass_cast(Rewrite *rewrite) {
    const Value *joined = rewrite->node->inputs[0];
    const Node *concat = joined->producer;
    if (node_is(concat, "Concat") && joined->use_count == 1 && joined->type == ONNXRUN_FLOAT32 &&
        rewrite->node->outputs[0]->type == ONNXRUN_FLOAT32) {
        Value *again = rewrite_emit(rewrite, "Concat", concat->input_count, concat->inputs);
        rewrite_set_int(rewrite, "axis", attribute_int(concat, "axis", 0));
        rewrite_result(rewrite, 0, again);
    }
}

static Value *emit_queries(Rewrite *rewrite, const Match *match, const Value *values) {
    Value *queries = editable(rewrite, match->values[QUERY]);
    if (match->values[FIRST]) {
        queries = EMIT(rewrite, "Mul", queries, editable(rewrite, match->values[FIRST]));
    }
    if (match->values[WIDTH]) { /* the new values are as wide, and keep their shape */
        Value *fresh = values->producer->inputs[1];
        Value *width = rewrite_dimension(rewrite, fresh, FEATURE_AXIS);
        Value *divisor = EMIT(rewrite, "Sqrt", rewrite_cast(rewrite, width, ONNXRUN_FLOAT32));
        queries = EMIT(rewrite, "Div", queries, divisor);
    }
    return queries;
}

static void fuse(Rewrite *rewrite) {
    const Shared *shared = rewrite->context;
    if (node_is(rewrite->node, "Cast")) {
        bypass_cast(rewrite);
    }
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
    const Value *table = match.values[TABLE] ? whole_table(&match) : NULL;
    if (groups[0] != groups[1] || !value_is_cache(shared->graph, keys) ||
        !value_is_cache(shared->graph, values) || (match.values[TABLE] && !table)) {
        return;
    }
    Value *queries = emit_queries(rewrite, &match, values);
    Value *uncut = emit_uncut(rewrite, match.values[MASK], match.values[KEY]);
    Value *y = EMIT(
        rewrite, "CachedAttention", queries, editable(rewrite, keys), editable(rewrite, values),
        uncut ? uncut : editable(rewrite, match.values[MASK]), editable(rewrite, table));
    rewrite_set_float(rewrite, "scale", (float)scale_of(&match));
    rewrite_set_float(rewrite, "softcap", (float)match.numbers[CAP]);
    rewrite_set_float(rewrite, "fill", (float)match.numbers[FILL]);
    rewrite_set_int(rewrite, "group", groups[0]);
    rewrite_set_int(rewrite, "cuts_mask", uncut != NULL);
    rewrite_set_int(rewrite, "zeroes_nans", match.values[GUARDED] != NULL);
    rewrite_result(rewrite, 0, y);
}

Status fuse_cached_attention(Optimizer *optimizer, Graph *graph) {
    const Graph before = *graph; /* whose count of nodes tells which values are outputs */
    return optimizer->has_device ? ONNXRUN_OK : graph_rewrite(graph, fuse, &(Shared){&before});
}
