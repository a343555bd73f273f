/* What can be proved about a KV cache before shapes are known, from the arithmetic on sizes that an
 * exporter wrote. A cache is [batch, head, position, feature]. */
#pragma once

#include "graph/graph.h"

enum { HEAD_AXIS = 1, POSITION_AXIS = 2, FEATURE_AXIS = 3 };

/* Whether the value, which may be NULL, is a constant of one int64. */
bool value_read_integer(const Value *value, int64_t *number);

/* Whether it is a list of only the last size of some tensor. */
bool value_is_last_size(const Value *value);

/* Whether its one element is `factor` times the size of that axis of a tensor of rank 4. */
bool value_is_size(const Value *value, const Value *tensor, int64_t axis, int64_t factor);

/* Whether it is an input of the graph with something appended, and an output too. */
bool value_is_cache(const Graph *graph, const Value *value);

/* If the value is a tensor with each head repeated, gives that tensor and sets how many times.
 * Otherwise gives the value itself, and 1. */
const Value *heads_before_repeating(const Value *value, int64_t *group);

/* The cache of which the value has the heads repeated until there are `heads`, and joined; or NULL.
 */
const Value *cache_before_joining(const Graph *graph, const Value *value, int64_t heads,
                                  int64_t *group);
