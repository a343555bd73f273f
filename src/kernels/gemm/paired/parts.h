/* What the three parts of a paired product share. They exist only for AVX-512. */
#pragma once

#include "kernels/gemm/paired.h"
#include "kernels/vector/lanes.h"

enum {
    PANEL = 2 * LANES,
    MR = 8,
    /* Where a staged row's terms are, from its end. */
    ROW_CORRECTION = -2,
    ROW_SCALE = -1,
};

/* The first so many rows of B are in pairs. */
KERNEL_INLINE int64_t paired_depth(int64_t k) { return k / 3 * 2; }

KERNEL_INLINE Vector power_below(Vector x) { return (Vector)((BitsVector)x & 0x7f800000); }

/* Of a power of two. That of 0 is finite. */
KERNEL_INLINE Vector power_inverse(Vector x) { return (Vector)((254U << 23) - (BitsVector)x); }

bool KERNEL_NAME(paired_balance)(float *packed, int64_t k, int64_t columns,
                                 const PairedScales *scales);
void KERNEL_NAME(paired_stage)(const GemmBlock *block, const float *factors, float *staged);
