/* A thread makes one packet of the output, by copying or by a weighted sum. */
#include "cuda/kernels/resample.h"

#include "cuda/kernels/common.cuh"

namespace {

DEVICE_INLINE const Tap *taps_of(const ResampledAxis &axis, uint32_t number) {
    take_digit(number, axis.inner);
    return axis.taps + int64_t(take_digit(number, axis.size)) * axis.tap_count;
}

template <typename T, int N> __global__ void remap(JOB(ResampleJob) job) {
    uint32_t number = (blockIdx.x * BLOCK_THREADS + threadIdx.x) * N;
    if (number >= job.count) {
        return;
    }
    int64_t offset = offset_of(job.from_walk, number);
    bool inside = true;
    for (int axis = 0; axis < job.axis_count; axis++) {
        int32_t source = taps_of(job.axes[axis], number)->source;
        inside &= source >= 0;
        offset += source * job.axes[axis].stride;
    }
    Packet<T, N> packet;
    if (inside) {
        packet = load_packet<N>(static_cast<const T *>(job.from) + offset);
    } else {
        T filler = job.filler ? *static_cast<const T *>(job.filler) : T{};
        UNROLLED
        for (T &lane : packet.lanes) {
            lane = filler;
        }
    }
    store_packet(static_cast<T *>(job.to) + offset_of(job.to_walk, number), packet);
}

/* Sums over the taps of the axes from AXIS on. */
template <int AXIS, int N, typename T>
DEVICE_INLINE void blend_axes(float *sums, const ResampleJob &job, const Tap *const *taps,
                              const T *from) {
    if constexpr (AXIS < MAX_BLENDED_AXES) {
        if (AXIS < job.axis_count) {
            UNROLLED
            for (int lane = 0; lane < N; lane++) {
                sums[lane] = 0;
            }
            NOT_UNROLLED
            for (int index = 0; index < job.axes[AXIS].tap_count; index++) {
                Tap tap = taps[AXIS][index];
                if (tap.weight == 0) {
                    continue;
                }
                float terms[N];
                blend_axes<AXIS + 1, N>(terms, job, taps,
                                        from + tap.source * job.axes[AXIS].stride);
                UNROLLED
                for (int lane = 0; lane < N; lane++) {
                    sums[lane] = fmaf(tap.weight, terms[lane], sums[lane]);
                }
            }
            return;
        }
    }
    load_floats<N>(sums, from);
}

template <typename T, int N> __global__ void blend(JOB(ResampleJob) job) {
    uint32_t number = (blockIdx.x * BLOCK_THREADS + threadIdx.x) * N;
    if (number >= job.count) {
        return;
    }
    const Tap *taps[MAX_BLENDED_AXES];
    UNROLLED
    for (int axis = 0; axis < MAX_BLENDED_AXES; axis++) {
        taps[axis] = axis < job.axis_count ? taps_of(job.axes[axis], number) : nullptr;
    }
    float sums[N];
    blend_axes<0, N>(sums, job, taps,
                     static_cast<const T *>(job.from) + offset_of(job.from_walk, number));
    store_floats<N>(static_cast<T *>(job.to) + offset_of(job.to_walk, number), sums);
}

} // namespace

cudaError_t launch_resample(const ResampleJob *job, cudaStream_t stream) {
    uint32_t packet = job->packed ? PACKET_BYTES / job->element_size : 1;
    uint32_t blocks = blocks_for(job->count / packet, BLOCK_THREADS);
    if (job->blends) {
        return with_float_type(job->type, [&](auto like) {
            using T = decltype(like);
            return launch(job->packed ? blend<T, FULL<T>> : blend<T, 1>, blocks, BLOCK_THREADS, job,
                          stream);
        });
    }
    return with_size(job->element_size, [&](auto like) {
        using T = decltype(like);
        return launch(job->packed ? remap<T, FULL<T>> : remap<T, 1>, blocks, BLOCK_THREADS, job,
                      stream);
    });
}
