/* TopK. A long line is scanned for keys that beat its k-th best so far. In short lines such keys
 * are too frequent for a branch, so for a small k many lines are ranked side by side. */
#include <string.h>

#include "engines/copy/index.h"
#include "engines/sort.h"
#include "kernels/copy/copy.h"
#include "kernels/reduce/order.h"

/* Up to this k, the best are kept in order all along. A larger one collects candidates, a stretch
 * at a time without branches, and thins them out whenever there are twice k. */
enum { MAX_INSERTED = 32, COLLECTED_STRETCH = 8 };

enum { MAX_RANKED_LENGTH = 1024, RANKED_STEPS = 32 };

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
    top->capacity = minimum(2 * top->k + POSITION_BLOCK, top->length);
    call->scratch_size = tensor_count(input) > 0 ? 2 * top->capacity * sizeof(SortItem) : 0;
    return ONNXRUN_OK;
}

/* Keys of elements from `first` on. */
typedef struct KeyBlock {
    const OrderKernels *kernels;
    const int64_t *keys;
    int64_t first, count;
} KeyBlock;

static int64_t next_candidate(const Selection *selection, KeyBlock block, int64_t at) {
    return selection->has_limit ? at + block.kernels->first_below(block.keys + at, block.count - at,
                                                                  selection->limit)
                                : at;
}

static void insert_candidates(Selection *selection, int64_t k, KeyBlock block) {
    SortItem *items = selection->items;
    for (int64_t at = 0; (at = next_candidate(selection, block, at)) < block.count; at++) {
        int64_t place = minimum(selection->count, k - 1);
        selection->count = place + 1;
        for (; place > 0 && block.keys[at] < items[place - 1].key; place--) {
            items[place] = items[place - 1];
        }
        items[place] = (SortItem){block.keys[at], block.first + at};
        selection->has_limit = selection->count == k;
        selection->limit = items[selection->count - 1].key;
    }
}

static void collect_candidates(Selection *selection, const TopK *top, KeyBlock block) {
    Selection now = *selection;
    for (int64_t at = 0; (at = next_candidate(&now, block, at)) < block.count;) {
        for (int64_t end = minimum(at + COLLECTED_STRETCH, block.count); at < end; at++) {
            now.items[now.count] = (SortItem){block.keys[at], block.first + at};
            now.count += !now.has_limit | (block.keys[at] < now.limit);
        }
    }
    bool last = block.first + block.count == top->length;
    if (now.count >= 2 * top->k || last) {
        now.count = keep_lowest(now.items, now.count, top->k, &now.limit);
        now.has_limit = true;
        if (now.count > top->k + top->k / 2 || last) {
            sort_items(now.items, now.items + top->capacity, now.count, NULL);
            now.count = top->k;
            now.limit = now.items[top->k - 1].key;
        }
    }
    *selection = now;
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
        KeyBlock block = {kernels->order, keys, first, count};
        if (top.k <= MAX_INSERTED) {
            insert_candidates(&selection, top.k, block);
        } else {
            collect_candidates(&selection, &top, block);
        }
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

static void scanning_task(void *context, int64_t begin, int64_t end, int worker) {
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

/* Lines are ranked with their neighbours along the inner axes, or if those are too few, with their
 * neighbours along the outer ones. */
static bool ranks_inner_neighbours(const TopK *top) { return top->inner >= RANKED_LINES / 2; }

/* Neighbouring lines. Their columns are the lines, and their rows the steps along the axis. */
static MapPlane plane_of_lines(const TopK *top, const Tensor *tensor, int64_t line) {
    int64_t length = tensor->shape[top->axis];
    int64_t column = line % top->inner;
    return (MapPlane){tensor_at(tensor, (line - column) * length + column), top->inner,
                      ranks_inner_neighbours(top) ? 1 : length * top->inner};
}

static void rank_lines(const Call *call, int64_t line, int64_t count) {
    const TopK *top = call->state;
    const Kernels *kernels = call->runtime->kernels;
    DataType type = call->inputs[0]->type;
    int64_t size = type_size(type);
    MapPlane lines = plane_of_lines(top, call->inputs[0], line);
    Ranking ranking;
    ranking.k = top->k;
    ranking.lines = count;
    ranking.seen = 0;
    _Alignas(MEMORY_ALIGNMENT) int64_t keys[RANKED_STEPS * RANKED_LINES];
    _Alignas(MEMORY_ALIGNMENT) int64_t elements[RANKED_STEPS * RANKED_LINES];
    MapPlane tile = {elements, RANKED_LINES, 1};
    if (count < RANKED_LINES) {
        memset(elements, 0, minimum(top->length, RANKED_STEPS) * RANKED_LINES * size);
    }
    for (int64_t first = 0; first < top->length; first += RANKED_STEPS) {
        int64_t steps = minimum(RANKED_STEPS, top->length - first);
        MapPlane from = plane_from(lines, first, 0, size);
        kernels->copy->plane(&tile, &from, steps, count, size);
        sort_keys(kernels, keys, elements, type, steps * RANKED_LINES, top->largest);
        kernels->order->rank(&ranking, keys, steps);
    }
    if (call->outputs[1]) {
        MapPlane to = plane_of_lines(top, call->outputs[1], line);
        kernels->copy->plane(&to, &(MapPlane){ranking.indices, RANKED_LINES, 1}, top->k, count,
                             sizeof(int64_t));
    }
    if (call->outputs[0]) {
        for (int64_t rank = 0; rank < top->k; rank++) {
            for (int64_t at = 0; at < count; at++) {
                keys[at] = ranking.indices[rank][at] * lines.row_stride + at * lines.column_stride;
            }
            gather_items(plane_from(tile, rank, 0, size).data, lines.data, keys, count, size);
        }
        MapPlane to = plane_of_lines(top, call->outputs[0], line);
        kernels->copy->plane(&to, &tile, top->k, count, size);
    }
}

static void ranking_task(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Call *call = context;
    const TopK *top = call->state;
    for (int64_t count = 0; begin < end; begin += count) {
        count = minimum(end - begin, RANKED_LINES);
        if (ranks_inner_neighbours(top)) {
            count = minimum(count, top->inner - begin % top->inner);
            rank_lines(call, begin, count);
            continue;
        }
        for (int64_t column = 0; column < top->inner; column++) {
            rank_lines(call, begin * top->inner + column, count);
        }
    }
}

static Status run_top_k(Call *call) {
    const TopK *top = call->state;
    int64_t lines = tensor_count(call->inputs[0]) / top->length;
    int64_t together = ranks_inner_neighbours(top) ? 1 : top->inner; /* lines in a task's item */
    if (top->k <= MAX_RANKS && lines / together >= RANKED_LINES / 2 &&
        (top->length <= MAX_RANKED_LENGTH || ranks_inner_neighbours(top))) {
        call_parallel(call, lines / together,
                      RANKED_LINES * parallel_grain(RANKED_LINES * together * top->length),
                      ranking_task, call);
    } else {
        call_parallel(call, lines, parallel_grain(2 * top->length + 64 * top->k), scanning_task,
                      call);
    }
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
