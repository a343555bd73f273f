/* Scaling by powers of two, which rounds nothing. */
#pragma once

#include "kernels/gemm/profile.h"
#include "kernels/vector/lanes.h"

KERNEL_INLINE Vector magnitude_of(Vector x) { return (Vector)((IntVector)x & INT32_MAX); }

KERNEL_INLINE Vector power_below(Vector x) { return (Vector)((BitsVector)x & 0x7f800000); }

/* Of a power of two, or 0 for 0. */
KERNEL_INLINE Vector power_inverse(Vector x) {
    return vector_select(x == 0, x, (Vector)((254U << 23) - (BitsVector)x));
}

ProfileKernel KERNEL_NAME(profile_weights);
