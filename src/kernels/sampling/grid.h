/* GridSample's arithmetic on coordinates: from a block of points to their taps. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Both are in the order of their attributes' words. */
typedef enum GridMode { GRID_LINEAR, GRID_NEAREST, GRID_CUBIC } GridMode;
typedef enum GridPadding { GRID_ZEROS, GRID_BORDER, GRID_REFLECTION } GridPadding;

/* The tables' rows are padded to a multiple of this. */
enum { GRID_POINT_MULTIPLE = 8 };

static inline int grid_taps_per_axis(GridMode mode) {
    return mode == GRID_CUBIC ? 4 : mode == GRID_LINEAR ? 2 : 1;
}

/* One axis of the input. Point p has the coordinate coordinates[p * step], from -1 to 1. */
typedef struct GridAxis {
    GridMode mode;
    GridPadding padding;
    bool align_corners;
    bool single; /* the coordinates had no more precision than float32 */
    const double *coordinates;
    int64_t step, size, stride;
} GridAxis;

/* Two tables [tap_count][points]. The offsets are whole numbers. */
typedef struct GridTaps {
    double *offsets, *weights;
    int64_t tap_count, points;
} GridTaps;

typedef struct GridKernels {
    /* Replaces each tap by its combinations with the taps along one more axis. A tap_count of 0
     * starts the tables. */
    void (*extend)(GridTaps *taps, const GridAxis *axis);
} GridKernels;
