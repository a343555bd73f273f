/* What the files of this folder contribute to ConvolutionKernels. */
#pragma once

#include "kernels/convolution/convolution.h"
#include "kernels/vector.h"

/* A line of positions for FEW_TILES rows takes 24 registers. */
enum { HAS_FEW_TILES = VECTOR_REGISTERS >= 32 };

void KERNEL_NAME(stage_bfloat16)(const Staging *given);
void KERNEL_NAME(winograd_mix_taps)(float *to, const float *from, int64_t tap_stride, int64_t count,
                                    int position);
void KERNEL_NAME(winograd_join_slabs)(float *first, int64_t stride, int64_t count);
void KERNEL_NAME(multiply_few_tiles)(const PositionProducts *products);

extern const struct GuardKernels KERNEL_NAME(guard_kernels);
extern const struct PlanarKernel KERNEL_NAME(planar_kernel);
extern const WinogradKernel KERNEL_NAME(winograd_kernels)[WINOGRAD_KERNEL_COUNT];
