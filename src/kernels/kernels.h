/* The vector loops, as one table per instruction set.
 *
 * Every other .c file in this folder is compiled once per instruction set, and exports a const
 * struct of function pointers under KERNEL_NAME. Kernels neither allocate nor start threads, and
 * never touch a byte outside the buffers they are given. */
#pragma once

#include "base/status.h"

typedef struct Kernels {
    const char *name;
    int lanes; /* floats in a vector */
    const struct BlendKernels *blend;
    const struct ConvertKernels *convert;
    const struct ConvolutionKernels *convolution;
    const struct CopyKernels *copy;
    const struct CumulateKernels *cumulate;
    const struct DecodingKernels *decoding;
    const struct DepthwiseKernels *depthwise;
    const struct GemmKernels *gemm;
    const struct LineKernels *lines;
    const struct FourierKernels *fourier;
    const struct GridKernels *grid;
    const struct IndexKernels *index;
    const struct MapKernels *map;
    const struct IntegerKernels *integer;
    const struct MaskedReluKernels *masked_relu;
    const struct OrderKernels *order;
    const struct MomentKernels *moments;
    const struct PoolKernels *pool;
    const struct PromptKernels *prompt;
    const struct ReduceKernels *reduce;
    const struct GemvKernels *gemv;
} Kernels;

/* The table of that name, or the best that the processor can run if `name` is NULL. */
Status kernels_select(const char *name, const Kernels **kernels, Error *error);

/* The tables that the processor can run, from the best down; NULL past the last. */
const Kernels *kernels_at(int index);
