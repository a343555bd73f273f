/* GroupQueryAttention. The usual form stays one node. The others become updates of the KV cache,
 * and ONNX's Attention over that cache. */
#include <math.h>
#include <string.h>

#include "parser/rules/microsoft/attention.h"

/* The inputs that follow Q, K and V. Those in the plural are for the keys, then the values; or for
 * the queries, then the keys. */
enum {
    CACHES = VALUE + 1,
    LAST_KEYS = CACHES + 2,
    TOTAL,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    HEAD_SINKS,
    CACHE_SCALES,
    NORM_WEIGHTS = CACHE_SCALES + 2,
    QUERY_COUNTS = NORM_WEIGHTS + 2,
    INPUT_COUNT
};
enum { OUTPUT, PRESENT, SCORES = PRESENT + 2, OUTPUT_COUNT };

typedef struct Step {
    Heads heads;
    Value *head_size, *length; /* lists of one; the length is that of the queries */
    /* For each member of the batch: how many tokens it has had before this step, and after it. */
    Value *before, *after;
    /* For a sliding cache: how many of those it no longer holds. NULL otherwise. */
    Value *evicted_before, *evicted_after;
    int64_t cache_bits; /* 0 for floats */
    bool rotates, interleaved, slides;
} Step;

static void count_tokens(Rewrite *rewrite, Step *step) {
    step->after = EMIT(rewrite, "Add", emit_counts(rewrite, LAST_KEYS), rewrite_int(rewrite, 1));
    Value *added =
        rewrite_input(rewrite, QUERY_COUNTS) ? emit_counts(rewrite, QUERY_COUNTS) : step->length;
    /* In a first prompt the shorter rows are padded at their ends, and all start at 0. */
    step->before = EMIT(rewrite, "Relu", EMIT(rewrite, "Sub", step->after, added));
}

/* A sliding cache holds the latest tokens from its row 0 on. Once it is full, it drops as many at a
 * time as leave the window whole. */
static Value *emit_evicted(Rewrite *rewrite, Value *tokens, int64_t window) {
    Value *capacity = rewrite_dimension(rewrite, rewrite_input(rewrite, CACHES), 2);
    Value *slack = EMIT(rewrite, "Sub", capacity, INTS(rewrite, window));
    /* No axis has a negative size, so this refuses a cache that is smaller than the window. */
    Value *empty = EMIT(rewrite, "ConstantOfShape", rewrite_join(rewrite, slack, INTS(rewrite, 0)));
    Value *at_a_time = EMIT(rewrite, "Add", rewrite_dimension(rewrite, empty, 0), INTS(rewrite, 1));
    Value *excess = EMIT(rewrite, "Relu", EMIT(rewrite, "Sub", tokens, INTS(rewrite, window)));
    return EMIT(rewrite, "Sub", excess, EMIT(rewrite, "Mod", excess, at_a_time));
}

static void normalize_heads(Rewrite *rewrite, Value **inputs, const Step *step) {
    float shared = rewrite_take_float(rewrite, "qk_norm_epsilon", 1e-6F);
    for (int part = QUERY; part <= KEY; part++) {
        float epsilon =
            rewrite_take_float(rewrite, part ? "k_norm_epsilon" : "q_norm_epsilon", shared);
        Value *weights = rewrite_input(rewrite, NORM_WEIGHTS + part);
        if (weights) {
            Value *joined = EMIT(rewrite, "Shape", inputs[part]);
            Value *split = INTS(rewrite, 0, 0, part ? step->heads.keys : step->heads.queries);
            split = rewrite_join(rewrite, split, step->head_size);
            Value *x = EMIT(rewrite, "RMSNormalization",
                            EMIT(rewrite, "Reshape", inputs[part], split), weights);
            rewrite_set_float(rewrite, "epsilon", epsilon);
            inputs[part] = EMIT(rewrite, "Reshape", x, joined);
        }
    }
}

static void rotate_heads(Rewrite *rewrite, Value **inputs, const Step *step) {
    Value *positions = rewrite_input(rewrite, POSITIONS);
    if (!positions) {
        Value *column = EMIT(rewrite, "Unsqueeze", step->before, INTS(rewrite, 1));
        positions = EMIT(rewrite, "Add", column, rewrite_positions(rewrite, inputs[QUERY], 1));
    }
    if (rewrite_input(rewrite, QUERY_COUNTS)) { /* padding may lie past the tables */
        Value *last =
            EMIT(rewrite, "Sub", rewrite_dimension(rewrite, rewrite_input(rewrite, COSINES), 0),
                 INTS(rewrite, 1));
        Value *column =
            EMIT(rewrite, "Unsqueeze", emit_counts(rewrite, QUERY_COUNTS), INTS(rewrite, 1));
        Value *is_token =
            EMIT(rewrite, "Less", rewrite_positions(rewrite, inputs[QUERY], 1), column);
        positions = EMIT(rewrite, "Where", is_token, positions, last);
    }
    for (int part = QUERY; part <= KEY; part++) {
        /* A layer that shares another's cache has no keys of its own. */
        Value *length = rewrite_dimension(rewrite, inputs[part], 1);
        Value *operands[] = {inputs[part], rewrite_input(rewrite, COSINES),
                             rewrite_input(rewrite, SINES),
                             emit_prefix(rewrite, positions, length, 1)};
        inputs[part] = emit_rotation(
            rewrite, operands, part ? step->heads.keys : step->heads.queries, 0, step->interleaved);
    }
}

/* A quantised cache has one scale, or one for each feature of each head. Codes of 4 bits are stored
 * with 8 added, two to a byte. */
static int64_t take_cache_bits(Rewrite *rewrite) {
    int64_t bits = rewrite_take_int(rewrite, "kv_cache_bit_width", 0);
    bool keys = strcmp(rewrite_take_text(rewrite, "k_quant_type", "NONE"), "NONE") != 0;
    bool values = strcmp(rewrite_take_text(rewrite, "v_quant_type", "NONE"), "NONE") != 0;
    const Value *cache = rewrite_input(rewrite, CACHES);
    if (keys != values || (keys && bits != 4 && bits != 8) ||
        (keys && cache && type_in(cache->type, TYPES_FLOAT8))) {
        rewrite_unsupported(
            rewrite,
            "keys and values must both be quantised to integers of 4 or 8 bits, or neither");
    }
    return keys ? bits : 0;
}

static Value *emit_cache_scale(Rewrite *rewrite, const Step *step, int side) {
    Value *scale =
        EMIT(rewrite, "Reshape", rewrite_input(rewrite, CACHE_SCALES + side), INTS(rewrite, -1));
    Value *width = EMIT(rewrite, "Mul", step->head_size, INTS(rewrite, step->heads.keys));
    return EMIT(rewrite, "Reshape", EMIT(rewrite, "Expand", scale, width),
                INTS(rewrite, step->heads.keys, 1, -1));
}

static Value *emit_encoded(Rewrite *rewrite, const Step *step, int side, Value *x) {
    float limit = step->cache_bits == 4 ? 8 : 128;
    Value *scale = emit_cache_scale(rewrite, step, side);
    x = EMIT(rewrite, "Round",
             EMIT(rewrite, "Div", rewrite_cast(rewrite, x, ONNXRUN_FLOAT32), scale));
    x = EMIT(rewrite, "npu.ClipByValue", x, rewrite_float(rewrite, -limit),
             rewrite_float(rewrite, limit - 1));
    if (step->cache_bits == 8) {
        return rewrite_cast(rewrite, x, ONNXRUN_INT8);
    }
    x = rewrite_cast(rewrite, rewrite_with_number(rewrite, "Add", x, limit), ONNXRUN_UINT8);
    x = EMIT(rewrite, "Pack", x);
    rewrite_set_int(rewrite, "bits", 4);
    return x;
}

static Value *emit_decoded(Rewrite *rewrite, const Step *step, int side, Value *cache) {
    if (step->cache_bits == 4) {
        cache = EMIT(rewrite, "Unpack", cache, step->head_size);
        rewrite_set_int(rewrite, "bits", 4);
    }
    Value *x = rewrite_cast(rewrite, cache, ONNXRUN_FLOAT32);
    x = step->cache_bits == 4 ? rewrite_with_number(rewrite, "Sub", x, 8) : x;
    x = EMIT(rewrite, "Mul", x, emit_cache_scale(rewrite, step, side));
    return EMIT(rewrite, "CastLike", x, rewrite_input(rewrite, QUERY));
}

/* For each member of the batch, as many indices from its `first` on as `cache` has rows, but none
 * past `size`: [batch, 1, 1, row]. */
static Value *emit_shifted_rows(Rewrite *rewrite, Value *first, Value *cache, Value *size) {
    Value *column = EMIT(rewrite, "Unsqueeze", first, INTS(rewrite, 1, 2, 3));
    Value *rows = EMIT(rewrite, "Add", column, rewrite_positions(rewrite, cache, 2));
    return EMIT(rewrite, "npu.Minimum", rows, EMIT(rewrite, "Sub", size, INTS(rewrite, 1)));
}

/* Gives the old and the new tokens together, which are attended to, and then slides. */
static Value *update_sliding_cache(Rewrite *rewrite, const Step *step, int side, Value *fresh) {
    Value *past = rewrite_input(rewrite, CACHES + side);
    Value *held = EMIT(rewrite, "Sub", step->before, step->evicted_before);
    Value *total = EMIT(rewrite, "Add", EMIT(rewrite, "ReduceMax", held), step->length);
    Value *dropped = EMIT(rewrite, "Sub", step->evicted_after, step->evicted_before);
    Value *present = EMIT(rewrite, "SlideCache", past, fresh, held, total, dropped);
    Node *slide = rewrite->current;
    rewrite_result(rewrite, PRESENT + side, present);
    rewrite->current = slide;
    Value *all = rewrite_next_output(rewrite);
    if (all) {
        all->type = slide->outputs[0]->type;
    }
    return all;
}

/* The cache grows to the total length, unless it was made larger from the start, and takes each
 * batch's new keys or values at its own place. */
static Value *update_cache(Rewrite *rewrite, const Step *step, int side, Value *fresh) {
    Value *past = rewrite_input(rewrite, CACHES + side);
    if (past) {
        fresh =
            EMIT(rewrite, "ExtendCache", past, fresh, step->before, rewrite_input(rewrite, TOTAL));
    }
    return rewrite_result(rewrite, PRESENT + side, fresh);
}

static Value *emit_cache(Rewrite *rewrite, const Step *step, int side, Value *fresh) {
    fresh = emit_split_heads(rewrite, fresh, step->heads.keys, step->head_size);
    fresh = step->cache_bits ? emit_encoded(rewrite, step, side, fresh) : fresh;
    Value *cache =
        (step->evicted_before ? update_sliding_cache : update_cache)(rewrite, step, side, fresh);
    return step->cache_bits ? emit_decoded(rewrite, step, side, cache) : cache;
}

/* The bias has a column for every token there has been. This picks those of the cache's rows. */
static Value *emit_bias_of_window(Rewrite *rewrite, const Step *step, Value *bias, Value *keys) {
    Value *columns =
        emit_shifted_rows(rewrite, step->evicted_before, keys, rewrite_dimension(rewrite, bias, 3));
    Value *batch =
        rewrite_join(rewrite, rewrite_dimension(rewrite, keys, 0), INTS(rewrite, 1, 1, 1));
    bias = EMIT(rewrite, "Expand", bias, batch);
    Value *shape = rewrite_join(rewrite, rewrite_dimensions(rewrite, bias, 0, 3), INTS(rewrite, 1));
    bias = EMIT(rewrite, "GatherElements", bias, EMIT(rewrite, "Expand", columns, shape));
    rewrite_set_int(rewrite, "axis", 3);
    return bias;
}

/* A smooth softmax has a sink of 0 in every head. */
static Value *take_sinks(Rewrite *rewrite, Heads heads) {
    bool is_smooth = rewrite_take_int(rewrite, "smooth_softmax", 0) == 1;
    Value *sinks = rewrite_input(rewrite, HEAD_SINKS);
    if (sinks) {
        return rewrite_cast(rewrite, sinks, ONNXRUN_FLOAT32);
    }
    return is_smooth ? EMIT(rewrite, "ConstantOfShape", INTS(rewrite, heads.queries)) : NULL;
}

/* `stage` is 1 for logits and 2 for weights. Keys that a query does not see have 0 in both. */
static void finish_attention(Rewrite *rewrite, Value *result, int64_t stage) {
    bool has_scores = rewrite_needs(rewrite, SCORES);
    Value *scores = NULL;
    for (int output = PRESENT; has_scores && output <= SCORES; output++) {
        scores = rewrite_next_output(rewrite);
    }
    rewrite_set_int(rewrite, "qk_matmul_output_mode", stage == 1 ? 2 : 3);
    rewrite_result(rewrite, OUTPUT, result);
    if (has_scores) {
        scores = emit_prefix(rewrite, scores, emit_counts(rewrite, TOTAL), 3);
        Value *is_hidden = rewrite_with_number(rewrite, "Equal", scores, -INFINITY);
        Value *zero = rewrite_number_like(rewrite, 0, scores);
        rewrite_result(rewrite, SCORES, EMIT(rewrite, "Where", is_hidden, zero, scores));
    }
}

static bool is_usual(const Rewrite *rewrite, const Step *step) {
    static const int rare[] = {POSITIONS, SCORE_BIAS, QUERY_COUNTS};
    bool usual =
        !step->cache_bits && !step->slides && !rewrite_needs(rewrite, SCORES) &&
        node_input_type(rewrite->node, QUERY) == ONNXRUN_FLOAT32 &&
        node_input_type(rewrite->node, CACHES) == ONNXRUN_FLOAT32 &&
        (!rewrite_input(rewrite, KEY) || rewrite_input(rewrite, VALUE)) &&
        (!step->rotates || (rewrite_input(rewrite, COSINES) && rewrite_input(rewrite, SINES)));
    for (size_t index = 0; index < COUNT_OF(rare); index++) {
        usual &= !rewrite_input(rewrite, rare[index]);
    }
    return usual && rewrite_input(rewrite, CACHES + 1);
}

static Value *emit_whole(Rewrite *rewrite, const Step *step, Value *const *inputs) {
    Value *operands[SINES + 2] = {inputs[QUERY], inputs[KEY], inputs[KEY] ? inputs[VALUE] : NULL,
                                  [SINES + 1] = inputs[SINKS]};
    for (int index = CACHES; index <= (step->rotates ? SINES : TOTAL); index++) {
        operands[index] = rewrite_input(rewrite, index);
    }
    Value *result = rewrite_emit(rewrite, "GroupedAttention", COUNT_OF(operands), operands);
    set_heads(rewrite, step->heads);
    rewrite_set_int(rewrite, "interleaved", step->interleaved);
    rewrite_set_int(rewrite, "sized_by_cache", 1);
    return result;
}

/* The node writes the presents itself, since a cache behind an Identity cannot grow in place. */
static void finish_whole(Rewrite *rewrite, Value *result) {
    Node *whole = rewrite->current;
    rewrite_result(rewrite, OUTPUT, result);
    rewrite->current = whole;
    for (int index = PRESENT; index < SCORES && rewrite->status == ONNXRUN_OK; index++) {
        Value *present = index < rewrite->node->output_count ? rewrite->node->outputs[index] : NULL;
        if (present) {
            rewrite_check(rewrite, node_add_output(rewrite->graph->store, whole, present));
        } else {
            rewrite_next_output(rewrite);
        }
    }
    if (rewrite->status == ONNXRUN_OK) {
        rewrite->graph->store->bind(whole);
    }
}

static Value *emit_in_parts(Rewrite *rewrite, Step *step, Value **inputs, int64_t window) {
    step->length = rewrite_dimension(rewrite, inputs[QUERY], 1);
    count_tokens(rewrite, step);
    /* Queries that are padding count as keys: they come last, where no other query sees them. */
    inputs[KEY_COUNTS] = rewrite_input(rewrite, QUERY_COUNTS)
                             ? EMIT(rewrite, "Add", step->before, step->length)
                             : step->after;
    if (step->slides) {
        step->evicted_before = emit_evicted(rewrite, step->before, window);
        step->evicted_after = emit_evicted(rewrite, step->after, window);
        inputs[KEY_COUNTS] = EMIT(rewrite, "Sub", inputs[KEY_COUNTS], step->evicted_before);
    }
    if (step->rotates) {
        rotate_heads(rewrite, inputs, step);
    }
    for (int side = 0; side < 2; side++) {
        inputs[KEY + side] = emit_cache(rewrite, step, side, inputs[KEY + side]);
    }
    if (inputs[MASK] && step->evicted_before) {
        inputs[MASK] = emit_bias_of_window(rewrite, step, inputs[MASK], inputs[KEY]);
    }
    return emit_attention(rewrite, step->heads, inputs);
}

static void lower_group_query_attention(Rewrite *rewrite) {
    Step step = {take_heads(rewrite), .cache_bits = take_cache_bits(rewrite)};
    step.heads.is_causal = rewrite_take_int(rewrite, "causal", 1) != 0;
    step.rotates = rewrite_take_int(rewrite, "do_rotary", 0) != 0;
    step.interleaved = rewrite_take_int(rewrite, "rotary_interleaved", 0) != 0;
    step.slides = rewrite_take_int(rewrite, "sliding_window_cache", 0) != 0;
    float softcap = rewrite_take_float(rewrite, "softcap", 0);
    int64_t window = rewrite_take_int(rewrite, "local_window_size", -1);
    int64_t stage = rewrite_take_int(rewrite, "qk_output", 0);
    if (step.slides &&
        (window < 1 || !rewrite_input(rewrite, CACHES) || rewrite_needs(rewrite, SCORES))) {
        rewrite_fail(rewrite, "a sliding cache needs a past and a window, and gives no scores");
        return;
    }
    Value *inputs[ATTENTION_INPUTS] = {
        rewrite_input(rewrite, QUERY), rewrite_input(rewrite, KEY), rewrite_input(rewrite, VALUE),
        rewrite_input(rewrite, SCORE_BIAS), [SINKS] = take_sinks(rewrite, step.heads)};
    const bool is_whole = is_usual(rewrite, &step);
    if (!is_whole || rewrite_input(rewrite, NORM_WEIGHTS) ||
        rewrite_input(rewrite, NORM_WEIGHTS + 1)) {
        if (!inputs[KEY]) {
            unpack_heads(rewrite, inputs[QUERY], step.heads, inputs);
        }
        step.head_size = EMIT(rewrite, "Div", rewrite_dimension(rewrite, inputs[QUERY], 2),
                              INTS(rewrite, step.heads.queries));
    }
    normalize_heads(rewrite, inputs, &step);
    rewrite_expect(rewrite, 1, INPUT_COUNT, OUTPUT_COUNT);
    Value *result = is_whole ? emit_whole(rewrite, &step, inputs)
                             : emit_in_parts(rewrite, &step, inputs, window);
    rewrite_set_float(rewrite, "softcap", softcap);
    rewrite_set_int(rewrite, "pads_queries", 1);
    rewrite_set_int(rewrite, "left_window_size", window > 0 ? window - 1 : -1);
    if (is_whole) {
        finish_whole(rewrite, result);
    } else {
        finish_attention(rewrite, result, stage);
    }
}

const Rule microsoft_group_query_rules[] = {
    MICROSOFT_RULE("GroupQueryAttention", lower_group_query_attention),
    {0},
};
