/* The functions that order uint16, in twice as many lanes as int32 has. */
#ifndef KERNELS_GENERIC

#include <stdint.h>

typedef uint16_t Lane;
typedef uint16_t WrappingLane;

#include "kernels/map/integers.h"

MapKernel *const KERNEL_NAME(map_uint16)[MAP_INTEGER_FUNCTION_COUNT] = {ORDERING_KERNELS};

#endif
