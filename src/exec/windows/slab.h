/* Blends the windows of one output. Weighted sums exist only for a slab, one window thick, that
 * moves along the grid's slab axis. What it leaves behind is complete, and goes to the result. */
#pragma once

#include "exec/windows/grid.h"
#include "runtime/call.h"

/* An axis of the grid, in the output's elements. */
typedef struct SlabAxis {
    int64_t window, size;  /* of a window's output, and of the sums */
    int64_t first, length; /* the part of the padded output that the result keeps */
    const double *bell;    /* the Gaussian weight of each place in a window */
} SlabAxis;

typedef struct Slab {
    Runtime *runtime;
    const Grid *grid;
    Tensor result; /* the caller releases it */
    Tensor window; /* the type and shape of each window's output */
    char *target;  /* the result's data for the present example */
    SlabAxis axes[GRID_AXES];
    int64_t origin; /* of the sums along the slab axis, in the padded output */
    /* The axes before the grid's make so many planes. With argmax, each result is the best of
     * `classes` planes that lie `class_stride` apart; otherwise both are 1. */
    int64_t planes, classes, class_stride;
    DataType type; /* of the sums */
    char *sums;    /* the planes, and then the sums of the weights as one more */
    char *weights; /* for one plane of a window */
    void *widened; /* room for a window of float16 or bfloat16, as float32 */
} Slab;

/* A place of the padded input, in the output. Integers keep windows from drifting apart. */
static inline int64_t slab_scaled(const Slab *slab, int axis, int64_t place) {
    return saturating_multiply(place, slab->axes[axis].window) / slab->grid->axes[axis].window;
}

/* scale.c: for a slab that has its runtime and grid. Fails unless the output for the first `input`
 * window is floats, and a scaled copy of it in its last axes. The result has room for `examples`
 * along axis 0. `previous` is the slab of the output before, or NULL. All memory but the result's
 * is in the region. */
Status slab_open(Slab *slab, const Tensor *input, const Tensor *output, const Slab *previous,
                 int64_t examples, bool argmax, Region *region);

/* Adds the output of the window that starts there in the padded input. Starts along the slab axis
 * never decrease within an example. */
void slab_add(Slab *slab, const void *output, const int64_t starts[GRID_AXES]);

/* Completes the present example, and begins the next. */
void slab_finish(Slab *slab);
