/* Reading the short integer lists that decide shapes: dimensions and axes. */
#pragma once

#include "runtime/call.h"

/* Gives `result` the dimensions that input `index` lists, without judging them. */
Status read_dimensions(const Call *call, int index, Tensor *result);

typedef struct AxisList {
    int count;
    int axes[MAX_RANK]; /* in the order given, none negative */
    uint32_t bits;
} AxisList;

/* Reads axes of a tensor of `rank`, and refuses a repeated one. NULL means all of them. */
Status read_axes(const Call *call, const Tensor *list, int rank, AxisList *result);

/* The same for an attribute, where an absent or empty one means all axes. */
Status read_axes_attribute(const Call *call, const char *name, int rank, AxisList *result);

/* Fails unless input `index` has `count` elements. An absent input passes. */
Status expect_length(const Call *call, int index, const char *name, int64_t count);
