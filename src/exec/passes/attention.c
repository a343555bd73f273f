/* Finds attention around each Softmax, so that its scores are never stored whole:
 *
 *   MatMul(Q, K) -> scalings -> Add or Where of a mask -> Softmax -> NaN to 0 -> MatMul(., V)
 *
 * Only the products and the Softmax must be there. Q and K may be scaled too, and the scores may be
 * reshaped from [batch * head, ...] and back for the sake of the mask. */
#include "exec/passes/match.h"
#include "exec/passes/passes.h"
#include "ops/attention/fused.h"

enum { QUERY, KEY, VALUE, MASK };

typedef struct Pattern {
    Match match;
    FusedAttention settings;
    Replacement replacement;
} Pattern;

/* Its operands must be matrices, and still be there as such. */
static bool is_usable_product(const Step *step) {
    if (!step || step->call.node->packed || step->call.outputs[0]->rank > 4) {
        return false;
    }
    const Tensor *a = step->call.inputs[0];
    const Tensor *b = step->call.inputs[1];
    return a->rank >= 2 && b->rank >= 2 && tensor_count(a) > 0 && tensor_count(b) > 0;
}

static bool match_scores(const Plan *plan, Pattern *pattern, Operand *scores) {
    Match *match = &pattern->match;
    double *scale = &pattern->settings.scale;
    Step *product = match_producer(match, match_scalings(plan, match, scores, scale), "MatMul");
    if (!is_usable_product(product)) {
        return false;
    }
    for (int input = QUERY; input <= KEY; input++) {
        pattern->replacement.inputs[input] =
            match_scalings(plan, match, step_input(product, input), scale);
    }
    return true;
}

/* Takes input `side` of the step for the scores, and the rest for a mask. */
static bool match_mask(const Plan *plan, Pattern *pattern, const Step *step, int side,
                       const Tensor *logits) {
    Operand *scores = step_input(step, side);
    if (!tensor_same_shape(&scores->tensor, step->call.outputs[0])) {
        return false;
    }
    if (pattern->settings.heads) {
        Step *split = match_producer(&pattern->match, scores, "Reshape");
        scores = split ? step_input(split, 0) : NULL;
        if (!scores || !tensor_same_shape(&scores->tensor, logits)) {
            return false;
        }
    }
    bool selects = step->call.input_count == 3;
    double fill = 0;
    if (selects && !operand_number(plan, step_input(step, 3 - side), &fill)) {
        return false;
    }
    pattern->settings.fill = (float)fill;
    pattern->settings.blocking = side == 2;
    pattern->replacement.inputs[MASK] = step_input(step, selects ? 0 : 1 - side);
    return match_scores(plan, pattern, scores);
}

static bool match_logits(const Plan *plan, Pattern *pattern, Operand *logits) {
    Operand *masked = logits;
    Step *join = match_producer(&pattern->match, logits, "Reshape");
    if (join) {
        masked = step_input(join, 0);
        const int64_t *shape = masked->tensor.shape;
        if (logits->tensor.rank != 3 || masked->tensor.rank != 4 ||
            shape[2] != logits->tensor.shape[1] || shape[3] != logits->tensor.shape[2]) {
            return false;
        }
        pattern->settings.heads = shape[1];
    }
    Step *sum = match_producer(&pattern->match, masked, "Add");
    Step *step = sum ? sum : match_producer(&pattern->match, masked, "Where");
    for (int side = sum ? 0 : 1; step && side < step->call.input_count; side++) {
        Pattern trial = *pattern;
        if (match_mask(plan, &trial, step, side, &logits->tensor)) {
            *pattern = trial;
            return true;
        }
    }
    return !step && !join && match_scores(plan, pattern, logits);
}

/* PyTorch writes Where(IsNaN(weights), 0, weights) for queries that see no key. */
static Operand *match_guard(const Plan *plan, Pattern *pattern, Operand *weights) {
    for (const Use *use = weights->uses; use; use = use->next) {
        Step *choice = match_step(&pattern->match, use->step, "Where");
        Step *test =
            choice ? match_producer(&pattern->match, step_input(choice, 0), "IsNaN") : NULL;
        if (test && step_input(test, 0) == weights && step_input(choice, 2) == weights &&
            operand_is_number(plan, step_input(choice, 1), 0) &&
            tensor_same_shape(choice->call.outputs[0], &weights->tensor)) {
            pattern->settings.zeroing = ZERO_NAN_ROWS;
            return step_output(choice, 0);
        }
        if (choice) {
            return NULL;
        }
    }
    return weights;
}

static Status attempt(Plan *plan, Match *match) {
    const Step *softmax = match->steps[0];
    Operand *logits = step_input(softmax, 0);
    int64_t axis = attribute_int(softmax->call.node, "axis", -1);
    Pattern pattern = {*match, {.scale = 1}, {.op = &fused_attention_operator}};
    if ((axis != -1 && axis != logits->tensor.rank - 1) || !match_logits(plan, &pattern, logits)) {
        return ONNXRUN_OK;
    }
    Operand *weights = match_guard(plan, &pattern, step_output(softmax, 0));
    Step *product = match_consumer(&pattern.match, weights, "MatMul");
    if (!is_usable_product(product) || step_input(product, 1) == weights ||
        (pattern.settings.heads && product->call.outputs[0]->rank != 3) ||
        tensor_count_between(product->call.outputs[0], 0, product->call.outputs[0]->rank - 1) !=
            tensor_count_between(&logits->tensor, 0, logits->tensor.rank - 1)) {
        return ONNXRUN_OK;
    }
    pattern.replacement.inputs[VALUE] = step_input(product, 1);
    pattern.replacement.result = step_output(product, 0);
    pattern.replacement.state = &pattern.settings;
    return match_replace(plan, &pattern.match, &pattern.replacement);
}

Status fuse_attention(Plan *plan) { return match_each(plan, "Softmax", attempt); }
