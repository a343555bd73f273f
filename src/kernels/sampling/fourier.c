/* The passes of a Stockham FFT. Vectors run across signals, so no pass shuffles lanes. */
#include "kernels/sampling/fourier.h"

#include "kernels/vector/doubles.h"

typedef struct Complex {
    Doubles real, imaginary;
} Complex;

KERNEL_INLINE Complex load(ComplexArray from, int64_t at, int count) {
    return (Complex){doubles_load(from.real + at, count), doubles_load(from.imaginary + at, count)};
}

KERNEL_INLINE void store(ComplexArray to, int64_t at, Complex value, int count) {
    doubles_store(to.real + at, value.real, count);
    doubles_store(to.imaginary + at, value.imaginary, count);
}

KERNEL_INLINE Complex add(Complex a, Complex b) {
    return (Complex){a.real + b.real, a.imaginary + b.imaginary};
}

KERNEL_INLINE Complex subtract(Complex a, Complex b) {
    return (Complex){a.real - b.real, a.imaginary - b.imaginary};
}

KERNEL_INLINE Complex times_i(Complex a) { return (Complex){-a.imaginary, a.real}; }

KERNEL_INLINE Complex scale(Complex a, double factor) {
    return (Complex){a.real * factor, a.imaginary * factor};
}

KERNEL_INLINE Complex multiply(Complex a, ComplexArray factors, int64_t at) {
    return add(scale(a, factors.real[at]), scale(times_i(a), factors.imaginary[at]));
}

/* One butterfly, for `count` neighbouring signals. */
typedef struct Butterfly {
    const FourierPass *pass;
    int64_t part, signal;
    int count;
} Butterfly;

KERNEL_INLINE Complex take(Butterfly at, int64_t j) {
    return load(at.pass->from, (at.part + j * at.pass->parts) * at.pass->width + at.signal,
                at.count);
}

KERNEL_INLINE void give(Butterfly at, int64_t k, Complex value) {
    Complex twiddled =
        k == 0 ? value : multiply(value, at.pass->roots, at.part * k * at.pass->root_step);
    store(at.pass->to, (at.part * at.pass->radix + k) * at.pass->width + at.signal, twiddled,
          at.count);
}

KERNEL_INLINE void butterfly_of_four(Butterfly at) {
    Complex even_sum = add(take(at, 0), take(at, 2));
    Complex even_difference = subtract(take(at, 0), take(at, 2));
    Complex odd_sum = add(take(at, 1), take(at, 3));
    Complex odd_difference = times_i(subtract(take(at, 1), take(at, 3)));
    give(at, 0, add(even_sum, odd_sum));
    give(at, 1, subtract(even_difference, odd_difference));
    give(at, 2, subtract(even_sum, odd_sum));
    give(at, 3, add(even_difference, odd_difference));
}

/* Outputs k and radix - k share their sums, as the roots are conjugate. */
KERNEL_INLINE void odd_butterfly(Butterfly at) {
    int64_t radix = at.pass->radix;
    int64_t root_step = at.pass->root_step * at.pass->parts;
    for (int64_t k = 0; k <= radix / 2; k++) {
        Complex cosines = take(at, 0);
        Complex sines = {0};
        for (int64_t j = 1, root = k; j <= radix / 2;
             j++, root += root + k < radix ? k : k - radix) {
            Complex a = take(at, j);
            Complex b = take(at, radix - j);
            cosines = add(cosines, scale(add(a, b), at.pass->roots.real[root * root_step]));
            sines = add(sines, scale(subtract(a, b), at.pass->roots.imaginary[root * root_step]));
        }
        if (k > 0) {
            give(at, radix - k, subtract(cosines, times_i(sines)));
        }
        give(at, k, add(cosines, times_i(sines)));
    }
}

KERNEL_INLINE void butterfly(Butterfly at) {
    if (at.pass->radix == 4) {
        butterfly_of_four(at);
    } else if (at.pass->radix == 2) {
        give(at, 0, add(take(at, 0), take(at, 1)));
        give(at, 1, subtract(take(at, 0), take(at, 1)));
    } else {
        odd_butterfly(at);
    }
}

static void run_pass(const FourierPass *given) {
    const FourierPass pass = *given;
    for (int64_t part = 0; part < pass.parts; part++) {
        int64_t signal = 0;
        for (; signal + DOUBLE_LANES <= pass.width; signal += DOUBLE_LANES) {
            butterfly((Butterfly){&pass, part, signal, DOUBLE_LANES});
        }
        if (signal < pass.width) {
            butterfly((Butterfly){&pass, part, signal, (int)(pass.width - signal)});
        }
    }
}

static void multiply_signals(ComplexArray signals, ComplexArray factors, int64_t length,
                             int64_t width) {
    for (int64_t sample = 0; sample < length; sample++) {
        for (int64_t signal = 0; signal < width; signal += DOUBLE_LANES) {
            int count = width - signal < DOUBLE_LANES ? (int)(width - signal) : DOUBLE_LANES;
            int64_t at = sample * width + signal;
            store(signals, at, multiply(load(signals, at, count), factors, sample), count);
        }
    }
}

const FourierKernels KERNEL_NAME(fourier_kernels) = {run_pass, multiply_signals};
