/* One kernel walks along the depth; what differs between layouts is how it pools a plane. */
#include "cuda/kernels/pool.h"

#include "cuda/kernels/moments.cuh"
#include "cuda/kernels/window.cuh"

namespace {

/* What a thread works on. Its column counts packets of the input's row for PACKING_COLUMNS. */
struct Place {
    Share share;
    int first_depth, end_depth, row, column;

    DEVICE_INLINE Place(const PoolingJob &job, int channels_in_packet) {
        uint32_t block = blockIdx.x;
        uint32_t tile = take_digit(block, job.tiles);
        uint32_t run = take_digit(block, job.runs);
        uint32_t group = take_digit(block, job.groups);
        uint32_t thread = tile * blockDim.x + threadIdx.x;
        uint32_t channel = group + take_digit(thread, job.lanes) * channels_in_packet;
        share = {block, channel, run * job.tiles.value + tile, job.lanes.value,
                 job.packing == PACKING_COLUMNS};
        column = take_digit(thread, job.columns);
        row = thread;
        first_depth = run * job.run_length;
        end_depth = row < job.axes[HEIGHT].output
                        ? lesser(first_depth + job.run_length, job.axes[DEPTH].output)
                        : 0;
    }

    template <typename T> DEVICE_INLINE const T *input(const PoolingJob &job) const {
        return static_cast<const T *>(job.from) + share.image * job.from_batch_stride +
               share.channel * job.from_channel_stride;
    }

    template <typename T> DEVICE_INLINE T *output(const PoolingJob &job, int first_column) const {
        return static_cast<T *>(job.to) + share.image * job.to_batch_stride +
               share.channel * job.to_channel_stride + row * job.axes[HEIGHT].to_stride +
               first_column * job.axes[WIDTH].to_stride;
    }
};

/* A maximum may as well see an element twice as padding once, and then it needs no branches. */
DEVICE_INLINE int64_t nearest_offset(const SlidingAxis &axis, int position) {
    return (position < 0            ? 0
            : position < axis.input ? position
                                    : axis.input - 1) *
           axis.from_stride;
}

/* Calls `use` with the offset of each tap of a plane's window that is not padding. */
template <typename Use>
DEVICE_INLINE void each_tap(const PoolingJob &job, const Place &place, Use use) {
    const SlidingAxis &height = job.axes[HEIGHT];
    const SlidingAxis &width = job.axes[WIDTH];
    NOT_UNROLLED
    for (int y = 0; y < height.kernel; y++) {
        int row = position_of(height, place.row, y);
        NOT_UNROLLED
        for (int x = 0; is_inside(height, row) && x < width.kernel; x++) {
            int column = position_of(width, place.column, x);
            if (is_inside(width, column)) {
                use(row * height.from_stride + column * width.from_stride);
            }
        }
    }
}

template <int N> struct Maxima {
    float lanes[N];

    DEVICE_INLINE Maxima() {
        UNROLLED
        for (float &lane : lanes) {
            lane = -INFINITY;
        }
    }

    /* One sign for each lane, or one for all. */
    template <int COUNT> DEVICE_INLINE void apply_signs(const float (&signs)[COUNT]) {
        UNROLLED
        for (int lane = 0; lane < N; lane++) {
            lanes[lane] *= signs[lane % COUNT];
        }
    }

    DEVICE_INLINE void raise(const Maxima &other) {
        UNROLLED
        for (int lane = 0; lane < N; lane++) {
            lanes[lane] = larger(lanes[lane], other.lanes[lane]);
        }
    }
};

/* The two ways to pool a plane. `read` loads a packet, and gives each lane its sign. */

template <int N, int TAPS> struct AcrossChannels {
    static constexpr int LOADED = N, CHANNELS = N, RESULTS = N, COLUMNS = 1;

    static DEVICE_INLINE int64_t first_offset(const PoolingJob &job, const Place &place) {
        return nearest_offset(job.axes[WIDTH], position_of(job.axes[WIDTH], place.column, 0));
    }

    template <typename T, typename Read>
    static DEVICE_INLINE Maxima<N> pool(const PoolingJob &job, const Place &place, const T *plane,
                                        float, Read read) {
        Maxima<N> best;
        if constexpr (TAPS == 0) {
            each_tap(job, place, [&](int64_t offset) { best.raise(read(plane + offset)); });
        }
        UNROLLED
        for (int y = 0; y < TAPS; y++) {
            const SlidingAxis &height = job.axes[HEIGHT];
            const T *row = plane + nearest_offset(height, position_of(height, place.row, 0) + y);
            UNROLLED
            for (int x = 0; x < TAPS; x++) {
                const SlidingAxis &width = job.axes[WIDTH];
                best.raise(
                    read(row + nearest_offset(width, position_of(width, place.column, 0) + x)));
            }
        }
        return best;
    }
};

/* First down the columns of a packet, and of its neighbours on each side; then along the row. */
template <int N, int TAPS, int STRIDE> struct AlongRows {
    static constexpr int LOADED = N, CHANNELS = 1, RESULTS = N / STRIDE, COLUMNS = RESULTS;

    static DEVICE_INLINE int64_t first_offset(const PoolingJob &, const Place &place) {
        return place.column * N;
    }

    template <typename T, typename Read>
    static DEVICE_INLINE Maxima<RESULTS> pool(const PoolingJob &job, const Place &place,
                                              const T *plane, float sign, Read read) {
        const SlidingAxis &height = job.axes[HEIGHT];
        int left = place.column > 0 ? -1 : 0;
        int right = (place.column + 1) * N < job.axes[WIDTH].input ? N : N - 1;
        Maxima<N> middle;
        Maxima<2> sides;
        UNROLLED
        for (int y = 0; y < TAPS; y++) {
            const T *packet = plane + place.column * N +
                              nearest_offset(height, position_of(height, place.row, 0) + y);
            middle.raise(read(packet));
            if constexpr (TAPS == 3) {
                sides.lanes[0] = larger(sides.lanes[0], sign * widen(packet[left]));
            }
            if constexpr (TAPS == 3 && STRIDE == 1) {
                sides.lanes[1] = larger(sides.lanes[1], sign * widen(packet[right]));
            }
        }
        Maxima<RESULTS> best;
        UNROLLED
        for (int index = 0; index < RESULTS; index++) {
            int at = index * STRIDE;
            float &result = best.lanes[index];
            result =
                larger(middle.lanes[at], at + 1 < N ? middle.lanes[(at + 1) % N] : sides.lanes[1]);
            if constexpr (TAPS == 3) {
                result = larger(result, at > 0 ? middle.lanes[(at + N - 1) % N] : sides.lanes[0]);
            }
        }
        return best;
    }
};

/* The last two planes that a thread has pooled. */
template <int N> struct RecentPlanes {
    Maxima<N> older, newer;
    int older_depth = -1, newer_depth = -1;

    template <typename Pool> DEVICE_INLINE Maxima<N> at(int depth, Pool pool) {
        if (depth == older_depth) {
            return older;
        }
        if (depth != newer_depth) {
            older = newer;
            older_depth = newer_depth;
            newer = pool(depth);
            newer_depth = depth;
        }
        return newer;
    }
};

/* A pool that halves its input keeps no planes, and has all the loads of a window in flight. */
enum Manner { WALKS, HALVES, HALVES_AND_MEASURES };

/* The maximum over the planes of one window. */
template <Manner MANNER, int N, typename Pool>
DEVICE_INLINE Maxima<N> pool_depth(const SlidingAxis &depth, int output, RecentPlanes<N> &recent,
                                   Pool pool) {
    if constexpr (MANNER != WALKS) {
        Maxima<N> best = pool(2 * output);
        best.raise(pool(2 * output + 1));
        return best;
    } else {
        Maxima<N> best;
        NOT_UNROLLED
        for (int tap = 0; tap < depth.kernel; tap++) {
            int at = position_of(depth, output, tap);
            if (is_inside(depth, at)) {
                best.raise(recent.at(at, pool));
            }
        }
        return best;
    }
}

template <typename T, typename Plane, Manner MANNER>
__global__ void __launch_bounds__(BLOCK_THREADS, 3) max_pool(JOB(PoolingJob) job) {
    constexpr int N = Plane::LOADED;
    constexpr bool MEASURES = MANNER == HALVES_AND_MEASURES;
    const SlidingAxis &depth = job.axes[DEPTH];
    Place place(job, Plane::CHANNELS);
    float signs[Plane::CHANNELS];
    UNROLLED
    for (int lane = 0; lane < Plane::CHANNELS; lane++) {
        uint32_t channel = place.share.channel + lane;
        signs[lane] = job.gamma && load_element(job.gamma, job.gamma_type, channel) < 0 ? -1 : 1;
    }
    const T *from = place.input<T>(job);
    RunningSums<T, N> sums;
    if (MEASURES && place.first_depth < place.end_depth) {
        sums.start(
            from +
            2 * (place.first_depth * depth.from_stride + place.row * job.axes[HEIGHT].from_stride) +
            Plane::first_offset(job, place));
    }
    auto read = [&](const T *packet) {
        Maxima<N> x;
        load_floats<N>(x.lanes, packet);
        if constexpr (MEASURES) {
            sums.add(x.lanes);
        }
        x.apply_signs(signs);
        return x;
    };
    RecentPlanes<Plane::RESULTS> recent;
    T *to = place.output<T>(job, place.column * Plane::COLUMNS);
    NOT_UNROLLED
    for (int output = place.first_depth; output < place.end_depth; output++) {
        Maxima<Plane::RESULTS> best = pool_depth<MANNER>(depth, output, recent, [&](int at) {
            return Plane::pool(job, place, from + at * depth.from_stride, signs[0], read);
        });
        best.apply_signs(signs);
        store_floats<Plane::RESULTS>(to + output * depth.to_stride, best.lanes);
    }
    if constexpr (MEASURES) {
        sums.deposit(job.measurement, place.share);
    }
}

/* The taps that count towards a mean. In ceil mode, some may lie even beyond the pads. */
DEVICE_INLINE int count_taps(const SlidingAxis &axis, int output, bool counts_pads) {
    int count = 0;
    for (int tap = 0; tap < axis.kernel; tap++) {
        int position = position_of(axis, output, tap);
        count += counts_pads ? position < axis.input + axis.pad_end : is_inside(axis, position);
    }
    return count;
}

template <typename T, int N> __global__ void average_pool(JOB(PoolingJob) job) {
    const SlidingAxis &depth = job.axes[DEPTH];
    Place place(job, N);
    int in_plane = count_taps(job.axes[HEIGHT], place.row, job.counts_pads) *
                   count_taps(job.axes[WIDTH], place.column, job.counts_pads);
    for (int output = place.first_depth; output < place.end_depth; output++) {
        float sums[N] = {};
        for (int tap = 0; tap < depth.kernel; tap++) {
            int at = position_of(depth, output, tap);
            if (!is_inside(depth, at)) {
                continue;
            }
            each_tap(job, place, [&](int64_t offset) {
                float x[N];
                load_floats<N>(x, place.input<T>(job) + at * depth.from_stride + offset);
                UNROLLED
                for (int lane = 0; lane < N; lane++) {
                    sums[lane] += x[lane];
                }
            });
        }
        float count = in_plane * count_taps(depth, output, job.counts_pads);
        UNROLLED
        for (float &sum : sums) {
            sum /= count;
        }
        store_floats<N>(place.output<T>(job, place.column) + output * depth.to_stride, sums);
    }
}

typedef void Kernel(PoolingJob);

template <typename T, typename Plane> Kernel *choose_manner(const PoolingJob &job) {
    return job.measurement.partials ? max_pool<T, Plane, HALVES_AND_MEASURES>
           : job.halves             ? max_pool<T, Plane, HALVES>
                                    : max_pool<T, Plane, WALKS>;
}

template <typename T> Kernel *choose_kernel(const PoolingJob &job) {
    constexpr int N = FULL<T>;
    if (job.packing == PACKING_NONE) {
        return job.averages ? average_pool<T, 1> : max_pool<T, AcrossChannels<1, 0>, WALKS>;
    }
    if (job.packing == PACKING_CHANNELS) {
        return job.averages    ? average_pool<T, N>
               : job.taps == 2 ? choose_manner<T, AcrossChannels<N, 2>>(job)
               : job.taps == 3 ? max_pool<T, AcrossChannels<N, 3>, WALKS>
                               : max_pool<T, AcrossChannels<N, 0>, WALKS>;
    }
    return job.taps == 2                 ? choose_manner<T, AlongRows<N, 2, 2>>(job)
           : job.axes[WIDTH].stride == 1 ? max_pool<T, AlongRows<N, 3, 1>, WALKS>
                                         : max_pool<T, AlongRows<N, 3, 2>, WALKS>;
}

} // namespace

cudaError_t launch_pool(const PoolingJob *job, cudaStream_t stream) {
    uint32_t blocks = job->batch * job->groups.value * job->runs.value * job->tiles.value;
    return with_float_type(job->type, [&](auto like) {
        return launch(choose_kernel<decltype(like)>(*job), blocks, job->threads, job, stream);
    });
}
