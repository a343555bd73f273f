/* Float32 products by weights that float16 or bfloat16 holds exactly. They take half as long to
 * stream from memory, and give the bits of the plain float32 kernel. Widening a panel costs as much
 * as six more rows of A. */
#include "kernels/gemm/formats/half_weights.h"

#include "kernels/gemm/expand.h"
#include "kernels/vector/streams.h"

enum {
    PANEL = 2 * LANES,
    /* Up to so many rows of A, the weights are widened in registers for each. */
    GEMV_ROWS = 4,
    /* Read side by side: enough accumulators to hide the multiplier's latency. */
    GEMV_PANELS = 4,
    PREFETCHED_PER_PANEL = 2048,
    CHECKED_TOGETHER = 1024,
};

DataType KERNEL_NAME(narrowest_float_type)(const void *floats, int64_t count) {
    IntVector lost_by_float16 = {0};
    IntVector lost_by_bfloat16 = {0};
    for (int64_t done = 0; done < count; done += LANES) {
        Vector x = vector_load_as(ONNXRUN_FLOAT32, floats, done, (int)minimum(count - done, LANES));
        lost_by_float16 |= (IntVector)x ^ (IntVector)vector_from_float16(vector_to_float16(x));
        lost_by_bfloat16 |= (IntVector)x & UINT16_MAX;
        if (done % CHECKED_TOGETHER == 0 && mask_any(lost_by_float16 != 0) &&
            mask_any(lost_by_bfloat16 != 0)) {
            break;
        }
    }
    return !mask_any(lost_by_bfloat16 != 0)  ? ONNXRUN_BFLOAT16
           : !mask_any(lost_by_float16 != 0) ? ONNXRUN_FLOAT16
                                             : ONNXRUN_FLOAT32;
}

/* Without an instruction for it, widening takes longer than reading twice as much. */
#ifndef KERNELS_GENERIC

static bool accepts(const GemmSource *source) {
    return source->flags & GEMM_STREAMS_B && source->taps == 1 && source->k > 0 &&
           type_in(source->a_type, TYPES_SINGLE_OR_HALF) &&
           (source->type == ONNXRUN_FLOAT16 || source->type == ONNXRUN_BFLOAT16);
}

static GemmLayout measure(const GemmSource *source) {
    int64_t bytes = panels_bytes(panels_rows(source, 1), source->columns, LANES, sizeof(uint16_t));
    return (GemmLayout){CACHE_LINE + round_up(bytes, CACHE_LINE), GEMM_RUN,
                        expanded_bytes(GEMM_RUN)};
}

static bool pack_b(const GemmSource *source, void *packed) {
    *(DataType *)packed = source->type;
    source->write_panels(source, (PanelFormat){source->type, 1, LANES},
                         (void *)half_panels(packed));
    return true;
}

static const uint16_t *first_weight(const GemmBlock *block) {
    return half_panels(block->b) +
           panel_offset(block->b_rows, block->b_columns, LANES, block->b_row, block->b_column);
}

static const void *expand(const GemmBlock *block, float *to) {
    FOR_HALF_TYPE(half_type(block->b), widen_panel, to, first_weight(block), block->k,
                  round_up(block->columns, LANES), NULL, NULL);
    const int64_t upcoming = panel_offset_after(block, LANES);
    return upcoming < 0 ? NULL : half_panels(block->b) + upcoming;
}

static void multiply(const GemmBlock *block) { multiply_expanded(block, GEMM_RUN, expand); }

/* One row by the block's whole panels. If there are fewer than `panels`, the last is repeated. */
KERNEL_INLINE void multiply_row(DataType type, const int panels, float *c, const float *a,
                                const GemmBlock *block) {
    const int64_t ahead =
        (panels > 1 ? PREFETCHED_PER_PANEL : PREFETCH_LONE_BYTES) / sizeof(uint16_t);
    const uint16_t *b = first_weight(block);
    const int64_t b_rows = block->b_rows;
    int64_t columns[GEMV_PANELS];
    UNROLLED
    for (int panel = 0; panel < panels; panel++) {
        columns[panel] = minimum(panel * PANEL, block->columns - PANEL);
    }
    for (int64_t step = 0; step < block->k;) {
        const bool adds = block->accumulates || step > 0;
        Vector sums[2 * GEMV_PANELS] = {0};
        for (int64_t end = minimum(step + GEMM_RUN, block->k); step < end; step++, b += PANEL) {
            UNROLLED
            for (int index = 0; index < 2 * panels; index++) {
                int64_t offset = columns[index / 2] * b_rows + index % 2 * LANES;
                if (index % 2 == 0) {
                    __builtin_prefetch(b + offset + ahead);
                }
                sums[index] = vector_multiply_add(
                    vector_splat(a[step]), vector_load_as(type, b, offset, LANES), sums[index]);
            }
        }
        UNROLLED
        for (int index = 0; index < 2 * panels; index++) {
            float *place = c + index * LANES;
            if (index * LANES < block->columns) {
                vector_store(place, adds ? vector_load(place) + sums[index] : sums[index]);
            }
        }
    }
}

static void gemv(const GemmBlock *block) {
    const GemmBlock whole =
        gemm_block_columns(block, sizeof(float), 0, block->columns / PANEL * PANEL);
    /* Further rows find the panels in cache, where one alone would wait for its sums. */
    const bool is_lone = block->rows == 1 && !reads_several_streams();
    const int64_t width = is_lone ? PANEL : GEMV_PANELS * PANEL;
    for (int64_t column = 0; column < whole.columns; column += width) {
        const GemmBlock part = gemm_block_columns(&whole, sizeof(float), column, width);
        for (int64_t row = 0; row < block->rows; row++) {
            float *c = (float *)part.c + row * part.c_stride;
            const float *a = (const float *)part.a + row * part.a_stride;
            is_lone ? FOR_HALF_TYPE(half_type(block->b), multiply_row, 1, c, a, &part)
                    : FOR_HALF_TYPE(half_type(block->b), multiply_row, GEMV_PANELS, c, a, &part);
        }
    }
    gemm_apply_epilogue(&KERNEL_NAME(gemm_float32), whole);
    const GemmBlock rest = gemm_block_columns(block, sizeof(float), whole.columns, PANEL);
    multiply(&rest);
}

static void read_column(const void *packed, int64_t rows, int64_t columns, int64_t column,
                        float *to) {
    const int64_t lane = column % PANEL;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t offset = panel_offset(rows, columns, LANES, row, column - lane) + lane;
        to[row] = vector_load_as(half_type(packed), half_panels(packed), offset, 1)[0];
    }
}

const GemmKernel KERNEL_NAME(gemm_half_weights) = {"f32 GEMM, 16-bit weights",
                                                   ONNXRUN_FLOAT32,
                                                   ONNXRUN_FLOAT32,
                                                   1,
                                                   LANES,
                                                   FLOAT32_MR,
                                                   accepts,
                                                   measure,
                                                   pack_b,
                                                   multiply,
                                                   .gemv_rows = GEMV_ROWS,
                                                   .gemv = gemv,
                                                   .read_column = read_column};

#else

const GemmKernel KERNEL_NAME(gemm_half_weights) = {0};

#endif
