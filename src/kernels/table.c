/* Gathers the kernels of one instruction set. */
#include "kernels/kernels.h"
#include "kernels/vector.h"

extern const struct BlendKernels KERNEL_NAME(blend_kernels);
extern const struct ConvertKernels KERNEL_NAME(convert_kernels);
extern const struct ConvolutionKernels KERNEL_NAME(convolution_kernels);
extern const struct CopyKernels KERNEL_NAME(copy_kernels);
extern const struct CumulateKernels KERNEL_NAME(cumulate_kernels);
extern const struct DecodingKernels KERNEL_NAME(decoding_kernels);
extern const struct DepthwiseKernels KERNEL_NAME(depthwise_kernels);
extern const struct GemmKernels KERNEL_NAME(gemm_kernels);
extern const struct LineKernels KERNEL_NAME(line_kernels);
extern const struct FourierKernels KERNEL_NAME(fourier_kernels);
extern const struct GridKernels KERNEL_NAME(grid_kernels);
extern const struct IndexKernels KERNEL_NAME(index_kernels);
extern const struct MaskedReluKernels KERNEL_NAME(masked_relu_kernels);
extern const struct IntegerKernels KERNEL_NAME(integer_kernels);
extern const struct MapKernels KERNEL_NAME(map_kernels);
extern const struct OrderKernels KERNEL_NAME(order_kernels);
extern const struct MomentKernels KERNEL_NAME(moment_kernels);
extern const struct PoolKernels KERNEL_NAME(pool_kernels);
extern const struct PromptKernels KERNEL_NAME(prompt_kernels);
extern const struct ReduceKernels KERNEL_NAME(reduce_kernels);
extern const struct GemvKernels KERNEL_NAME(gemv_kernels);

const Kernels KERNEL_NAME(kernels) = {
    .name = INSTRUCTION_SET_NAME,
    .lanes = LANES,
    .blend = &KERNEL_NAME(blend_kernels),
    .convert = &KERNEL_NAME(convert_kernels),
    .convolution = &KERNEL_NAME(convolution_kernels),
    .copy = &KERNEL_NAME(copy_kernels),
    .cumulate = &KERNEL_NAME(cumulate_kernels),
    .decoding = &KERNEL_NAME(decoding_kernels),
    .depthwise = &KERNEL_NAME(depthwise_kernels),
    .gemm = &KERNEL_NAME(gemm_kernels),
    .lines = &KERNEL_NAME(line_kernels),
    .fourier = &KERNEL_NAME(fourier_kernels),
    .grid = &KERNEL_NAME(grid_kernels),
    .index = &KERNEL_NAME(index_kernels),
    .masked_relu = &KERNEL_NAME(masked_relu_kernels),
    .integer = &KERNEL_NAME(integer_kernels),
    .map = &KERNEL_NAME(map_kernels),
    .order = &KERNEL_NAME(order_kernels),
    .moments = &KERNEL_NAME(moment_kernels),
    .pool = &KERNEL_NAME(pool_kernels),
    .prompt = &KERNEL_NAME(prompt_kernels),
    .reduce = &KERNEL_NAME(reduce_kernels),
    .gemv = &KERNEL_NAME(gemv_kernels),
};
