/* Strided copies, and transposition through shared memory. */
#include "cuda/kernels/copy.h"

#include "cuda/kernels/common.cuh"

namespace {

enum { PACKETS = 4, TILE = WARP_THREADS, TILE_STEP = BLOCK_THREADS / TILE };

template <typename Bytes> __global__ void copy(JOB(CopyJob) job) {
    uint32_t first = blockIdx.x * PACKETS * BLOCK_THREADS + threadIdx.x;
    uint32_t count = job.axes.count / job.packet;
    const Bytes *sources[PACKETS];
    UNROLLED
    for (int index = 0; index < PACKETS; index++) {
        uint32_t number = lesser(first + index * BLOCK_THREADS, count - 1) * job.packet;
        sources[index] =
            reinterpret_cast<const Bytes *>(static_cast<const char *>(job.from) +
                                            offset_of(job.axes.from, number) * job.element_size);
    }
    Bytes packets[PACKETS];
    UNROLLED
    for (int index = 0; index < PACKETS; index++) {
        packets[index] = *sources[index];
    }
    UNROLLED
    for (int index = 0; index < PACKETS; index++) {
        uint32_t packet = first + index * BLOCK_THREADS;
        if (packet < count) {
            int64_t offset = offset_of(job.axes.to, packet * job.packet) * job.element_size;
            *reinterpret_cast<Bytes *>(static_cast<char *>(job.to) + offset) = packets[index];
        }
    }
}

template <typename T> __global__ void transpose(JOB(TransposeJob) job) {
    /* The spare column spreads a column's elements over the banks. */
    __shared__ T tile[TILE][TILE + 1];
    uint32_t written_tiles = (job.written.count + TILE - 1) / TILE;
    uint32_t read_tiles = (job.read.count + TILE - 1) / TILE;
    uint32_t written = blockIdx.x % written_tiles * TILE;
    uint32_t read = blockIdx.x / written_tiles % read_tiles * TILE;
    uint32_t other = blockIdx.x / written_tiles / read_tiles;
    uint32_t lane = threadIdx.x % TILE;
    uint32_t first_row = threadIdx.x / TILE;

    const T *from = static_cast<const T *>(job.from) + offset_of(job.others.from, other) +
                    offset_of(job.read.from, lesser(read + lane, job.read.count - 1));
    T elements[TILE / TILE_STEP];
    UNROLLED
    for (int row = 0; row < TILE; row += TILE_STEP) {
        uint32_t number = lesser(written + first_row + row, job.written.count - 1);
        elements[row / TILE_STEP] = from[offset_of(job.written.from, number)];
    }
    UNROLLED
    for (int row = 0; row < TILE; row += TILE_STEP) {
        tile[first_row + row][lane] = elements[row / TILE_STEP];
    }
    __syncthreads();
    if (written + lane >= job.written.count) {
        return;
    }
    T *to = static_cast<T *>(job.to) + offset_of(job.others.to, other) +
            offset_of(job.written.to, written + lane);
    for (uint32_t row = first_row; row < TILE && read + row < job.read.count; row += TILE_STEP) {
        to[offset_of(job.read.to, read + row)] = tile[lane][row];
    }
}

} // namespace

cudaError_t launch_copy(const CopyJob *job, cudaStream_t stream) {
    uint32_t blocks = blocks_for(job->axes.count / job->packet, PACKETS * BLOCK_THREADS);
    return with_size(job->element_size * job->packet, [&](auto like) {
        return launch(copy<decltype(like)>, blocks, BLOCK_THREADS, job, stream);
    });
}

cudaError_t launch_transpose(const TransposeJob *job, cudaStream_t stream) {
    uint32_t blocks = blocks_for(job->written.count, TILE) * blocks_for(job->read.count, TILE) *
                      job->others.count;
    return with_size(job->element_size, [&](auto like) {
        return launch(transpose<decltype(like)>, blocks, BLOCK_THREADS, job, stream);
    });
}
