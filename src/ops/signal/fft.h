/* The fast Fourier transform of any length. It works in float64 for every type: a spectrum's quiet
 * bins then keep their accuracy next to loud ones, which matters once a logarithm is taken. */
#pragma once

#include "kernels/sampling/fourier.h"
#include "runtime/call.h"

typedef struct Fft {
    int64_t length;
    int64_t padded; /* the length of the passes: more, if `length` has a large prime factor */
    ComplexArray roots;
    ComplexArray chirp, chirp_spectrum; /* for that case */
} Fft;

/* For `prepare`. */
Status fft_plan(const Call *call, int64_t length, Fft *fft);

/* Transforms `width` signals. Both arrays have room for `padded` samples of each, and both are
 * overwritten; returns the one that holds the result. */
ComplexArray fft_forward(const Call *call, const Fft *fft, ComplexArray signals, ComplexArray spare,
                         int64_t width);

/* Swapping the parts before and after a transform inverts it, but for the factor 1 / length. */
static inline ComplexArray swap_parts(ComplexArray array) {
    return (ComplexArray){array.imaginary, array.real};
}
