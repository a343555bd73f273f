/* The element-wise kernels that select among bfloat16. */
#ifndef KERNELS_GENERIC

#define INFINITY_BITS 0x7f80
#define ONE_BITS 0x3f80

#include "kernels/map/halves.h"

MapKernel *const KERNEL_NAME(map_bfloat16)[MAP_FUNCTION_COUNT] = {HALF_KERNELS};

#endif
