/* Describes the operands of two MatMuls, which broadcast, as those of an attention. */
#include "ops/attention/fused.h"

enum { QUERY, KEY, VALUE, MASK };

static void choose_layouts(Call *call, Layout *wanted) {
    wanted[QUERY] = wanted[KEY] = wanted[VALUE] = LAYOUT_ANY;
    /* A mask whose keys are not adjacent would be gathered again for each head that shares it. */
    for (int input = MASK; input < MASK + MAX_MASKS && call->inputs[input]; input++) {
        const Tensor *mask = call->inputs[input];
        const int last = mask->rank - 1;
        bool is_gathered = last >= 0 && mask->shape[last] > 1 && mask->strides[last] > 1;
        for (int axis = 0; axis < last; axis++) {
            is_gathered &= mask->shape[axis] == 1 || mask->strides[axis] != 0;
        }
        wanted[input] = is_gathered ? LAYOUT_DENSE : LAYOUT_ANY;
    }
    /* Heads that were split off by a Transpose can then be joined again without a copy. */
    const bool is_transposed = ((const FusedAttention *)call->state)->is_transposed;
    const Tensor *model = call->inputs[is_transposed ? VALUE : QUERY];
    if (model->rank == call->outputs[0]->rank) {
        tensor_order_like(call->outputs[0], model);
    }
}

/* The operand's matrices, one for each batch and head of the output. */
static Tensor matrices_of(const Call *call, const Tensor *operand) {
    const Tensor *output = call->outputs[0];
    int64_t shape[] = {output->rank > 3 ? output->shape[0] : 1,
                       output->rank > 2 ? output->shape[output->rank - 3] : 1,
                       operand->shape[operand->rank - 2], operand->shape[operand->rank - 1]};
    return attention_broadcast(operand, 4, shape);
}

/* A cache whose heads are shared, as [batch, head, position, feature]. */
static Tensor heads_of(const Call *call, const Tensor *cache) {
    const int64_t *shape = cache->shape;
    const int64_t *strides = cache->strides;
    return (Tensor){.type = cache->type,
                    .rank = 4,
                    .data = cache->data,
                    .shape = {call->outputs[0]->shape[0], shape[1], shape[3], shape[4]},
                    .strides = {shape[0] > 1 ? strides[0] : 0, strides[1], strides[3], strides[4]}};
}

static Tensor transposed(Tensor columns) {
    Tensor rows = columns;
    for (int axis = 2; axis < 4; axis++) {
        rows.shape[axis] = columns.shape[5 - axis];
        rows.strides[axis] = columns.strides[5 - axis];
    }
    return rows;
}

static Attention describe(const Call *call) {
    const FusedAttention *state = call->state;
    const Tensor *keys = call->inputs[KEY];
    bool shares_heads = keys->rank == 5;
    Attention attention = {
        .queries = matrices_of(call, call->inputs[QUERY]),
        .keys = shares_heads ? heads_of(call, keys) : transposed(matrices_of(call, keys)),
        .values = (shares_heads ? heads_of : matrices_of)(call, call->inputs[VALUE]),
        .output = matrices_of(call, call->outputs[0]),
        .scale = state->scale,
        .zeroing = state->zeroing};
    if (state->is_transposed) {
        attention.values = transposed(attention.values);
        attention.output = transposed(attention.output);
    }
    for (int index = 0; index < MAX_MASKS && call->inputs[MASK + index]; index++) {
        const Tensor *logits = &state->masks[index].tensor;
        attention.masks[index] = state->masks[index];
        attention.masks[index].tensor =
            attention_broadcast(call->inputs[MASK + index], logits->rank, logits->shape);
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

void fused_attention_set(Call *call, const FusedAttention *parameters) {
    *(FusedAttention *)call->state = *parameters;
}

const Operator fused_attention_operator = {.name = "FusedAttention",
                                           .signature = "T,T,T,N?,N?,N?,N?->T",
                                           .types = {TYPES_SINGLE_OR_HALF},
                                           .flags = OPERATOR_INTERNAL,
                                           .state_size = sizeof(FusedAttention),
                                           .layouts = choose_layouts,
                                           .prepare = prepare,
                                           .run = run};
