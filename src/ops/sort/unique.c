/* Unique: sorts the slices along an axis, and groups equal neighbours. All NaNs are one value. */
#include <string.h>

#include "engines/copy/index.h"
#include "engines/sort.h"

enum { UNIQUE_VALUES, UNIQUE_FIRSTS, UNIQUE_INVERSE, UNIQUE_COUNTS };
enum { LONGEST_SHORT_SLICE = 4 };

/* The input as [outer, count, inner]. A complex number is two neighbouring real ones. */
typedef struct Slices {
    int64_t outer, count, inner;
    const int64_t *keys;
    const String *strings; /* NULL for numbers */
} Slices;

static int compare_strings(String a, String b) {
    size_t shared = a.length < b.length ? a.length : b.length;
    int order = shared > 0 ? memcmp(a.bytes, b.bytes, shared) : 0;
    return order != 0 ? order : (a.length > b.length) - (a.length < b.length);
}

static int compare_slices(const void *context, int64_t index, int64_t other_index) {
    const Slices *slices = context;
    for (int64_t outer = 0; slices->inner > 0 && outer < slices->outer; outer++) {
        int64_t a = (outer * slices->count + index) * slices->inner;
        int64_t b = (outer * slices->count + other_index) * slices->inner;
        for (int64_t end = a + slices->inner; a < end; a++, b++) {
            int order = slices->strings ? compare_strings(slices->strings[a], slices->strings[b])
                                        : (slices->keys[a] > slices->keys[b]) -
                                              (slices->keys[a] < slices->keys[b]);
            if (order != 0) {
                return order;
            }
        }
    }
    return 0;
}

static Status read_slices(const Call *call, const Tensor *input, int axis, Slices *slices) {
    bool pairs = type_in(input->type, TYPES_COMPLEX);
    DataType part = input->type == ONNXRUN_COMPLEX64 ? ONNXRUN_FLOAT32 : ONNXRUN_FLOAT64;
    int64_t count = tensor_count(input) << pairs;
    int64_t *keys = call_temporary(call, count, sizeof(int64_t));
    if (!keys) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    sort_keys(call->runtime->kernels, keys, input->data, pairs ? part : input->type, count, false);
    *slices = (Slices){tensor_count_between(input, 0, axis), input->shape[axis],
                       tensor_count_between(input, axis + 1, input->rank) << pairs, keys,
                       input->type == ONNXRUN_STRING ? input->data : NULL};
    return ONNXRUN_OK;
}

/* Short slices of numbers are sorted by one element after another, from the last to the first. */
static void sort_slices(const Slices *slices, SortItem *items, SortItem *spare) {
    int64_t size = slices->outer * slices->inner;
    bool by_elements = !slices->strings && size <= LONGEST_SHORT_SLICE;
    for (int64_t index = 0; index < slices->count; index++) {
        items[index] = (SortItem){0, index};
    }
    for (int64_t element = (by_elements ? size : minimum(size, 1)) - 1; element >= 0; element--) {
        const int64_t *keys = slices->keys +
                              element / slices->inner * slices->count * slices->inner +
                              element % slices->inner;
        for (int64_t at = 0; at < slices->count; at++) {
            items[at].key = keys[items[at].index * slices->inner];
        }
        sort_items(items, spare, slices->count,
                   by_elements ? NULL : &(TieBreaker){compare_slices, slices});
    }
}

/* Sorts the slices, and replaces each item's key with the number of its group. A group's key is the
 * index of its first slice, and its index is where its items start. Returns the number of groups.
 */
static int64_t find_groups(const Slices *slices, SortItem *items, SortItem *groups) {
    bool key_is_all = slices->outer * slices->inner <= 1 && !slices->strings;
    sort_slices(slices, items, groups);
    int64_t count = 0;
    int64_t key = 0;
    for (int64_t at = 0; at < slices->count; at++) {
        if (at == 0 || items[at].key != key ||
            (!key_is_all && compare_slices(slices, items[at].index, items[at - 1].index) != 0)) {
            groups[count++] = (SortItem){items[at].index, at};
        }
        key = items[at].key;
        items[at].key = count - 1;
    }
    return count;
}

/* An absent output is written to a temporary. */
static Status allocate_list(const Call *call, int index, int64_t count, int64_t **list) {
    Tensor *output = call->outputs[index];
    if (!output) {
        *list = call_temporary(call, count, sizeof(int64_t));
        return *list ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
    }
    output->type = ONNXRUN_INT64;
    tensor_set_shape(output, 1, &count);
    TRY(call_allocate_output(call, index));
    *list = output->data;
    return ONNXRUN_OK;
}

static Status write_groups(const Call *call, const Tensor *input, int axis, const SortItem *items,
                           const SortItem *groups, int64_t count) {
    int64_t total = input->shape[axis];
    int64_t *firsts = NULL;
    int64_t *inverse = NULL;
    int64_t *counts = NULL;
    TRY(allocate_list(call, UNIQUE_FIRSTS, count, &firsts));
    TRY(allocate_list(call, UNIQUE_INVERSE, total, &inverse));
    TRY(allocate_list(call, UNIQUE_COUNTS, count, &counts));
    for (int64_t group = 0; group < count; group++) {
        int64_t start = groups[group].index;
        int64_t at = start;
        for (; at < total && items[at].key == items[start].key; at++) {
            inverse[items[at].index] = group;
        }
        firsts[group] = groups[group].key;
        counts[group] = at - start;
    }
    Tensor *values = call->outputs[UNIQUE_VALUES];
    if (values) {
        values->type = input->type;
        tensor_copy_shape(values, input);
        values->shape[axis] = count;
        TRY(call_allocate_output(call, UNIQUE_VALUES));
        gather_along(call, values->data, input, axis, firsts, count);
    }
    return ONNXRUN_OK;
}

static Status run_unique(Call *call) {
    Tensor input;
    int axis = 0;
    TRY(along_axis_or_flat(call, &input, &axis));
    Slices slices;
    TRY(read_slices(call, &input, axis, &slices));
    bool sorted = attribute_int(call->node, "sorted", 1) != 0;
    SortItem *items = call_temporary(call, slices.count * (sorted ? 2 : 3), sizeof(SortItem));
    if (!items) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    SortItem *groups = items + slices.count;
    int64_t count = find_groups(&slices, items, groups);
    if (!sorted) {
        sort_items(groups, groups + slices.count, count, NULL);
    }
    return write_groups(call, &input, axis, items, groups, count);
}

const Operator unique_operators[] = {
    {.name = "Unique",
     .since = 11,
     .signature = "T->T?,L?,L?,L?",
     .types = {TYPES_ALL},
     .attributes = "axis:int sorted:int",
     .run = run_unique},
    {0},
};
