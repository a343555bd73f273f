/* The element-wise kernels of uint64. */
#include <stdint.h>

typedef uint64_t Lane;
typedef uint64_t WrappingLane;

#include "kernels/map/integers.h"

MapKernel *const KERNEL_NAME(map_uint64)[MAP_INTEGER_FUNCTION_COUNT] = {INTEGER_KERNELS};
