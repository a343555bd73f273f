/* Each thread folds its share of a result's elements, and then its block joins the shares. */
#include "cuda/kernels/reduce.h"

#include "cuda/kernels/common.cuh"

namespace {

enum { LOADS = 4 };

constexpr uint32_t NOWHERE = UINT32_MAX;

DEVICE_INLINE bool seeks_extreme(Fold fold) { return fold == FOLD_MAXIMUM || fold == FOLD_MINIMUM; }

/* Exponentials that are 1 are not added but counted, in `position`. The logarithm of their sum then
 * keeps the others, however small. */
DEVICE_INLINE Partial nothing(Fold fold) {
    return {fold == FOLD_PRODUCT ? 1.0 : 0.0, fold == FOLD_EXPONENTIALS ? 0 : NOWHERE};
}

/* A NaN beats every number. */
DEVICE_INLINE bool is_better(const ReduceJob &job, Partial a, Partial b) {
    if (a.position == NOWHERE || b.position == NOWHERE) {
        return a.position != NOWHERE;
    }
    if (a.value == b.value || (isnan(a.value) && isnan(b.value))) {
        return (a.position > b.position) == (job.outcome == OUTCOME_LAST_POSITION);
    }
    return isnan(a.value) || (job.fold == FOLD_MAXIMUM ? a.value > b.value : a.value < b.value);
}

DEVICE_INLINE Partial join(const ReduceJob &job, Partial a, Partial b) {
    if (seeks_extreme(job.fold)) {
        return is_better(job, b, a) ? b : a;
    }
    return {job.fold == FOLD_PRODUCT ? a.value * b.value : a.value + b.value,
            a.position + b.position};
}

DEVICE_INLINE Partial term(Fold fold, float x, uint32_t position) {
    if (fold == FOLD_EXPONENTIALS) {
        return {x == 0 ? 0 : expf(x), x == 0};
    }
    return {fold == FOLD_MAGNITUDES ? fabsf(x)
            : fold == FOLD_SQUARES  ? double(x) * x
                                    : x,
            position};
}

DEVICE_INLINE void finish(const ReduceJob &job, uint32_t result, Partial total) {
    int64_t offset = offset_of(job.to_walk, result);
    if (job.outcome >= OUTCOME_FIRST_POSITION) {
        static_cast<int64_t *>(job.to)[offset] = total.position;
        return;
    }
    double ones = job.fold == FOLD_EXPONENTIALS ? total.position : 0;
    double mean = total.value / job.length;
    double value = job.outcome == OUTCOME_MEAN   ? mean
                   : job.outcome == OUTCOME_ROOT ? sqrt(total.value)
                   : job.outcome == OUTCOME_LOGARITHM
                       ? (ones ? log1p(ones - 1 + total.value) : log(total.value))
                   : job.outcome == OUTCOME_INVERSE_DEVIATION
                       ? 1 / sqrt(mean + job.epsilon)
                       : (ones ? ones + total.value : total.value);
    store_element(job.to, job.to_type, offset, float(value));
}

template <typename T>
DEVICE_INLINE Partial fold_share(const ReduceJob &job, uint32_t result, uint32_t begin,
                                 uint32_t end) {
    const T *from = static_cast<const T *>(job.from) + offset_of(job.from_walk, result);
    float centre = job.centres ? job.centres[offset_of(job.to_walk, result)] : 0;
    Partial total = nothing(job.fold);
    for (uint32_t first = begin; first < end; first += LOADS * job.lanes) {
        T elements[LOADS];
        UNROLLED
        for (int index = 0; index < LOADS; index++) {
            elements[index] =
                from[offset_of(job.folded, lesser(first + index * job.lanes, end - 1))];
        }
        UNROLLED
        for (int index = 0; index < LOADS; index++) {
            uint32_t position = first + index * job.lanes;
            if (position < end) {
                total = join(job, total, term(job.fold, widen(elements[index]) - centre, position));
            }
        }
    }
    return total;
}

template <typename T> __global__ void reduce(JOB(ReduceJob) job) {
    uint32_t side = BLOCK_THREADS / job.lanes;
    uint32_t lane = job.along ? threadIdx.x % job.lanes : threadIdx.x / side;
    uint32_t part = blockIdx.x % job.parts;
    uint32_t result =
        blockIdx.x / job.parts * side + (job.along ? threadIdx.x / job.lanes : threadIdx.x % side);
    Partial total = nothing(job.fold);
    if (result < job.results) {
        uint32_t begin = part * job.part_length;
        total =
            fold_share<T>(job, result, begin + lane, lesser(begin + job.part_length, job.length));
    }
    total = fold_threads(total, lane, job.lanes, job.along ? 1 : side,
                         [&](Partial a, Partial b) { return join(job, a, b); });
    if (lane == 0 && result < job.results && job.parts > 1) {
        job.partials[result * job.parts + part] = total;
    } else if (lane == 0 && result < job.results) {
        finish(job, result, total);
    }
}

/* A block for each result. */
__global__ void join_parts(JOB(ReduceJob) job) {
    Partial total = nothing(job.fold);
    for (uint32_t part = threadIdx.x; part < job.parts; part += blockDim.x) {
        total = join(job, total, job.partials[blockIdx.x * job.parts + part]);
    }
    total = fold_threads(total, threadIdx.x, blockDim.x, 1,
                         [&](Partial a, Partial b) { return join(job, a, b); });
    if (threadIdx.x == 0) {
        finish(job, blockIdx.x, total);
    }
}

} // namespace

cudaError_t launch_reduce(const ReduceJob *job, cudaStream_t stream) {
    uint32_t blocks = blocks_for(job->results, BLOCK_THREADS / job->lanes) * job->parts;
    cudaError_t status = with_float_type(job->from_type, [&](auto like) {
        return launch(reduce<decltype(like)>, blocks, BLOCK_THREADS, job, stream);
    });
    return status == cudaSuccess && job->parts > 1
               ? launch(join_parts, job->results, WARP_THREADS, job, stream)
               : status;
}
