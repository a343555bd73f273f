/* What winograd.c contributes to an instruction set's ConvolutionKernels. */
#pragma once

#include "kernels/convolution.h"
#include "kernels/vector.h"

extern const WinogradKernel KERNEL_NAME(winograd_kernels)[WINOGRAD_KERNEL_COUNT];

void KERNEL_NAME(winograd_mix_taps)(float *to, const float *from, int64_t tap_stride, int64_t count,
                                    int position);
