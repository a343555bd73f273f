/* The element-wise kernels of int32, in which smaller integers are computed too. */
#include <stdint.h>

typedef int32_t Lane;
typedef uint32_t WrappingLane;
#define LANES_ARE_INT32

#include "kernels/map/integers.h"

MapKernel *const KERNEL_NAME(map_int32)[MAP_INTEGER_FUNCTION_COUNT] = {BORROWED_KERNELS,
                                                                       INTEGER_KERNELS};
