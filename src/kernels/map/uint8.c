/* The cheapest functions of uint8, in four times as many lanes as int32 has. */
#ifndef KERNELS_GENERIC

#include <stdint.h>

typedef uint8_t Lane;
typedef uint8_t WrappingLane;

#include "kernels/map/integers.h"

MapKernel *const KERNEL_NAME(map_uint8)[MAP_INTEGER_FUNCTION_COUNT] = {ORDERING_KERNELS};

#endif
