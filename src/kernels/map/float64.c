/* The element-wise kernels of float64. */
typedef double Lane;
typedef double WrappingLane;
#define LANES_ARE_FLOAT64

#include "kernels/map/floats.h"

MapKernel *const KERNEL_NAME(map_float64)[MAP_FUNCTION_COUNT] = {FLOAT_KERNELS};
