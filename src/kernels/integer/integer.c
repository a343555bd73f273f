/* Prepares the inputs of integer products. */
#include "kernels/integer/integer.h"

#include "base/arithmetic.h"
#include "kernels/isa/byte_lanes.h"
#include "kernels/isa/bytes.h"
#include "kernels/isa/lanewise.h"

extern const ByChannelKernel KERNEL_NAME(by_channel_int8), KERNEL_NAME(by_channel_int16);
extern const PipelinedKernel KERNEL_NAME(pipelined_kernel);
extern const SlidingKernel KERNEL_NAME(sliding_kernel);
RequantizeKernel KERNEL_NAME(requantize);

/* `flip` is 0x80 to change the sign of bytes, or to extend it. */
KERNEL_INLINE void stage_pixel(char *to, const uint8_t *from, int64_t channels, int flip,
                               int size) {
    int64_t channel = 0;
    for (; size == 1 && channel + VECTOR_BYTES <= channels; channel += VECTOR_BYTES) {
        BitsVector bytes = (BitsVector)vector_load(from + channel);
        vector_store(to + channel, (Vector)(bytes ^ flip * 0x01010101U));
    }
    for (; channel < channels; channel += LANES) {
        IntVector lanes = bytes_load_first(from + channel, (int)minimum(channels - channel, LANES));
        elements_store_first(size, to + channel * size, (lanes ^ flip) - (size == 2 ? flip : 0),
                             LANES);
    }
}

/* Images arrive as a few separate planes. */
KERNEL_INLINE void gather_pixel(char *to, const uint8_t *from, const Staging *staging, int flip,
                                int size) {
    for (int64_t channel = 0; channel < staging->channels; channel++) {
        int value = from[channel * staging->channel_stride] ^ flip;
        if (size == 2) {
            ((int16_t *)to)[channel] = (int16_t)(value - flip);
        } else {
            ((uint8_t *)to)[channel] = (uint8_t)value;
        }
    }
}

/* The same for a vector of neighbours, whose channels fill one lane each. */
KERNEL_INLINE void gather_lanes(char *to, const uint8_t *from, const Staging *staging, int flip) {
    BitsVector lanes = {0};
    for (int64_t channel = staging->channels - 1; channel >= 0; channel--) {
        lanes = lanes << 8 |
                (BitsVector)bytes_load_first(from + channel * staging->channel_stride, LANES);
    }
    vector_store(to, (Vector)(lanes ^ flip * 0x01010101U));
}

/* Channels that only fill up a group are left as they are: their weights are zero. */
KERNEL_INLINE void stage_as(Staging staging, int flip, int padding, int size) {
    Vector padded = element_repeated(size, &padding);
    bool planar = staging.channel_stride != 1 || staging.channels == 1;
    StagedRun run =
        planar && size == 1 && staging.pitch == 4 ? staging_middle_run(&staging) : (StagedRun){0};
    const int64_t length = run.end - run.begin;
    char *to = staging.to;
    for (int64_t line = 0; line < staging.line_count; line++) {
        bool is_real = staging.from && staging.lines[line] != STAGE_ZERO;
        for (int64_t pixel = 0; pixel < staging.pixel_count; pixel++, to += staging.pitch * size) {
            if (!is_real || staging.pixels[pixel] == STAGE_ZERO) {
                for (int64_t byte = 0; byte < staging.channels * size; byte += VECTOR_BYTES) {
                    vector_store(to + byte, padded);
                }
                continue;
            }
            const uint8_t *from = staging.from;
            from += staging.lines[line] + staging.pixels[pixel];
            if (!planar) {
                stage_pixel(to, from, staging.channels, flip, size);
            } else if (size == 1 && pixel == run.begin && length >= LANES) {
                for (int64_t next = 0; next < length; next += LANES) {
                    int64_t at = minimum(next, length - LANES);
                    gather_lanes(to + 4 * at, from + at, &staging, flip);
                }
                pixel = run.end - 1;
                to += 4 * (length - 1);
            } else {
                gather_pixel(to, from, &staging, flip, size);
            }
        }
    }
}

static void stage(const Staging *staging, DataType type, int padding) {
    if (type == ONNXRUN_INT16) {
        stage_as(*staging, staging->type == ONNXRUN_INT8 ? 0x80 : 0, padding, 2);
    } else {
        stage_as(*staging, staging->type == type ? 0 : 0x80, padding, 1);
    }
}

static void look_up(char *restrict to, const char *from, int64_t count, const void *table) {
    for (int64_t done = 0; done < count; done += VECTOR_BYTES) {
        int some = (int)minimum(count - done, VECTOR_BYTES);
        BitsVector bytes = (BitsVector)vector_load_some_bytes(from + done, some);
        vector_store_some_bytes(to + done, (Vector)bytes_look_up(bytes, table), some);
    }
}

static void widen_range(const float *numbers, int64_t count, float *low, float *high) {
    enum { CHAINS = 4 };
    Vector lows[CHAINS];
    Vector highs[CHAINS];
    UNROLLED
    for (int chain = 0; chain < CHAINS; chain++) {
        lows[chain] = vector_splat(*low);
        highs[chain] = vector_splat(*high);
    }
    int64_t index = 0;
    for (; index + CHAINS * LANES <= count; index += CHAINS * LANES) {
        UNROLLED
        for (int chain = 0; chain < CHAINS; chain++) {
            Vector x = vector_load(numbers + index + chain * LANES);
            lows[chain] = vector_select(x < lows[chain], x, lows[chain]);
            highs[chain] = vector_select(x > highs[chain], x, highs[chain]);
        }
    }
    Vector lowest = vector_min(vector_min(lows[0], lows[1]), vector_min(lows[2], lows[3]));
    Vector highest = vector_max(vector_max(highs[0], highs[1]), vector_max(highs[2], highs[3]));
    for (int lane = 0; lane < LANES; lane++) {
        *low = lowest[lane] < *low ? lowest[lane] : *low;
        *high = highest[lane] > *high ? highest[lane] : *high;
    }
    for (; index < count; index++) {
        *low = numbers[index] < *low ? numbers[index] : *low;
        *high = numbers[index] > *high ? numbers[index] : *high;
    }
}

const IntegerKernels KERNEL_NAME(integer_kernels) = {&KERNEL_NAME(by_channel_int8),
                                                     &KERNEL_NAME(by_channel_int16),
                                                     stage,
                                                     KERNEL_NAME(requantize),
                                                     &KERNEL_NAME(pipelined_kernel),
                                                     &KERNEL_NAME(sliding_kernel),
                                                     look_up,
                                                     widen_range};
