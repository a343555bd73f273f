/* The cheapest functions of int8, in four times as many lanes as int32 has. */
#ifndef KERNELS_GENERIC

#include <stdint.h>

typedef int8_t Lane;
typedef uint8_t WrappingLane;

#include "kernels/map/integers.h"

MapKernel *const KERNEL_NAME(map_int8)[MAP_INTEGER_FUNCTION_COUNT] = {
    BORROWED_KERNELS, ORDERING_KERNELS, [MAP_SELECT] = select_kernel};

#endif
