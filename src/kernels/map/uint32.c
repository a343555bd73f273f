/* The functions of uint32 that int64, in which it is computed, would make much slower. */
#ifndef KERNELS_GENERIC

#include <stdint.h>

typedef uint32_t Lane;
typedef uint32_t WrappingLane;

#include "kernels/map/integers.h"

MapKernel *const KERNEL_NAME(map_uint32)[MAP_INTEGER_FUNCTION_COUNT] = {
    ORDERING_KERNELS, [MAP_DIVIDE] = divide_kernel, [MAP_REMAINDER] = remainder_kernel,
    [MAP_MODULO] = remainder_kernel};

#endif
