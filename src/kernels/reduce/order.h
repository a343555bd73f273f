/* The scans of the operators that sort and select. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The coordinates of a box: its low corner, its high corner and its area. */
enum { BOX_LOW = 0, BOX_HIGH = 2, BOX_AREA = 4, BOX_FIELDS };

enum { RANKED_LINES = 32, MAX_RANKS = 8 };

/* The k lowest keys so far in each of several lines, and where in its line each was. */
typedef struct Ranking {
    _Alignas(64) int64_t keys[MAX_RANKS][RANKED_LINES], indices[MAX_RANKS][RANKED_LINES];
    int64_t k, lines, seen;
} Ranking;

typedef struct OrderKernels {
    /* Turns float64 elements, in place, into int64 keys in the same order, then XORs them with
     * `flip`. Both zeros have one key, and so do all NaNs: the largest. */
    void (*float_keys)(int64_t *elements, int64_t count, int64_t flip);
    /* The position of the first key below `limit`, or `count`. */
    int64_t (*first_below)(const int64_t *keys, int64_t count, int64_t limit);
    /* Takes in the next `steps` keys of each line, as keys[step][RANKED_LINES]. The earlier key
     * wins a tie. */
    void (*rank)(Ranking *ranking, const int64_t *keys, int64_t steps);
    /* Whether the intersection over union of `box` with any of `count` others is above `limit`.
     * Field f of the others starts at others[f * stride]. */
    bool (*overlaps)(const float *box, const float *others, int64_t stride, int64_t count,
                     float limit);
} OrderKernels;
