/* A 3x3 depthwise convolution of bytes, from its input where it lies to its requantized result.
 *
 * The three inputs of a column share a lane, so a window is three dot products. As it slides along
 * a line it keeps the columns that it has interleaved. */
#include "kernels/integer/integer.h"
#include "kernels/integer/requantize_row.h"
#include "kernels/isa/integer_products.h"

#if defined(QUAD_FEATURE) && !defined(KERNELS_AVX2)

typedef struct Column {
    BitsVector parts[PARTS];
} Column;

/* The three rows under a line of outputs. One of padding has no step. */
typedef struct Rows {
    const char *starts[SLIDING_SIZE];
    int64_t steps[SLIDING_SIZE];
    int64_t width;
    BitsVector padding, flip;
} Rows;

KERNEL_INLINE Column load_column(const Rows *rows, int64_t x, int channels) {
    if (__builtin_expect((uint64_t)x >= (uint64_t)rows->width, false)) {
        return (Column){{rows->padding, rows->padding, rows->padding, rows->padding}};
    }
    Column column;
    UNROLLED
    for (int row = 0; row < SLIDING_SIZE; row++) {
        Vector bytes = vector_load_some_bytes(rows->starts[row] + x * rows->steps[row], channels);
        column.parts[row] = vector_spread((BitsVector)bytes ^ rows->flip, PARTS);
    }
    column.parts[SLIDING_SIZE] = column.parts[0]; /* its weights are zero */
    vectors_interleave(column.parts, PARTS);
    return column;
}

KERNEL_INLINE void slide_line(const SlidingWindows *windows, const Rows rows,
                              const RowScales *scales, int64_t line, int64_t column, int channels) {
    const GemmBlock block = *windows->block;
    const char *weights = (const char *)block.b + column * SLIDING_SIZE * PARTS;
    const int32_t *bias = (const int32_t *)block.epilogue.bias + column;
    uint8_t *results = (uint8_t *)block.c + line * block.c_line_stride + column;
    const uint8_t *addends = block.epilogue.addend;
    addends = addends ? addends + line * block.epilogue.addend_line_stride + column : results;
    Column taps[SLIDING_SIZE];
    Column biases;
    UNROLLED
    for (int index = 0; index < SLIDING_SIZE * PARTS; index++) {
        int part = index % PARTS;
        taps[index / PARTS].parts[part] = (BitsVector)vector_load(weights + index * VECTOR_BYTES);
        biases.parts[part] = (BitsVector)vector_load_first(bias + minimum(part * LANES, channels),
                                                           lanes_in_part(channels, part));
    }
    const bool skips = windows->step == 2;
    int64_t x = windows->left;
    Column first = load_column(&rows, x, channels);
    Column second = load_column(&rows, x + 1, channels);
    for (int64_t pixel = 0; pixel < block.rows; pixel++) {
        const Column third = load_column(&rows, x + 2, channels);
        BitsVector sums[PARTS];
        UNROLLED
        for (int part = 0; part < PARTS; part++) {
            BitsVector sum =
                quads_multiply_add(first.parts[part], taps[0].parts[part], biases.parts[part]);
            sum = quads_multiply_add(second.parts[part], taps[1].parts[part], sum);
            sums[part] = quads_multiply_add(third.parts[part], taps[2].parts[part], sum);
        }
        requantize_sums(scales, (const IntVector *)sums,
                        addends + pixel * block.epilogue.addend_stride,
                        results + pixel * block.c_stride, channels);
        x += 1 + skips;
        first = skips ? third : second;
        second = skips ? load_column(&rows, x + 1, channels) : third;
    }
}

KERNEL_INLINE void slide_strip(const SlidingWindows *windows, int64_t column, int channels) {
    const GemmBlock *block = windows->block;
    const RowScales scales = row_scales(windows->requantization, windows->first_column + column);
    const BitsVector padding = (BitsVector){0} + (uint8_t)windows->padding * 0x01010101U;
    const BitsVector flip = (BitsVector){0} + (windows->flips ? 0x80808080 : 0);
    const BitsVector padded_row = padding ^ flip;
    for (int64_t line = 0; line < block->line_count; line++) {
        Rows rows = {.width = windows->width, .padding = padding, .flip = flip};
        UNROLLED
        for (int row = 0; row < SLIDING_SIZE; row++) {
            int64_t y = windows->top + line * windows->line_step + row;
            bool is_real = y >= 0 && y < windows->height;
            rows.starts[row] = is_real ? (const char *)block->a + y * block->a_line_stride + column
                                       : (const char *)&padded_row;
            rows.steps[row] = is_real ? block->a_stride : 0;
        }
        slide_line(windows, rows, &scales, line, column, channels);
    }
}

static void slide(const SlidingWindows *windows) {
    for (int64_t column = 0; column < windows->block->columns; column += VECTOR_BYTES) {
        int channels = (int)minimum(windows->block->columns - column, VECTOR_BYTES);
        if (REPAYS_WHOLE_VECTORS && channels == VECTOR_BYTES) {
            slide_strip(windows, column, VECTOR_BYTES);
        } else {
            slide_strip(windows, column, channels);
        }
    }
}

const SlidingKernel KERNEL_NAME(sliding_kernel) = {slide};

#else

const SlidingKernel KERNEL_NAME(sliding_kernel) = {0};

#endif
