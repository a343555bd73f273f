/* The layers that hybrid language models, such as LFM2 and Qwen3.5, have in place of attention. */
#include <string.h>

#include "parser/rules/composite.h"

/* [batch, time, channels...] as [batch, channel, time], or NULL. */
static Value *emit_channels_first(Rewrite *rewrite, Value *x, Value *channels) {
    static const int64_t swap_last[] = {0, 2, 1};
    if (!x) {
        return NULL;
    }
    x = EMIT(rewrite, "Reshape", x, rewrite_join(rewrite, INTS(rewrite, 0, 0), channels));
    x = EMIT(rewrite, "Transpose", x);
    rewrite_set_ints(rewrite, "perm", COUNT_OF(swap_last), swap_last);
    return x;
}

static void lower_causal_conv(Rewrite *rewrite) {
    enum { INPUT, WEIGHTS, BIAS, PAST };
    static const int64_t swap_last[] = {0, 2, 1};
    static const char *const only_for_gpus[] = {"state_window", "state_length",
                                                "state_update_capacity", "input_channels",
                                                "input_channel_offset"};
    for (size_t index = 0; index < COUNT_OF(only_for_gpus); index++) {
        rewrite_expect_int(rewrite, only_for_gpus[index], 0);
    }
    rewrite_expect_int(rewrite, "state_channels_last", -1);
    rewrite_expect_int(rewrite, "ndim", 1);
    bool channels_last = rewrite_take_int(rewrite, "channels_last", 0) != 0;
    Value *x = rewrite_input(rewrite, INPUT);
    Value *past = rewrite_input(rewrite, PAST);
    Value *shape = NULL;
    if (channels_last) {
        Value *channels = rewrite_dimension(rewrite, rewrite_input(rewrite, WEIGHTS), 0);
        shape =
            rewrite_join(rewrite, INTS(rewrite, 0, 0), rewrite_dimensions(rewrite, x, 2, MAX_RANK));
        x = emit_channels_first(rewrite, x, channels);
        past = emit_channels_first(rewrite, past, channels);
    }
    Value *results[2];
    emit_causal_conv(rewrite, x, past, results);
    for (int index = 0; index < 2; index++) {
        if (channels_last) {
            results[index] = EMIT(rewrite, "Transpose", results[index]);
            rewrite_set_ints(rewrite, "perm", COUNT_OF(swap_last), swap_last);
            results[index] = EMIT(rewrite, "Reshape", results[index], shape);
        }
        rewrite_result(rewrite, index, results[index]);
    }
}

static void lower_linear_attention(Rewrite *rewrite) {
    rewrite_expect_int(rewrite, "state_window", 0);
    rewrite_expect_arity(rewrite, 3, 6, 2);
    Value *y =
        rewrite_emit(rewrite, "LinearAttention", rewrite->node->input_count, rewrite->node->inputs);
    Value *state = rewrite_next_output(rewrite);
    rewrite_pass_attributes(rewrite);
    rewrite_set_int(rewrite, "counts_key_heads", 1);
    rewrite_result(rewrite, 0, y);
    rewrite_result(rewrite, 1, state);
}

static void lower_linear_attention_gate(Rewrite *rewrite) {
    enum { DECAY, DECAY_BIAS, DECAY_SCALE, RATE };
    rewrite_expect(rewrite, rewrite_needs(rewrite, 1) ? 4 : 3, 4, 2);
    Value *x = rewrite_cast(rewrite, rewrite_input(rewrite, DECAY), ONNXRUN_FLOAT32);
    x = EMIT(rewrite, "Softplus", EMIT(rewrite, "Add", x, rewrite_input(rewrite, DECAY_BIAS)));
    x = EMIT(rewrite, "Mul", x, rewrite_input(rewrite, DECAY_SCALE));
    rewrite_result(rewrite, 0, EMIT(rewrite, "CastLike", x, rewrite_input(rewrite, DECAY)));
    if (rewrite_needs(rewrite, 1)) {
        rewrite_result(rewrite, 1, EMIT(rewrite, "Sigmoid", rewrite_input(rewrite, RATE)));
    }
}

/* Each run of as many elements as the scale has is normalised on its own. */
static void lower_gated_norm(Rewrite *rewrite) {
    enum { INPUT, SCALE, GATE };
    float epsilon = rewrite_take_float(rewrite, "epsilon", 1e-5F);
    const char *activation = rewrite_take_text(rewrite, "activation", "silu");
    bool swishes = strcmp(activation, "silu") == 0 || strcmp(activation, "swish") == 0;
    if (!swishes && strcmp(activation, "sigmoid") != 0) {
        rewrite_unsupported(rewrite, "the activation '%.100s' is not supported", activation);
    }
    rewrite_expect(rewrite, 3, 3, 1);
    Value *x = rewrite_input(rewrite, INPUT);
    Value *scale = rewrite_widen(rewrite, rewrite_input(rewrite, SCALE));
    Value *runs = rewrite_join(rewrite, INTS(rewrite, -1), EMIT(rewrite, "Shape", scale));
    Value *y = EMIT(rewrite, "Reshape", rewrite_widen(rewrite, x), runs);
    y = EMIT(rewrite, "RMSNormalization", y, scale);
    rewrite_set_float(rewrite, "epsilon", epsilon);
    y = EMIT(rewrite, "Reshape", y, EMIT(rewrite, "Shape", x));
    rewrite_set_int(rewrite, "allowzero", 1);
    Value *gate = rewrite_widen(rewrite, rewrite_input(rewrite, GATE));
    y = EMIT(rewrite, "Mul", y, EMIT(rewrite, swishes ? "Swish" : "Sigmoid", gate));
    rewrite_result(rewrite, 0, rewrite_narrow(rewrite, y, x));
}

static void lower_gated_add(Rewrite *rewrite) {
    if (rewrite_input(rewrite, 3)) {
        rewrite_unsupported(rewrite, "the input 'gate_weight' is not supported");
    }
    rewrite_expect(rewrite, 3, 4, 1);
    Value *gated = EMIT(rewrite, "Mul", rewrite_input(rewrite, 1), rewrite_input(rewrite, 2));
    rewrite_result(rewrite, 0, EMIT(rewrite, "Add", rewrite_input(rewrite, 0), gated));
}

const Rule microsoft_hybrid_rules[] = {
    MICROSOFT_RULE("CausalConvWithState", lower_causal_conv),
    MICROSOFT_RULE("GatedAdd", lower_gated_add),
    MICROSOFT_RULE("GatedRMSNorm", lower_gated_norm),
    MICROSOFT_RULE("LinearAttention", lower_linear_attention),
    MICROSOFT_RULE("LinearAttentionGate", lower_linear_attention_gate),
    {0},
};
