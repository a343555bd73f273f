/* Weights that stay as codes of 2, 4 or 8 bits, and become floats only in registers or in cache.
 *
 * A weight is (code - zero point) * scale, and each block of a column has its own of those two. The
 * matrix is a series of panels, two vectors of columns wide. For each block, a panel has its
 * scales, then its zero points, then the steps of its codes: a 32-bit lane for each column, with
 * the first code in the low bits. */
#pragma once

#include <stdint.h>

#include "base/types.h"

typedef struct CodedFormat {
    int bits;
    int64_t block_size; /* a multiple of 16 */
    DataType scale_type;
    DataType zero_type; /* uint8 or a float; without any, they lie in the middle of the range */
    int64_t zeros_offset, codes_offset, block_bytes; /* within one block of one panel */
} CodedFormat;

/* Both take `count` blocks of one panel. */
typedef struct CodedKernels {
    /* Writes the panel as the float32 microkernel reads it, but `vectors` vectors wide. */
    void (*expand)(const CodedFormat *format, const char *blocks, int64_t count, float *to,
                   int vectors);
    /* Adds the product of one row with the panel to its first `columns` results, or writes it. */
    void (*multiply_row)(const CodedFormat *format, const char *blocks, int64_t count,
                         const float *row, float *results, int columns, bool accumulates);
} CodedKernels;
