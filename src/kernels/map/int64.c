/* The element-wise kernels of int64, in which uint32 is computed too. */
#include <stdint.h>

typedef int64_t Lane;
typedef uint64_t WrappingLane;

#include "kernels/map/integers.h"

MapKernel *const KERNEL_NAME(map_int64)[MAP_INTEGER_FUNCTION_COUNT] = {BORROWED_KERNELS,
                                                                       INTEGER_KERNELS};
