/* What the files with Winograd's transforms share, and contribute to ConvolutionKernels. */
#pragma once

#include "base/arithmetic.h"
#include "kernels/convolution/convolution.h"
#include "kernels/isa/lanewise.h"

enum { MAX_SPAN = 6 };

KERNEL_INLINE Vector add_times(Vector sum, double factor, Vector value) {
    return vector_multiply_add(vector_splat((float)factor), value, sum);
}

/* Walking a pointer keeps the compiler from holding an offset for each of 36 places. */
KERNEL_INLINE Vector load_and_step(const float **from, int64_t stride) {
    Vector value = vector_load(*from);
    *from += stride;
    __asm__("" : "+r"(*from));
    return value;
}

KERNEL_INLINE void store_and_step(float **to, int64_t stride, Vector value) {
    vector_store(*to, value);
    *to += stride;
    __asm__("" : "+r"(*to));
}

/* Every position of a tile reaches one of its corners, so those tell of any NaN. */
KERNEL_INLINE void store_extremes(const TileGrid *grid, Vector outputs[][MAX_SPAN], int64_t place,
                                  const int height, const int width) {
    Vector high = grid->widens ? vector_load(grid->highs + place) : outputs[0][0];
    Vector low = grid->widens ? vector_load(grid->lows + place) : outputs[0][0];
    const Vector corners = high + outputs[0][0] + outputs[width - 1][0] +
                           (outputs[0][height - 1] + outputs[width - 1][height - 1]);
    UNROLLED
    for (int index = 0; index < height * width; index++) {
        high = vector_larger(outputs[index % width][index / width], high);
        low = vector_smaller(outputs[index % width][index / width], low);
    }
    vector_store(grid->highs + place, add_times(high, 0, corners));
    vector_store(grid->lows + place, low);
}

/* Stores the outputs that exist. */
KERNEL_INLINE void store_tile(const TileGrid *grid, const GemmEpilogue *epilogue,
                              Vector outputs[][MAX_SPAN], int64_t top, int64_t left,
                              int64_t channel, const int height, const int width) {
    int count = (int)minimum(grid->channels - channel, LANES);
    const float *biases = epilogue->bias;
    const float *addends = epilogue->addend;
    Vector bias = biases ? vector_load_first(biases + channel, count) : (Vector){0};
    Vector low = vector_splat(epilogue->clamps ? epilogue->low : -__builtin_inff());
    Vector high = vector_splat(epilogue->clamps ? epilogue->high : __builtin_inff());

    UNROLLED
    for (int y = 0; y < height; y++) {
        if (top + y >= grid->height) {
            break;
        }
        float *to = grid->pixels + (top + y) * grid->line_stride + channel;
        int64_t addend = (top + y) * epilogue->addend_line_stride + channel;

        UNROLLED
        for (int x = 0; x < width; x++) {
            if (left + x >= grid->width) {
                break;
            }

            Vector value = outputs[x][y] + bias;
            if (addends) {
                value += vector_load_first(addends + addend + (left + x) * epilogue->addend_stride,
                                           count);
            }
            vector_store_first(to + (left + x) * grid->pixel_stride,
                               vector_clamp_between(value, low, high), count);
        }
    }
}

void KERNEL_NAME(stage_bfloat16)(const Staging *given);

extern const struct GuardKernels KERNEL_NAME(guard_kernels);
extern const PieceKernel KERNEL_NAME(piece_kernel);
extern const WinogradKernel KERNEL_NAME(winograd_kernels)[WINOGRAD_KERNEL_COUNT];

void KERNEL_NAME(winograd_mix_taps)(float *to, const float *from, int64_t tap_stride, int64_t count,
                                    int position);
