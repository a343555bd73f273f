/* The commonest depthwise convolution of bytes, on processors with 32 vector registers. */
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/integer/requantize.h"

enum { SLIDING_SIZE = 3 };

typedef struct SlidingWindows {
    /* A is a whole plane of the input, and its strides are from one input to the next. B is as for
     * by_channel.h, with a group of taps for each column of the window. C and the addend are bytes.
     */
    const GemmBlock *block;
    int64_t height, width;   /* of A */
    int64_t top, left;       /* of the first window */
    int64_t line_step, step; /* between windows; the second is 1 or 2 */
    bool flips;              /* A is of the other type of byte than the kernel's */
    int padding;             /* in the kernel's type */
    const Requantization *requantization;
    int64_t first_column;
} SlidingWindows;

typedef struct SlidingKernel {
    void (*convolve)(const SlidingWindows *windows); /* NULL if there is none */
} SlidingKernel;
