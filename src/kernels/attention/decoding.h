/* The two products of attention for a few queries, on a KV cache that is read where it lies; and
 * the rotary embedding before them. */
#pragma once

#include <stdint.h>

#include "onnxrun.h"

/* A stretch of one head's keys or values, and the rows of queries that share it. The bits of a
 * score depend only on its query and its key. */
typedef struct CacheProduct {
    onnxrun_type type; /* of the cache: float32 or float16 */
    const void *cache; /* `keys` rows of `features` adjacent elements */
    int64_t cache_stride;
    int64_t rows, keys, features;
    float *vectors; /* dense, [row, feature]: the queries, or the weighted sums */
    float *scores;  /* [row, key]: the scores, or the weights */
    int64_t score_stride;
} CacheProduct;

/* The heads of one token. Feature i of each is paired with feature i + pairs. */
typedef struct Rotation {
    const float *cosines, *sines, *from;
    float *to;
    int64_t heads, from_stride, to_stride;
    int64_t pairs; /* at least the lanes in a vector */
} Rotation;

typedef struct DecodingKernels {
    void (*score)(const CacheProduct *product); /* scores = vectors * cache^T */
    void (*mix)(const CacheProduct *product);   /* vectors = scores * cache */
    void (*add)(float *sums, const float *terms, int64_t count);
    void (*rotate)(const Rotation *rotation);
} DecodingKernels;
