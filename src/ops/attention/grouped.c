/* GroupedAttention is GroupQueryAttention in its usual form: it rotates the queries and the keys,
 * extends both caches, and attends. Other operators do each part, on views and with this node's
 * attributes. As nodes of their own, with those that count positions for them, they take a sixth of
 * a small model's token just to be started.
 *
 * Without K and V, all three lie side by side in Q. The caches may be float16. */
#include "engines/attention/attend.h"
#include "engines/gemm/matrix.h"

enum { QUERY, KEY, VALUE, PASTS, LAST_KEYS = PASTS + 2, TOTAL, COSINES, SINES, SINKS };
enum { OUTPUT, PRESENTS };
enum { BATCH, HEAD, POSITION, FEATURE };

/* The first of each is Attention, RotaryEmbedding and ExtendCache. */
extern const Operator attention_operators[], rotary_operators[], cache_operators[];

typedef struct Sizes {
    int64_t heads[3], features;
} Sizes;

/* Q, K or V as [batch, position, head * feature]. */
static Tensor part_of(const Call *call, int part) {
    const Sizes *sizes = call->state;
    Tensor view = *call->inputs[call->inputs[KEY] ? part : QUERY];
    for (int earlier = QUERY; !call->inputs[KEY] && view.data && earlier < part; earlier++) {
        view.data = tensor_at(&view, sizes->heads[earlier] * sizes->features);
    }
    view.shape[2] = sizes->heads[part] * sizes->features;
    return view;
}

static Status infer_heads(Call *call) {
    Sizes *sizes = call->state;
    const Tensor *queries = call->inputs[QUERY];
    const int64_t heads = attribute_int(call->node, "q_num_heads", 1);
    const int64_t shared = attribute_int(call->node, "kv_num_heads", 1);
    const int64_t all = call->inputs[KEY] ? heads : heads + 2 * shared;
    TRY(call_expect_rank(call, QUERY, 3, 3));
    TRY(call_expect_rank(call, KEY, 3, 3));
    if (heads % shared || queries->shape[2] % all) {
        return call_fail(call, "%" PRId64 " and %" PRId64 " heads do not fit queries of shape %s",
                         heads, shared, shape_text(queries).text);
    }
    *sizes = (Sizes){{heads, shared, shared}, queries->shape[2] / all};
    const int64_t fresh[] = {queries->shape[0], part_of(call, KEY).shape[1],
                             shared * sizes->features};
    TRY(call_expect_shape(call, KEY, 3, fresh));
    TRY(call_expect_shape(call, VALUE, 3, fresh));
    return call_expect_shape(call, SINKS, 1, &heads);
}

static Status infer(Call *call) {
    const Sizes *sizes = call->state;
    const Tensor *cosines = call->inputs[COSINES];
    const int64_t batch = call->inputs[QUERY]->shape[0];
    TRY(infer_heads(call));
    TRY(call_expect_rank(call, COSINES, 2, 2));
    TRY(cosines ? call_expect_shape(call, SINES, 2, cosines->shape) : ONNXRUN_OK);
    if (cosines && cosines->shape[1] > sizes->features / 2) {
        return call_fail(call, "tables of shape %s cannot rotate heads of %" PRId64 " features",
                         shape_text(cosines).text, sizes->features);
    }
    if (tensor_count(call->inputs[LAST_KEYS]) != batch) {
        return call_fail(call, "seqlens_k has shape %s, but the batch has %" PRId64 " members",
                         shape_text(call->inputs[LAST_KEYS]).text, batch);
    }
    TRY(call_expect_scalar(call, TOTAL));
    TRY(call_expect_rank(call, PASTS, 4, 4));
    const int64_t held = call->inputs[PASTS]->shape[POSITION];
    for (int side = 0; side < 2; side++) {
        TRY(call_expect_shape(call, PASTS + side, 4,
                              (int64_t[]){batch, sizes->heads[KEY], held, sizes->features}));
        Tensor *present = call->outputs[PRESENTS + side];
        tensor_copy_shape(present, call->inputs[PASTS]);
        present->shape[POSITION] = maximum(held, tensor_index_at(call->inputs[TOTAL], 0));
    }
    const Tensor queries = part_of(call, QUERY);
    if (call->outputs[OUTPUT]) {
        tensor_copy_shape(call->outputs[OUTPUT], &queries);
    }
    return ONNXRUN_OK;
}

/* A call of another operator, whose operands are known to fit it. */
static Call part_call(const Call *call, const Operator *op, Tensor **inputs, Tensor **outputs) {
    return (Call){op,     call->node, call->runtime,       call->region,
                  inputs, outputs,    .flops = call->flops};
}

static Status attend(Call *call, Status (*hook)(Call *call), Tensor queries, Tensor counts) {
    if (!call->outputs[OUTPUT] || tensor_count(&queries) == 0) {
        return ONNXRUN_OK;
    }
    Tensor *const *presents = call->outputs + PRESENTS;
    Tensor *inputs[] = {&queries, presents[0], presents[1], NULL,
                        NULL,     NULL,        &counts,     call->inputs[SINKS]};
    Call part = part_call(call, attention_operators, inputs, (Tensor *[4]){call->outputs[OUTPUT]});
    TRY(hook(&part));
    if (hook == part.op->prepare) {
        call->scratch_size = part.scratch_size;
        call->kernel = part.kernel;
        call->flops = part.flops;
    }
    return ONNXRUN_OK;
}

static Status prepare(Call *call) {
    return attend(call, attention_operators->prepare, part_of(call, QUERY), (Tensor){0});
}

static Status make_temporary(const Call *call, DataType type, int rank, const int64_t *shape,
                             Tensor *tensor) {
    *tensor = tensor_of(type, rank, shape, NULL);
    tensor->data = call_temporary(call, tensor_bytes(tensor), 1);
    return tensor->data ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}

static Status rotate(const Call *call, const int64_t *starts, int64_t heads, Tensor *part) {
    Tensor x = attention_heads(part, heads);
    Tensor positions;
    TRY(make_temporary(call, ONNXRUN_INT64, 2, part->shape, &positions));
    const int64_t length = positions.shape[1];
    for (int64_t token = 0; token < tensor_count(&positions); token++) {
        ((int64_t *)positions.data)[token] = saturating_add(starts[token / length], token % length);
    }
    TRY(make_temporary(call, part->type, 3, part->shape, part));
    Tensor y = attention_heads(part, heads);
    Tensor *inputs[] = {&x, call->inputs[COSINES], call->inputs[SINES], &positions};
    Call rotation = part_call(call, rotary_operators, inputs, (Tensor *[]){&y});
    return rotation.op->run(&rotation);
}

static Status extend(const Call *call, int side, Tensor fresh, Tensor *starts) {
    Tensor *past = call->inputs[PASTS + side];
    if (fresh.type != past->type) {
        const int64_t rows = fresh.shape[0] * fresh.shape[1];
        const Tensor from =
            matrix_of(fresh.type, fresh.data, rows, fresh.shape[2], fresh.strides[1], 1);
        TRY(make_temporary(call, past->type, 3, fresh.shape, &fresh));
        const Tensor to = tensor_of(fresh.type, 2, from.shape, fresh.data);
        matrix_convert(call->runtime->kernels, &to, &from);
    }
    fresh = attention_heads(&fresh, past->shape[HEAD]);
    Call extension = part_call(call, cache_operators, (Tensor *[]){past, &fresh, starts},
                               call->outputs + PRESENTS + side);
    return extension.op->run(&extension);
}

static Status run(Call *call) {
    const Sizes *sizes = call->state;
    Tensor parts[] = {part_of(call, QUERY), part_of(call, KEY), part_of(call, VALUE)};
    Tensor starts;
    Tensor counts;
    TRY(make_temporary(call, ONNXRUN_INT64, 1, parts->shape, &starts));
    TRY(make_temporary(call, ONNXRUN_INT64, 1, parts->shape, &counts));
    for (int64_t batch = 0; batch < parts->shape[0]; batch++) {
        const int64_t count = saturating_add(tensor_index_at(call->inputs[LAST_KEYS], batch), 1);
        ((int64_t *)counts.data)[batch] = count;
        /* In a first prompt the shorter rows are padded at their ends, and all start at 0. */
        ((int64_t *)starts.data)[batch] = maximum(count, parts->shape[1]) - parts->shape[1];
    }
    for (int part = QUERY; call->inputs[COSINES] && part <= KEY; part++) {
        TRY(tensor_count(&parts[part]) ? rotate(call, starts.data, sizes->heads[part], &parts[part])
                                       : ONNXRUN_OK);
    }
    for (int side = 0; side < 2; side++) {
        TRY(extend(call, side, parts[KEY + side], &starts));
    }
    return attend(call, attention_operators->run, parts[QUERY], counts);
}

const Operator grouped_attention_operators[] = {
    {.name = "GroupedAttention",
     .signature = "F,F?,F?,T,T,I,I,F?,F?,F?->F?,T,T",
     .types = {TYPE_BIT(FLOAT32) | TYPE_BIT(FLOAT16)},
     .attributes = "q_num_heads:int kv_num_heads:int is_causal:int scale:float softcap:float "
                   "left_window_size:int pads_queries:int interleaved:int sized_by_cache:int",
     .shape_inputs = 1 << TOTAL,
     .flags = OPERATOR_INTERNAL,
     .state_size = sizeof(Sizes),
     .infer = infer,
     .prepare = prepare,
     .run = run},
    {0},
};
