/* Follows each size that an exporter computed back to the Shape that it came from. */
#include "optimize/cache_shapes.h"

#include <string.h>

#include "graph/match.h"

enum { CONSTANT = -1, MAX_DEPTH = 8 };

/* The slots of all patterns. */
enum { X, LIST, TARGET, EXPANDED, FIRST, SECOND };

/* ---- Sizes ----------------------------------------------------------------------------------- */

/* A multiple of the size of one axis of a tensor, or with no axis, a constant. A factor of 0 means
 * that nothing is known. */
typedef struct Size {
    const Value *tensor;
    int64_t axis, factor;
} Size;

bool value_read_integer(const Value *value, int64_t *number) {
    const Tensor *tensor = value && value->constant ? &value->constant->tensor : NULL;
    const bool is_one = tensor && tensor->type == ONNXRUN_INT64 && tensor_count(tensor) == 1;
    *number = is_one ? tensor_index_at(tensor, 0) : 0;
    return is_one;
}

static bool value_is_shape(const Value *value) {
    return node_is(value->producer, "Shape") && value->producer->attribute_count == 0;
}

/* Whether the node takes one item of a list, counting from its end. */
static bool slices_one(const Node *node) {
    int64_t start = 0;
    int64_t end = 0;
    return node_is(node, "Slice") && !node_input(node, 4) &&
           value_read_integer(node->inputs[1], &start) &&
           value_read_integer(node->inputs[2], &end) && start < 0 &&
           (start == -1 ? end >= MAX_RANK : end == start + 1);
}

/* Of a value with one element. */
static Size size_of(const Value *value, int depth) {
    const Node *node = value->producer;
    int64_t number = 0;
    if (value_read_integer(value, &number) || depth == MAX_DEPTH) {
        return (Size){NULL, CONSTANT, maximum(number, 0)};
    }
    if (node_is(node, "Unsqueeze") || node_is(node, "Squeeze")) {
        return size_of(node->inputs[0], depth + 1);
    }
    if (node_is(node, "Mul") && value_read_integer(node->inputs[1], &number) && number > 0) {
        Size size = size_of(node->inputs[0], depth + 1);
        size.factor = saturating_multiply(size.factor, number);
        return size;
    }
    if ((node_is(node, "Gather") || slices_one(node)) && value_is_shape(node->inputs[0]) &&
        value_read_integer(node->inputs[1], &number)) {
        return (Size){node->inputs[0]->producer->inputs[0], number < 0 ? number + 4 : number, 1};
    }
    return (Size){0};
}

bool value_is_size(const Value *value, const Value *tensor, int64_t axis, int64_t factor) {
    const Size size = size_of(value, 0);
    return size.tensor == tensor && size.axis == axis && size.factor == factor;
}

bool value_is_last_size(const Value *value) {
    const Size size = size_of(value, 0);
    return slices_one(value->producer) && size.axis == FEATURE_AXIS;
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
    NODE("Reshape", NODE("Expand", NODE("Unsqueeze", ANY(X), EXACTLY(2)), ANY(TARGET)), ANY(LIST));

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

const Value *heads_before_repeating(const Value *value, int64_t *group) {
    Match match = {0};
    *group = 1;
    if (!match_pattern(&match, repeated, value) ||
        !match_pattern(&match, expanded_sizes, match.values[TARGET]) ||
        (match.values[SECOND] && !fills_with_one(match.values[SECOND]->producer))) {
        return value;
    }
    const Value *cache = match.values[X];
    Value *const *split = list_of(match.values[EXPANDED], 5);
    Value *const *joined = list_of(match.values[LIST], 4);
    const Size times = split ? size_of(split[2], 0) : (Size){0};
    bool repeats = joined && !times.tensor && times.factor > 0;
    for (int axis = 0; repeats && axis < 4; axis++) {
        repeats = value_is_size(split[axis + (axis > HEAD_AXIS)], cache, axis, 1) &&
                  value_is_size(joined[axis], cache, axis, axis == HEAD_AXIS ? times.factor : 1);
    }
    *group = repeats ? times.factor : 1;
    return repeats ? cache : value;
}

bool value_is_cache(const Graph *graph, const Value *value) {
    Value *const *parts = list_of(value, 2);
    const int64_t axis = parts ? attribute_int(value->producer, "axis", 0) : 0;
    return (axis == POSITION_AXIS || axis == -2) && !parts[0]->producer && !parts[0]->constant &&
           value->last_use >= graph->node_count;
}

/* ---- Repeated and joined heads --------------------------------------------------------------- */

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

const Value *cache_before_joining(const Graph *graph, const Value *value, int64_t heads,
                                  int64_t *group) {
    Match match = {0};
    const Value *cache = match_pattern(&match, joined_heads, value)
                             ? heads_before_repeating(match.values[X], group)
                             : NULL;
    if (!cache || !value_is_cache(graph, cache) || !match_pattern(&match, appended_heads, cache) ||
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
