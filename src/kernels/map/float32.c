/* The element-wise kernels of float32. */
typedef float Lane;
typedef float WrappingLane;

#include "kernels/map/floats.h"

KERNEL(gated_tanh, 2, (vector_sigmoid(a) * vector_tanh(b)))
KERNEL(gated_add, 3, vector_multiply_add(vector_sigmoid(a), b, c))

MapKernel *const KERNEL_NAME(map_float32)[MAP_FUNCTION_COUNT] = {
    FLOAT_KERNELS, [MAP_GATED_TANH] = gated_tanh_kernel, [MAP_GATED_ADD] = gated_add_kernel};
