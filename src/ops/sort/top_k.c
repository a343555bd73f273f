/* TopK: a vector scan skips everything that cannot beat the k-th best so far. */
#include "kernels/order.h"
#include "ops/engines/index.h"
#include "ops/engines/sort.h"

/* Up to this k, the best are kept in order all along. A larger one collects candidates, and sorts
 * them whenever there are twice k. */
enum { MAX_INSERTED = 64 };

typedef struct TopK {
    int axis;
    bool largest;
    int64_t k, length, inner, capacity;
} TopK;

typedef struct Selection {
    SortItem *items; /* `capacity` of them, and as many spare ones */
    int64_t count;
    bool has_limit;
    int64_t limit;
} Selection;

static Status infer_top_k(Call *call) {
    const Tensor *input = call->inputs[0];
    TopK *top = call->state;
    TRY(call_axis(call, attribute_int(call->node, "axis", -1), input->rank, &top->axis));
    TRY(call_expect_scalar(call, 1));
    top->largest = attribute_int(call->node, "largest", 1) != 0;
    top->k = tensor_index_at(call->inputs[1], 0);
    top->length = input->shape[top->axis];
    top->inner = tensor_count_between(input, top->axis + 1, input->rank);
    if (top->k < 0 || top->k > top->length) {
        return call_fail(call, "k = %" PRId64 " does not fit axis %d of %s", top->k, top->axis,
                         shape_text(input).text);
    }
    for (int index = 0; index < 2; index++) {
        if (call->outputs[index]) {
            tensor_copy_shape(call->outputs[index], input);
            call->outputs[index]->shape[top->axis] = top->k;
        }
    }
    top->capacity = minimum(2 * top->k, top->length);
    call->scratch_size = tensor_count(input) > 0 ? 2 * top->capacity * sizeof(SortItem) : 0;
    return ONNXRUN_OK;
}

static inline void offer(const TopK *top, Selection *selection, SortItem item) {
    SortItem *items = selection->items;
    if (top->k <= MAX_INSERTED) {
        int64_t at = minimum(selection->count, top->k - 1);
        selection->count = at + 1;
        for (; at > 0 && item.key < items[at - 1].key; at--) {
            items[at] = items[at - 1];
        }
        items[at] = item;
    } else {
        items[selection->count++] = item;
        if (selection->count < top->capacity || top->capacity == top->length) {
            return;
        }
        sort_items(items, items + top->capacity, selection->count, NULL);
        selection->count = top->k;
    }
    if (selection->count == top->k) {
        selection->has_limit = true;
        selection->limit = items[top->k - 1].key;
    }
}

static void select_best(const Call *call, const char *line, const int64_t *steps, SortItem *items) {
    const TopK top = *(const TopK *)call->state;
    const Kernels *kernels = call->runtime->kernels;
    DataType type = call->inputs[0]->type;
    Selection selection = {items};
    int64_t keys[POSITION_BLOCK];
    int64_t gathered[POSITION_BLOCK];
    for (int64_t first = 0; first < top.length; first += POSITION_BLOCK) {
        int64_t count = minimum(POSITION_BLOCK, top.length - first);
        const void *elements = line + first * top.inner * type_size(type);
        if (top.inner > 1) {
            gather_items(gathered, elements, steps, count, type_size(type));
            elements = gathered;
        }
        sort_keys(kernels, keys, elements, type, count, top.largest);
        for (int64_t at = 0; at < count; at++) {
            at += selection.has_limit
                      ? kernels->order->first_below(keys + at, count - at, selection.limit)
                      : 0;
            if (at < count) {
                offer(&top, &selection, (SortItem){keys[at], first + at});
            }
        }
    }
    if (top.k > MAX_INSERTED) {
        sort_items(items, items + top.capacity, selection.count, NULL);
    }
}

/* `steps` are the offsets of a block's elements along the axis. */
static void write_best(const Call *call, const char *line, int64_t start, const int64_t *steps,
                       const SortItem *items) {
    const TopK *top = call->state;
    int64_t size = type_size(call->inputs[0]->type);
    int64_t positions[POSITION_BLOCK];
    int64_t values[POSITION_BLOCK];
    for (int64_t first = 0; first < top->k; first += POSITION_BLOCK) {
        int64_t count = minimum(POSITION_BLOCK, top->k - first);
        int64_t offset = start + first * top->inner;
        for (int64_t at = 0; at < count; at++) {
            positions[at] = items[first + at].index * top->inner;
            if (call->outputs[1]) {
                ((int64_t *)call->outputs[1]->data)[offset + steps[at]] = items[first + at].index;
            }
        }
        if (call->outputs[0]) {
            gather_items(values, line, positions, count, size);
            scatter_items(tensor_at(call->outputs[0], offset), values, steps, count, size);
        }
    }
}

static void top_k_task(void *context, int64_t begin, int64_t end, int worker) {
    const Call *call = context;
    const TopK *top = call->state;
    int64_t steps[POSITION_BLOCK];
    for (int64_t at = 0; at < minimum(POSITION_BLOCK, top->length); at++) {
        steps[at] = at * top->inner;
    }
    for (int64_t item = begin; item < end; item++) {
        int64_t column = item % top->inner;
        const char *line = tensor_at(call->inputs[0], (item - column) * top->length + column);
        select_best(call, line, steps, call_scratch(call, worker));
        write_best(call, line, (item - column) * top->k + column, steps,
                   call_scratch(call, worker));
    }
}

static Status run_top_k(Call *call) {
    const TopK *top = call->state;
    call_parallel(call, tensor_count(call->inputs[0]) / top->length,
                  parallel_grain(2 * top->length + 64 * top->k), top_k_task, call);
    return ONNXRUN_OK;
}

const Operator top_k_operators[] = {
    {.name = "TopK",
     .since = 1,
     .signature = "T,L->T?,L?",
     .types = {TYPES_NUMERIC},
     .attributes = "axis:int largest:int sorted:int",
     .shape_inputs = 1 << 1,
     .state_size = sizeof(TopK),
     .infer = infer_top_k,
     .run = run_top_k},
    {0},
};
