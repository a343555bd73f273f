/* PyTorch's exports spell attention over a KV cache with dozens of nodes whose shapes follow the
 * cache's length, so that each token would need new plans. This makes one CachedAttention of them,
 * which runs unplanned (exec/run/caches.c). Shapes are not known yet, so it proves what the nodes
 * do from the arithmetic on sizes that the exporter wrote. What it misses, fuse_attention still
 * fuses. */
#include <math.h>
#include <string.h>

#include "graph/match.h"
#include "optimize/rewrites.h"

enum { HEAD_AXIS = 1, POSITION_AXIS = 2, CONSTANT = -1, MAX_DEPTH = 8 };

/* The slots of all patterns. */
enum { X, LIST, EXPANDED, FIRST, SECOND, SCALE, QUERY, KEY, VALUE, MASK, WEIGHTS, GUARDED };

/* ---- Sizes ----------------------------------------------------------------------------------- */

/* A multiple of the size of one axis of a tensor, or with no axis, a constant. A factor of 0 means
 * that nothing is known. */
typedef struct Size {
    const Value *tensor;
    int64_t axis, factor;
} Size;

static bool read_integer(const Value *value, int64_t *number) {
    const Tensor *tensor = value && value->constant ? &value->constant->tensor : NULL;
    const bool is_one = tensor && tensor->type == ONNXRUN_INT64 && tensor_count(tensor) == 1;
    *number = is_one ? tensor_index_at(tensor, 0) : 0;
    return is_one;
}

static bool is_whole_shape(const Value *value) {
    return node_is(value->producer, "Shape") && value->producer->attribute_count == 0;
}

/* Of a value with one element. */
static Size size_of(const Value *value, int depth) {
    const Node *node = value->producer;
    int64_t number = 0;
    if (read_integer(value, &number) || depth == MAX_DEPTH) {
        return (Size){NULL, CONSTANT, maximum(number, 0)};
    }
    if (node_is(node, "Unsqueeze")) {
        return size_of(node->inputs[0], depth + 1);
    }
    if (node_is(node, "Mul") && read_integer(node->inputs[1], &number) && number > 0) {
        Size size = size_of(node->inputs[0], depth + 1);
        size.factor = saturating_multiply(size.factor, number);
        return size;
    }
    if (node_is(node, "Gather") && is_whole_shape(node->inputs[0]) &&
        read_integer(node->inputs[1], &number)) {
        return (Size){node->inputs[0]->producer->inputs[0], number < 0 ? number + 4 : number, 1};
    }
    return (Size){0};
}

static bool is_size(const Value *value, const Value *tensor, int64_t axis, int64_t factor) {
    const Size size = size_of(value, 0);
    return size.tensor == tensor && size.axis == axis && size.factor == factor;
}

/* ---- Repeated heads -------------------------------------------------------------------------- */

/* Expand's sizes go through "where one is -1, take 1". */
static const Pattern *const expanded_sizes =
    EITHER(NODE("Where",
                NODE("Equal", ANY(FIRST),
                     NODE("Mul", NAMED(SECOND, NODE("ConstantOfShape")), EXACTLY(-1))),
                ANY(SECOND), NAMED(FIRST, NODE("Reshape", ANY(EXPANDED), EXACTLY(-1)))),
           ANY(EXPANDED));

static const Pattern *const repeated =
    NODE("Reshape", NODE("Expand", NODE("Unsqueeze", ANY(X), EXACTLY(2)), ANY(VALUE)), ANY(LIST));

static bool fills_with_one(const Node *constant_of_shape) {
    const Attribute *value = attribute_find(constant_of_shape, "value");
    const Tensor *tensor = value ? &value->tensor->tensor : NULL;
    return tensor && tensor->type == ONNXRUN_INT64 && tensor_count(tensor) == 1 &&
           tensor_index_at(tensor, 0) == 1;
}

static Value *const *list_of(const Value *value, int count) {
    const Node *node = value->producer;
    return node_is(node, "Concat") && node->input_count == count ? node->inputs : NULL;
}

/* If the value is a tensor with each head repeated, gives that tensor and sets how many times.
 * Otherwise gives the value itself, and 1. */
static const Value *before_repeating(const Value *value, int64_t *group) {
    Match match = {0};
    *group = 1;
    if (!match_pattern(&match, repeated, value) ||
        !match_pattern(&match, expanded_sizes, match.values[VALUE]) ||
        (match.values[SECOND] && !fills_with_one(match.values[SECOND]->producer))) {
        return value;
    }
    const Value *cache = match.values[X];
    Value *const *split = list_of(match.values[EXPANDED], 5);
    Value *const *joined = list_of(match.values[LIST], 4);
    const Size times = split ? size_of(split[2], 0) : (Size){0};
    bool repeats = joined && !times.tensor && times.factor > 0;
    for (int axis = 0; repeats && axis < 4; axis++) {
        repeats = is_size(split[axis + (axis > HEAD_AXIS)], cache, axis, 1) &&
                  is_size(joined[axis], cache, axis, axis == HEAD_AXIS ? times.factor : 1);
    }
    *group = repeats ? times.factor : 1;
    return repeats ? cache : value;
}

/* Whether it is an input of the graph with something appended, and an output too. */
static bool is_cache(const Graph *graph, const Value *value) {
    Value *const *parts = list_of(value, 2);
    const int64_t axis = parts ? attribute_int(value->producer, "axis", 0) : 0;
    return (axis == POSITION_AXIS || axis == -2) && !parts[0]->producer && !parts[0]->constant &&
           value->last_use >= graph->node_count;
}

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
    return node_is(node, "Slice") && node->input_count == 3 && is_whole_shape(node->inputs[0]) &&
           read_integer(node->inputs[1], &start) && read_integer(node->inputs[2], &end) &&
           start == -1 && end >= MAX_RANK;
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
    if (!read_integer(node_input(slice, 3), &axis) || (axis != 3 && axis != -1) ||
        (node_input(slice, 4) && !read_integer(slice->inputs[4], &step)) || step != 1 ||
        !is_size(match.values[KEY], keys, POSITION_AXIS, 1)) {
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

/* ---- Attention operators --------------------------------------------------------------------- */

static bool swaps_heads(const Value *transpose) {
    static const int64_t swap[] = {0, 2, 1, 3};
    const Attribute order = attribute_get(transpose->producer, "perm", ATTRIBUTE_INTS);
    return order.count == 4 && memcmp(order.ints, swap, sizeof swap) == 0;
}

/* The numbers of a constant list of that length, or NULL. */
static const int64_t *constant_sizes(const Value *list, int count) {
    const Tensor *tensor = list->constant ? &list->constant->tensor : NULL;
    return tensor && tensor->type == ONNXRUN_INT64 && tensor_count(tensor) == count ? tensor->data
                                                                                    : NULL;
}

static const Pattern *const joined_heads =
    NODE("Reshape", NAMED(FIRST, NODE("Transpose", ANY(X))), ANY(LIST));

static const Pattern *const appended_heads =
    NODE("Concat", NULL, NAMED(SECOND, NODE("Transpose", NODE("Reshape", NULL, ANY(EXPANDED)))));

/* The cache of which the value has the heads repeated until there are `heads`, and joined; or NULL.
 */
static const Value *before_joining(const Graph *graph, const Value *value, int64_t heads,
                                   int64_t *group) {
    Match match = {0};
    const Value *cache = match_pattern(&match, joined_heads, value)
                             ? before_repeating(match.values[X], group)
                             : NULL;
    if (!cache || !is_cache(graph, cache) || !match_pattern(&match, appended_heads, cache) ||
        !swaps_heads(match.values[FIRST]) || !swaps_heads(match.values[SECOND]) ||
        attribute_int(value->producer, "allowzero", 0)) {
        return NULL;
    }
    const int64_t *joined = constant_sizes(match.values[LIST], 3);
    const int64_t *split = constant_sizes(match.values[EXPANDED], 4);
    return joined && split && joined[0] == 0 && joined[1] == 0 && split[2] > 0 &&
                   saturating_multiply(split[2], *group) == heads
               ? cache
               : NULL;
}

/* onnxruntime-genai's builder repeats the heads for MultiHeadAttention, where it cannot use
 * GroupQueryAttention. The operator that this is lowered to shares heads itself. */
static void read_caches_directly(Rewrite *rewrite) {
    enum { KEYS = 1, VALUES, PAST_KEYS = 4 };
    const Shared *shared = rewrite->context;
    Node *node = rewrite->node;
    const int64_t heads = attribute_int(node, "kv_num_heads", 0);
    int64_t groups[2] = {0};
    const Value *keys = before_joining(shared->graph, node->inputs[KEYS], heads, &groups[0]);
    const Value *values = before_joining(shared->graph, node->inputs[VALUES], heads, &groups[1]);
    if (keys && values && groups[0] == groups[1] && node->output_count == 1 &&
        !node_input(node, PAST_KEYS)) {
        node->inputs[KEYS] = editable(rewrite, keys);
        node->inputs[VALUES] = editable(rewrite, values);
    }
}

/* ---- The rewrite ----------------------------------------------------------------------------- */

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
    const Value *keys = before_repeating(match.values[KEY], &groups[0]);
    const Value *values = before_repeating(match.values[VALUE], &groups[1]);
    if (groups[0] != groups[1] || !is_cache(shared->graph, keys) ||
        !is_cache(shared->graph, values)) {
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
