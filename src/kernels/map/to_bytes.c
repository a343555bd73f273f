/* The functions of float32 whose results are nearly always cast to bytes, together with that cast.
 */
typedef float Lane;
typedef float WrappingLane;
#define RESULT_IS_BYTE

#include "kernels/map/floats.h"

MapKernel *const KERNEL_NAME(map_to_bytes)[MAP_FUNCTION_COUNT] = {
    [MAP_EQUAL] = equal_kernel,
    [MAP_LESS] = less_kernel,
    [MAP_LESS_OR_EQUAL] = less_or_equal_kernel,
    [MAP_QUANTIZE] = quantize_kernel,
};
