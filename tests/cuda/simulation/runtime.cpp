/* Imitates the CUDA runtime: memory, streams and graphs. */
#include <cuda.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

#include "simulation.h"

using Lock = std::lock_guard<std::recursive_mutex>;
using Work = std::vector<std::function<void()>>;

struct CUstream_st {
    Work queued, captured;
    bool captures = false;
};
struct CUgraph_st {
    Work work;
};
struct CUgraphExec_st {
    Work work;
};
struct CUevent_st {};
struct CUctx_st {};

std::recursive_mutex gpu_lock;
State state = {.capacity = int64_t(4) << 30};

extern "C" __attribute__((visibility("default"))) State *simulation_state() { return &state; }

/* These outlive static destructors, since Python releases some things even later. */
static auto &blocks = *new std::map<const char *, size_t>;
static auto &streams = *new std::set<cudaStream_t>;
static const char *fault;
static thread_local cudaStream_t capturing;
static thread_local CUcontext bound;

void report_fault(const char *cause) { fault = fault ? fault : cause; }

bool has_faulted() { return fault; }

static cudaError_t last_fault() { return fault ? cudaErrorLaunchFailure : cudaSuccess; }

const char *cudaGetErrorString(cudaError_t result) {
    return result == cudaErrorLaunchFailure ? fault : "the simulation refused the call";
}

/* ---- The device ------------------------------------------------------------------------------ */

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    *count = !visible || *visible == '0';
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

static CUresult get_context(CUcontext *context) {
    *context = bound;
    return CUDA_SUCCESS;
}

static CUresult set_context(CUcontext context) {
    Lock lock(gpu_lock);
    state.bound_threads += (context != nullptr) - (bound != nullptr);
    bound = context;
    return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *) {
    *function = !strcmp(name, "cuCtxGetCurrent")   ? reinterpret_cast<void *>(get_context)
                : !strcmp(name, "cuCtxSetCurrent") ? reinterpret_cast<void *>(set_context)
                                                   : nullptr;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    static CUctx_st primary;
    if (state.has_ended || device != 0) {
        return state.has_ended ? cudaErrorCudartUnloading : cudaErrorInvalidDevice;
    }
    set_context(&primary);
    return cudaSuccess;
}

void require_context() {
    if (!bound) {
        report_fault("a thread that has not bound the GPU used it");
    }
}

/* ---- Streams --------------------------------------------------------------------------------- */

/* A thread that is capturing must not allocate or wait. That is a fault of the back end's, although
 * it would recover by launching step by step. */
static bool is_forbidden() {
    require_context();
    if (capturing) {
        report_fault("a call that cannot be captured was made during a capture");
    }
    return capturing;
}

static void protect_blocks(int protection) {
    for (auto [start, size] : blocks) {
        mprotect(const_cast<char *>(start), size, protection);
    }
}

static void drain(cudaStream_t stream) {
    if (!stream->queued.empty()) {
        protect_blocks(PROT_READ | PROT_WRITE);
        for (size_t index = 0; index < stream->queued.size() && !fault; index++) {
            stream->queued[index]();
        }
        protect_blocks(PROT_NONE);
        stream->queued.clear();
    }
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
    Lock lock(gpu_lock);
    require_context();
    if (!streams.count(stream)) {
        return cudaErrorInvalidResourceHandle;
    }
    state.launches += !stream->captures;
    (stream->captures ? stream->captured : stream->queued).push_back(std::move(work));
    return last_fault();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    Lock lock(gpu_lock);
    streams.insert(*stream = new CUstream_st);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    Lock lock(gpu_lock);
    if (!is_forbidden()) {
        drain(stream);
    }
    return last_fault();
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    Lock lock(gpu_lock);
    require_context();
    drain(stream);
    streams.erase(stream);
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

/* Nobody else has work on this GPU. */
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) {
    Lock lock(gpu_lock);
    state.default_waits += !is_forbidden();
    return last_fault();
}

/* ---- Graphs ---------------------------------------------------------------------------------- */

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
    Lock lock(gpu_lock);
    if (is_forbidden()) {
        return cudaErrorIllegalState;
    }
    stream->captures = true;
    capturing = stream;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    Lock lock(gpu_lock);
    *graph = state.refuses_captures ? nullptr : new CUgraph_st{stream->captured};
    stream->captured.clear();
    stream->captures = false;
    capturing = nullptr;
    return *graph ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long) {
    *executable = new CUgraphExec_st{graph->work};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    Lock lock(gpu_lock);
    state.replays++;
    stream->queued.insert(stream->queued.end(), executable->work.begin(), executable->work.end());
    return last_fault();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    require_context();
    delete executable;
    return cudaSuccess;
}

/* ---- Memory ---------------------------------------------------------------------------------- */

/* Most accesses go to one of the few blocks that were used last. */
static struct { const char *start, *end; } recent[4];

bool is_device_memory(const void *data, size_t size) {
    const char *start = static_cast<const char *>(data);
    for (auto &block : recent) {
        if (start >= block.start && start + size <= block.end) {
            return true;
        }
    }
    auto next = blocks.upper_bound(start);
    if (next == blocks.begin() || start + size > std::prev(next)->first + std::prev(next)->second) {
        return false;
    }
    static unsigned turn;
    recent[turn++ % 4] = {std::prev(next)->first, std::prev(next)->first + std::prev(next)->second};
    return true;
}

cudaError_t cudaMalloc(void **data, size_t size) {
    Lock lock(gpu_lock);
    if (is_forbidden() || fault) {
        return last_fault();
    }
    void *block = state.bytes + int64_t(size) > state.capacity
                      ? MAP_FAILED
                      : mmap(nullptr, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) {
        return cudaErrorMemoryAllocation;
    }
    /* Not all of a large one, of which a workspace uses little. */
    memset(block, 0xff, size < 16 << 20 ? size : 1 << 16);
    mprotect(block, size, PROT_NONE);
    blocks[static_cast<char *>(*data = block)] = size;
    state.blocks++;
    state.bytes += size;
    return cudaSuccess;
}

cudaError_t cudaFree(void *data) {
    Lock lock(gpu_lock);
    auto block = blocks.find(static_cast<char *>(data));
    if (is_forbidden() || block == blocks.end()) {
        report_fault("memory was freed that is not allocated");
        return last_fault();
    }
    for (cudaStream_t stream : streams) {
        drain(stream);
    }
    munmap(data, block->second);
    state.blocks--;
    state.bytes -= block->second;
    blocks.erase(block);
    memset(recent, 0, sizeof recent);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    *available = state.capacity - state.bytes;
    *total = state.capacity;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *data) {
    Lock lock(gpu_lock);
    *attributes = {is_device_memory(data, 1) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered};
    return cudaSuccess;
}

/* The host's memory is treated as if it were pinned, so it is not touched before the next wait. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    Lock lock(gpu_lock);
    if (is_forbidden() || is_device_memory(to, size) != (kind != cudaMemcpyDeviceToHost) ||
        is_device_memory(from, size) != (kind != cudaMemcpyHostToDevice)) {
        return cudaErrorInvalidValue;
    }
    return enqueue(stream, [=] { memcpy(to, from, size); });
}
