/* For formats that store B compactly, and multiply many rows by it in float32: each part of a panel
 * is expanded in cache, and the plain kernel does the rest. */
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/vector.h"

extern const GemmKernel KERNEL_NAME(gemm_float32);

enum { FLOAT32_MR = VECTOR_REGISTERS >= 32 ? 14 : 6 };

/* Writes the `k` rows of the block's one panel as the plain kernel would have packed them. Returns
 * what is worth prefetching next, or NULL. */
typedef const void *Expander(const GemmBlock *block, float *to);

KERNEL_INLINE int64_t expanded_bytes(int64_t rows) { return rows * 2 * VECTOR_BYTES; }

/* The block has one tap, and scratch for `most_rows` expanded rows. */
KERNEL_INLINE void multiply_expanded(const GemmBlock *block, int64_t most_rows, Expander *expand) {
    for (int64_t column = 0; column < block->columns; column += 2 * LANES) {
        const GemmBlock panel = gemm_block_columns(block, sizeof(float), column, 2 * LANES);
        for (int64_t done = 0; done == 0 || done < block->k; done += most_rows) {
            GemmBlock part = panel;
            part.k = minimum(block->k - done, most_rows);
            part.b_row += done;
            part.b_upcoming = expand(&part, block->scratch);
            part.a = (const float *)block->a + done;
            part.b = block->scratch;
            part.b_rows = part.b_columns = part.b_row = part.b_column = 0;
            part.accumulates |= done > 0;
            part.epilogue = done + most_rows < block->k ? (GemmEpilogue){0} : panel.epilogue;
            KERNEL_NAME(gemm_float32).multiply(&part);
        }
    }
}
