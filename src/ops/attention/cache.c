/* ExtendCache(past, fresh, starts, total) updates a KV cache of [batch, head, position, feature] as
 * GroupQueryAttention does. The result has `total` positions, unless the past was made larger from
 * the start, and each member of the batch has its fresh rows at its own start. The result may be
 * given the past's memory and strides, and then only those rows are written.
 *
 * SlideCache(past, fresh, starts, total, dropped) is for a cache of a fixed size. Its second result
 * is ExtendCache's, which is attended to. Its first is the next past: as many of those rows as fit,
 * after each member has dropped its oldest. If `total` fits, none are dropped, and both results may
 * lie in the past. */
#include "engines/copy/copy.h"

enum { PAST, FRESH, STARTS, TOTAL, DROPPED };
enum { EXTENDS, SLIDES }; /* also which output has all rows */
enum { POSITION = 2 };

static Status infer(Call *call) {
    const Tensor *past = call->inputs[PAST];
    TRY(call_expect_rank(call, FRESH, 4, 4));
    TRY(call_expect_rank(call, PAST, 4, 4));
    TRY(call_expect_scalar(call, TOTAL));
    Tensor *present = call->outputs[call->op->variant];
    tensor_copy_shape(present, call->inputs[FRESH]);
    present->shape[POSITION] = past->shape[POSITION];
    if (!tensor_same_shape(present, past)) {
        return call_fail(call, "a cache of shape %s does not fit new rows of shape %s",
                         shape_text(past).text, shape_text(call->inputs[FRESH]).text);
    }
    present->shape[POSITION] =
        maximum(past->shape[POSITION], tensor_index_at(call->inputs[TOTAL], 0));
    if (call->op->variant == SLIDES) {
        tensor_copy_shape(call->outputs[0], past);
        TRY(call_expect_shape(call, DROPPED, 1, past->shape));
    }
    return call_expect_shape(call, STARTS, 1, past->shape);
}

static void choose_layouts(Call *call, Layout *wanted) {
    (void)call;
    wanted[PAST] = wanted[FRESH] = LAYOUT_ANY;
}

static Tensor part_of(const Tensor *cache, int64_t batch, int64_t first, int64_t count) {
    Tensor part = *cache;
    part.data = tensor_at(cache, batch * cache->strides[0] + first * cache->strides[POSITION]);
    part.shape[0] = 1;
    part.shape[POSITION] = count;
    return part;
}

static void copy_rows(const Call *call, int input, int64_t batch, int64_t first) {
    int64_t count = call->inputs[input]->shape[POSITION];
    if (count > 0) {
        Tensor to = part_of(call->outputs[call->op->variant], batch, first, count);
        Tensor from = part_of(call->inputs[input], batch, 0, count);
        copy_tensor(call->runtime->kernels, call->runtime->threads, &to, &from);
    }
}

static Status extend(Call *call) {
    const Tensor *present = call->outputs[call->op->variant];
    int64_t size = present->shape[POSITION];
    int64_t held = call->inputs[PAST]->shape[POSITION];
    int64_t added = call->inputs[FRESH]->shape[POSITION];
    for (int64_t batch = 0; batch < present->shape[0]; batch++) {
        int64_t start = tensor_index_at(call->inputs[STARTS], batch);
        if (start < 0 || start > size - added) {
            return call_fail(
                call, "%" PRId64 " steps from index %" PRId64 " do not fit a cache of %" PRId64,
                added, start, size);
        }
    }
    for (int64_t batch = 0; batch < present->shape[0]; batch++) {
        int64_t start = tensor_index_at(call->inputs[STARTS], batch);
        if (present->data != call->inputs[PAST]->data) {
            copy_rows(call, PAST, batch, 0);
        }
        if (size > held && (start > held || start + added < size)) {
            Tensor padding = part_of(present, batch, held, size - held);
            fill_tensor(call->runtime->kernels, call->runtime->threads, &padding, &(int64_t){0});
        }
        copy_rows(call, FRESH, batch, start);
    }
    return ONNXRUN_OK;
}

static Status slide(Call *call) {
    TRY(extend(call));
    const Runtime *runtime = call->runtime;
    const Tensor *present = call->outputs[0];
    const Tensor *all = call->outputs[SLIDES];
    const int64_t size = present->shape[POSITION];
    for (int64_t batch = 0; batch < present->shape[0] && present->data != all->data; batch++) {
        const int64_t dropped =
            clamp(tensor_index_at(call->inputs[DROPPED], batch), 0, all->shape[POSITION]);
        const int64_t kept = minimum(all->shape[POSITION] - dropped, size);
        const Tensor from = part_of(all, batch, dropped, kept);
        const Tensor to = part_of(present, batch, 0, kept);
        const Tensor padding = part_of(present, batch, kept, size - kept);
        if (kept > 0) {
            copy_tensor(runtime->kernels, runtime->threads, &to, &from);
        }
        if (kept < size) {
            fill_tensor(runtime->kernels, runtime->threads, &padding, &(int64_t){0});
        }
    }
    return ONNXRUN_OK;
}

const Operator cache_operators[] = {
    {.name = "ExtendCache",
     .since = 1,
     .signature = "T,T,L,I->T",
     .types = {TYPES_NUMERIC},
     .shape_inputs = 1 << TOTAL,
     .flags = OPERATOR_INTERNAL | OPERATOR_SELECTS,
     .infer = infer,
     .layouts = choose_layouts,
     .run = extend},
    {.name = "SlideCache",
     .since = 1,
     .signature = "T,T,L,I,L->T,T",
     .types = {TYPES_NUMERIC},
     .shape_inputs = 1 << TOTAL,
     .flags = OPERATOR_INTERNAL | OPERATOR_SELECTS,
     .variant = SLIDES,
     .infer = infer,
     .layouts = choose_layouts,
     .run = slide},
    {0},
};
