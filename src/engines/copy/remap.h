/* The remap engine: copies a tensor whose axes are each indexed through a table of their own. It
 * serves Pad and nearest-neighbour Resize, for elements of any type, in one pass over the output.
 */
#pragma once

#include "runtime/call.h"

/* Outputs from `begin` up to `end` are the inputs from `first` on. The others are listed in
 * `sources`, in order; without that list they get the filler. */
typedef struct RemapAxis {
    int64_t begin, end, first;
    const int64_t *sources;
} RemapAxis;

static inline RemapAxis remap_unchanged(int64_t size) { return (RemapAxis){.end = size}; }

/* For `layouts`: asks for input 0 in the layout that it is nearest to, dense or channels-last, and
 * gives output 0 the same. */
Layout keep_layout(Call *call, Layout *wanted);

/* Computes output 0 from input 0, both in `layout`. `filler` is one element, or NULL if unused. */
void remap_run(const Call *call, Layout layout, const RemapAxis *axes, const void *filler);

/* An element that is zero, false or the empty string. */
const void *zero_element(DataType type);
