/* Gathers the element-wise kernels of each type. */
#include "kernels/map.h"
#include "kernels/vector.h"

extern MapKernel *const KERNEL_NAME(map_float32)[];
extern MapKernel *const KERNEL_NAME(map_float64)[];
extern MapKernel *const KERNEL_NAME(map_float16)[];
extern MapKernel *const KERNEL_NAME(map_bfloat16)[];
extern MapKernel *const KERNEL_NAME(map_int8)[];
extern MapKernel *const KERNEL_NAME(map_int32)[];
extern MapKernel *const KERNEL_NAME(map_int64)[];
extern MapKernel *const KERNEL_NAME(map_uint8)[];
extern MapKernel *const KERNEL_NAME(map_uint64)[];
extern MapKernel *const KERNEL_NAME(map_bool)[];
extern const MixedKernel KERNEL_NAME(map_mixed)[];

const MapKernels KERNEL_NAME(map_kernels) = {.mixed = KERNEL_NAME(map_mixed),
                                             .functions = {
                                                 [ONNXRUN_FLOAT32] = KERNEL_NAME(map_float32),
                                                 [ONNXRUN_FLOAT64] = KERNEL_NAME(map_float64),
                                                 [ONNXRUN_FLOAT16] = KERNEL_NAME(map_float16),
                                                 [ONNXRUN_BFLOAT16] = KERNEL_NAME(map_bfloat16),
                                                 [ONNXRUN_INT8] = KERNEL_NAME(map_int8),
                                                 [ONNXRUN_INT32] = KERNEL_NAME(map_int32),
                                                 [ONNXRUN_INT64] = KERNEL_NAME(map_int64),
                                                 [ONNXRUN_UINT8] = KERNEL_NAME(map_uint8),
                                                 [ONNXRUN_UINT64] = KERNEL_NAME(map_uint64),
                                                 [ONNXRUN_BOOL] = KERNEL_NAME(map_bool),
                                             }};
