/* The cheapest functions of bfloat16, which separate casts would slow down several times. */
typedef float Lane;
typedef float WrappingLane;
#define STORED_HALF ONNXRUN_BFLOAT16

#include "kernels/map/floats.h"

MapKernel *const KERNEL_NAME(map_bfloat16)[MAP_FUNCTION_COUNT] = {
    BASIC_KERNELS, [MAP_PASS_BETWEEN] = pass_between_kernel};
