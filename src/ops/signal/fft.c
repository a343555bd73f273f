/* Mixed-radix passes, and Bluestein's convolution for lengths with a large prime factor. */
#include "ops/signal/fft.h"

#include <math.h>
#include <string.h>

/* A pass takes time in proportion to its radix. Past this one, the convolution is quicker. */
enum { MAX_RADIX = 97 };

/* 0 if every factor is too large. */
static int64_t next_radix(int64_t length) {
    if (length % 4 == 0) {
        return 4;
    }
    for (int64_t radix = 2; radix <= MAX_RADIX; radix++) {
        if (length % radix == 0) {
            return radix;
        }
    }
    return 0;
}

static bool has_small_factors(int64_t length) {
    while (length > 1 && next_radix(length) != 0) {
        length /= next_radix(length);
    }
    return length == 1;
}

/* Leaves the result in `signals`, which may have traded places with `spare`. */
static void run_passes(const Call *call, const Fft *fft, ComplexArray *signals, ComplexArray *spare,
                       int64_t width) {
    for (int64_t length = fft->padded, root_step = 1; length > 1 && !call_is_cancelled(call);) {
        int64_t radix = next_radix(length);
        length /= radix;
        FourierPass pass = {*spare, *signals,          fft->roots, radix,
                            length, width * root_step, root_step};
        call->runtime->kernels->fourier->pass(&pass);
        root_step *= radix;
        *signals = pass.to;
        *spare = pass.from;
    }
}

static Status allocate_array(const Call *call, int64_t count, ComplexArray *array) {
    array->real = call_allocate(call, 2 * count, sizeof(double));
    if (!array->real) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    array->imaginary = array->real + count;
    return ONNXRUN_OK;
}

/* exp(-2 pi i numerator / denominator), exact at the quarter turns. */
static void set_root(ComplexArray array, int64_t at, int64_t numerator, int64_t denominator) {
    int64_t quarters = 4 * numerator / denominator;
    double angle = M_PI_2 * (double)(4 * numerator % denominator) / (double)denominator;
    double turns[] = {cos(angle), -sin(angle), -cos(angle), sin(angle)};
    array.real[at] = turns[quarters];
    array.imaginary[at] = turns[(quarters + 1) % 4];
}

/* With c[n] = exp(-pi i n^2 / length), the transform of x is c * ((x * c) convolved with 1 / c). */
static Status plan_chirp(const Call *call, Fft *fft) {
    ComplexArray spare;
    TRY(allocate_array(call, fft->length, &fft->chirp));
    TRY(allocate_array(call, fft->padded, &fft->chirp_spectrum));
    TRY(allocate_array(call, fft->padded, &spare));
    ComplexArray filter = fft->chirp_spectrum;
    for (int64_t n = 0, square = 0; n < fft->length; n++) {
        TRY(call_check_cancelled(call));
        set_root(fft->chirp, n, square, 2 * fft->length);
        square = (square + 2 * n + 1) % (2 * fft->length);
        int64_t mirror = n > 0 ? fft->padded - n : 0;
        filter.real[n] = filter.real[mirror] = fft->chirp.real[n] / (double)fft->padded;
        filter.imaginary[n] = filter.imaginary[mirror] =
            -fft->chirp.imaginary[n] / (double)fft->padded;
    }
    run_passes(call, fft, &fft->chirp_spectrum, &spare, 1);
    return call_check_cancelled(call);
}

Status fft_plan(const Call *call, int64_t length, Fft *fft) {
    *fft = (Fft){length, length};
    if (!has_small_factors(length)) {
        for (fft->padded = 1; fft->padded < 2 * length - 1;) {
            fft->padded *= 2;
        }
    }
    TRY(allocate_array(call, fft->padded, &fft->roots));
    for (int64_t k = 0; k < fft->padded; k++) {
        TRY(call_check_cancelled(call));
        set_root(fft->roots, k, k, fft->padded);
    }
    return fft->padded == length ? ONNXRUN_OK : plan_chirp(call, fft);
}

ComplexArray fft_forward(const Call *call, const Fft *fft, ComplexArray signals, ComplexArray spare,
                         int64_t width) {
    const Kernels *kernels = call->runtime->kernels;
    if (fft->padded == fft->length) {
        run_passes(call, fft, &signals, &spare, width);
        return signals;
    }
    kernels->fourier->multiply(signals, fft->chirp, fft->length, width);
    size_t padding = (fft->padded - fft->length) * width * sizeof(double);
    memset(signals.real + fft->length * width, 0, padding);
    memset(signals.imaginary + fft->length * width, 0, padding);
    run_passes(call, fft, &signals, &spare, width);
    kernels->fourier->multiply(signals, fft->chirp_spectrum, fft->padded, width);
    signals = swap_parts(signals);
    run_passes(call, fft, &signals, &spare, width);
    signals = swap_parts(signals);
    kernels->fourier->multiply(signals, fft->chirp, fft->length, width);
    return signals;
}
