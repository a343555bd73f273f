/* Gathers the element-wise kernels of each type. */
#include "kernels/map/map.h"
#include "kernels/vector.h"

extern MapKernel *const KERNEL_NAME(map_float32)[];
extern MapKernel *const KERNEL_NAME(map_float64)[];
extern MapKernel *const KERNEL_NAME(map_float16)[];
extern MapKernel *const KERNEL_NAME(map_bfloat16)[];
extern MapKernel *const KERNEL_NAME(map_int8)[];
extern MapKernel *const KERNEL_NAME(map_int16)[];
extern MapKernel *const KERNEL_NAME(map_int32)[];
extern MapKernel *const KERNEL_NAME(map_int64)[];
extern MapKernel *const KERNEL_NAME(map_uint8)[];
extern MapKernel *const KERNEL_NAME(map_uint16)[];
extern MapKernel *const KERNEL_NAME(map_uint32)[];
extern MapKernel *const KERNEL_NAME(map_uint64)[];
extern const MixedKernel KERNEL_NAME(map_mixed)[];

/* The kernels for storage types are only shortcuts, which the generic table does without. */
const MapKernels KERNEL_NAME(map_kernels) = {
    .functions[ONNXRUN_FLOAT32] = KERNEL_NAME(map_float32),
    .functions[ONNXRUN_FLOAT64] = KERNEL_NAME(map_float64),
    .functions[ONNXRUN_INT32] = KERNEL_NAME(map_int32),
    .functions[ONNXRUN_INT64] = KERNEL_NAME(map_int64),
    .functions[ONNXRUN_UINT64] = KERNEL_NAME(map_uint64),
    .mixed = KERNEL_NAME(map_mixed),
#ifndef KERNELS_GENERIC
    .functions[ONNXRUN_FLOAT16] = KERNEL_NAME(map_float16),
    .functions[ONNXRUN_BFLOAT16] = KERNEL_NAME(map_bfloat16),
    .functions[ONNXRUN_INT8] = KERNEL_NAME(map_int8),
    .functions[ONNXRUN_UINT8] = KERNEL_NAME(map_uint8),
    .functions[ONNXRUN_INT16] = KERNEL_NAME(map_int16),
    .functions[ONNXRUN_UINT16] = KERNEL_NAME(map_uint16),
    .functions[ONNXRUN_UINT32] = KERNEL_NAME(map_uint32),
#endif
};
