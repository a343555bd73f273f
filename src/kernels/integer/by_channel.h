/* The integer kernel of depthwise convolutions, in which column n meets only channel n:
 *
 *   C[m][n] = bias[n] + sum over taps t of A[m * a_stride + offsets[t] + n] * B[t][n]
 *
 * with n counted from b_column on in A and B.
 *
 * It follows gemm/microkernel.h, whose definitions it uses, and gives BY_CHANNEL_KERNEL. A
 * vector of channels from each of GROUP taps is interleaved, so that a lane holds one channel's
 * taps and the processor's dot product applies.
 *
 * A is read in whole vectors, and the taps are a multiple of GROUP. For each vector of channels, B
 * has the vectors of all its taps, interleaved in the same way by `interleave_taps`. */
#pragma once

#include "kernels/integer/integer.h"
#include "kernels/isa/byte_lanes.h"

enum { CHANNELS = VECTOR_BYTES / sizeof(Element), SIDE_BY_SIDE = VECTOR_REGISTERS / 16 };

KERNEL_INLINE void load_taps(Sums *taps, const Element *first, const int64_t *offsets) {
    UNROLLED
    for (int tap = 0; tap < GROUP; tap++) {
        taps[tap] =
            vector_spread((Sums)vector_in_register(vector_load(first + offsets[tap])), GROUP);
    }
    vectors_interleave(taps, GROUP);
}

static void interleave_taps(void *b, int64_t vector_count) {
    for (int64_t first = 0; first < vector_count; first += GROUP) {
        Sums vectors[GROUP];
        load_taps(vectors, (const Element *)b + first * CHANNELS,
                  (const int64_t[]){0, CHANNELS, 2 * CHANNELS, 3 * CHANNELS});
        memcpy((char *)b + first * VECTOR_BYTES, vectors, sizeof vectors);
    }
}

KERNEL_INLINE void add_taps(const Element *a, const int64_t *offsets, const Sums *weights,
                            Sums *sums) {
    Sums taps[GROUP];
    load_taps(taps, a, offsets);
    UNROLLED
    for (int part = 0; part < GROUP; part++) {
        sums[part] = sums_step(taps[part], weights[part], sums[part]);
    }
}

KERNEL_INLINE void multiply_channel_line(const GemmBlock *block, const Element *a, const char *b,
                                         const Sums *bias, Sum *c, int columns) {
    const GemmBlock own = *block;
    for (int64_t row = 0; row < own.rows; row += SIDE_BY_SIDE) {
        Sums sums[SIDE_BY_SIDE][GROUP] = {0};
        for (int64_t tap = 0; tap < own.tap_count; tap += GROUP) {
            Sums weights[GROUP];
            UNROLLED
            for (int part = 0; part < GROUP; part++) {
                weights[part] = (Sums)vector_load(b + (tap + part) * VECTOR_BYTES);
            }
            UNROLLED
            for (int side = 0; side < SIDE_BY_SIDE; side++) {
                add_taps(a + minimum(row + side, own.rows - 1) * own.a_stride, own.offsets + tap,
                         weights, sums[side]);
            }
        }
        UNROLLED
        for (int side = 0; side < SIDE_BY_SIDE; side++) {
            Sum *results = c + minimum(row + side, own.rows - 1) * own.c_stride;
            UNROLLED
            for (int part = 0; part < GROUP; part++) {
                sums_store(results + minimum(part * SUM_LANES, columns),
                           sums[side][part] + bias[part],
                           (int)clamp(columns - part * SUM_LANES, 0, SUM_LANES));
            }
        }
    }
}

static void multiply_channels(const GemmBlock *block) {
    for (int64_t column = 0; column < block->columns; column += CHANNELS) {
        int columns = (int)minimum(block->columns - column, CHANNELS);
        Sums bias[GROUP];
        UNROLLED
        for (int part = 0; part < GROUP; part++) {
            bias[part] = sums_load((const Sum *)block->epilogue.bias + column +
                                       minimum(part * SUM_LANES, columns),
                                   (int)clamp(columns - part * SUM_LANES, 0, SUM_LANES));
        }
        const int64_t channel = block->b_column + column;
        const char *b = (const char *)block->b + channel * block->tap_count * sizeof(Element);
        for (int64_t line = 0; line < maximum(block->line_count, 1); line++) {
            multiply_channel_line(
                block, (const Element *)block->a + line * block->a_line_stride + channel, b, bias,
                (Sum *)block->c + line * block->c_line_stride + column, columns);
        }
    }
}

#define BY_CHANNEL_KERNEL                                                                          \
    {                                                                                              \
        {"depthwise",                                                                              \
         ELEMENT_TYPE,                                                                             \
         ONNXRUN_INT32,                                                                            \
         CHANNELS,                                                                                 \
         CHANNELS / 2,                                                                             \
         SIDE_BY_SIDE,                                                                             \
         .multiply = multiply_channels},                                                           \
            interleave_taps                                                                        \
    }
