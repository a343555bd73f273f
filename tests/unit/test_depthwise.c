/* The depthwise kernel against a naive loop in double, on memory that ends at an unmapped page. */
#include <math.h>

#include "base/arithmetic.h"
#include "kernels/convolution/depthwise.h"
#include "kernels/kernels.h"
#include "support/testing.h"

enum { CASES = 300 };

static float *random_floats(int64_t count) {
    float *values = guarded_allocate(count * sizeof *values);
    for (int64_t index = 0; index < count; index++) {
        values[index] = (float)random_uniform(-1, 1);
    }
    return values;
}

static DepthwiseAxis random_axis(int64_t largest, int64_t input_stride) {
    return (DepthwiseAxis){.size = random_between(1, largest),
                           .start = random_between(-4, 1),
                           .stride = random_between(1, random_between(1, 3)),
                           .dilation = random_between(1, random_between(1, 2)),
                           .kernel = random_between(0, 1) ? 2 * random_between(1, 3) + 1
                                                          : random_between(1, 8),
                           .input_stride = input_stride};
}

static double convolve_naively(const Depthwise *depthwise, int64_t lanes, int64_t line,
                               int64_t pixel, int64_t column) {
    const DepthwiseAxis *height = &depthwise->height;
    const DepthwiseAxis *width = &depthwise->width;
    double sum = 0;
    const int64_t k = depthwise->members * depthwise->taps;
    for (int64_t step = 0; step < k; step++) {
        int64_t tap = step % depthwise->taps;
        int64_t channel = (column / depthwise->multiplier) ^ (step / depthwise->taps);
        int64_t y = height->start + line * height->stride + tap / width->kernel * height->dilation;
        int64_t x = width->start + pixel * width->stride + tap % width->kernel * width->dilation;
        if (y >= 0 && y < height->size && x >= 0 && x < width->size) {
            double weight =
                depthwise->weights[(column / lanes * k + step) * lanes + column % lanes];
            sum += weight *
                   depthwise->inputs[y * height->input_stride + x * width->input_stride + channel];
        }
    }
    return sum;
}

static void check_random_case(const Kernels *kernels) {
    int64_t members = random_between(0, 2) ? 1 : kernels->lanes >> random_between(0, 2);
    int64_t channels = round_up(random_between(1, 56), members);
    Depthwise depthwise = {.layers = &(DepthwiseLayer){0},
                           .layer_count = 1,
                           .width = random_axis(30, channels),
                           .multiplier = members > 1 ? 1 : random_between(1, random_between(1, 3)),
                           .members = members};
    depthwise.height = random_axis(12, depthwise.width.size * channels);
    depthwise.taps = depthwise.height.kernel * depthwise.width.kernel;
    GemmBlock block = {.rows = random_between(1, 20),
                       .line_count = random_between(1, 11),
                       .columns = channels * depthwise.multiplier};
    block.c_stride = block.columns;
    block.c_line_stride = block.rows * block.columns;
    int64_t counts[] = {depthwise.height.size * depthwise.height.input_stride,
                        round_up(block.columns, kernels->lanes) * members * depthwise.taps,
                        block.columns, block.line_count * block.c_line_stride};
    float *arrays[COUNT_OF(counts)];
    for (size_t index = 0; index < COUNT_OF(counts); index++) {
        arrays[index] = random_floats(counts[index]);
    }
    depthwise.inputs = arrays[0];
    depthwise.weights = arrays[1];
    block.epilogue.bias = arrays[2];
    block.c = arrays[3];
    kernels->depthwise->convolve(&depthwise, &block);
    for (int64_t index = 0; index < counts[3]; index++) {
        int64_t column = index % block.columns;
        double sum = convolve_naively(&depthwise, kernels->lanes, index / block.c_line_stride,
                                      index / block.columns % block.rows, column);
        assert_true(fabs(arrays[3][index] - (sum + arrays[2][column])) < 1e-5 * (double)members);
    }
    for (size_t index = 0; index < COUNT_OF(counts); index++) {
        guarded_release(arrays[index], counts[index] * sizeof(float));
    }
}

static void test_random_windows(void **state) {
    (void)state;
    for (int index = 0; kernels_at(index); index++) {
        for (int repeat = 0; repeat < CASES; repeat++) {
            check_random_case(kernels_at(index));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_random_windows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
