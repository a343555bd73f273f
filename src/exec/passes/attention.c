/* Finds attention, so that its scores are never stored whole:
 *
 *   MatMul(Q, K) -> scalings -> Add or Where of a mask -> Softmax -> NaN to 0 -> MatMul(., V)
 *
 * Only the products and the Softmax must be there. Q and K may be scaled too, and the scores may be
 * reshaped from [batch * head, ...] and back for the sake of the mask. */
#include <string.h>

#include "exec/passes/match.h"
#include "exec/passes/passes.h"
#include "ops/attention/fused.h"

/* The first four are also the inputs of the fused operator. */
enum {
    QUERY,
    KEY,
    VALUE,
    MASK,
    SCALE,
    PRODUCT,
    SCORES,
    SPLIT,
    FILL,
    BLOCKED,
    MASKED,
    JOINED,
    LOGITS,
    WEIGHTS,
    GUARDED
};

#define SCORES_PATTERN                                                                             \
    NAMED(SCORES, SCALED(SCALE, NAMED(PRODUCT, NODE("MatMul", SCALED(SCALE, ANY(QUERY)),           \
                                                    SCALED(SCALE, ANY(KEY))))))

static const Pattern unmasked = {
    PATTERN_EITHER, .parts = {NAMED(SPLIT, NODE("Reshape", SCORES_PATTERN)), SCORES_PATTERN}};

static const Pattern masked = {
    PATTERN_NAMED,
    MASKED,
    {EITHER(NODE("Add", &unmasked, ANY(MASK)), NODE("Where", ANY(MASK), &unmasked, NUMBER(FILL)),
            NODE("Where", ANY(MASK), NUMBER(FILL), NAMED(BLOCKED, &unmasked)))}};

static const Pattern weights = {
    PATTERN_NAMED,
    WEIGHTS,
    {NODE("Softmax",
          NAMED(LOGITS, EITHER(NAMED(JOINED, NODE("Reshape", &masked)), &masked, &unmasked)))}};

/* PyTorch writes Where(IsNaN(weights), 0, weights) for queries that see no key. */
static const Pattern *const attention =
    NODE("MatMul",
         EITHER(NAMED(GUARDED, NODE("Where", NODE("IsNaN", ANY(WEIGHTS)), EXACTLY(0), &weights)),
                &weights),
         ANY(VALUE));

static const Tensor *tensor_in(const Match *match, int slot) {
    return (const Tensor *)match_operand(match, slot);
}

/* The operands of the products must be matrices, and still be there as such. */
static bool is_usable_product(const Match *match, const Step *step) {
    bool usable = !step->call.node->packed && step->call.outputs[0]->rank <= 4;
    for (int index = 0; index < 2; index++) {
        usable &= step->call.inputs[index]->rank >= 2 && tensor_count(step->call.inputs[index]) > 0;
    }
    return usable && match->number_rank <= step->call.outputs[0]->rank;
}

/* Whether the mask broadcasts to the scores, and reshaping only splits their first axis. */
static bool mask_fits(const Match *match, const Tensor *result) {
    const Tensor *logits = tensor_in(match, LOGITS);
    const Tensor *split = tensor_in(match, SPLIT);
    if (!tensor_same_shape(tensor_in(match, PRODUCT), logits) ||
        !split != !tensor_in(match, JOINED)) {
        return false;
    }
    return !split || (tensor_same_shape(split, tensor_in(match, MASKED)) && result->rank == 3 &&
                      logits->rank == 3 && split->rank == 4 &&
                      split->shape[2] == logits->shape[1] && split->shape[3] == logits->shape[2]);
}

static bool shapes_fit(const Match *match, const Step *last) {
    const Tensor *result = last->call.outputs[0];
    const Tensor *logits = tensor_in(match, LOGITS);
    int64_t axis = attribute_int(match->values[WEIGHTS]->producer, "axis", -1);
    return (axis == -1 || axis == logits->rank - 1) && is_usable_product(match, last) &&
           is_usable_product(match, match_operand(match, PRODUCT)->producer) &&
           tensor_in(match, QUERY)->rank >= 2 && tensor_in(match, KEY)->rank >= 2 &&
           mask_fits(match, result) &&
           tensor_count_between(result, 0, result->rank - 1) ==
               tensor_count_between(logits, 0, logits->rank - 1);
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
    static const int64_t swap_last[] = {0, 1, 3, 2};
    const Operand *rows = input_of(inputs[KEY], "Transpose");
    const Attribute *order = rows ? attribute_find(inputs[KEY]->producer->call.node, "perm") : NULL;
    if (!order || order->count != 4 || memcmp(order->ints, swap_last, sizeof swap_last) != 0) {
        return;
    }
    Operand *keys = before_repeating(rows);
    Operand *values = before_repeating(inputs[VALUE]);
    if (keys && values && keys->tensor.shape[1] == values->tensor.shape[1] &&
        rows->tensor.shape[1] == result->shape[1] &&
        inputs[VALUE]->tensor.shape[1] == result->shape[1]) {
        inputs[KEY] = operand_before_widening(keys);
        inputs[VALUE] = operand_before_widening(values);
    }
}

static Status replace(Plan *plan, const Match *match, Step *last) {
    /* Reading float16 as it is spares converting a whole KV cache. */
    Operand *inputs[] = {
        match_operand(match, QUERY), operand_before_widening(match_operand(match, KEY)),
        operand_before_widening(match_operand(match, VALUE)), match_operand(match, MASK)};
    if (!match_is_replaceable(match, last, inputs, COUNT_OF(inputs))) {
        return ONNXRUN_OK;
    }
    read_unrepeated(inputs, last->call.outputs[0]);
    Node *node = NULL;
    Step *step = NULL;
    TRY(plan_add_node(plan, &fused_attention_operator, last->call.node, &node));
    TRY(plan_add_step(plan, last, node->op, node, &step));
    for (int index = QUERY; index <= MASK; index++) {
        TRY(step_set_input(plan, step, index, inputs[index]));
    }
    FusedAttention parameters = {.scale = match->numbers[SCALE],
                                 .blocking = match->values[BLOCKED],
                                 .zeroing = match->values[GUARDED] ? ZERO_NAN_ROWS : ZERO_NO_ROWS,
                                 .fill = (float)match->numbers[FILL],
                                 .heads =
                                     match->values[SPLIT] ? tensor_in(match, SPLIT)->shape[1] : 0};
    fused_attention_set(&step->call, &parameters);
    return match_replace(plan, match, last, step);
}

Status fuse_attention(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        Match match;
        if (step_is(step, "MatMul") && !step->call.node->packed &&
            match_step(plan, step, attention, &match) && shapes_fit(&match, step)) {
            TRY(replace(plan, &match, step));
        }
    }
    return ONNXRUN_OK;
}
