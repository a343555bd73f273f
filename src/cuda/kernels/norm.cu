/* The three kernels of a normalisation. */
#include "cuda/kernels/norm.h"

#include "cuda/kernels/moments.cuh"

namespace {

enum { LOADS = 4 };

/* The rows that a thread visits, a block's height apart. */
template <int N> struct Column {
    Share share;
    uint32_t first_row, end_row;
    uint32_t first_number, row_length;

    DEVICE_INLINE Column(const NormJob &job, uint32_t block) {
        const Measurement &how = job.measurement;
        uint32_t packet = block % job.tiles * job.lanes + threadIdx.x % job.lanes;
        uint32_t part = block / job.tiles % how.parts;
        uint32_t group = block / job.tiles / how.parts;
        share = {job.planar ? group / how.channels : group,
                 job.planar ? group % how.channels : packet * N, part, job.lanes, job.planar};
        first_row = part * job.part_rows + threadIdx.x / job.lanes;
        end_row = packet < job.width ? lesser((part + 1) * job.part_rows, job.rows) : 0;
        row_length = job.width * N;
        first_number = group * job.rows * row_length + packet * N;
    }

    template <typename T> DEVICE_INLINE T *at(T *data, const Walk &walk, uint32_t row) const {
        return data + offset_of(walk, first_number + row * row_length);
    }

    /* Calls `use` with each row's number and packet. Several loads are in flight at a time. */
    template <typename T, typename Use>
    DEVICE_INLINE void visit(const NormJob &job, Use use) const {
        const T *from = static_cast<const T *>(job.measurement.input);
        NOT_UNROLLED
        for (uint32_t row = first_row; row < end_row; row += LOADS * job.height) {
            const T *sources[LOADS];
            UNROLLED
            for (int index = 0; index < LOADS; index++) {
                uint32_t own = row + index * job.height;
                sources[index] = at(from, job.from_walk, own < end_row ? own : row);
            }
            Packet<T, N> packets[LOADS];
            UNROLLED
            for (int index = 0; index < LOADS; index++) {
                packets[index] = load_packet<N>(sources[index]);
            }
            UNROLLED
            for (int index = 0; index < LOADS; index++) {
                if (row + index * job.height < end_row) {
                    float x[N];
                    load_floats<N>(x, packets[index].lanes);
                    use(row + index * job.height, x);
                }
            }
        }
    }
};

template <typename T, int N>
__global__ void __launch_bounds__(BLOCK_THREADS, 4) measure(JOB(NormJob) job) {
    Column<N> column(job, blockIdx.x);
    RunningSums<T, N> sums;
    if (column.first_row < column.end_row) {
        sums.start(column.at(static_cast<const T *>(job.measurement.input), job.from_walk,
                             column.first_row));
    }
    column.template visit<T>(job, [&](uint32_t, float *x) { sums.add(x); });
    sums.deposit(job.measurement, column.share);
}

/* What rounding takes from the mean goes into the shift. */
DEVICE_INLINE ChannelScaling scaling_of(double mean, double scale, double beta) {
    double lost = isinf(scale) ? 0 : (mean - float(mean)) * scale;
    return {float(mean), float(scale), float(beta - lost)};
}

/* Gives every thread of the block the sum. */
DEVICE_INLINE PowerSums share_total(PowerSums own) {
    __shared__ PowerSums total;
    own = sum_threads(own, threadIdx.x, blockDim.x, 1);
    if (threadIdx.x == 0) {
        total = own;
    }
    __syncthreads();
    return total;
}

/* A thread's share, all in float64: for the rare numbers whose squares overflow float32. */
DEVICE_INLINE PowerSums measure_again(const ScalingJob &job, uint32_t image, uint32_t first,
                                      double pivot) {
    const Measurement &how = job.measurement;
    PowerSums own = {};
    for (uint32_t index = threadIdx.x; index < how.sharing.value * job.pixel_count;
         index += blockDim.x) {
        int64_t offset = image * how.batch_stride +
                         (first + index / job.pixel_count) * how.channel_stride +
                         offset_of(job.pixels, index % job.pixel_count);
        double deviation = load_element(how.input, how.type, offset) - pivot;
        own = {own.sum + deviation, own.squares + deviation * deviation};
    }
    return own;
}

/* A block for each set of channels with common statistics. */
__global__ void find_scalings(JOB(ScalingJob) job) {
    const Measurement &how = job.measurement;
    uint32_t instance = blockIdx.x * how.sharing.value;
    const PowerSums *partials = how.partials + int64_t(instance) * how.parts;
    PowerSums own = {};
    for (uint32_t part = threadIdx.x; part < how.sharing.value * how.parts; part += blockDim.x) {
        own = {own.sum + partials[part].sum, own.squares + partials[part].squares};
    }
    uint32_t image = instance / how.channels;
    uint32_t first = instance % how.channels;
    double pivot =
        finite_or_zero(load_element(how.input, how.type, pivot_offset(how, image, first)));
    PowerSums total = share_total(own);
    if (!isfinite(total.squares)) {
        total = share_total(measure_again(job, image, first, pivot));
    }
    double count = how.sharing.value * job.pixel_count;
    double offset = total.sum / count;
    double mean = pivot + offset;
    double variance = total.squares / count - offset * offset;
    variance = variance < 0 ? 0 : variance;
    for (uint32_t index = threadIdx.x; index < how.sharing.value; index += blockDim.x) {
        double gamma = load_element(job.gamma, job.small_type, first + index);
        job.scalings[instance + index] =
            scaling_of(mean, gamma / sqrt(variance + job.epsilon),
                       load_element(job.beta, job.small_type, first + index));
    }
    if (threadIdx.x == 0 && job.mean) {
        store_element(job.mean, job.small_type, instance, float(mean));
    }
    if (threadIdx.x == 0 && job.variance) {
        store_element(job.variance, job.small_type, instance, float(variance));
    }
}

/* The blocks go backwards, so the first ones find in the cache what was measured last. */
template <typename T, int N>
__global__ void __launch_bounds__(BLOCK_THREADS, 4) normalize(JOB(NormJob) job) {
    Column<N> column(job, gridDim.x - 1 - blockIdx.x);
    if (column.first_row >= column.end_row) {
        return;
    }
    const ChannelScaling *first =
        job.scalings + column.share.image * job.measurement.channels + column.share.channel;
    ChannelScaling scalings[N];
    UNROLLED
    for (int lane = 0; lane < N; lane++) {
        scalings[lane] = first[job.planar ? 0 : lane];
    }
    const Activation &then = job.activation;
    column.template visit<T>(job, [&](uint32_t row, float *x) {
        UNROLLED
        for (int lane = 0; lane < N; lane++) {
            const ChannelScaling &by = scalings[lane];
            float y = fmaf(x[lane] - by.mean, by.scale, by.shift);
            x[lane] = clamped(y < 0 ? y * then.slope : y, then.low, then.high);
        }
        store_floats<N>(column.at(static_cast<T *>(job.to), job.to_walk, row), x);
    });
}

cudaError_t launch_over_rows(void (*kernel)(NormJob), const NormJob *job, cudaStream_t stream) {
    return launch(kernel, job->groups * job->measurement.parts * job->tiles,
                  job->lanes * job->height, job, stream);
}

} // namespace

cudaError_t launch_measure(const NormJob *job, cudaStream_t stream) {
    return with_float_type(job->measurement.type, [&](auto like) {
        using T = decltype(like);
        return launch_over_rows(job->packed ? measure<T, FULL<T>> : measure<T, 1>, job, stream);
    });
}

cudaError_t launch_find_scalings(const ScalingJob *job, cudaStream_t stream) {
    const Measurement &how = job->measurement;
    uint32_t threads =
        how.sharing.value * how.parts > 4 * WARP_THREADS ? BLOCK_THREADS : WARP_THREADS;
    return launch(find_scalings, job->batch * how.channels / how.sharing.value, threads, job,
                  stream);
}

cudaError_t launch_normalize(const NormJob *job, cudaStream_t stream) {
    return with_float_type(job->measurement.type, [&](auto like) {
        using T = decltype(like);
        return launch_over_rows(job->packed ? normalize<T, FULL<T>> : normalize<T, 1>, job, stream);
    });
}
