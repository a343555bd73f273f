/* Winograd's transforms for four outputs of four taps, along a line. They interpolate at 0 and at
 * three pairs of opposite points, so each pair shares its even and its odd part. */
#include "kernels/convolution/winograd.h"

enum { PAIRS = 3 };

KERNEL_INLINE double point_of(int pair) {
    const double points[PAIRS] = {0.5, 1, 2};
    return points[pair % PAIRS];
}

KERNEL_INLINE double square_of(int pair) { return point_of(pair) * point_of(pair); }

KERNEL_INLINE void store_pair(float **to, int64_t stride, Vector even, double point, Vector odd) {
    store_and_step(to, stride, add_times(even, point, odd));
    store_and_step(to, stride, add_times(even, -point, odd));
}

/* Each position takes the polynomial whose roots are all the other points as its coefficients. */
KERNEL_INLINE void spread_inputs(float *to, int64_t position_stride, const float *from,
                                 int64_t pixel_stride) {
    Vector d[PIECE_POSITIONS];
    UNROLLED
    for (int x = 0; x < PIECE_POSITIONS; x++) {
        d[x] = load_and_step(&from, pixel_stride);
    }
    double squares = square_of(0) + square_of(1) + square_of(2);
    store_and_step(&to, position_stride, add_times(d[0] - d[6], squares, d[4] - d[2]));
    UNROLLED
    for (int pair = 0; pair < PAIRS; pair++) {
        double sum = square_of(pair + 1) + square_of(pair + 2);
        double product = square_of(pair + 1) * square_of(pair + 2);
        store_pair(&to, position_stride, add_times(add_times(d[6], -sum, d[4]), product, d[2]),
                   point_of(pair), add_times(add_times(d[5], -sum, d[3]), product, d[1]));
    }
}

static void transform_inputs(const TileGrid *original) {
    const TileGrid grid = *original;
    float *row = grid.matrices;
    for (int64_t x = 0; x < grid.width; x += PIECE, row += grid.row_stride) {
        for (int64_t channel = 0; channel < grid.channels; channel += LANES) {
            spread_inputs(row + channel, grid.position_stride,
                          grid.pixels + x * grid.pixel_stride + channel, grid.pixel_stride);
        }
    }
}

static void transform_weights(float *matrices, int64_t position_stride, const float *from,
                              int64_t tap_stride, int64_t taps, int64_t count) {
    for (int64_t done = 0; done < count; done += LANES) {
        Vector g[PIECE];
        UNROLLED
        for (int tap = 0; tap < PIECE; tap++) {
            g[tap] = tap < taps ? vector_load(from + tap * tap_stride + done) : (Vector){0};
        }
        float *to = matrices + done;
        store_and_step(&to, position_stride, g[0]);
        UNROLLED
        for (int pair = 0; pair < PAIRS; pair++) {
            store_pair(&to, position_stride, add_times(g[0], square_of(pair), g[2]), point_of(pair),
                       add_times(g[1], square_of(pair), g[3]));
        }
    }
}

KERNEL_INLINE void gather_outputs(Vector outputs[][MAX_SPAN], const float *from, int64_t stride) {
    outputs[0][0] = load_and_step(&from, stride);
    outputs[1][0] = outputs[2][0] = outputs[3][0] = (Vector){0};
    UNROLLED
    for (int pair = 0; pair < PAIRS; pair++) {
        Vector plus = load_and_step(&from, stride);
        Vector minus = load_and_step(&from, stride);
        double square = square_of(pair);
        double factor =
            1 / (2 * square * (square - square_of(pair + 1)) * (square - square_of(pair + 2)));
        UNROLLED
        for (int x = 0; x < PIECE; x++) {
            outputs[x][0] = add_times(outputs[x][0], factor, x % 2 ? plus - minus : plus + minus);
            factor *= point_of(pair);
        }
    }
}

static void transform_outputs(const TileGrid *original, const GemmEpilogue *original_epilogue) {
    const TileGrid grid = *original;
    const GemmEpilogue epilogue = *original_epilogue;
    const float *row = grid.matrices;

    for (int64_t x = 0; x < grid.width; x += PIECE, row += grid.row_stride) {
        for (int64_t channel = 0; channel < grid.channels; channel += LANES) {
            Vector outputs[MAX_SPAN][MAX_SPAN];
            gather_outputs(outputs, row + channel, grid.position_stride);
            store_extremes(&grid, outputs, row - grid.matrices + channel, 1, PIECE);
            store_tile(&grid, &epilogue, outputs, 0, x, channel, 1, PIECE);
        }
    }
}

const PieceKernel KERNEL_NAME(piece_kernel) = {transform_inputs, transform_weights,
                                               transform_outputs};
