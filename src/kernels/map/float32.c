/* The element-wise kernels of float32. */
typedef float Lane;
typedef float WrappingLane;

#include "kernels/map/floats.h"

MapKernel *const KERNEL_NAME(map_float32)[MAP_FUNCTION_COUNT] = {FLOAT_KERNELS};
