/* Small integer helpers for sizes and indices. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t minimum(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t maximum(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return minimum(maximum(value, low), high);
}

/* For value >= 0 and divisor > 0. */
static inline int64_t divide_up(int64_t value, int64_t divisor) {
    return value / divisor + (value % divisor != 0);
}

static inline int64_t round_up(int64_t value, int64_t multiple) {
    return divide_up(value, multiple) * multiple;
}

/* Sizes that come from a model stick at the ends of the range instead of overflowing. A stuck size
 * is then refused by the check on the tensor or the allocation that it describes. */
static inline int64_t saturating_add(int64_t a, int64_t b) {
    int64_t sum = 0;
    if (__builtin_add_overflow(a, b, &sum)) {
        return a < 0 ? INT64_MIN : INT64_MAX;
    }
    return sum;
}

static inline int64_t saturating_multiply(int64_t a, int64_t b) {
    int64_t product = 0;
    if (__builtin_mul_overflow(a, b, &product)) {
        return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
    }
    return product;
}

/* Lays out parts of one allocation: returns where the next starts, and moves `end` past it to the
 * start of a cache line. */
static inline int64_t take_bytes(int64_t *end, int64_t bytes) {
    const int64_t start = *end;
    *end = saturating_add(saturating_add(start, bytes), 63) & -64;
    return start;
}
