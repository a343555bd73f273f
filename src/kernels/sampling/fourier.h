/* The passes of a Stockham FFT in float64, on several signals at once. */
#pragma once

#include <stdint.h>

/* Real and imaginary parts lie apart. Sample n of signal s is at n * width + s. */
typedef struct ComplexArray {
    double *real, *imaginary;
} ComplexArray;

/* Splits `width` interleaved transforms of length radix * parts into radix * width interleaved ones
 * of length `parts`. roots[k * root_step] is exp(-2 pi i k / (radix * parts)). */
typedef struct FourierPass {
    ComplexArray to, from, roots;
    int64_t radix, parts, width, root_step;
} FourierPass;

typedef struct FourierKernels {
    void (*pass)(const FourierPass *pass);
    /* Multiplies sample n of each signal by factors[n]. */
    void (*multiply)(ComplexArray signals, ComplexArray factors, int64_t length, int64_t width);
} FourierKernels;
