/* ReluV2 and ReluGradV2, on dense tensors. */
#pragma once

#include "cuda/kernels/walk.h"

typedef struct MaskedReluJob {
    void *to;
    const void *from;
    uint8_t *mask; /* may be NULL going forward */
    DataType type;
    uint32_t count; /* a multiple of 8 */
    bool forward;
    bool packed; /* both tensors are aligned to PACKET_BYTES */
} MaskedReluJob;

LAUNCHER launch_masked_relu(const MaskedReluJob *job, cudaStream_t stream);
