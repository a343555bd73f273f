/* Gathers the statistics of a normalisation, inside any kernel that reads each element once.
 *
 * A thread sums a few dozen elements in float32, relative to the first of them. Those sums are
 * moved to a common pivot and added up in float64, so neither a large mean nor a long axis costs
 * digits. */
#pragma once

#include "cuda/kernels/common.cuh"
#include "cuda/kernels/norm.h"

DEVICE_INLINE float finite_or_zero(float x) { return fabsf(x) < INFINITY ? x : 0; }

DEVICE_INLINE double pivot_of(const Measurement &how, uint32_t image, uint32_t channel) {
    uint32_t first = channel - channel % how.sharing;
    return finite_or_zero(
        load_element(how.input, how.type, image * how.batch_stride + first * how.channel_stride));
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
};

template <int N> struct RunningSums {
    float origin[N] = {}, sum[N] = {}, squares[N] = {};
    int count = 0;

    /* Before the first `add`, with any packet of the thread's. */
    template <typename T> DEVICE_INLINE void start(const T *packet) {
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
        PowerSums own = {};
        uint32_t position = threadIdx.x / share.lanes;
        double pivot = 0;
        UNROLLED
        for (int lane = 0; lane < N; lane++) {
            uint32_t channel = share.channel + (share.planar ? 0 : lane);
            if (count > 0) {
                pivot = share.planar && lane > 0 ? pivot : pivot_of(how, share.image, channel);
                double gap = origin[lane] - pivot;
                own.sum += sum[lane] + count * gap;
                own.squares += squares[lane] + gap * (2.0 * sum[lane] + count * gap);
            }
            if (!share.planar || lane == N - 1) {
                own = sum_threads(own, position, blockDim.x / share.lanes, share.lanes);
                if (position == 0 && channel < how.channels) {
                    uint32_t instance = share.image * how.channels + channel;
                    how.partials[int64_t(instance) * how.parts + share.part] = own;
                }
                own = {};
            }
        }
    }
};
