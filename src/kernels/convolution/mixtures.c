/* Transforms the weights of F(4, 3) for one position at a time, where they are not kept. */
#include "kernels/convolution/transforms.h"
#include "kernels/convolution/winograd.h"

enum { SPAN = 6 };

/* Where an inner position of F(4, 3) finds its taps: see weight_axis. */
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
    return add_times(vector_load(from + mixture.first), near * near,
                     vector_load(from + mixture.last)) +
           vector_load(from + mixture.middle) * mixture.point;
}

void KERNEL_NAME(winograd_mix_taps)(float *to, const float *from, int64_t tap_stride, int64_t count,
                                    int position) {
    const Mixture mixture = mixture_at(position, tap_stride);
    for (int64_t done = 0; done < count; done += LANES) {
        vector_store(to + done, load_mixture(from + done, mixture));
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
    const float *inputs[SPAN];
    Vector sums[SPAN][FEW_TILES];
    UNROLLED
    for (int x = 0; x < SPAN; x++) {
        inputs[x] = a + x * products->a_position_stride;
        UNROLLED
        for (int row = 0; row < rows; row++) {
            sums[x][row] = (Vector){0};
        }
    }
    for (int64_t steps = block->k; steps > 0; steps--, b += b_stride) {
        Vector taps[3];
        Vector weights[SPAN];
        const float *from = b;
        UNROLLED
        for (int tap = 0; tap < 3; tap++) {
            if (inner) {
                __builtin_prefetch((const char *)from + ahead, 0, 2);
            }
            taps[tap] = inner ? load_mixture(from, mixture) : vector_load(from);
            from += tap_stride;
            KEEP_IN_REGISTER(from);
        }
        weight_axis(weights, taps, (Rule){4, 3});
        UNROLLED
        for (int x = 0; x < SPAN; x++) {
            UNROLLED
            for (int row = 0; row < rows; row++) {
                Vector input = vector_splat(inputs[x][row * a_stride]);
                sums[x][row] = vector_multiply_add(input, weights[x], sums[x][row]);
            }
            inputs[x]++;
            KEEP_IN_REGISTER(inputs[x]);
        }
    }
    UNROLLED
    for (int x = 0; x < SPAN; x++) {
        float *to = c + x * products->c_position_stride;
        UNROLLED
        for (int row = 0; row < rows; row++) {
            store_and_step(&to, block->c_stride,
                           block->accumulates ? sums[x][row] + vector_load(to) : sums[x][row]);
        }
    }
}

KERNEL_OUTLINED void multiply_tiles(const PositionProducts *products, int64_t row, int64_t column,
                                    int line) {
    const GemmBlock *block = &products->first;
    const float *a = block->a;
    const float *b = block->b;
    float *c = block->c;
    a += line * SPAN * products->a_position_stride + row * block->a_stride;
    Mixture mixture = mixture_at(line, 3 * products->tap_stride);
    b += mixture.first + column;
    mixture =
        (Mixture){0, mixture.middle - mixture.first, mixture.last - mixture.first, mixture.point};
    c += line * SPAN * products->c_position_stride + row * block->c_stride + column;
    if (line == 0 || line == SPAN - 1) {
        multiply_line(products, a, b, c, mixture, 0, false);
    } else {
        /* Three of the inner lines each fetch one line of the upcoming taps. */
        const float *upcoming = block->b_upcoming;
        upcoming += (line > 3 ? 2 : line - 1) * 3 * products->tap_stride + column;
        multiply_line(products, a, b, c, mixture, (const char *)upcoming - (const char *)b, true);
    }
}

void KERNEL_NAME(multiply_few_tiles)(const PositionProducts *products) {
    const GemmBlock *block = &products->first;
    for (int line = 0; HAS_FEW_TILES && line < SPAN; line++) {
        for (int64_t column = 0; column < block->columns; column += LANES) {
            for (int64_t row = 0; row < block->rows; row += FEW_TILES) {
                multiply_tiles(products, row, column, line);
            }
        }
    }
}
