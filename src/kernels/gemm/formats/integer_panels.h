/* What the two integer formats share. Sums are exact, and wrap at 32 bits. The packed panels are
 * followed by the sum of each column. The including file defines what microkernel.h needs for A and
 * B, and sums_step. */
#pragma once

typedef uint32_t Sum;
typedef BitsVector Sums;

/* Only float epilogues clamp in registers. */
#define sums_clamp(sums, low, high) ((void)(low), (void)(high), (sums))

#define LOW_TILES
#include "kernels/gemm/microkernel.h"

/* It needs the definitions above. */
#include "kernels/integer/by_channel.h"

static const int32_t *column_sums(const void *packed, int64_t rows, int64_t columns) {
    return (const int32_t *)((const char *)packed +
                             panels_bytes(rows, columns, SUM_LANES, sizeof(Element)));
}

static GemmLayout measure_with_sums(const GemmSource *source) {
    GemmLayout layout = measure_panels(source);
    layout.bytes =
        saturating_add(layout.bytes, round_up(source->columns * (int64_t)sizeof(Sum), CACHE_LINE));
    return layout;
}

/* The sums are the product with a row of ones. */
static bool pack_with_sums(const GemmSource *source, void *packed) {
    Element ones[GEMM_RUN];
    for (int index = 0; index < GEMM_RUN; index++) {
        ones[index] = 1;
    }
    pack_panels(source, packed);
    GemmBlock block = {1, source->columns, .a = ones, .b = packed, .accumulates = true};
    block.b_rows = panels_rows(source, GROUP);
    block.c = (void *)column_sums(packed, block.b_rows, block.columns);
    memset(block.c, 0, block.columns * sizeof(Sum));
    for (; block.b_row < block.b_rows; block.b_row += block.k) {
        block.k = minimum(block.b_rows - block.b_row, GEMM_RUN);
        multiply_block(&block);
    }
    return true;
}

#define INTEGER_KERNEL                                                                             \
    PLAIN_KERNEL, .c_type = ONNXRUN_INT32, .measure = measure_with_sums, .pack_b = pack_with_sums, \
                  .column_sums = column_sums
