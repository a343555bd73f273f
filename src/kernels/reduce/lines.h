/* Softmax and standardisation of whole lines, each read while it is in cache. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Element i of line j is at j * line_stride + i * step, in both arrays, which may be the same.
 * One of the two strides is 1. */
typedef struct Lines {
    const void *from;
    void *to;
    int64_t count, length;
    int64_t line_stride, step;
    /* So many sets of such lines follow each other, length * step apart. Only a transform of a
     * single pass is given more than one. */
    int64_t sets;
    int64_t first; /* which of all lines is the first, if the tensor is [lines][length] */
} Lines;

typedef struct Standardization {
    bool centred; /* false divides by the root of the mean square */
    float epsilon;
    const float *scale, *bias; /* one for each element of a line; the bias may be NULL */
    float *means, *factors;    /* NULL, or they get each line's mean and inverse deviation */
} Standardization;

/* How attention turns a score x into a logit z: scaled, softly capped, then masked. */
typedef struct Logits {
    float scale;
    float softcap;     /* 0 for none */
    bool mask_selects; /* z is `fill` where the mask equals `blocking`; otherwise the mask is added
                        */
    float blocking, fill;
    const float *sink; /* NULL, or one more logit of each row, which only joins its sum */
} Logits;

typedef struct ScoreRow {
    float *scores;
    const float *mask; /* or NULL */
    int64_t length;
} ScoreRow;

typedef struct LineKernels {
    void (*softmax)(const Lines *lines, bool logarithm);
    void (*softmax_doubles)(const Lines *lines, bool logarithm); /* the others take float32 */
    void (*standardize)(const Lines *lines, const Standardization *standardization);
    /* Softmax without its division, in place: each score becomes e^(z - max z). A row's sum is 0,
     * and so are its weights, if every z is -infinity. */
    void (*softmax_scores)(const ScoreRow *rows, int64_t count, const Logits *logits, float *sums);
    /* Its division, on the weighted sums: one divisor for each row. */
    void (*divide)(float *sums, int64_t rows, int64_t columns, int64_t row_stride,
                   const float *divisors);
} LineKernels;
