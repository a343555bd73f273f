/* The cheapest functions of int16, in twice as many lanes as int32 has. */
#ifndef KERNELS_GENERIC

#include <stdint.h>

typedef int16_t Lane;
typedef uint16_t WrappingLane;

#include "kernels/map/integers.h"

MapKernel *const KERNEL_NAME(map_int16)[MAP_INTEGER_FUNCTION_COUNT] = {BORROWED_KERNELS,
                                                                       ORDERING_KERNELS};

#endif
