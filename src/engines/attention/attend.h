/* softmax(Q K^T) V for a block of queries at a time, so that the scores stay in cache and memory is
 * linear in the length of the sequence. */
#pragma once

#include "kernels/attention/prompt.h"
#include "runtime/call.h"

/* With no more queries than this, attention is slow unless it has only one mask, which does not
 * multiply. */
enum { FEW_QUERIES = 8 };

/* Which rows of weights become zero instead of NaN. */
typedef enum Zeroing {
    ZERO_NO_ROWS,
    ZERO_MASKED_ROWS, /* those whose every logit is -infinity */
    ZERO_NAN_ROWS,
} Zeroing;

/* In the order of ONNX's qk_matmul_output_mode. */
typedef enum ScoreStage { SCORES_SCALED, SCORES_CAPPED, SCORES_MASKED, SCORES_WEIGHTS } ScoreStage;

/* Numbers to add to the logits, or bools. It is absent if its rank is 0. */
typedef struct AttentionMask {
    /* [..., query, key], where the leading axes count the heads of all batches, however split. */
    Tensor tensor;
    bool blocking; /* the bool that replaces a logit with `fill` */
    float fill;
    bool multiplies; /* its numbers are factors, such as a temperature for each head */
} AttentionMask;

/* The tensors are [batch, head, position, feature], of any float types and strides. Those that are
 * optional are absent if their rank is 0. Groups of adjacent query heads share a head of the keys
 * and the values. */
typedef struct Attention {
    Tensor queries, keys, values, output;
    AttentionMask masks[MAX_MASKS]; /* in order. Keys past the end of the first are masked. */
    Tensor scores; /* optional, [batch, head, query, key]: receives the scores at `stage` */
    ScoreStage stage;
    double scale, softcap;
    const int64_t *key_counts; /* NULL, or for each batch how many keys are not padding */
    /* Query i has the position past + i among the keys. With `queries_come_last` it has at least
     * that, and otherwise the one that puts the last query at the batch's last key. */
    int64_t past;
    bool queries_come_last;
    /* If positive, a query sees only so many keys to that side, counting the one at its position.
     * Causal attention has a right window of 1. */
    int64_t left_window, right_window;
    bool last_query_sees_all; /* it has no right window */
    /* NULL, or for each head one more logit, which takes its share of the softmax and has no value.
     */
    const float *sinks;
    bool weighs_in_float64;
    Zeroing zeroing;
} Attention;

/* `tensor` with that shape, which it broadcasts to. */
Tensor attention_broadcast(const Tensor *tensor, int rank, const int64_t *shape);

/* A tensor of rank 4 as it is; or one of [batch, position, head * feature] as rank 4. */
Tensor attention_heads(const Tensor *tensor, int64_t heads);

/* For `prepare`, where the tensors have no data yet, and for `run`. */
void attention_prepare(Call *call, const Attention *attention);
Status attention_run(const Call *call, const Attention *attention);
