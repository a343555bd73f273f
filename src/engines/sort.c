/* A radix sort for many items, and a merge sort for few or for those that need a tie-breaker. qsort
 * is not stable, allocates, and is several times slower. */
#include "engines/sort.h"

#include <string.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "kernels/reduce/order.h"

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
    if (flip != 0) {
        map_find_kernel(kernels, ONNXRUN_INT64, MAP_XOR)(
            (MapPlane[]){{keys, 0, 1}, {keys, 0, 1}, {&flip, 0, 0}}, 1, count, false);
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

/* Digits are taken from the distance to the lowest key, and only where such distances have bits. */
typedef struct Spread {
    int64_t lowest;
    uint64_t bits;
} Spread;

static Spread spread_of(const SortItem *items, int64_t count) {
    Spread spread = {INT64_MAX};
    for (int64_t index = 0; index < count; index++) {
        spread.lowest = minimum(spread.lowest, items[index].key);
    }
    for (int64_t index = 0; index < count; index++) {
        spread.bits |= (uint64_t)items[index].key - spread.lowest;
    }
    return spread;
}

static inline int64_t digit_of(int64_t key, Spread spread, int shift) {
    return (int64_t)((((uint64_t)key - spread.lowest) >> shift) % DIGITS);
}

static void count_digits(const SortItem *items, int64_t count, Spread spread, int shift,
                         int64_t *sizes) {
    memset(sizes, 0, DIGITS * sizeof *sizes);
    for (int64_t index = 0; index < count; index++) {
        sizes[digit_of(items[index].key, spread, shift)]++;
    }
}

static SortItem *radix_sort(SortItem *from, SortItem *to, int64_t count) {
    for (Spread spread = spread_of(from, count); spread.bits != 0;) {
        int shift = __builtin_ctzll(spread.bits);
        spread.bits &= ~((uint64_t)(DIGITS - 1) << shift);
        int64_t places[DIGITS];
        count_digits(from, count, spread, shift, places);
        for (int64_t digit = 0, total = 0; digit < DIGITS; digit++) {
            int64_t size = places[digit];
            places[digit] = total;
            total += size;
        }
        for (int64_t index = 0; index < count; index++) {
            to[places[digit_of(from[index].key, spread, shift)]++] = from[index];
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

/* One step of a radix selection, on the leading digit. */
int64_t keep_lowest(SortItem *items, int64_t count, int64_t wanted, int64_t *highest) {
    Spread spread = spread_of(items, count);
    int shift = (int)maximum(64 - __builtin_clzll(spread.bits | 1) - DIGIT_BITS, 0);
    int64_t sizes[DIGITS];
    count_digits(items, count, spread, shift, sizes);
    int64_t last = 0;
    for (int64_t total = sizes[0]; total < wanted;) {
        total += sizes[++last];
    }
    int64_t kept = 0;
    for (int64_t index = 0; index < count; index++) {
        items[kept] = items[index];
        kept += digit_of(items[index].key, spread, shift) <= last;
    }
    *highest = INT64_MIN;
    for (int64_t index = 0; index < kept; index++) {
        *highest = maximum(*highest, items[index].key);
    }
    return kept;
}
