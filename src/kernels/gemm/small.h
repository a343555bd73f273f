/* What gemv.c takes from small.c for its table. */
#pragma once

#include "kernels/gemm/gemv.h"
#include "kernels/vector.h"

void KERNEL_NAME(multiply_small)(const SmallProduct *product);
