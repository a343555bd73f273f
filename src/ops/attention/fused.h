/* The operator that stands for softmax(scale * Q K + masks) V once a pass has found that in a
 * graph. Its inputs are Q, K (as MatMul took it, so transposed), V and up to MAX_MASKS masks. K and
 * V may instead both be [batch, head, 1, position, feature], with a head for each group of Q's. */
#pragma once

#include "engines/attention/attend.h"

typedef struct FusedAttention {
    double scale;
    Zeroing zeroing;
    bool is_transposed; /* V and the output are: the last product is V^T times the weights^T */
    /* Of each tensor only the shape is set: that of the logits which the mask meets. */
    AttentionMask masks[MAX_MASKS];
} FusedAttention;

extern const Operator fused_attention_operator;

/* Gives a new call of it its parameters. It has no `infer`: its output is the last MatMul's. */
void fused_attention_set(Call *call, const FusedAttention *parameters);
