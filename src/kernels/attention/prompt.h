/* All of attention for a panel of queries, one in each lane.
 *
 * With the queries in the lanes, the keys and the values are only ever broadcast, so they need no
 * packing, and the softmax needs no work across lanes. The keys go in chunks whose scores stay in
 * the first-level cache, and the sums so far are rescaled when a chunk raises the largest logit
 * (the online softmax). The bits of a result depend only on its own query. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "kernels/copy/plane.h"

enum {
    PANEL_VECTORS = 3,
    MAX_PANEL_QUERIES = PANEL_VECTORS * 16,
    PANEL_SPARE_ROWS = 8, /* that the last tile of a product may write past its end */
    MAX_MASKS = 4,
    PANEL_OPERANDS = 4, /* queries, keys, values and results */
    MAX_PANEL_KEYS = INT32_MAX,
};

typedef enum MaskEffect {
    MASK_ADDS,
    MASK_MULTIPLIES,
    MASK_SELECTS, /* a logit is `fill` where the mask equals `blocking` */
} MaskEffect;

typedef struct PanelMask {
    const float *data; /* [query, key], with adjacent keys */
    int64_t query_stride;
    MaskEffect effect;
    float blocking, fill;
} PanelMask;

/* Runs of memory that a later panel will need. The processor does not foresee rows so short. */
typedef struct UpcomingRows {
    const char *first;
    int64_t count, bytes, stride;
} UpcomingRows;

typedef enum Boundedness { BOUNDS_UNKNOWN, BOUNDS_HOLD, BOUNDS_FAIL } Boundedness;

typedef struct QueryPanel {
    int64_t count; /* of queries: at most PANEL_VECTORS vectors of them */
    int64_t depth, features;
    /* These two are [feature, query], aligned, and have rows of PANEL_VECTORS vectors. */
    float *queries;        /* it is overwritten */
    float *results;        /* and PANEL_SPARE_ROWS more */
    MapPlane keys, values; /* [key, feature], of float32 */
    /* Each query sees the keys from its begin up to its end. Idle lanes have some too. */
    int32_t begins[MAX_PANEL_QUERIES], ends[MAX_PANEL_QUERIES];
    /* A score is scaled, softly capped unless that is 0, and then meets each mask. */
    float scale, softcap;
    int mask_count;
    PanelMask masks[MAX_MASKS];
    float sink; /* one more logit, which has no value; -infinity for none */
    /* Weights are 0 instead of NaN where every logit is -infinity; or whatever the reason. */
    bool zeroes_masked, zeroes_nan;
    /* Keys that a sole mask hides at either end are skipped, if they and their values are too small
     * to show through it. The panels of a head share that verdict on its `key_count` keys here. */
    Boundedness *boundedness;
    int64_t key_count;
    UpcomingRows upcoming[PANEL_OPERANDS]; /* they are used up */
} QueryPanel;

typedef struct PromptKernels {
    void (*attend)(QueryPanel *panel);
} PromptKernels;
