/* Stands in front of CUDA's header of this name, so that a C++ compiler takes the kernels. */
#pragma once

#include <cuda_runtime_api.h>
#include <math.h>
#include <stdint.h>

#include <functional>
#include <memory>

#undef __global__
#undef __device__
#undef __forceinline__
#undef __shared__
#undef __grid_constant__
#undef __launch_bounds__
#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static /* one block runs at a time */
#define __grid_constant__
#define __launch_bounds__(...)

extern uint3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
uint32_t __shfl_xor_sync(uint32_t members, uint32_t value, int distance);

inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t(a) * b >> 32; }

inline int __float2int_rz(float x) {
    return x != x ? 0 : x >= 0x1p31F ? INT32_MAX : x <= -0x1p31F ? INT32_MIN : int(x);
}

cudaError_t launch_on_host(const cudaLaunchConfig_t &configuration,
                           void (*call)(void (*kernel)(), const void *job), void (*kernel)(),
                           const void *job, size_t size);

template <typename Job>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *configuration, void (*kernel)(Job),
                               const Job &job) {
    static_assert(sizeof job <= 4096, "a kernel's parameters have this limit on older drivers");
    auto call = [](void (*erased)(), const void *copy) {
        reinterpret_cast<void (*)(Job)>(erased)(*static_cast<const Job *>(copy));
    };
    return launch_on_host(*configuration, call, reinterpret_cast<void (*)()>(kernel), &job,
                          sizeof job);
}
