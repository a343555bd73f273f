/* Winograd's transforms for kernels of size 3, written for one axis and applied to each in turn.
 *
 * A tile of 2 interpolates at 0, 1, -1 and infinity. A tile of 4 uses 0, 2/3, -2/3, 3/2, -3/2 and
 * infinity, which loses a tenth as much to rounding as 1 and 2 would. The Lagrange denominators
 * belong to the output transform, where they are free, since weights may be transformed often. */
#include "kernels/convolution/winograd.h"

static const double near = 2.0 / 3;
static const double far = 3.0 / 2;

KERNEL_INLINE int span_of(const int tile) { return tile == 1 ? 1 : tile + 2; }

KERNEL_INLINE void input_axis(Vector *to, const Vector *d, const int tile) {
    if (tile == 1) {
        to[0] = d[0];
    } else if (tile == 2) {
        to[0] = d[0] - d[2];
        to[1] = d[1] + d[2];
        to[2] = d[2] - d[1];
        to[3] = d[3] - d[1];
    } else {
        Vector near_even = add_times(d[4], -far * far, d[2]);
        Vector near_odd = add_times(d[3], -far * far, d[1]);
        Vector far_even = add_times(d[4], -near * near, d[2]);
        Vector far_odd = add_times(d[3], -near * near, d[1]);
        to[0] = add_times(d[0] + d[4], -(near * near + far * far), d[2]);
        to[1] = add_times(near_even, near, near_odd);
        to[2] = add_times(near_even, -near, near_odd);
        to[3] = add_times(far_even, far, far_odd);
        to[4] = add_times(far_even, -far, far_odd);
        to[5] = add_times(d[1] + d[5], -(near * near + far * far), d[3]);
    }
}

/* The taps' polynomial at `point`. With the outer taps swapped, it is near^2 times that at 1 /
 * point, so the far points need no constants of their own. */
KERNEL_INLINE Vector mix(Vector first, Vector middle, Vector last, float point) {
    return add_times(first, near * near, last) + middle * point;
}

KERNEL_INLINE void weight_axis(Vector *to, const Vector *g, const int tile) {
    to[0] = g[0];
    if (tile == 2) {
        to[1] = g[0] + g[2] + g[1];
        to[2] = g[0] + g[2] - g[1];
        to[3] = g[2];
    } else if (tile == 4) {
        Vector odd = g[1] * (float)near;
        Vector near_even = add_times(g[0], near * near, g[2]);
        Vector far_even = add_times(g[2], near * near, g[0]);
        to[1] = near_even + odd;
        to[2] = near_even - odd;
        to[3] = far_even + odd;
        to[4] = far_even - odd;
        to[5] = g[2];
    }
}

/* Where `mix` finds its taps for a position of a tile of 4. */
typedef struct Mixture {
    int64_t first, middle, last;
    float point;
} Mixture;

KERNEL_INLINE Mixture mixture_at(int position, int64_t tap_stride) {
    int64_t first = position > 2 ? 2 * tap_stride : 0;
    return (Mixture){first, tap_stride, 2 * tap_stride - first,
                     (float)(position % 2 ? near : -near)};
}

KERNEL_INLINE Vector load_mixture(const float *from, Mixture mixture) {
    return mix(vector_load(from + mixture.first), vector_load(from + mixture.middle),
               vector_load(from + mixture.last), mixture.point);
}

void KERNEL_NAME(winograd_mix_taps)(float *to, const float *from, int64_t tap_stride, int64_t count,
                                    int position) {
    const Mixture mixture = mixture_at(position, tap_stride);
    for (int64_t done = 0; done < count; done += LANES) {
        vector_store(to + done, load_mixture(from + done, mixture));
    }
}

KERNEL_INLINE void output_axis(Vector *to, const Vector *m, const int tile) {
    if (tile == 1) {
        to[0] = m[0];
    } else if (tile == 2) {
        to[0] = add_times(m[0], 0.5, m[1] + m[2]);
        to[1] = add_times(m[3], 0.5, m[1] - m[2]);
    } else {
        const double a = 1 / (2 * near * near * (near * near - far * far));
        const double b = 1 / (2 * (far * far - near * near));
        Vector near_sum = m[1] + m[2];
        Vector near_gap = m[1] - m[2];
        Vector far_sum = m[3] + m[4];
        Vector far_gap = m[3] - m[4];
        to[0] = add_times(add_times(m[0], a, near_sum), b, far_sum);
        to[1] = add_times(near_gap * (float)(a * near), b * far, far_gap);
        to[2] = add_times(near_sum * (float)(a * near * near), b * far * far, far_sum);
        to[3] = add_times(add_times(m[5], a * near * near * near, near_gap), b * far * far * far,
                          far_gap);
    }
}

typedef enum Transform { INPUTS, WEIGHTS } Transform;

/* One vector of one tile, from pixels or taps to positions. */
KERNEL_INLINE void spread_tile(float *to, int64_t position_stride, const float *from,
                               int64_t line_stride, int64_t pixel_stride, const int height,
                               const int width, const Transform transform) {
    const int lines = height == 1 ? 1 : transform == INPUTS ? span_of(height) : 3;
    const int pixels = transform == INPUTS ? span_of(width) : 3;
    Vector columns[MAX_SPAN][MAX_SPAN];
    Vector before[MAX_SPAN];
    Vector after[MAX_SPAN];
    UNROLLED
    for (int x = 0; x < pixels; x++) {
        const float *column = from;
        UNROLLED
        for (int y = 0; y < lines; y++) {
            before[y] = load_and_step(&column, line_stride);
        }
        from += pixel_stride;
        transform == INPUTS ? input_axis(columns[x], before, height)
                            : weight_axis(columns[x], before, height);
    }
    UNROLLED
    for (int y = 0; y < span_of(height); y++) {
        UNROLLED
        for (int x = 0; x < pixels; x++) {
            before[x] = columns[x][y];
        }
        transform == INPUTS ? input_axis(after, before, width) : weight_axis(after, before, width);
        UNROLLED
        for (int x = 0; x < span_of(width); x++) {
            store_and_step(&to, position_stride, after[x]);
        }
    }
}

KERNEL_INLINE void transform_inputs(const TileGrid *original, const int height, const int width) {
    const TileGrid grid = *original;
    float *row = grid.matrices;
    for (int64_t y = 0; y < grid.height; y += height) {
        for (int64_t x = 0; x < grid.width; x += width, row += grid.row_stride) {
            const float *corner = grid.pixels + y * grid.line_stride + x * grid.pixel_stride;
            for (int64_t channel = 0; channel < grid.channels; channel += LANES) {
                spread_tile(row + channel, grid.position_stride, corner + channel, grid.line_stride,
                            grid.pixel_stride, height, width, INPUTS);
            }
        }
    }
}

/* One vector of one tile, from positions to outputs. */
KERNEL_INLINE void gather_tile(Vector outputs[][MAX_SPAN], const float *from,
                               int64_t position_stride, const int height, const int width) {
    Vector lines[MAX_SPAN][MAX_SPAN];
    Vector before[MAX_SPAN];
    UNROLLED
    for (int y = 0; y < span_of(height); y++) {
        UNROLLED
        for (int x = 0; x < span_of(width); x++) {
            before[x] = load_and_step(&from, position_stride);
        }
        output_axis(lines[y], before, width);
    }
    UNROLLED
    for (int x = 0; x < width; x++) {
        UNROLLED
        for (int y = 0; y < span_of(height); y++) {
            before[y] = lines[y][x];
        }
        output_axis(outputs[x], before, height);
    }
}

KERNEL_INLINE void transform_outputs(const TileGrid *original,
                                     const GemmEpilogue *original_epilogue, const int height,
                                     const int width) {
    const TileGrid grid = *original;
    const GemmEpilogue epilogue = *original_epilogue;
    const float *row = grid.matrices;
    for (int64_t y = 0; y < grid.height; y += height) {
        for (int64_t x = 0; x < grid.width; x += width, row += grid.row_stride) {
            for (int64_t channel = 0; channel < grid.channels; channel += LANES) {
                Vector outputs[MAX_SPAN][MAX_SPAN];
                gather_tile(outputs, row + channel, grid.position_stride, height, width);
                store_extremes(&grid, outputs, row - grid.matrices + channel, height, width);
                store_tile(&grid, &epilogue, outputs, y, x, channel, height, width);
            }
        }
    }
}

static void join_tile(const TileGrid *original) {
    const TileGrid grid = *original;
    for (int64_t channel = 0; channel < grid.channels; channel += LANES) {
        Vector outputs[MAX_SPAN][MAX_SPAN];
        gather_tile(outputs, grid.matrices + channel, grid.position_stride, 1, 4);
        UNROLLED
        for (int x = 0; x < 4; x++) {
            vector_store(grid.pixels + x * grid.pixel_stride + channel, outputs[x][0]);
        }
    }
}

/* One line of positions, for one vector of columns. Only an inner line mixes the lines of taps. */
KERNEL_INLINE void multiply_line(const PositionProducts *products, const float *a, const float *b,
                                 float *c, Mixture mixture, int64_t ahead, const bool inner) {
    const int rows = FEW_TILES;
    const GemmBlock *block = &products->first;
    const int64_t a_stride = block->a_stride;
    const int64_t b_stride = block->columns;
    const int64_t tap_stride = products->tap_stride;
    const float *inputs[MAX_SPAN];
    Vector sums[MAX_SPAN][FEW_TILES];
    UNROLLED
    for (int x = 0; x < MAX_SPAN; x++) {
        inputs[x] = a + x * products->a_position_stride;
        UNROLLED
        for (int row = 0; row < rows; row++) {
            sums[x][row] = (Vector){0};
        }
    }
    for (int64_t steps = block->k; steps > 0; steps--, b += b_stride) {
        Vector taps[3];
        Vector weights[MAX_SPAN];
        const float *from = b;
        UNROLLED
        for (int tap = 0; tap < 3; tap++) {
            if (inner) {
                __builtin_prefetch((const char *)from + ahead, 0, 2);
            }
            taps[tap] = inner ? load_mixture(from, mixture) : vector_load(from);
            from += tap_stride;
            __asm__("" : "+r"(from));
        }
        weight_axis(weights, taps, 4);
        UNROLLED
        for (int x = 0; x < MAX_SPAN; x++) {
            UNROLLED
            for (int row = 0; row < rows; row++) {
                Vector input = vector_splat(inputs[x][row * a_stride]);
                sums[x][row] = vector_multiply_add(input, weights[x], sums[x][row]);
            }
            inputs[x]++;
            __asm__("" : "+r"(inputs[x]));
        }
    }
    UNROLLED
    for (int x = 0; x < MAX_SPAN; x++) {
        float *to = c + x * products->c_position_stride;
        UNROLLED
        for (int row = 0; row < rows; row++) {
            store_and_step(&to, block->c_stride,
                           block->accumulates ? sums[x][row] + vector_load(to) : sums[x][row]);
        }
    }
}

static __attribute__((noinline)) void multiply_tiles(const PositionProducts *products, int64_t row,
                                                     int64_t column, int line) {
    const GemmBlock *block = &products->first;
    const float *a = block->a;
    const float *b = block->b;
    float *c = block->c;
    a += line * MAX_SPAN * products->a_position_stride + row * block->a_stride;
    Mixture mixture = mixture_at(line, 3 * products->tap_stride);
    b += mixture.first + column;
    mixture =
        (Mixture){0, mixture.middle - mixture.first, mixture.last - mixture.first, mixture.point};
    c += line * MAX_SPAN * products->c_position_stride + row * block->c_stride + column;
    if (line == 0 || line == MAX_SPAN - 1) {
        multiply_line(products, a, b, c, mixture, 0, false);
    } else {
        /* Three of the inner lines each fetch one line of the upcoming taps. */
        const float *upcoming = block->b_upcoming;
        upcoming += (line > 3 ? 2 : line - 1) * 3 * products->tap_stride + column;
        multiply_line(products, a, b, c, mixture, (const char *)upcoming - (const char *)b, true);
    }
}

static void multiply_few_tiles(const PositionProducts *products) {
    const GemmBlock *block = &products->first;
    for (int line = 0; line < MAX_SPAN; line++) {
        for (int64_t column = 0; column < block->columns; column += LANES) {
            for (int64_t row = 0; row < block->rows; row += FEW_TILES) {
                multiply_tiles(products, row, column, line);
            }
        }
    }
}

#define DEFINE_TRANSFORMS(height, width)                                                           \
    static void inputs_##height##width(const TileGrid *grid) {                                     \
        transform_inputs(grid, height, width);                                                     \
    }                                                                                              \
    static void weights_##height##width(float *to, int64_t position_stride, const float *from,     \
                                        int64_t tap_stride, int64_t count) {                       \
        for (int64_t done = 0; done < count; done += LANES) {                                      \
            spread_tile(to + done, position_stride, from + done, 3 * tap_stride, tap_stride,       \
                        height, width, WEIGHTS);                                                   \
        }                                                                                          \
    }                                                                                              \
    static void outputs_##height##width(const TileGrid *grid, const GemmEpilogue *epilogue) {      \
        (height) == 1 && !epilogue ? join_tile(grid)                                               \
                                   : transform_outputs(grid, epilogue, height, width);             \
    }

DEFINE_TRANSFORMS(4, 4)
DEFINE_TRANSFORMS(2, 2)
DEFINE_TRANSFORMS(1, 4)

const WinogradKernel KERNEL_NAME(winograd_kernels)[WINOGRAD_KERNEL_COUNT] = {
    {4, 4, 36, inputs_44, weights_44, outputs_44,
     VECTOR_REGISTERS >= 32 ? multiply_few_tiles : NULL},
    {2, 2, 16, inputs_22, weights_22, outputs_22},
    {1, 4, 6, inputs_14, weights_14, outputs_14},
};
