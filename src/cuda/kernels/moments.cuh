/* Gathers the statistics of a normalisation, inside any kernel that reads each element once.
 *
 * A thread sums a few dozen elements in float32, relative to the first of them. Those sums are
 * moved to a common pivot and added up in float64, so neither a large mean nor a long axis costs
 * digits. */
#pragma once

#include "cuda/kernels/common.cuh"
#include "cuda/kernels/norm.h"

DEVICE_INLINE float finite_or_zero(float x) { return fabsf(x) < INFINITY ? x : 0; }

DEVICE_INLINE int64_t pivot_offset(const Measurement &how, uint32_t image, uint32_t channel) {
    uint32_t group = channel;
    uint32_t first = channel - take_digit(group, how.sharing);
    return image * how.batch_stride + first * how.channel_stride;
}

DEVICE_INLINE PowerSums sum_threads(PowerSums own, uint32_t position, uint32_t count,
                                    uint32_t step) {
    return fold_threads(own, position, count, step, [](PowerSums a, PowerSums b) {
        return PowerSums{a.sum + b.sum, a.squares + b.squares};
    });
}

/* Where a thread's statistics belong. Threads that are `lanes` apart have the same channels. */
struct Share {
    uint32_t image, channel, part, lanes;
    bool planar; /* a packet lies in one channel, instead of across N */

    DEVICE_INLINE uint32_t channel_of(int lane) const { return channel + (planar ? 0 : lane); }
};

template <typename T, int N> struct RunningSums {
    float origin[N] = {}, sum[N] = {}, squares[N] = {};
    int count = 0;

    /* Before the first `add`, with any packet of the thread's. */
    DEVICE_INLINE void start(const T *packet) {
        load_floats<N>(origin, packet);
        UNROLLED
        for (float &x : origin) {
            x = finite_or_zero(x);
        }
    }

    DEVICE_INLINE void add(const float *packet) {
        UNROLLED
        for (int lane = 0; lane < N; lane++) {
            float deviation = packet[lane] - origin[lane];
            sum[lane] += deviation;
            squares[lane] = fmaf(deviation, deviation, squares[lane]);
        }
        count++;
    }

    /* All threads of the block must call this, even those that have added nothing. */
    DEVICE_INLINE void deposit(const Measurement &how, const Share &share) const {
        /* All at once: between barriers, each load would wait for the one before. */
        float pivots[N] = {};
        if (count > 0) {
            UNROLLED
            for (int lane = 0; lane < N; lane++) {
                int64_t offset = pivot_offset(how, share.image, share.channel_of(lane));
                pivots[lane] = finite_or_zero(widen(static_cast<const T *>(how.input)[offset]));
            }
        }
        PowerSums own = {};
        uint32_t position = threadIdx.x / share.lanes;
        uint32_t height = blockDim.x / share.lanes;
        UNROLLED
        for (int lane = 0; lane < N; lane++) {
            uint32_t channel = share.channel_of(lane);
            double gap = double(origin[lane]) - pivots[lane];
            own.sum += sum[lane] + count * gap;
            own.squares += squares[lane] + gap * (2.0 * sum[lane] + count * gap);
            if (!share.planar || lane == N - 1) {
                own = sum_threads(own, position, height, share.lanes);
                if (position == 0 && channel < how.channels) {
                    uint32_t instance = share.image * how.channels + channel;
                    how.partials[int64_t(instance) * how.parts + share.part] = own;
                }
                own = {};
            }
        }
    }
};
