/* Where the windows lie on an input. The rules are those of MONAI's sliding_window_inference. */
#pragma once

#include "base/arithmetic.h"

/* A window with fewer axes has leading ones of size 1. */
enum { GRID_AXES = 3 };

typedef struct GridAxis {
    int64_t size, window; /* of the input, and of a window */
    int64_t padding;      /* zeros before an input that is shorter than the window */
    int64_t step, count;
} GridAxis;

typedef struct Grid {
    GridAxis axes[GRID_AXES];
    int rank;      /* how many of the axes are real */
    int slab_axis; /* the windows move along this one last */
} Grid;

static inline GridAxis grid_axis(int64_t size, int64_t window, double overlap) {
    int64_t step = maximum((int64_t)((double)window * (1 - overlap)), 1);
    return (GridAxis){size, window, maximum(window - size, 0) / 2, step,
                      divide_up(maximum(size - window, 0), step) + 1};
}

static inline int64_t grid_padded_size(const GridAxis *axis) {
    return maximum(axis->size, axis->window);
}

/* In the padded input. The last window moves back to end with it. */
static inline int64_t grid_start(const GridAxis *axis, int64_t index) {
    return minimum(index * axis->step, grid_padded_size(axis) - axis->window);
}
