/* How block-quantised weights are packed, for the formats that multiply by them.
 *
 * After a header comes a series of panels, two vectors of columns wide. For each block, a panel has
 * its scales, then its zero points, then the steps of its codes: a 32-bit lane for each column,
 * with the first code in the low bits. */
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/isa/bytes.h"

enum { PANEL = 2 * LANES, WORD_BITS = 32, PREFETCHED_BYTES = 2048 };

/* The header. */
typedef struct BlockFormat {
    int bits;
    DataType scale_type, zero_type;
    int64_t block_size, block_count;
    int64_t zeros_offset, codes_offset, block_bytes; /* within one block of one panel */
} BlockFormat;

/* The block that holds that row, in the panel of that column. */
KERNEL_INLINE const char *block_at(const void *packed, int64_t row, int64_t column) {
    const BlockFormat *format = packed;
    return (const char *)packed + CACHE_LINE +
           (column / PANEL * format->block_count + row / format->block_size) * format->block_bytes;
}

/* These two are for one of the panel's two vectors. */
KERNEL_INLINE Vector block_scales(const BlockFormat *format, const char *block, int side) {
    return vector_load_as(format->scale_type, block, side * LANES, LANES);
}

KERNEL_INLINE Vector block_zero_points(const BlockFormat *format, const char *block, int side) {
    const char *zeros = block + format->zeros_offset;
    if (format->zero_type == ONNXRUN_UNDEFINED) {
        return vector_splat((float)(1 << (format->bits - 1)));
    }
    return format->zero_type == ONNXRUN_UINT8
               ? __builtin_convertvector(bytes_load_first(zeros + side * LANES, LANES), Vector)
               : vector_load_as(format->zero_type, zeros, side * LANES, LANES);
}

KERNEL_INLINE BitsVector load_codes(const char *codes) {
    __builtin_prefetch((const void *)((uintptr_t)codes + PREFETCHED_BYTES));
    return (BitsVector)vector_load(codes);
}

GemmLayout KERNEL_NAME(measure_blocks)(const GemmSource *source);
bool KERNEL_NAME(pack_blocks)(const GemmSource *source, void *packed);
void KERNEL_NAME(read_block_column)(const void *packed, int64_t rows, int64_t columns,
                                    int64_t column, float *to);
