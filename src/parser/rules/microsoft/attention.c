/* ONNX Runtime's attention operators, as ONNX's Attention and RotaryEmbedding. */
#include "graph/quantized.h"
#include "parser/lower/rewrite.h"

/* The inputs of ONNX's Attention. */
enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS, ATTENTION_INPUTS };

typedef struct Heads {
    int64_t queries, keys;
    float scale;
    bool is_causal;
} Heads;

static Heads take_heads(Rewrite *rewrite) {
    Heads heads = {.queries = rewrite_take_int(rewrite, "num_heads", 0),
                   .scale = rewrite_take_float(rewrite, "scale", 0),
                   .is_causal = rewrite_take_int(rewrite, "unidirectional", 0) != 0};
    heads.keys = rewrite_take_int(rewrite, "kv_num_heads", heads.queries);
    if (heads.queries < 1 || heads.keys < 1 || heads.queries > INT32_MAX ||
        heads.keys > INT32_MAX) {
        rewrite_fail(rewrite, "the numbers of heads must be given, and be positive");
        heads.queries = heads.keys = 1;
    }
    return heads;
}

static Value *emit_attention(Rewrite *rewrite, Heads heads, Value *const *inputs) {
    Value *result = rewrite_emit(rewrite, "Attention", ATTENTION_INPUTS, inputs);
    rewrite_set_int(rewrite, "q_num_heads", heads.queries);
    rewrite_set_int(rewrite, "kv_num_heads", heads.keys);
    rewrite_set_int(rewrite, "is_causal", heads.is_causal);
    if (heads.scale != 0) {
        rewrite_set_float(rewrite, "scale", heads.scale);
    }
    return result;
}

/* Cuts the last axis of `packed` into Q, K and V at the two offsets, each a list of one. */
static void unpack(Rewrite *rewrite, Value *packed, Value *key_start, Value *value_start,
                   Value **parts) {
    Value *bounds[] = {INTS(rewrite, 0), key_start, value_start, INTS(rewrite, INT64_MAX)};
    for (int part = QUERY; part <= VALUE; part++) {
        parts[part] =
            EMIT(rewrite, "Slice", packed, bounds[part], bounds[part + 1], INTS(rewrite, -1));
    }
}

/* The same, where the three have equally large heads. */
static void unpack_heads(Rewrite *rewrite, Value *packed, Heads heads, Value **parts) {
    Value *size = EMIT(rewrite, "Div", rewrite_dimension(rewrite, packed, -1),
                       INTS(rewrite, heads.queries + 2 * heads.keys));
    Value *key_start = EMIT(rewrite, "Mul", size, INTS(rewrite, heads.queries));
    Value *value_start = EMIT(rewrite, "Mul", size, INTS(rewrite, heads.queries + heads.keys));
    unpack(rewrite, packed, key_start, value_start, parts);
}

/* What is added to the scores: `bias`, and a large negative number for each key that is padding. */
static Value *emit_mask(Rewrite *rewrite, Value *const *inputs, Value *padding, Value *bias) {
    float filter = rewrite_take_float(rewrite, "mask_filter_value", -10000);
    if (!padding) {
        return bias;
    }
    Value *keys = rewrite_dimension(rewrite, inputs[KEY], -2);
    if (inputs[PAST_KEY]) {
        keys = EMIT(rewrite, "Add", keys, rewrite_dimension(rewrite, inputs[PAST_KEY], -2));
    }
    Value *mask =
        EMIT(rewrite, "KeyMask", padding, keys, rewrite_dimension(rewrite, inputs[QUERY], 0));
    rewrite_set_float(rewrite, "filter", filter);
    return bias ? EMIT(rewrite, "Add", EMIT(rewrite, "CastLike", mask, bias), bias) : mask;
}

/* Attention and QAttention, after the product that gives Q, K and V side by side. */
static void attend_packed(Rewrite *rewrite, Value *packed, Value *padding, Value *past,
                          Value *score_bias) {
    enum { BIAS = 2 };
    Heads heads = take_heads(rewrite);
    Attribute sizes = rewrite_take(rewrite, "qkv_hidden_sizes", ATTRIBUTE_INTS);
    if (rewrite_input(rewrite, BIAS)) {
        packed = EMIT(rewrite, "Add", packed, rewrite_input(rewrite, BIAS));
    }
    Value *inputs[ATTENTION_INPUTS] = {0};
    if (sizes.count == 3) {
        Value *key_start = INTS(rewrite, sizes.ints[0]);
        unpack(rewrite, packed, key_start,
               INTS(rewrite, saturating_add(sizes.ints[0], sizes.ints[1])), inputs);
    } else {
        unpack_heads(rewrite, packed, heads, inputs);
    }
    for (int side = 0; past && side < 2; side++) {
        inputs[PAST_KEY + side] = EMIT(rewrite, "Gather", past, rewrite_int(rewrite, side));
    }
    inputs[MASK] = emit_mask(rewrite, inputs, padding, score_bias);
    rewrite_expect_int(rewrite, "do_rotary", 0);
    rewrite_expect_int(rewrite, "past_present_share_buffer", 0);
    rewrite_expect(rewrite, 0, rewrite->node->input_count, 2);
    Value *result = emit_attention(rewrite, heads, inputs);
    Value *present[2];
    for (int side = 0; side < 2; side++) {
        present[side] = rewrite_next_output(rewrite);
    }
    rewrite_result(rewrite, 0, result);
    if (rewrite->node->output_count > 1) {
        for (int side = 0; side < 2; side++) {
            present[side] = EMIT(rewrite, "Unsqueeze", present[side], INTS(rewrite, 0));
        }
        result = rewrite_emit(rewrite, "Concat", 2, present);
        rewrite_set_int(rewrite, "axis", 0);
        rewrite_result(rewrite, 1, result);
    }
}

static void lower_attention(Rewrite *rewrite) {
    enum { INPUT, WEIGHTS, BIAS, PADDING, PAST, SCORE_BIAS };
    rewrite_expect_arity(rewrite, 2, SCORE_BIAS + 1, 2);
    Value *packed =
        EMIT(rewrite, "MatMul", rewrite_input(rewrite, INPUT), rewrite_input(rewrite, WEIGHTS));
    attend_packed(rewrite, packed, rewrite_input(rewrite, PADDING), rewrite_input(rewrite, PAST),
                  rewrite_input(rewrite, SCORE_BIAS));
}

static void lower_quantized_attention(Rewrite *rewrite) {
    enum { SCALES = 3, PADDING = SCALES + 2, ZERO_POINTS, PAST = ZERO_POINTS + 2 };
    rewrite_expect_arity(rewrite, 2, PAST + 1, 2);
    Quantized factors[2];
    for (int side = 0; side < 2; side++) {
        factors[side] =
            (Quantized){rewrite_input(rewrite, side), rewrite_input(rewrite, SCALES + side),
                        rewrite_input(rewrite, ZERO_POINTS + side)};
    }
    Value *packed = quantized_to_float(rewrite, quantized_matmul(rewrite, factors[0], factors[1]));
    attend_packed(rewrite, EMIT(rewrite, "CastLike", packed, factors[1].scale),
                  rewrite_input(rewrite, PADDING), rewrite_input(rewrite, PAST), NULL);
}

/* Keys and values that come split into heads, with rank 4, are a cache that has its bias already.
 */
static Value *emit_biased(Rewrite *rewrite, Value *x, Value *bias) {
    Value *rank = EMIT(rewrite, "Size", EMIT(rewrite, "Shape", x));
    Value *applies = EMIT(rewrite, "Less", rank, rewrite_int(rewrite, 4));
    Value *start = INTS(rewrite, 0);
    bias = EMIT(rewrite, "Slice", bias, start, rewrite_dimension(rewrite, x, -1));
    bias = EMIT(rewrite, "Where", applies, bias, rewrite_number_like(rewrite, 0, bias));
    return EMIT(rewrite, "Add", x, bias);
}

static void lower_multi_head_attention(Rewrite *rewrite) {
    enum { BIAS = VALUE + 1, PADDING, SCORE_BIAS, PAST };
    Heads heads = take_heads(rewrite);
    Value *inputs[ATTENTION_INPUTS] = {
        rewrite_input(rewrite, QUERY), rewrite_input(rewrite, KEY),
        rewrite_input(rewrite, VALUE), [PAST_KEY] = rewrite_input(rewrite, PAST),
        rewrite_input(rewrite, PAST + 1)};
    inputs[MASK] = emit_mask(rewrite, inputs, rewrite_input(rewrite, PADDING),
                             rewrite_input(rewrite, SCORE_BIAS));
    rewrite_expect(rewrite, 3, PAST + 2, 3);
    if (rewrite_input(rewrite, BIAS)) {
        Value *biases[3];
        Value *size = rewrite_dimension(rewrite, inputs[QUERY], -1);
        unpack(rewrite, rewrite_input(rewrite, BIAS), size, EMIT(rewrite, "Add", size, size),
               biases);
        for (int part = QUERY; part <= VALUE; part++) {
            inputs[part] = emit_biased(rewrite, inputs[part], biases[part]);
        }
    }
    Value *results[3] = {emit_attention(rewrite, heads, inputs)};
    /* So it is in ONNX Runtime. It matters where there are more new keys than queries. */
    rewrite_set_int(rewrite, "last_query_sees_all", 1);
    for (int index = 1; index < 3; index++) {
        results[index] = rewrite_next_output(rewrite);
    }
    for (int index = 0; index < 3; index++) {
        rewrite_result(rewrite, index, results[index]);
    }
}

static Value *emit_rotation(Rewrite *rewrite, Value *const *inputs, int64_t heads, int64_t features,
                            int64_t interleaved) {
    Value *result = rewrite_emit(rewrite, "RotaryEmbedding", 4, inputs);
    rewrite_set_int(rewrite, "num_heads", heads);
    rewrite_set_int(rewrite, "rotary_embedding_dim", features);
    rewrite_set_int(rewrite, "interleaved", interleaved);
    rewrite_set_int(rewrite, "sized_by_cache", 1);
    return result;
}

static void lower_rotary_embedding(Rewrite *rewrite) {
    int64_t heads = rewrite_take_int(rewrite, "num_heads", 0);
    int64_t features = rewrite_take_int(rewrite, "rotary_embedding_dim", 0);
    int64_t interleaved = rewrite_take_int(rewrite, "interleaved", 0);
    rewrite_expect_int(rewrite, "is_packed_batching", 0);
    rewrite_take_float(rewrite, "scale", 1); /* ONNX Runtime does not use it either */
    rewrite_expect(rewrite, 4, 4, 1);
    Value *inputs[] = {rewrite_input(rewrite, 0), rewrite_input(rewrite, 2),
                       rewrite_input(rewrite, 3), rewrite_input(rewrite, 1)};
    rewrite_result(rewrite, 0, emit_rotation(rewrite, inputs, heads, features, interleaved));
}

/* The inputs of GroupQueryAttention that follow Q, K and V. */
enum { CACHES = VALUE + 1, LAST_KEYS = CACHES + 2, TOTAL, COSINES, SINES, POSITIONS, SCORE_BIAS };

static Value *emit_int64(Rewrite *rewrite, Value *value, Value *shape) {
    return rewrite_cast(rewrite, EMIT(rewrite, "Reshape", value, shape), ONNXRUN_INT64);
}

/* The cache grows to the total length, unless it was made larger from the start, and takes each
 * batch's new keys or values at its own place. */
static Value *emit_cache(Rewrite *rewrite, Value *past, Value *fresh, Heads heads, Value *starts) {
    fresh = EMIT(rewrite, "Reshape", fresh, INTS(rewrite, 0, 0, heads.keys, -1));
    fresh = EMIT(rewrite, "Transpose", fresh);
    static const int64_t order[] = {0, 2, 1, 3};
    rewrite_set_ints(rewrite, "perm", COUNT_OF(order), order);
    if (!past) {
        return fresh;
    }
    Value *total = emit_int64(rewrite, rewrite_input(rewrite, TOTAL), INTS(rewrite, 1));
    Value *missing =
        EMIT(rewrite, "Relu", EMIT(rewrite, "Sub", total, rewrite_dimension(rewrite, past, 2)));
    Value *pads = EMIT(rewrite, "Mul", missing, INTS(rewrite, 0, 0, 0, 0, 0, 0, 1, 0));
    return EMIT(rewrite, "TensorScatter", EMIT(rewrite, "Pad", past, pads), fresh, starts);
}

static void rotate_in_group(Rewrite *rewrite, Value **inputs, Heads heads, Value *starts) {
    int64_t interleaved = rewrite_take_int(rewrite, "rotary_interleaved", 0);
    if (!rewrite_take_int(rewrite, "do_rotary", 0)) {
        return;
    }
    Value *positions = rewrite_input(rewrite, POSITIONS);
    if (!positions) {
        Value *column = EMIT(rewrite, "Unsqueeze", starts, INTS(rewrite, 1));
        positions = EMIT(rewrite, "Add", column, rewrite_positions(rewrite, inputs[QUERY], 1));
    }
    for (int part = QUERY; part <= KEY; part++) {
        Value *operands[] = {inputs[part], rewrite_input(rewrite, COSINES),
                             rewrite_input(rewrite, SINES), positions};
        inputs[part] = emit_rotation(rewrite, operands, part == QUERY ? heads.queries : heads.keys,
                                     0, interleaved);
    }
}

static void lower_group_query_attention(Rewrite *rewrite) {
    Heads heads = take_heads(rewrite);
    heads.is_causal = rewrite_take_int(rewrite, "causal", 1) != 0;
    float softcap = rewrite_take_float(rewrite, "softcap", 0);
    int64_t window = rewrite_take_int(rewrite, "local_window_size", -1);
    Value *inputs[ATTENTION_INPUTS] = {rewrite_input(rewrite, QUERY), rewrite_input(rewrite, KEY),
                                       rewrite_input(rewrite, VALUE),
                                       rewrite_input(rewrite, SCORE_BIAS)};
    if (!inputs[KEY]) {
        unpack_heads(rewrite, inputs[QUERY], heads, inputs);
    }
    Value *last_keys = emit_int64(rewrite, rewrite_input(rewrite, LAST_KEYS), INTS(rewrite, -1));
    inputs[KEY_COUNTS] = EMIT(rewrite, "Add", last_keys, rewrite_int(rewrite, 1));
    /* In a first prompt the shorter rows are padded at their ends, and all start at 0. */
    Value *starts = EMIT(
        rewrite, "Relu",
        EMIT(rewrite, "Sub", inputs[KEY_COUNTS], rewrite_dimension(rewrite, inputs[QUERY], 1)));
    rotate_in_group(rewrite, inputs, heads, starts);
    for (int side = 0; side < 2; side++) {
        Value *cache = emit_cache(rewrite, rewrite_input(rewrite, CACHES + side),
                                  inputs[KEY + side], heads, starts);
        inputs[KEY + side] = rewrite_result(rewrite, 1 + side, cache);
    }
    if (rewrite_take_int(rewrite, "smooth_softmax", 0) > 0) {
        rewrite_fail(rewrite, "smooth_softmax is not supported");
    }
    rewrite_expect_int(rewrite, "qk_output", 0);
    rewrite_expect(rewrite, 1, SCORE_BIAS + 1, 3);
    Value *result = emit_attention(rewrite, heads, inputs);
    rewrite_set_float(rewrite, "softcap", softcap);
    rewrite_set_int(rewrite, "pads_queries", 1);
    rewrite_set_int(rewrite, "left_window_size", window > 0 ? window - 1 : -1);
    rewrite_result(rewrite, 0, result);
}

const Rule microsoft_attention_rules[] = {
    MICROSOFT_RULE("Attention", lower_attention),
    MICROSOFT_RULE("QAttention", lower_quantized_attention),
    MICROSOFT_RULE("MultiHeadAttention", lower_multi_head_attention),
    MICROSOFT_RULE("GroupQueryAttention", lower_group_query_attention),
    MICROSOFT_RULE("RotaryEmbedding", lower_rotary_embedding),
    {0},
};
