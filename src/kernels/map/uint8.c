/* The cheapest functions of uint8 and bool, in four times as many lanes as int32 has. */
#ifndef KERNELS_GENERIC

#include <stdint.h>

typedef uint8_t Lane;
typedef uint8_t WrappingLane;

#include "kernels/map/integers.h"

MapKernel *const KERNEL_NAME(map_uint8)[MAP_FUNCTION_COUNT] = {BASIC_KERNELS, BITWISE_KERNELS};

MapKernel *const KERNEL_NAME(map_bool)[MAP_FUNCTION_COUNT] = {BITWISE_KERNELS};

#endif
