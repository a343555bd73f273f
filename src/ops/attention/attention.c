/* ONNX's Attention. A query whose keys are all masked gives zeros, as in PyTorch, and not the NaN
 * of a literal softmax, which the next layer would spread over the whole sequence. */
#include <math.h>

#include "engines/attention/attend.h"
#include "engines/copy/copy.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS, SINKS };
enum { OUTPUT, PRESENT_KEY, PRESENT_VALUE, SCORES };

/* Q, K or V as rank 4. */
static Tensor heads_of(const Call *call, int input) {
    const char *attribute = input == QUERY ? "q_num_heads" : "kv_num_heads";
    return attention_heads(call->inputs[input], attribute_int(call->node, attribute, 0));
}

static int64_t past_length(const Call *call) {
    return call->inputs[PAST_KEY] ? call->inputs[PAST_KEY]->shape[2] : 0;
}

static Status check_heads(const Call *call) {
    for (int input = QUERY; input <= VALUE; input++) {
        TRY(call_expect_rank(call, input, 3, 4));
        const char *attribute = input == QUERY ? "q_num_heads" : "kv_num_heads";
        int64_t heads = attribute_int(call->node, attribute, 0);
        if (call->inputs[input]->rank == 3 &&
            (heads < 1 || call->inputs[input]->shape[2] % heads)) {
            return call_fail(call, "an input of shape %s needs %s, which must divide its last axis",
                             shape_text(call->inputs[input]).text, attribute);
        }
        Tensor split = heads_of(call, input);
        TRY(tensor_check_shape(&split, call->runtime->error));
    }
    Tensor q = heads_of(call, QUERY);
    Tensor k = heads_of(call, KEY);
    Tensor v = heads_of(call, VALUE);
    if (q.shape[0] != k.shape[0] || q.shape[3] != k.shape[3] || k.shape[1] == 0 ||
        q.shape[1] % k.shape[1] || k.shape[0] != v.shape[0] || k.shape[1] != v.shape[1] ||
        k.shape[2] != v.shape[2]) {
        return call_fail(
            call, "Q %s, K %s and V %s, as [batch, head, position, feature], do not fit together",
            shape_text(&q).text, shape_text(&k).text, shape_text(&v).text);
    }
    return ONNXRUN_OK;
}

static Status infer_caches(Call *call) {
    if (!call->inputs[PAST_KEY] != !call->inputs[PAST_VALUE]) {
        return call_fail(call, "past_key and past_value must be given together");
    }
    TRY(call_expect_rank(call, PAST_KEY, 4, 4));
    for (int side = 0; side < 2; side++) {
        Tensor cache = heads_of(call, KEY + side);
        int64_t length = cache.shape[2];
        cache.shape[2] = past_length(call);
        TRY(call_expect_shape(call, PAST_KEY + side, 4, cache.shape));
        cache.shape[2] += length;
        if (call->outputs[PRESENT_KEY + side]) {
            tensor_copy_shape(call->outputs[PRESENT_KEY + side], &cache);
        }
    }
    return ONNXRUN_OK;
}

static Status check_mask(const Call *call, const Tensor *scores) {
    const Tensor *mask = call->inputs[MASK];
    TRY(call_expect_rank(call, MASK, 0, 4));
    for (int axis = 0; mask && axis < mask->rank; axis++) {
        int64_t size = mask->shape[axis];
        int64_t needed = scores->shape[axis + 4 - mask->rank];
        if (axis == mask->rank - 1 ? size > needed : size != 1 && size != needed) {
            return call_fail(call, "attn_mask has shape %s, which does not broadcast to %s",
                             shape_text(mask).text, shape_text(scores).text);
        }
    }
    return ONNXRUN_OK;
}

static Status infer(Call *call) {
    TRY(check_heads(call));
    TRY(infer_caches(call));
    Tensor scores = heads_of(call, QUERY);
    scores.shape[3] = past_length(call) + heads_of(call, KEY).shape[2];
    TRY(check_mask(call, &scores));
    TRY(call_expect_shape(call, KEY_COUNTS, 1, scores.shape));
    if (call->inputs[SINKS] && !attribute_int(call->node, "has_sinks", 0)) {
        return call_fail(call, "it can have at most %d inputs", SINKS);
    }
    TRY(call_expect_shape(call, SINKS, 1, &scores.shape[1]));
    int64_t mode = attribute_int(call->node, "qk_matmul_output_mode", 0);
    if (mode < SCORES_SCALED || mode > SCORES_WEIGHTS) {
        return call_fail(call, "qk_matmul_output_mode is %" PRId64 ", but must be 0 to 3", mode);
    }
    if (call->outputs[SCORES]) {
        tensor_copy_shape(call->outputs[SCORES], &scores);
    }
    Tensor *output = call->outputs[OUTPUT];
    int64_t features = heads_of(call, VALUE).shape[3];
    tensor_copy_shape(output, call->inputs[QUERY]);
    output->shape[output->rank - 1] =
        output->rank == 4 ? features : saturating_multiply(features, scores.shape[1]);
    return ONNXRUN_OK;
}

static void choose_layouts(Call *call, Layout *wanted) {
    for (int input = QUERY; input <= PAST_VALUE; input++) {
        wanted[input] = LAYOUT_ANY;
    }
    /* Heads that were split off by a Transpose can then be joined again without a copy. */
    tensor_order_like(call->outputs[OUTPUT], call->inputs[QUERY]);
}

/* The keys or the values that are attended to: with a past, a dense tensor still without data. */
static Tensor all_of(const Call *call, int input) {
    Tensor all = heads_of(call, input);
    all.shape[2] += past_length(call);
    return past_length(call) ? tensor_of(all.type, 4, all.shape, NULL) : all;
}

/* The attribute leaves out the query's own position, and is -1 for no limit. */
static int64_t read_window(const Node *node, const char *name) {
    return clamp(attribute_int(node, name, -1), -1, INT64_MAX / 2) + 1;
}

static Attention describe(const Call *call) {
    const Node *node = call->node;
    bool is_causal = attribute_int(node, "is_causal", 0) != 0;
    bool queries_come_last = call->inputs[KEY_COUNTS] && !call->inputs[PAST_KEY];
    Attention attention = {
        .queries = heads_of(call, QUERY),
        .keys = all_of(call, KEY),
        .values = all_of(call, VALUE),
        .stage = attribute_int(node, "qk_matmul_output_mode", 0),
        .softcap = attribute_float(node, "softcap", 0),
        .past = past_length(call),
        .queries_come_last = queries_come_last,
        .left_window = read_window(node, "left_window_size"),
        .right_window = is_causal ? 1 : read_window(node, "right_window_size"),
        .last_query_sees_all = attribute_int(node, "last_query_sees_all", 0) != 0,
        .sinks = call->inputs[SINKS] ? call->inputs[SINKS]->data : NULL,
        .key_counts = call->inputs[KEY_COUNTS] ? call->inputs[KEY_COUNTS]->data : NULL,
        .weighs_in_float64 = attribute_int(node, "softmax_precision", 0) == ONNXRUN_FLOAT64,
        .masks[0].fill = -INFINITY,
        .zeroing = ZERO_MASKED_ROWS};
    const int64_t *shape = attention.queries.shape;
    if (queries_come_last && !attribute_int(node, "pads_queries", 0)) {
        attention.past = -shape[2]; /* with too few keys, the first queries come before them all */
    }
    attention.output = attention_heads(call->outputs[OUTPUT], shape[1]);
    attention.scale = attribute_find(node, "scale") ? attribute_float(node, "scale", 0)
                                                    : 1 / sqrt((double)shape[3]);
    const Tensor *mask = call->inputs[MASK];
    if (mask) {
        int64_t keys = mask->rank ? mask->shape[mask->rank - 1] : attention.keys.shape[2];
        attention.masks[0].tensor =
            attention_broadcast(mask, 4, (int64_t[]){shape[0], shape[1], shape[2], keys});
    }
    if (call->outputs[SCORES]) {
        attention.scores = *call->outputs[SCORES];
    }
    return attention;
}

static Status prepare(Call *call) {
    Attention attention = describe(call);
    attention_prepare(call, &attention);
    return ONNXRUN_OK;
}

/* Writes the present keys (side 0) or values (side 1), and points `all` to them if need be. The
 * present may have the past's memory and strides. */
static Status extend_cache(const Call *call, int side, Tensor *all) {
    const Runtime *runtime = call->runtime;
    const Tensor *present = call->outputs[PRESENT_KEY + side];
    int64_t past = past_length(call);
    if ((!present && !past) || tensor_count(all) == 0) {
        return ONNXRUN_OK;
    }
    void *data = present ? present->data : call_temporary(call, tensor_bytes(all), 1);
    if (!data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    Tensor part = present ? *present : tensor_of(all->type, 4, all->shape, data);
    Tensor fresh = heads_of(call, KEY + side);
    *all = past ? part : *all;
    if (past && data != call->inputs[PAST_KEY + side]->data) {
        part.shape[2] = past;
        copy_tensor(runtime->kernels, runtime->threads, &part, call->inputs[PAST_KEY + side]);
    }
    part.data = tensor_at(&part, past * part.strides[2]);
    part.shape[2] = fresh.shape[2];
    copy_tensor(runtime->kernels, runtime->threads, &part, &fresh);
    return ONNXRUN_OK;
}

static Status run(Call *call) {
    Attention attention = describe(call);
    for (int64_t batch = 0; attention.key_counts && batch < attention.keys.shape[0]; batch++) {
        if (attention.key_counts[batch] < 0) {
            return call_fail(call, "sequence %" PRId64 " has a negative number of keys", batch);
        }
    }
    TRY(extend_cache(call, 0, &attention.keys));
    TRY(extend_cache(call, 1, &attention.values));
    return attention_run(call, &attention);
}

const Operator attention_operators[] = {
    {.name = "Attention",
     .since = 23,
     .signature = "T,T,U,V?,T?,U?,L?,F?->T,T?,U?,T?",
     .types = {TYPES_FLOAT, TYPES_FLOAT, TYPES_NUMERIC | TYPE_BIT(BOOL)},
     .attributes = "is_causal:int kv_num_heads:int q_num_heads:int qk_matmul_output_mode:int "
                   "scale:float softcap:float softmax_precision:int "
                   "left_window_size:int right_window_size:int",
     /* For ONNX Runtime's operators. With the first, queries beyond the number of keys are padding.
      */
     .private_attributes = "pads_queries:int last_query_sees_all:int has_sinks:int",
     .flags = OPERATOR_READS_CACHE,
     .infer = infer,
     .layouts = choose_layouts,
     .prepare = prepare,
     .run = run},
    {0},
};
