/* Checked access to device memory, for the imitations of cuDNN and cuBLASLt. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstring>

#include "simulation.h"

template <typename T> static T &element(void *data, int64_t offset) {
    static T nowhere;
    T *address = static_cast<T *>(data) + offset;
    if (!is_device_memory(address, sizeof(T))) {
        report_fault("a library was led outside device memory");
        return nowhere;
    }
    return *address;
}

double Numbers::at(int64_t offset) const {
    if (type != CUDA_R_32F) {
        return type == CUDA_R_16F ? float(element<__half>(data, offset))
                                  : float(element<__nv_bfloat16>(data, offset));
    }
    uint32_t bits = element<uint32_t>(data, offset) & (as_tf32 ? 0xffffe000 : 0xffffffff);
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

void Numbers::set(int64_t offset, double value) const {
    if (type == CUDA_R_32F) {
        element<float>(data, offset) = float(value);
    } else if (type == CUDA_R_16F) {
        element<__half>(data, offset) = float(value);
    } else {
        element<__nv_bfloat16>(data, offset) = float(value);
    }
}

void spoil(void *data, size_t size) {
    if (is_device_memory(data, size)) {
        memset(data, 0xff, std::min<size_t>(size, 1 << 16));
    } else {
        report_fault("a workspace is not device memory of the stated size");
    }
}
