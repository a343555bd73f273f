/* Operators that are a few others put together. */
#include "parser/lower/rewrite.h"

/* ((a . b) . c) and so on. Fusion turns the chain back into one pass. */
static Value *emit_chain(Rewrite *rewrite, const char *type) {
    int count = rewrite->node->input_count;
    Value *result = rewrite_input(rewrite, 0);
    rewrite_expect(rewrite, (int)maximum(count, 1), count, 1);
    for (int index = 1; index < count; index++) {
        result = EMIT(rewrite, type, result, rewrite_input(rewrite, index));
    }
    return result;
}

static void lower_min(Rewrite *rewrite) {
    rewrite_result(rewrite, 0, emit_chain(rewrite, "npu.Minimum"));
}

static void lower_max(Rewrite *rewrite) {
    rewrite_result(rewrite, 0, emit_chain(rewrite, "npu.Maximum"));
}

static void lower_sum(Rewrite *rewrite) { rewrite_result(rewrite, 0, emit_chain(rewrite, "Add")); }

static void lower_mean(Rewrite *rewrite) {
    Value *sum = emit_chain(rewrite, "Add");
    Value *count = rewrite_number_like(rewrite, rewrite->node->input_count, sum);
    rewrite_result(rewrite, 0, EMIT(rewrite, "Div", sum, count));
}

const Rule composite_rules[] = {
    {"Min", 1, NEWEST, lower_min, .only_form = true},
    {"Max", 1, NEWEST, lower_max, .only_form = true},
    {"Sum", 1, NEWEST, lower_sum, .only_form = true},
    {"Mean", 1, NEWEST, lower_mean, .only_form = true},
    {0},
};
