/* What the rules for ONNX Runtime's attention operators share. */
#pragma once

#include "parser/lower/rewrite.h"

/* The inputs of ONNX's Attention. The last is our own. */
enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS, SINKS, ATTENTION_INPUTS };

typedef struct Heads {
    int64_t queries, keys;
    float scale;
    bool is_causal;
} Heads;

Heads take_heads(Rewrite *rewrite);
void set_heads(Rewrite *rewrite, Heads heads); /* on the last node */
Value *emit_attention(Rewrite *rewrite, Heads heads, Value *const *inputs);

/* Cuts the last axis of `packed` into Q, K and V, whose heads are equally large. */
void unpack_heads(Rewrite *rewrite, Value *packed, Heads heads, Value **parts);

/* [batch, position, head * feature] as [batch, head, position, feature]. `size` lists the features.
 */
Value *emit_split_heads(Rewrite *rewrite, Value *x, int64_t heads, Value *size);

/* The first `length` entries along an axis, where `length` is a list of one. */
Value *emit_prefix(Rewrite *rewrite, Value *x, Value *length, int axis);

/* An input of counts or positions as a list of int64. */
Value *emit_counts(Rewrite *rewrite, int input);

/* RotaryEmbedding of these four inputs, with the sizes that are 0 taken from the tables. */
Value *emit_rotation(Rewrite *rewrite, Value *const *inputs, int64_t heads, int64_t features,
                     int64_t interleaved);
