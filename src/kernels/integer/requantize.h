/* Turns the sums of an integer product into the bytes of the next layer, in one pass. */
#pragma once

#include <stdbool.h>

/* The arrays of a Requantization reach this far past their last column, and start over there. */
enum { REQUANTIZED_COLUMNS = 64 };

/* With t = sum * multiplier + offset for each column, the result is
 *
 *   clamp(round(u) + zero_point, lowest, highest)
 *
 * as uint8, less 128 if it is signed. Without a second stage u is t. With one,
 *
 *   u = clamp(t, low, high), rounded or not, * scale + addend * addend_scale + shift.
 *
 * A signed addend counts as 128 more. If t is rounded, `low` and `high` are small whole numbers.
 * All numbers but `low` and `high` are finite, and small enough for u to be. */
typedef struct Requantization {
    const float *multipliers, *offsets;
    bool has_second_stage, rounds, addend_is_signed, is_signed;
    float low, high, scale, addend_scale, shift;
    int zero_point, lowest, highest;
} Requantization;
