/* Convolution of planar float32, with pixels across the lanes and each weight broadcast. */
#pragma once

#include "kernels/gemm/gemm.h"

enum { MAX_PLANAR_OUTPUTS = 4 };

/* One product of each output: where its input and its weights are. */
typedef struct PlanarTerm {
    int32_t input, weights;
} PlanarTerm;

/* results[n * pitch + p] = sum over terms of inputs[term.input + p] * weights[term.weights + n] */
typedef struct PlanarBlock {
    const float *inputs, *weights;
    const PlanarTerm *terms;
    int64_t term_count;
    int64_t pixels; /* up to a strip more are read and written */
    int outputs;
    float *results;
    int64_t pitch;
    const float *bias; /* or NULL */
    float low, high;
    Prefetcher *prefetcher;
} PlanarBlock;

typedef struct PlanarKernel {
    int strips[MAX_PLANAR_OUTPUTS]; /* the pixels of a register tile, for 1, 2... outputs */
    /* Adds in the order of the float32 GEMM kernel, and so gives its bits. */
    void (*convolve)(const PlanarBlock *block);
} PlanarKernel;
