/* ONNX Runtime's multi-head attention operators, as ONNX's Attention. */
#include "parser/rules/microsoft/attention.h"

#include "graph/quantized.h"

Heads take_heads(Rewrite *rewrite) {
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

void set_heads(Rewrite *rewrite, Heads heads) {
    rewrite_set_int(rewrite, "q_num_heads", heads.queries);
    rewrite_set_int(rewrite, "kv_num_heads", heads.keys);
    rewrite_set_int(rewrite, "is_causal", heads.is_causal);
    if (heads.scale != 0) {
        rewrite_set_float(rewrite, "scale", heads.scale);
    }
}

Value *emit_attention(Rewrite *rewrite, Heads heads, Value *const *inputs) {
    Value *result = rewrite_emit(rewrite, "Attention", ATTENTION_INPUTS, inputs);
    set_heads(rewrite, heads);
    if (inputs[SINKS]) {
        rewrite_set_int(rewrite, "has_sinks", 1);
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

void unpack_heads(Rewrite *rewrite, Value *packed, Heads heads, Value **parts) {
    Value *size = EMIT(rewrite, "Div", rewrite_dimension(rewrite, packed, -1),
                       INTS(rewrite, heads.queries + 2 * heads.keys));
    Value *key_start = EMIT(rewrite, "Mul", size, INTS(rewrite, heads.queries));
    Value *value_start = EMIT(rewrite, "Mul", size, INTS(rewrite, heads.queries + heads.keys));
    unpack(rewrite, packed, key_start, value_start, parts);
}

Value *emit_split_heads(Rewrite *rewrite, Value *x, int64_t heads, Value *size) {
    static const int64_t order[] = {0, 2, 1, 3};
    Value *shape = rewrite_join(rewrite, INTS(rewrite, 0, 0, heads), size);
    x = EMIT(rewrite, "Transpose", EMIT(rewrite, "Reshape", x, shape));
    rewrite_set_ints(rewrite, "perm", COUNT_OF(order), order);
    return x;
}

Value *emit_prefix(Rewrite *rewrite, Value *x, Value *length, int axis) {
    return EMIT(rewrite, "Slice", x, INTS(rewrite, 0), length, INTS(rewrite, axis));
}

Value *emit_counts(Rewrite *rewrite, int input) {
    Value *list = EMIT(rewrite, "Reshape", rewrite_input(rewrite, input), INTS(rewrite, -1));
    return rewrite_cast(rewrite, list, ONNXRUN_INT64);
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
    rewrite_take_int(rewrite, "rotary_embedding_dim", 0);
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

/* Where an operator has the inputs that follow Q, K and V. */
typedef struct MultiHeadInputs {
    int bias, padding, score_bias, past, past_length, beams, count;
} MultiHeadInputs;

/* In a beam search the cache is not reordered. `beams`, [batch, beam, position], tells in which
 * beam's row each past position lies. */
static Value *emit_past_of_beams(Rewrite *rewrite, Value *past, Value *beams) {
    Value *shape = EMIT(rewrite, "Shape", past);
    Value *split = rewrite_dimensions(rewrite, beams, 0, 2);
    split = rewrite_join(rewrite, split, rewrite_dimensions(rewrite, past, 1, 4));
    beams = emit_prefix(rewrite, beams, rewrite_dimension(rewrite, past, 2), 2);
    beams = EMIT(rewrite, "Expand", EMIT(rewrite, "Unsqueeze", beams, INTS(rewrite, 2, 4)), split);
    past = EMIT(rewrite, "Reshape", past, split);
    rewrite_set_int(rewrite, "allowzero", 1);
    past = EMIT(rewrite, "GatherElements", past, beams);
    rewrite_set_int(rewrite, "axis", 1);
    past = EMIT(rewrite, "Reshape", past, shape);
    rewrite_set_int(rewrite, "allowzero", 1);
    return past;
}

/* With a past length, the caches have their full size from the start. This gives them with the new
 * keys and values in `present`, and leaves only what they held before in `inputs`. */
static void use_fixed_caches(Rewrite *rewrite, MultiHeadInputs at, Heads heads, Value **inputs,
                             Value **present) {
    Value *length = emit_counts(rewrite, at.past_length);
    Value *starts = EMIT(rewrite, "Expand", length, rewrite_dimension(rewrite, inputs[QUERY], 0));
    Value *beams = rewrite_input(rewrite, at.beams);
    for (int side = 0; side < 2; side++) {
        Value *cache = inputs[PAST_KEY + side];
        Value *size = rewrite_dimension(rewrite, cache, 3);
        Value *fresh = emit_split_heads(rewrite, inputs[KEY + side], heads.keys, size);
        present[side] = EMIT(rewrite, "TensorScatter", cache, fresh, starts);
        Value *past = emit_prefix(rewrite, cache, length, 2);
        inputs[PAST_KEY + side] = beams ? emit_past_of_beams(rewrite, past, beams) : past;
    }
}

static void lower_multi_head(Rewrite *rewrite, MultiHeadInputs at) {
    enum { OUTPUT, PRESENT, SCORES = PRESENT + 2, OUTPUT_COUNT };
    enum { SCORES_WITH_MASK = 2 };
    Heads heads = take_heads(rewrite);
    Value *inputs[ATTENTION_INPUTS] = {
        rewrite_input(rewrite, QUERY), rewrite_input(rewrite, KEY),
        rewrite_input(rewrite, VALUE), [PAST_KEY] = rewrite_input(rewrite, at.past),
        rewrite_input(rewrite, at.past + 1)};
    if (inputs[QUERY] && !inputs[VALUE]) {
        rewrite_unsupported(rewrite, "values that are packed with the keys are not supported");
    }
    if (rewrite_input(rewrite, at.bias)) {
        Value *biases[3];
        Value *size = rewrite_dimension(rewrite, inputs[QUERY], -1);
        unpack(rewrite, rewrite_input(rewrite, at.bias), size, EMIT(rewrite, "Add", size, size),
               biases);
        for (int part = QUERY; part <= VALUE; part++) {
            inputs[part] = emit_biased(rewrite, inputs[part], biases[part]);
        }
    }
    Value *results[OUTPUT_COUNT] = {0};
    if (inputs[PAST_KEY] && rewrite_input(rewrite, at.past_length)) {
        use_fixed_caches(rewrite, at, heads, inputs, results + PRESENT);
    }
    inputs[MASK] = emit_mask(rewrite, inputs, rewrite_input(rewrite, at.padding),
                             rewrite_input(rewrite, at.score_bias));
    rewrite_expect(rewrite, 3, at.count, OUTPUT_COUNT);
    results[OUTPUT] = emit_attention(rewrite, heads, inputs);
    /* So it is in ONNX Runtime. It matters where there are more new keys than queries. */
    rewrite_set_int(rewrite, "last_query_sees_all", 1);
    rewrite_set_int(rewrite, "qk_matmul_output_mode", SCORES_WITH_MASK);
    int count = rewrite_needs(rewrite, SCORES) ? OUTPUT_COUNT : SCORES;
    for (int index = PRESENT; index < count; index++) {
        Value *output = rewrite_next_output(rewrite);
        results[index] = results[index] ? results[index] : output;
    }
    for (int index = 0; index < count; index++) {
        rewrite_result(rewrite, index, results[index]);
    }
}

static void lower_multi_head_attention(Rewrite *rewrite) {
    lower_multi_head(rewrite, (MultiHeadInputs){.bias = 3,
                                                .padding = 4,
                                                .score_bias = 5,
                                                .past = 6,
                                                .past_length = 8,
                                                .beams = 9,
                                                .count = 10});
}

/* The same for one query. Its inputs and outputs say all that these attributes do. */
static void lower_decoder_attention(Rewrite *rewrite) {
    rewrite_take_int(rewrite, "past_present_share_buffer", 0);
    rewrite_take_int(rewrite, "output_qk", 0);
    lower_multi_head(rewrite, (MultiHeadInputs){.padding = 3,
                                                .score_bias = 4,
                                                .past = 5,
                                                .past_length = 7,
                                                .beams = 9,
                                                .bias = 10,
                                                .count = 11});
}

const Rule microsoft_attention_rules[] = {
    MICROSOFT_RULE("Attention", lower_attention),
    MICROSOFT_RULE("QAttention", lower_quantized_attention),
    MICROSOFT_RULE("MultiHeadAttention", lower_multi_head_attention),
    MICROSOFT_RULE("DecoderMaskedMultiHeadAttention", lower_decoder_attention),
    {0},
};
