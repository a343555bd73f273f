/* The operator that stands for softmax(scale * Q K + mask) V once a pass has found that in a graph.
 * Its inputs are Q, K (as MatMul took it, so transposed), V and an optional mask. K and V may
 * instead both be [batch, head, 1, position, feature], with a head for each group of Q's. */
#pragma once

#include "engines/attention/attend.h"

typedef struct FusedAttention {
    double scale;
    Zeroing zeroing;
    bool blocking;
    float fill;
    /* If not 0, the operands have rank 3, but the mask sees their first axis as [batch, heads]. */
    int64_t heads;
} FusedAttention;

extern const Operator fused_attention_operator;

/* Gives a new call of it its parameters. It has no `infer`: its output is the last MatMul's. */
void fused_attention_set(Call *call, const FusedAttention *parameters);
