/* The element-wise kernels that select among float16. */
#ifndef KERNELS_GENERIC

#define INFINITY_BITS 0x7c00
#define ONE_BITS 0x3c00

#include "kernels/map/halves.h"

MapKernel *const KERNEL_NAME(map_float16)[MAP_FUNCTION_COUNT] = {HALF_KERNELS};

#endif
