/* GridSample's arithmetic on coordinates. It is done in float64, which holds offsets exactly. */
#include "kernels/sampling/grid.h"

#include "kernels/vector/double_maths.h"

typedef float Singles __attribute__((vector_size(VECTOR_BYTES / 2)));

/* Further out than any tensor reaches, and near enough for doubles_round. */
static const double farthest = 0x1p48;
static const double cubic_coefficient = -0.75;

KERNEL_INLINE Doubles round_down(Doubles x) {
    Doubles rounded = doubles_round(x);
    return doubles_select(rounded > x, rounded - 1, rounded);
}

/* NaN becomes `low`. */
KERNEL_INLINE Doubles bound(Doubles x, double low, double high) {
    Doubles raised = doubles_select(x > low, x, doubles_splat(low));
    return doubles_select(raised < high, raised, doubles_splat(high));
}

KERNEL_INLINE Doubles to_pixels(const GridAxis *axis, Doubles unit) {
    double size = (double)axis->size;
    Doubles x = axis->align_corners ? (unit + 1) * 0.5 * (size - 1) : ((unit + 1) * size - 1) * 0.5;
    x = bound(x, -farthest, farthest);
    if (axis->mode == GRID_NEAREST && axis->single) {
        /* A coordinate that is half-way as far as float32 can tell counts as a tie. */
        x = __builtin_convertvector(__builtin_convertvector(x, Singles), Doubles);
    }
    return x;
}

KERNEL_INLINE Doubles reflect(const GridAxis *axis, Doubles pixel) {
    double size = (double)axis->size;
    double repeated_edge = axis->align_corners && size > 1 ? 0 : 1;
    double period = 2 * (size - 1 + repeated_edge);
    Doubles phase = pixel - round_down(pixel / period) * period;
    return doubles_select(phase < size, phase, period - repeated_edge - phase);
}

/* Keys' filter for the pixels at -1, 0, 1 and 2, or a triangle for those at 0 and 1. */
KERNEL_INLINE Doubles tap_weight(GridMode mode, int tap, Doubles fraction) {
    if (mode != GRID_CUBIC) {
        return mode == GRID_NEAREST ? doubles_splat(1) : tap ? fraction : 1 - fraction;
    }
    const double a = cubic_coefficient;
    Doubles x = tap < 2 ? fraction : 1 - fraction;
    return tap == 1 || tap == 2 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * x * (1 - x) * (1 - x);
}

KERNEL_INLINE void extend_points(const GridTaps *taps, const GridAxis *axis, int64_t point) {
    Doubles unit;
    UNROLLED
    for (int lane = 0; lane < DOUBLE_LANES; lane++) {
        unit[lane] = axis->coordinates[(point + lane) * axis->step];
    }
    Doubles x = to_pixels(axis, unit);
    Doubles below = axis->mode == GRID_NEAREST ? doubles_round(x) : round_down(x);
    int64_t known = taps->tap_count > 0 ? taps->tap_count : 1;
    /* Padding applies to each tap, as in PyTorch; ONNX's reference also clamps the point, which
     * makes the cubic filter jump at the border. Tap 0 comes last, because it overwrites what the
     * others read. */
    for (int tap = grid_taps_per_axis(axis->mode) - 1; tap >= 0; tap--) {
        Doubles pixel = below + (double)(tap - (axis->mode == GRID_CUBIC));
        Doubles inside = bound(axis->padding == GRID_REFLECTION ? reflect(axis, pixel) : pixel, 0,
                               (double)axis->size - 1);
        Doubles weight = tap_weight(axis->mode, tap, x - below);
        if (axis->padding == GRID_ZEROS) {
            weight = (Doubles)((Longs)weight & (inside == pixel));
        }
        weight = doubles_select(doubles_are_nan(unit), unit, weight);
        for (int64_t earlier = 0; earlier < known; earlier++) {
            int64_t from = earlier * taps->points + point;
            int64_t to = from + tap * known * taps->points;
            Doubles offsets = inside * (double)axis->stride;
            Doubles weights = weight;
            if (taps->tap_count > 0) {
                offsets += doubles_load(taps->offsets + from, DOUBLE_LANES);
                weights *= doubles_load(taps->weights + from, DOUBLE_LANES);
            }
            doubles_store(taps->offsets + to, offsets, DOUBLE_LANES);
            doubles_store(taps->weights + to, weights, DOUBLE_LANES);
        }
    }
}

static void extend(GridTaps *given_taps, const GridAxis *given_axis) {
    const GridTaps taps = *given_taps;
    const GridAxis axis = *given_axis;
    for (int64_t point = 0; point < taps.points; point += DOUBLE_LANES) {
        extend_points(&taps, &axis, point);
    }
    given_taps->tap_count =
        (taps.tap_count > 0 ? taps.tap_count : 1) * grid_taps_per_axis(axis.mode);
}

const GridKernels KERNEL_NAME(grid_kernels) = {extend};
