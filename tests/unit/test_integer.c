/* The kernels of quantised layers against plain loops, on memory that ends at an unmapped page. */
#include <math.h>
#include <string.h>

#include "engines/gemm/gemm.h"
#include "kernels/integer/integer.h"
#include "kernels/kernels.h"
#include "support/testing.h"

enum { CASES = 60, MOST_COLUMNS = 150, MOST_ROWS = 20, LANE_BYTES = 4, WINDOW_TAPS = 12 };

/* Rows of results, with what they are made of. All numbers are such that float32 is exact. */
typedef struct Layer {
    Requantization requantization;
    float multipliers[MOST_COLUMNS + REQUANTIZED_COLUMNS],
        offsets[MOST_COLUMNS + REQUANTIZED_COLUMNS];
    int32_t bias[MOST_COLUMNS], sums[MOST_ROWS][MOST_COLUMNS];
    GemmBlock block;
} Layer;

static uint8_t *random_bytes(int64_t count) {
    uint8_t *bytes = guarded_allocate(count);
    for (int64_t index = 0; index < count; index++) {
        bytes[index] = (uint8_t)random_between(0, UINT8_MAX);
    }
    return bytes;
}

static int value_of(uint8_t byte, DataType type) {
    return type == ONNXRUN_INT8 ? (byte ^ 0x80) - 0x80 : byte;
}

static void start_layer(Layer *layer, int64_t rows, int64_t columns) {
    *layer = (Layer){.block = {rows, columns, .c = random_bytes(rows * columns),
                               .c_stride = columns, .line_count = 1, .epilogue.bias = layer->bias}};
    layer->requantization = (Requantization){layer->multipliers,
                                             layer->offsets,
                                             random_between(0, 2),
                                             random_between(0, 2),
                                             !random_between(0, 2),
                                             random_between(0, 1),
                                             .low = -100,
                                             .high = 155,
                                             .scale = 0.5F,
                                             .addend_scale = 0.25F,
                                             .shift = -20,
                                             .zero_point = (int)random_between(0, 200),
                                             .lowest = (int)random_between(0, 9),
                                             .highest = random_between(0, 2) ? UINT8_MAX : 230};
    layer->block.epilogue.addend = random_bytes(rows * columns);
    layer->block.epilogue.addend_stride = columns;
    for (int64_t column = 0; column < columns; column++) {
        layer->multipliers[column] = ldexpf(1, -(int)random_between(4, 11));
        layer->offsets[column] = (float)random_between(-9, 9) / 2;
        layer->bias[column] = (int32_t)random_between(-999, 999);
        for (int64_t row = 0; row < rows; row++) {
            layer->sums[row][column] = layer->bias[column];
        }
    }
}

static void check_results(const Layer *layer) {
    const Requantization *own = &layer->requantization;
    const GemmBlock *block = &layer->block;
    for (int64_t index = 0; index < block->rows * block->columns; index++) {
        int64_t column = index % block->columns;
        int32_t sum = layer->sums[index / block->columns][column];
        double value = (double)sum * layer->multipliers[column] + layer->offsets[column];
        if (own->has_second_stage) {
            int addend = ((const uint8_t *)block->epilogue.addend)[index];
            value = fmin(fmax(value, own->low), own->high);
            value = (own->rounds ? rint(value) : value) * own->scale + own->shift +
                    (double)(addend ^ (own->addend_is_signed ? 0x80 : 0)) * own->addend_scale;
        }
        int code = (int)fmin(fmax(rint(value) + own->zero_point, own->lowest), own->highest);
        assert_int_equal(((const uint8_t *)block->c)[index], code ^ (own->is_signed ? 0x80 : 0));
    }
    guarded_release(block->c, block->rows * block->columns);
    guarded_release((void *)block->epilogue.addend, block->rows * block->columns);
}

static void check_requantization(const Kernels *kernels) {
    static Layer layer;
    start_layer(&layer, random_between(1, MOST_ROWS), random_between(1, MOST_COLUMNS));
    for (int index = 0; index < MOST_ROWS * MOST_COLUMNS; index++) {
        layer.sums[index / MOST_COLUMNS][index % MOST_COLUMNS] =
            (int32_t)random_between(-99999, 99999);
    }
    kernels->integer->requantize(&layer.requantization, &layer.block, layer.sums[0], MOST_COLUMNS,
                                 0);
    check_results(&layer);
}

/* The twin of the int8 GEMM kernel, if the processor can run that. */
static const ByChannelKernel *byte_kernel(const Kernels *kernels) {
    const GemmSource source = {ONNXRUN_UINT8, ONNXRUN_INT8};
    return type_size(gemm_choose(kernels, &source, NULL)->type) == 1
               ? kernels->integer->by_channel_int8
               : NULL;
}

static void check_pipelined(const Kernels *kernels) {
    static Layer layer;
    const PipelinedKernel *kernel = kernels->integer->pipelined;
    const ByChannelKernel *dot = byte_kernel(kernels);
    if (!dot || !kernel->multiply) {
        return;
    }
    const int64_t count = random_between(1, MOST_ROWS);
    const int32_t run_depth = LANE_BYTES * (int32_t)random_between(1, 3);
    const int32_t k = run_depth * kernel->mr;
    const int32_t width = kernel->columns / 2;
    start_layer(&layer, count, kernel->columns);
    uint8_t *a = random_bytes(count * k);
    uint8_t *b = random_bytes(k * kernel->columns);
    PipelinedRow rows[2 * MOST_ROWS] = {0};
    PipelinedRun runs[MOST_ROWS];
    for (int32_t run = 0; run < kernel->mr; run++) {
        runs[run] = (PipelinedRun){run * run_depth, run * run_depth, (run + 1) * run_depth};
    }
    for (int32_t row = 0; row < count; row++) {
        rows[row] = (PipelinedRow){row * k, row * kernel->columns, row * kernel->columns};
        for (int32_t index = 0; index < k * kernel->columns; index++) {
            int32_t column = index / (k * width) * width + index / LANE_BYTES % width;
            int32_t step = index / (LANE_BYTES * width) * LANE_BYTES % k + index % LANE_BYTES;
            layer.sums[row][column] +=
                value_of(a[row * k + step], dot->kernel.type) * value_of(b[index], ONNXRUN_INT8);
        }
    }
    layer.block.a = a;
    layer.block.b = b;
    layer.block.b_rows = k;
    kernel->multiply(&(PipelinedStrip){&layer.block, &layer.requantization, 0,
                                       &(PipelinedPart){rows, runs, count, kernel->mr}, 1});
    check_results(&layer);
    guarded_release(a, count * k);
    guarded_release(b, k * kernel->columns);
}

static void slide_naively(const SlidingWindows *windows, const ByChannelKernel *dot, Layer *layer) {
    const GemmBlock *block = windows->block;
    const int64_t group = dot->kernel.group;
    for (int64_t index = 0; index < block->rows * block->columns * WINDOW_TAPS; index++) {
        int64_t tap = index % WINDOW_TAPS;
        int64_t column = index / WINDOW_TAPS % block->columns;
        int64_t pixel = index / WINDOW_TAPS / block->columns;
        int64_t y = windows->top + tap % LANE_BYTES;
        int64_t x = windows->left + pixel * windows->step + tap / LANE_BYTES;
        const uint8_t *a = block->a;
        const uint8_t *b = block->b;
        int input = y < 0 || y >= windows->height || x < 0 || x >= windows->width
                        ? windows->padding
                        : a[y * block->a_line_stride + x * block->a_stride + column] ^
                              (windows->flips ? 0x80 : 0);
        layer->sums[pixel][column] +=
            value_of((uint8_t)input, dot->kernel.type) *
            value_of(b[(column / group * WINDOW_TAPS + tap) * group + column % group],
                     ONNXRUN_INT8);
    }
}

static void check_sliding(const Kernels *kernels) {
    static Layer layer;
    const ByChannelKernel *dot = byte_kernel(kernels);
    if (!dot || !kernels->integer->sliding->convolve) {
        return;
    }
    const int64_t columns = random_between(1, MOST_COLUMNS);
    const int64_t group = dot->kernel.group;
    const int64_t vectors = divide_up(columns, group) * WINDOW_TAPS;
    start_layer(&layer, random_between(1, MOST_ROWS), columns);
    SlidingWindows windows = {
        &layer.block,          random_between(1, 3),  random_between(1, 30),
        random_between(-1, 0), random_between(-3, 1), 1,
        random_between(1, 2),  random_between(0, 1),  (int)random_between(0, 99),
        &layer.requantization};
    uint8_t *a = random_bytes(windows.height * windows.width * columns);
    uint8_t *b = random_bytes(vectors * group);
    for (int64_t vector = SLIDING_SIZE; vector < vectors; vector += LANE_BYTES) {
        memset(b + vector * group, 0, group);
    }
    layer.block.a = a;
    layer.block.a_stride = columns;
    layer.block.a_line_stride = windows.width * columns;
    layer.block.b = b;
    slide_naively(&windows, dot, &layer);
    dot->interleave_taps(b, vectors);
    kernels->integer->sliding->convolve(&windows);
    check_results(&layer);
    guarded_release(a, windows.height * windows.width * columns);
    guarded_release(b, vectors * group);
}

static void check_table(const Kernels *kernels) {
    const int64_t count = random_between(1, 300);
    uint8_t *arrays[] = {random_bytes(count), random_bytes(count), random_bytes(256)};
    kernels->integer->look_up((char *)arrays[0], (const char *)arrays[1], count, arrays[2]);
    for (int64_t index = 0; index < count; index++) {
        assert_int_equal(arrays[0][index], arrays[2][arrays[1][index]]);
    }
    for (int index = 0; index < 3; index++) {
        guarded_release(arrays[index], index < 2 ? count : 256);
    }
}

static void test_random_cases(void **state) {
    (void)state;
    for (int index = 0; kernels_at(index); index++) {
        for (int repeat = 0; repeat < CASES; repeat++) {
            check_requantization(kernels_at(index));
            check_pipelined(kernels_at(index));
            check_sliding(kernels_at(index));
            check_table(kernels_at(index));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_random_cases)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
