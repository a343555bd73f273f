/* Winograd's transforms along one axis. F(m, r) makes m outputs of r taps from m + r - 1 products,
 * by evaluating polynomials at as many points:
 *
 *   F(2, 3)   0, 1, -1 and infinity
 *   F(4, 3)   0, 2/3, -2/3, 3/2, -3/2 and infinity, which lose a tenth as much as 1 and 2 would
 *   F(4, 5)   0, 1/2, -1/2, 1, -1, 2, -2 and infinity
 *   F(4, 4)   the same without infinity
 *
 * Opposite points share their even and their odd part. The Lagrange denominators belong to the
 * output transform, where they are free, since weights may be transformed often. */
#pragma once

#include "kernels/isa/lanewise.h"

enum { MAX_SPAN = 8, PAIRS = 3 };

/* F(1, 1) leaves an axis alone. */
typedef struct Rule {
    int outputs, taps;
} Rule;

KERNEL_INLINE int span_of(const Rule rule) { return rule.outputs + rule.taps - 1; }

/* The points of F(4, 3), and the pairs of the longer rules. */
static const double near = 2.0 / 3;
static const double far = 3.0 / 2;

KERNEL_INLINE double point_of(int pair) { return (const double[PAIRS]){0.5, 1, 2}[pair % PAIRS]; }
KERNEL_INLINE double square_of(int pair) { return point_of(pair) * point_of(pair); }

KERNEL_INLINE Vector add_times(Vector sum, double factor, Vector value) {
    return vector_multiply_add(vector_splat((float)factor), value, sum);
}

KERNEL_INLINE void evaluate_pair(Vector *to, Vector even, double point, Vector odd) {
    to[0] = add_times(even, point, odd);
    to[1] = add_times(even, -point, odd);
}

/* Walking a pointer keeps the compiler from holding an offset for each place in a tile. */
KERNEL_INLINE Vector load_and_step(const float **from, int64_t stride) {
    Vector value = vector_load(*from);
    *from += stride;
    KEEP_IN_REGISTER(*from);
    return value;
}

KERNEL_INLINE void store_and_step(float **to, int64_t stride, Vector value) {
    vector_store(*to, value);
    *to += stride;
    KEEP_IN_REGISTER(*to);
}

/* Each position takes the polynomial whose roots are all the other points as its coefficients. */
KERNEL_INLINE void input_axis(Vector *to, const Vector *d, const Rule rule) {
    if (span_of(rule) == 1) {
        to[0] = d[0];
    } else if (span_of(rule) == 4) {
        to[0] = d[0] - d[2];
        to[1] = d[1] + d[2];
        to[2] = d[2] - d[1];
        to[3] = d[3] - d[1];
    } else if (span_of(rule) == 6) {
        to[0] = add_times(d[0] + d[4], -(near * near + far * far), d[2]);
        evaluate_pair(to + 1, add_times(d[4], -far * far, d[2]), near,
                      add_times(d[3], -far * far, d[1]));
        evaluate_pair(to + 3, add_times(d[4], -near * near, d[2]), far,
                      add_times(d[3], -near * near, d[1]));
        to[5] = add_times(d[1] + d[5], -(near * near + far * far), d[3]);
    } else {
        const double squares = square_of(0) + square_of(1) + square_of(2);
        to[0] = add_times(d[0] - d[6], squares, d[4] - d[2]);
        UNROLLED
        for (int pair = 0; pair < PAIRS; pair++) {
            const double sum = square_of(pair + 1) + square_of(pair + 2);
            const double product = square_of(pair + 1) * square_of(pair + 2);
            evaluate_pair(to + 1 + 2 * pair, add_times(add_times(d[6], -sum, d[4]), product, d[2]),
                          point_of(pair), add_times(add_times(d[5], -sum, d[3]), product, d[1]));
        }
        if (span_of(rule) == 8) {
            to[7] = add_times(d[7] - d[1], squares, d[3] - d[5]);
        }
    }
}

KERNEL_INLINE void weight_axis(Vector *to, const Vector *g, const Rule rule) {
    to[0] = g[0];
    to[span_of(rule) - 1] = g[rule.taps - 1];
    if (span_of(rule) == 4) {
        to[1] = g[0] + g[2] + g[1];
        to[2] = g[0] + g[2] - g[1];
    } else if (span_of(rule) == 6) {
        /* With the outer taps swapped, the value at a near point is near^2 times that at the far
         * one, so the far points need no constants of their own. */
        const Vector odd = g[1] * (float)near;
        const Vector near_even = add_times(g[0], near * near, g[2]);
        const Vector far_even = add_times(g[2], near * near, g[0]);
        to[1] = near_even + odd;
        to[2] = near_even - odd;
        to[3] = far_even + odd;
        to[4] = far_even - odd;
    } else if (span_of(rule) > 6) {
        UNROLLED
        for (int pair = 0; pair < PAIRS; pair++) {
            const double square = square_of(pair);
            const Vector higher = rule.taps == 5 ? add_times(g[2], square, g[4]) : g[2];
            evaluate_pair(to + 1 + 2 * pair, add_times(g[0], square, higher), point_of(pair),
                          add_times(g[1], square, g[3]));
        }
    }
}

KERNEL_INLINE void output_axis(Vector *to, const Vector *m, const Rule rule) {
    if (span_of(rule) == 1) {
        to[0] = m[0];
    } else if (span_of(rule) == 4) {
        to[0] = add_times(m[0], 0.5, m[1] + m[2]);
        to[1] = add_times(m[3], 0.5, m[1] - m[2]);
    } else if (span_of(rule) == 6) {
        const double a = 1 / (2 * near * near * (near * near - far * far));
        const double b = 1 / (2 * (far * far - near * near));
        const Vector near_sum = m[1] + m[2];
        const Vector near_gap = m[1] - m[2];
        const Vector far_sum = m[3] + m[4];
        const Vector far_gap = m[3] - m[4];
        to[0] = add_times(add_times(m[0], a, near_sum), b, far_sum);
        to[1] = add_times(near_gap * (float)(a * near), b * far, far_gap);
        to[2] = add_times(near_sum * (float)(a * near * near), b * far * far, far_sum);
        to[3] = add_times(add_times(m[5], a * near * near * near, near_gap), b * far * far * far,
                          far_gap);
    } else {
        to[0] = m[0];
        to[1] = to[2] = (Vector){0};
        to[3] = span_of(rule) == 8 ? m[7] : (Vector){0};
        UNROLLED
        for (int pair = 0; pair < PAIRS; pair++) {
            const Vector *both = m + 1 + 2 * pair;
            const double square = square_of(pair);
            double factor =
                1 / (2 * square * (square - square_of(pair + 1)) * (square - square_of(pair + 2)));
            UNROLLED
            for (int x = 0; x < 4; x++) {
                to[x] = add_times(to[x], factor, x % 2 ? both[0] - both[1] : both[0] + both[1]);
                factor *= point_of(pair);
            }
        }
    }
}
