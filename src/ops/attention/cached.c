/* CachedAttention(Q, K, V, mask) is softmax(scale * Q K^T + mask) V, which a rewrite has found over
 * a KV cache. Unlike ONNX's Attention, it broadcasts as the MatMuls and the Add did. Each head of K
 * and V stands for `group` heads. With `cuts_mask`, the mask's columns past the keys are dropped.
 *
 * Before the mask is added, the logits may be capped, or replaced with `fill` where a fifth input
 * is false. That table has a row for each position, and the queries have the last ones. */
#include <string.h>

#include "engines/attention/attend.h"

enum { QUERY, KEY, VALUE, MASK, TABLE };
enum { BATCH, HEAD, POSITION, FEATURE };

/* An input with leading axes of size 1, up to rank 4. */
static Tensor operand(const Call *call, int input) {
    const Tensor *given = call->inputs[input];
    int64_t shape[] = {1, 1, 1, 1};
    for (int axis = 0; axis < given->rank; axis++) {
        shape[4 - given->rank + axis] = given->shape[axis];
    }
    if (input == MASK && attribute_int(call->node, "cuts_mask", 0)) {
        shape[3] = minimum(shape[3], call->inputs[KEY]->shape[POSITION]);
    }
    return attention_broadcast(given, 4, shape);
}

static Status check_table(const Call *call) {
    const Tensor *table = call->inputs[TABLE];
    TRY(call_expect_rank(call, QUERY, 4, 4));
    const int64_t keys = call->inputs[KEY]->shape[POSITION];
    if (minimum(table->shape[2], table->shape[3]) < keys ||
        call->inputs[QUERY]->shape[POSITION] > keys) {
        return call_fail(call, "Q %s and %" PRId64 " keys do not fit a causal mask of shape %s",
                         shape_text(call->inputs[QUERY]).text, keys, shape_text(table).text);
    }
    return ONNXRUN_OK;
}

static Status infer(Call *call) {
    const Tensor *keys = call->inputs[KEY];
    const Tensor *values = call->inputs[VALUE];
    Tensor *output = call->outputs[0];
    tensor_set_shape(output, 3, (int64_t[]){1, 1, 1});
    for (int input = QUERY; input <= MASK && call->inputs[input]; input++) {
        const bool is_cache = input == KEY || input == VALUE;
        TRY(call_expect_rank(call, input, is_cache ? 4 : input == QUERY ? 2 : 0, 4));
        Tensor rows = operand(call, input);
        rows.rank = 3;
        if (is_cache) {
            rows.shape[HEAD] =
                saturating_multiply(rows.shape[HEAD], attribute_int(call->node, "group", 1));
            rows.shape[POSITION] = 1;
        }
        TRY(call_broadcast(call, output, &rows));
    }
    const int64_t columns = call->inputs[MASK] ? operand(call, MASK).shape[3] : 1;
    if (operand(call, QUERY).shape[FEATURE] != keys->shape[FEATURE] ||
        values->shape[POSITION] != keys->shape[POSITION] ||
        (columns != 1 && columns != keys->shape[POSITION])) {
        return call_fail(call,
                         "Q %s, K %s, V %s and a mask of %" PRId64 " keys do not fit together",
                         shape_text(call->inputs[QUERY]).text, shape_text(keys).text,
                         shape_text(values).text, columns);
    }
    output->shape[output->rank++] = values->shape[FEATURE];
    return call->inputs[TABLE] ? check_table(call) : ONNXRUN_OK;
}

static void choose_layouts(Call *call, Layout *wanted) {
    (void)call;
    wanted[QUERY] = wanted[KEY] = wanted[VALUE] = wanted[MASK] = LAYOUT_ANY;
}

static Tensor spread(const Call *call, int input, int64_t heads, int64_t rows, int64_t columns) {
    const Tensor given = operand(call, input);
    return attention_broadcast(&given, 4,
                               (int64_t[]){call->outputs[0]->shape[BATCH], heads, rows, columns});
}

static Attention describe(const Call *call) {
    const int64_t *shape = call->outputs[0]->shape;
    const int64_t *keys = call->inputs[KEY]->shape;
    const int64_t key_heads = maximum(keys[HEAD], call->inputs[VALUE]->shape[HEAD]);
    Attention attention = {
        .queries = spread(call, QUERY, shape[HEAD], shape[POSITION], keys[FEATURE]),
        .keys = spread(call, KEY, key_heads, keys[POSITION], keys[FEATURE]),
        .values = spread(call, VALUE, key_heads, keys[POSITION], shape[FEATURE]),
        .output = *call->outputs[0],
        .scale = attribute_float(call->node, "scale", 1),
        .softcap = attribute_float(call->node, "softcap", 0),
        .zeroing = attribute_int(call->node, "zeroes_nans", 0) ? ZERO_NAN_ROWS : ZERO_NO_ROWS};
    AttentionMask *mask = attention.masks;
    if (call->inputs[TABLE]) {
        Tensor rows = *call->inputs[TABLE];
        rows.shape[2] = call->inputs[QUERY]->shape[POSITION];
        rows.shape[3] = keys[POSITION];
        rows.data = tensor_at(&rows, (rows.shape[3] - rows.shape[2]) * rows.strides[2]);
        /* Decoding is quick only with one mask, and its query sees all keys. */
        if (rows.shape[2] > 1 || memchr(rows.data, false, rows.shape[3])) {
            *mask++ =
                (AttentionMask){attention_broadcast(&rows, 4,
                                                    (int64_t[]){shape[BATCH], shape[HEAD],
                                                                shape[POSITION], keys[POSITION]}),
                                .fill = attribute_float(call->node, "fill", 0)};
        }
    }
    if (call->inputs[MASK]) {
        mask->tensor = spread(call, MASK, shape[HEAD], shape[POSITION], keys[POSITION]);
    }
    return attention;
}

static Status prepare(Call *call) {
    Attention attention = describe(call);
    attention_prepare(call, &attention);
    return ONNXRUN_OK;
}

static Status run(Call *call) {
    Attention attention = describe(call);
    return attention_run(call, &attention);
}

const Operator cached_attention_operators[] = {
    {.name = "CachedAttention",
     .signature = "T,T,T,T?,B?->T",
     .types = {TYPES_SINGLE_OR_HALF},
     .attributes = "scale:float softcap:float fill:float group:int cuts_mask:int zeroes_nans:int",
     .flags = OPERATOR_INTERNAL | OPERATOR_READS_CACHE,
     .infer = infer,
     .layouts = choose_layouts,
     .prepare = prepare,
     .run = run},
    {0},
};
