/* A thread takes packets of N elements, so 8 / N neighbours share each byte of the mask. */
#include "cuda/kernels/masked_relu.h"

#include "cuda/kernels/common.cuh"

namespace {

enum { PACKETS = 2, MASK_BITS = 8 };

template <int N> DEVICE_INLINE void rectify(const MaskedReluJob &job, float *x, uint32_t number) {
    uint32_t bits = 0;
    UNROLLED
    for (int lane = 0; lane < N; lane++) {
        bits |= uint32_t(x[lane] > 0) << (number % MASK_BITS + lane);
        x[lane] = x[lane] <= 0 ? 0 : x[lane];
    }
    UNROLLED
    for (int distance = 1; distance < MASK_BITS / N; distance *= 2) {
        bits |= __shfl_xor_sync(~0U, bits, distance);
    }
    if (job.mask && number % MASK_BITS == 0 && number < job.count) {
        job.mask[number / MASK_BITS] = bits;
    }
}

template <typename T, int N> __global__ void masked_relu(JOB(MaskedReluJob) job) {
    uint32_t first = (blockIdx.x * PACKETS * BLOCK_THREADS + threadIdx.x) * N;
    float x[PACKETS][N];
    uint32_t bits[PACKETS];
    UNROLLED
    for (int packet = 0; packet < PACKETS; packet++) {
        uint32_t number = lesser(first + packet * BLOCK_THREADS * N, job.count - N);
        load_floats<N>(x[packet], static_cast<const T *>(job.from) + number);
        bits[packet] = job.forward ? 0 : job.mask[number / MASK_BITS] >> number % MASK_BITS;
    }
    UNROLLED
    for (int packet = 0; packet < PACKETS; packet++) {
        uint32_t number = first + packet * BLOCK_THREADS * N;
        if (job.forward) {
            rectify<N>(job, x[packet], number);
        } else {
            UNROLLED
            for (int lane = 0; lane < N; lane++) {
                x[packet][lane] = bits[packet] >> lane & 1 ? x[packet][lane] : 0;
            }
        }
        if (number < job.count) {
            store_floats<N>(static_cast<T *>(job.to) + number, x[packet]);
        }
    }
}

} // namespace

cudaError_t launch_masked_relu(const MaskedReluJob *job, cudaStream_t stream) {
    return with_float_type(job->type, [&](auto like) {
        using T = decltype(like);
        uint32_t each = PACKETS * BLOCK_THREADS * (job->packed ? FULL<T> : 1);
        return launch(job->packed ? masked_relu<T, FULL<T>> : masked_relu<T, 1>,
                      blocks_for(job->count, each), BLOCK_THREADS, job, stream);
    });
}
