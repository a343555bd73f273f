/* A radix sort for many items, and a merge sort for few or for those that need a tie-breaker. qsort
 * is not stable, allocates, and is several times slower. */
#include "ops/engines/sort.h"

#include <string.h>

#include "kernels/order.h"
#include "ops/engines/copy.h"

enum { MIN_RADIX_ITEMS = 128, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

static int64_t string_key(String string) {
    uint64_t key = 0;
    for (size_t at = 0; at < sizeof key; at++) {
        key = key << 8 | (at < string.length ? (uint8_t)string.bytes[at] : 0);
    }
    return (int64_t)key;
}

void sort_keys(const Kernels *kernels, int64_t *keys, const void *elements, DataType type,
               int64_t count, bool descending) {
    int64_t flip = descending ? -1 : 0;
    if (type_in(type, TYPES_FLOAT | TYPES_TINY_FLOAT)) {
        convert_elements(kernels, keys, ONNXRUN_FLOAT64, elements, type, count);
        kernels->order->float_keys(keys, count, flip);
        return;
    }
    if (type == ONNXRUN_STRING) {
        for (int64_t index = 0; index < count; index++) {
            keys[index] = string_key(((const String *)elements)[index]);
        }
    } else {
        convert_elements(kernels, keys, ONNXRUN_INT64, elements, type, count);
    }
    flip ^= type == ONNXRUN_STRING || type == ONNXRUN_UINT64 ? INT64_MIN : 0;
    for (int64_t index = 0; flip != 0 && index < count; index++) {
        keys[index] ^= flip;
    }
}

static void merge(SortItem *to, const SortItem *left, const SortItem *right, const SortItem *end,
                  const TieBreaker *ties) {
    const SortItem *middle = right;
    while (left < middle && right < end) {
        bool take_right = right->key < left->key;
        if (ties && right->key == left->key) {
            take_right = ties->compare(ties->context, right->index, left->index) < 0;
        }
        *to++ = left[take_right * (right - left)]; /* a branch would be mispredicted */
        right += take_right;
        left += !take_right;
    }
    while (left < middle) {
        *to++ = *left++;
    }
    while (right < end) {
        *to++ = *right++;
    }
}

/* Both sorts return the buffer that the result ended up in. */
static SortItem *merge_sort(SortItem *from, SortItem *to, int64_t count, const TieBreaker *ties) {
    for (int64_t run = 1; run < count; run *= 2) {
        for (int64_t at = 0; at < count; at += 2 * run) {
            merge(to + at, from + at, from + minimum(at + run, count),
                  from + minimum(at + 2 * run, count), ties);
        }
        SortItem *merged = to;
        to = from;
        from = merged;
    }
    return from;
}

/* Digits are taken from the distance to the lowest key, and only where the keys differ. */
static SortItem *radix_sort(SortItem *from, SortItem *to, int64_t count) {
    int64_t lowest = INT64_MAX;
    for (int64_t index = 0; index < count; index++) {
        lowest = minimum(lowest, from[index].key);
    }
    uint64_t differing = 0;
    for (int64_t index = 0; index < count; index++) {
        differing |= (uint64_t)from[index].key - lowest;
    }
    while (differing != 0) {
        int shift = __builtin_ctzll(differing);
        differing &= ~((uint64_t)(DIGITS - 1) << shift);
        int64_t places[DIGITS] = {0};
        for (int64_t index = 0; index < count; index++) {
            places[(((uint64_t)from[index].key - lowest) >> shift) % DIGITS]++;
        }
        for (int64_t digit = 0, total = 0; digit < DIGITS; digit++) {
            int64_t size = places[digit];
            places[digit] = total;
            total += size;
        }
        for (int64_t index = 0; index < count; index++) {
            to[places[(((uint64_t)from[index].key - lowest) >> shift) % DIGITS]++] = from[index];
        }
        SortItem *placed = to;
        to = from;
        from = placed;
    }
    return from;
}

void sort_items(SortItem *items, SortItem *spare, int64_t count, const TieBreaker *ties) {
    const SortItem *sorted = ties || count < MIN_RADIX_ITEMS ? merge_sort(items, spare, count, ties)
                                                             : radix_sort(items, spare, count);
    if (sorted != items) {
        memcpy(items, sorted, count * sizeof *items);
    }
}
