/* Matches patterns by recursive descent. An attempt that fails leaves the match as it was. */
#include "graph/match.h"

#include <math.h>
#include <string.h>

static ValueFacts facts_of(const Match *match, const Value *value) {
    if (match->facts_of) {
        return match->facts_of(match->context, value);
    }
    return (ValueFacts){value, value->producer, value->constant ? &value->constant->tensor : NULL,
                        value->use_count};
}

/* Decodes a 16-bit float with that many bits of fraction. */
static double decode_half(uint16_t bits, int fraction_bits) {
    int top = 0x7FFF >> fraction_bits;
    int exponent = (bits & 0x7FFF) >> fraction_bits;
    int fraction = bits & ((1 << fraction_bits) - 1);
    int lowest = 1 - top / 2 - fraction_bits;
    double magnitude = exponent == 0 ? ldexp(fraction, lowest)
                       : exponent < top
                           ? ldexp(fraction + (1 << fraction_bits), lowest + exponent - 1)
                       : fraction ? NAN
                                  : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static bool read_number(Match *match, const Value *value, double *number) {
    const Tensor *tensor = value ? facts_of(match, value).contents : NULL;
    if (!tensor || tensor_count(tensor) != 1 ||
        !type_in(tensor->type, TYPES_SINGLE_OR_HALF | TYPES_INDEX)) {
        return false;
    }
    DataType type = tensor->type;
    *number = type == ONNXRUN_FLOAT32 ? *(const float *)tensor->data
              : type_in(type, TYPES_INDEX)
                  ? (double)tensor_index_at(tensor, 0)
                  : decode_half(*(const uint16_t *)tensor->data, type == ONNXRUN_FLOAT16 ? 10 : 7);
    match->number_rank = (int)maximum(match->number_rank, tensor->rank);
    match->number_type = type;
    return true;
}

bool match_contains(const Match *match, const Node *node) {
    for (int index = 0; index < match->node_count; index++) {
        if (match->nodes[index] == node) {
            return true;
        }
    }
    return false;
}

static bool add_node(Match *match, const Node *node) {
    if (!match_contains(match, node) && match->node_count < MAX_MATCH_NODES) {
        match->nodes[match->node_count++] = node;
    }
    return node->output_count == 1 && match_contains(match, node);
}

static bool extend(Match *match, const Pattern *pattern, const Value *value);

/* What an attempt that fails has to put back. Nodes are only ever appended. */
typedef struct Checkpoint {
    int node_count, number_rank;
    DataType number_type;
    uint32_t filled_slots;
    double numbers[MAX_MATCH_SLOTS];
} Checkpoint;

static void save(const Match *match, Checkpoint *saved) {
    saved->node_count = match->node_count;
    saved->number_rank = match->number_rank;
    saved->number_type = match->number_type;
    saved->filled_slots = match->filled_slots;
    memcpy(saved->numbers, match->numbers, sizeof saved->numbers);
}

static void restore(Match *match, const Checkpoint *saved) {
    match->node_count = saved->node_count;
    match->number_rank = saved->number_rank;
    match->number_type = saved->number_type;
    for (uint32_t added = match->filled_slots & ~saved->filled_slots; added; added &= added - 1) {
        match->values[__builtin_ctz(added)] = NULL;
    }
    match->filled_slots = saved->filled_slots;
    memcpy(match->numbers, saved->numbers, sizeof saved->numbers);
}

/* Puts the value in the slot if that is empty, and returns what the slot holds. */
static const Value *fill(Match *match, int slot, const Value *value) {
    match->values[slot] = match->values[slot] ? match->values[slot] : value;
    match->filled_slots |= 1U << slot;
    return match->values[slot];
}

static bool extend_by_inputs(Match *match, const Pattern *pattern, const Node *node, int swapped) {
    bool fits = true;
    for (int index = 0; fits && index < (int)COUNT_OF(pattern->parts); index++) {
        fits = !pattern->parts[index] ||
               extend(match, pattern->parts[index], node_input(node, index ^ swapped));
    }
    return fits;
}

static bool extend_by_node(Match *match, const Pattern *pattern, const Node *node) {
    if (!node_is(node, pattern->type) || !add_node(match, node)) {
        return false;
    }
    if (!node_is(node, "Add") && !node_is(node, "Mul")) {
        return extend_by_inputs(match, pattern, node, 0);
    }
    Checkpoint saved;
    save(match, &saved);
    if (extend_by_inputs(match, pattern, node, 0)) {
        return true;
    }
    restore(match, &saved);
    return extend_by_inputs(match, pattern, node, 1);
}

/* If the node scales a value by a number, returns that value and updates the factor. */
static const Value *unscale(Match *match, const Node *node, double *factor) {
    bool multiplies = node_is(node, "Mul");
    for (int side = 0; (multiplies || node_is(node, "Div")) && side <= multiplies; side++) {
        double number = 0;
        if (read_number(match, node->inputs[1 - side], &number) && isnormal(number) &&
            add_node(match, node)) {
            *factor = multiplies ? *factor * number : *factor / number;
            return node->inputs[side];
        }
    }
    return NULL;
}

/* A scaling whose result has other readers stays outside, unless it ends the whole formula. */
static bool extend_by_scalings(Match *match, const Pattern *pattern, const Value *value) {
    double *factor = &match->numbers[pattern->slot];
    if (!match->values[pattern->slot]) {
        fill(match, pattern->slot, value);
        *factor = 1;
    }
    for (;;) {
        ValueFacts facts = facts_of(match, value);
        bool is_inside = facts.use_count == 1 || match->node_count == 0;
        const Value *earlier = is_inside ? unscale(match, facts.producer, factor) : NULL;
        if (!earlier) {
            return extend(match, pattern->parts[0], value);
        }
        value = earlier;
    }
}

/* As match_pattern, but a failure may leave anything in the match. No pattern matches all. */
static bool extend(Match *match, const Pattern *pattern, const Value *value) {
    if (!pattern || !value) {
        return !pattern;
    }
    double number = 0;
    switch (pattern->kind) {
    case PATTERN_NODE:
        return extend_by_node(match, pattern, facts_of(match, value).producer);
    case PATTERN_NAMED:
        value = facts_of(match, value).value;
        return fill(match, pattern->slot, value) == value &&
               extend(match, pattern->parts[0], value);
    case PATTERN_NUMBER:
        fill(match, pattern->slot, value);
        return read_number(match, value, &match->numbers[pattern->slot]);
    case PATTERN_EXACTLY:
        return read_number(match, value, &number) && number == pattern->number;
    case PATTERN_SCALED:
        return extend_by_scalings(match, pattern, value);
    default:
        for (size_t index = 0; index < COUNT_OF(pattern->parts) && pattern->parts[index]; index++) {
            if (match_pattern(match, pattern->parts[index], value)) {
                return true;
            }
        }
        return false;
    }
}

bool match_pattern(Match *match, const Pattern *pattern, const Value *value) {
    if (pattern && value && pattern->kind == PATTERN_NODE &&
        !node_is(facts_of(match, value).producer, pattern->type)) {
        return false;
    }
    Checkpoint saved;
    save(match, &saved);
    const bool fits = extend(match, pattern, value);
    if (!fits) {
        restore(match, &saved);
    }
    return fits;
}

bool match_is_closed(const Match *match, const Value *result) {
    /* No value has more uses inside than in all, so it is enough that the totals agree. */
    int outside = 0;
    for (int position = 0; position < match->node_count; position++) {
        const Node *node = match->nodes[position];
        outside += node->outputs[0] == result ? 0 : facts_of(match, node->outputs[0]).use_count;
        for (int index = 0; index < node->input_count; index++) {
            const Value *input = node->inputs[index];
            outside -= input && match_contains(match, facts_of(match, input).producer);
        }
    }
    return outside == 0;
}
