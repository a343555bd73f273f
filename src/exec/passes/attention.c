/* Finds attention, so that its scores are never stored whole:
 *
 *   MatMul(Q, K) -> scalings -> Add, Mul or Where of masks -> Softmax -> NaN to 0 -> MatMul(., V)
 *
 * Only the products and the Softmax must be there. Q and K may be scaled too. On the way, Reshapes
 * may split and join the leading axes, as they do for a mask by window, or for a batched product.
 * Networks that keep their channels first end in MatMul(V, Transpose(.)) instead. */
#include <string.h>

#include "exec/passes/match.h"
#include "exec/passes/passes.h"
#include "ops/attention/fused.h"

/* The first three are also the inputs of the fused operator, which its masks follow. */
enum { QUERY, KEY, VALUE, SCALE, PRODUCT, WEIGHTS, GUARDED, FILL, FIRST_MASK = VALUE + 1 };

static const Pattern *const scores = SCALED(
    SCALE, NAMED(PRODUCT, NODE("MatMul", SCALED(SCALE, ANY(QUERY)), SCALED(SCALE, ANY(KEY)))));

static const Pattern softmax = {PATTERN_NAMED, WEIGHTS, {NODE("Softmax", NULL)}};

/* PyTorch writes Where(IsNaN(weights), 0, weights) for queries that see no key. */
static const Pattern *const weights = EITHER(
    NAMED(GUARDED, NODE("Where", NODE("IsNaN", ANY(WEIGHTS)), EXACTLY(0), &softmax)), &softmax);

typedef struct Found {
    Match match;
    int mask_count;
    Operand *masks[MAX_MASKS];
    FusedAttention parameters;
} Found;

static const Tensor *tensor_in(const Match *match, int slot) {
    return (const Tensor *)match_operand(match, slot);
}

/* Whether both are as many matrices of one size. */
static bool same_matrices(const Tensor *a, const Tensor *b) {
    return a->rank >= 2 && b->rank >= 2 && tensor_count(a) == tensor_count(b) &&
           a->shape[a->rank - 1] == b->shape[b->rank - 1] &&
           a->shape[a->rank - 2] == b->shape[b->rank - 2];
}

/* If a step of that type turns that input into the operand, matrix for matrix, matches the step and
 * returns the input. */
static const Operand *step_back(Match *match, const Operand *operand, const char *type, int input) {
    const Operand *before = operand->producer ? step_input(operand->producer, input) : NULL;
    return before && same_matrices(&before->tensor, &operand->tensor) &&
                   match_pattern(match, NODE(type, NULL), operand->value)
               ? before
               : NULL;
}

/* Whether the step, which may be NULL, is a Transpose of the last two axes alone. */
static bool swaps_last_axes(const Step *step) {
    if (!step_is(step, "Transpose")) {
        return false;
    }
    const Attribute *order = attribute_find(step->call.node, "perm");
    const int rank = step->call.outputs[0]->rank;
    bool swaps = order ? rank >= 2 : rank == 2;
    for (int axis = 0; swaps && order && axis < rank; axis++) {
        swaps = order->ints[axis] == (axis < rank - 2 ? axis : 2 * rank - 3 - axis);
    }
    return swaps;
}

static const Operand *skip_reshapes(Match *match, const Operand *operand) {
    for (const Operand *before = NULL; (before = step_back(match, operand, "Reshape", 0));) {
        operand = before;
    }
    return operand;
}

/* Whether the logits are scores, masked. If not, `found` stays as it was. */
// NOLINTNEXTLINE(misc-no-recursion): a level for each mask
static bool match_logits(Found *found, const Operand *logits, int most_masks) {
    /* The inputs that hold the earlier logits, the mask and the number to fill in. */
    static const struct {
        const char *type;
        int logits, mask, fill;
    } forms[] = {{"Add", 0, 1}, {"Add", 1, 0},      {"Mul", 0, 1},
                 {"Mul", 1, 0}, {"Where", 1, 0, 2}, {"Where", 2, 0, 1}};
    Found trial = *found;
    logits = skip_reshapes(&trial.match, logits);
    bool fits = match_pattern(&trial.match, scores, logits->value);
    const Match before = trial.match;
    for (size_t form = 0; !fits && most_masks > 0 && form < COUNT_OF(forms); form++) {
        trial.match = before;
        const int fill = forms[form].fill;
        const Operand *inner =
            step_back(&trial.match, logits, forms[form].type, forms[form].logits);
        if (inner && (!fill || match_pattern(&trial.match, NUMBER(FILL),
                                             step_input(logits->producer, fill)->value))) {
            const AttentionMask mask = {logits->tensor, fill == 1, (float)trial.match.numbers[FILL],
                                        node_is(logits->producer->call.node, "Mul")};
            fits = match_logits(&trial, inner, most_masks - 1);
            trial.masks[trial.mask_count] = step_input(logits->producer, forms[form].mask);
            trial.parameters.masks[trial.mask_count] = mask;
            trial.mask_count += fits;
        }
    }
    if (fits) {
        *found = trial;
    }
    return fits;
}

/* The operands of the products must be matrices, and still be there as such. */
static bool is_usable_product(const Step *step) {
    bool usable = !step->call.node->packed && step->call.outputs[0]->rank <= 4;
    for (int index = 0; index < 2; index++) {
        usable &= step->call.inputs[index]->rank >= 2 && tensor_count(step->call.inputs[index]) > 0;
    }
    return usable;
}

/* `used` is the weights as the last product takes them, but for a transposition. */
static bool shapes_fit(const Found *found, const Tensor *used, const Tensor *result) {
    const Match *match = &found->match;
    const Tensor *product = tensor_in(match, PRODUCT);
    const bool is_plain = found->mask_count == 0 ||
                          (found->mask_count == 1 && !found->parameters.masks[0].multiplies);
    int64_t axis = attribute_int(match->values[WEIGHTS]->producer, "axis", -1);
    return (axis == -1 || axis == tensor_in(match, WEIGHTS)->rank - 1) &&
           is_usable_product(match_operand(match, PRODUCT)->producer) &&
           tensor_in(match, QUERY)->rank >= 2 && tensor_in(match, KEY)->rank >= 2 &&
           tensor_same_shape(product, used) &&
           tensor_count_between(result, 0, result->rank - 2) ==
               tensor_count_between(product, 0, product->rank - 2) &&
           (is_plain || product->shape[product->rank - 2] > FEW_QUERIES);
}

static bool match_attention(const Plan *plan, const Step *last, bool is_transposed, Found *found) {
    Match *match = &found->match;
    const Operand *used = step_input(last, is_transposed);
    if (is_transposed && !swaps_last_axes(used->producer)) {
        return false;
    }
    used = is_transposed ? step_input(used->producer, 0) : used;
    found->mask_count = 0;
    found->parameters.is_transposed = is_transposed;
    return match_step(plan, last,
                      is_transposed ? NODE("MatMul", ANY(VALUE), NODE("Transpose", NULL))
                                    : NODE("MatMul", NULL, ANY(VALUE)),
                      match) &&
           match_pattern(match, weights, skip_reshapes(match, used)->value) &&
           match_logits(found, step_input(match_operand(match, WEIGHTS)->producer, 0), MAX_MASKS) &&
           shapes_fit(found, &used->tensor, last->call.outputs[0]);
}

static Operand *input_of(const Operand *operand, const char *op) {
    const Step *step = operand ? operand->producer : NULL;
    return step && step_is(step, op) ? step_input(step, 0) : NULL;
}

/* Exporters spell grouped-query attention by repeating each head of the cache: an Expand of
 * [batch, head, 1, position, feature], and a Reshape that joins the second and third axes. This
 * gives the Expand's input, or NULL. */
static Operand *before_repeating(const Operand *repeated) {
    const Operand *expanded = input_of(repeated, "Reshape");
    Operand *cache = input_of(expanded, "Expand");
    if (!cache || cache->tensor.rank != 5 || expanded->tensor.rank != 5) {
        return NULL;
    }
    const int64_t *shape = cache->tensor.shape;
    int64_t group = expanded->tensor.shape[2];
    Tensor split = {.rank = 5, .shape = {shape[0], shape[1], group, shape[3], shape[4]}};
    Tensor joined = {.rank = 4, .shape = {shape[0], shape[1] * group, shape[3], shape[4]}};
    return shape[2] == 1 && tensor_same_shape(&expanded->tensor, &split) &&
                   tensor_same_shape(&repeated->tensor, &joined)
               ? cache
               : NULL;
}

/* The engine shares heads itself, so it can read the cache and not a larger copy. */
static void read_unrepeated(Operand **inputs, const Tensor *result) {
    if (!swaps_last_axes(inputs[KEY]->producer)) {
        return;
    }
    const Operand *rows = input_of(inputs[KEY], "Transpose");
    Operand *keys = before_repeating(rows);
    Operand *values = before_repeating(inputs[VALUE]);
    if (keys && values && keys->tensor.shape[1] == values->tensor.shape[1] &&
        rows->tensor.shape[1] == result->shape[1] &&
        inputs[VALUE]->tensor.shape[1] == result->shape[1]) {
        inputs[KEY] = operand_before_widening(keys);
        inputs[VALUE] = operand_before_widening(values);
    }
}

static Status replace(Plan *plan, Found *found, Step *last) {
    const Match *match = &found->match;
    /* Reading float16 as it is spares converting a whole KV cache. */
    Operand *inputs[FIRST_MASK + MAX_MASKS] = {
        match_operand(match, QUERY), operand_before_widening(match_operand(match, KEY)),
        operand_before_widening(match_operand(match, VALUE))};
    memcpy(&inputs[FIRST_MASK], found->masks, found->mask_count * sizeof(Operand *));
    if (!match_is_replaceable(match, last, inputs, COUNT_OF(inputs))) {
        return ONNXRUN_OK;
    }
    if (!found->parameters.is_transposed) {
        read_unrepeated(inputs, last->call.outputs[0]);
    }
    Node *node = NULL;
    Step *step = NULL;
    TRY(plan_add_node(plan, &fused_attention_operator, last->call.node, &node));
    TRY(plan_add_step(plan, last, node->op, node, &step));
    for (int index = 0; index < (int)COUNT_OF(inputs); index++) {
        TRY(step_set_input(plan, step, index, inputs[index]));
    }
    found->parameters.scale = match->numbers[SCALE];
    found->parameters.zeroing = match->values[GUARDED] ? ZERO_NAN_ROWS : ZERO_NO_ROWS;
    fused_attention_set(&step->call, &found->parameters);
    return match_replace(plan, match, last, step);
}

Status fuse_attention(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        Found found;
        if (step_is(step, "MatMul") && is_usable_product(step) &&
            (match_attention(plan, step, false, &found) ||
             match_attention(plan, step, true, &found))) {
            TRY(replace(plan, &found, step));
        }
    }
    return ONNXRUN_OK;
}
