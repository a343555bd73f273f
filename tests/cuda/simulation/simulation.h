/* A stand-in for a GPU, for tests alone. The back end's own kernels are compiled for the host, and
 * linked with these imitations of the calls that it makes to CUDA, cuDNN and cuBLASLt.
 *
 * It is stricter than a GPU where it can be. Queued work runs only when somebody waits for it. The
 * host cannot touch device memory, nor a kernel anything else. New memory is full of NaN. It says
 * nothing about speed, and knows the libraries only as their manuals describe them. */
#pragma once

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <functional>
#include <mutex>
#include <vector>

/* Held by every call that is imitated: the simulated GPU does one thing at a time. */
extern std::recursive_mutex gpu_lock;

/* What tests can read, and set, through the exported `simulation_state`. */
struct State {
    int64_t launches, replays, blocks, bytes;
    int64_t capacity;         /* of the memory */
    int64_t refuses_captures; /* as if another thread had spoilt them */
    int64_t bound_threads;    /* that have the GPU's context */
    int64_t default_waits;    /* of other streams for the default one */
    int64_t has_ended;        /* as if CUDA's destructors had run */
};
extern State state;

/* runtime.cpp */

/* Runs later, or is recorded if the stream is capturing. */
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

/* For queued work. After a fault every wait fails, as on a GPU, and says why. */
void report_fault(const char *cause);
bool has_faulted();

/* A fault unless the thread has bound the GPU. CUDA would bind GPU 0 by itself, right or wrong. */
void require_context();

/* Whether the bytes lie within one allocation. */
bool is_device_memory(const void *data, size_t size);

/* numbers.cpp: the elements that the imitated libraries read and write. */

struct Numbers {
    void *data;
    cudaDataType_t type;
    bool as_tf32 = false;

    double at(int64_t offset) const;
    void set(int64_t offset, double value) const;
};

/* What a library may leave in its workspace. */
void spoil(void *data, size_t size);
