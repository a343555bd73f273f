/* Rescales sums to bytes, a vector of bytes at a time, with each column's numbers in registers. */
#include "kernels/dot/integer.h"
#include "kernels/dot/rescale_row.h"

/* One line of a block, and the first of its sums. */
typedef struct Line {
    const int32_t *sums;
    const uint8_t *addends;
    uint8_t *results;
    int64_t rows, sum_stride, addend_stride, result_stride;
} Line;

KERNEL_INLINE void rescale_strip(const RowScales scales, const Line line, int64_t column,
                                 int columns) {
    for (int64_t row = 0; row < line.rows; row++) {
        IntVector sums[PARTS];
        UNROLLED
        for (int part = 0; part < PARTS; part++) {
            sums[part] = (IntVector)vector_load_first(line.sums + row * line.sum_stride + column +
                                                          minimum(part * LANES, columns),
                                                      lanes_in_part(columns, part));
        }
        rescale_sums(&scales, sums, line.addends + row * line.addend_stride + column,
                     line.results + row * line.result_stride + column, columns);
    }
}

RescaleKernel KERNEL_NAME(rescale);

void KERNEL_NAME(rescale)(const Rescaling *rescaling, const DotBlock *block, const int32_t *sums,
                          int64_t stride, int64_t first_column) {
    const DotFinish *finish = &block->finish;
    int64_t lines = maximum(block->line_count, 1);
    bool joins = block->c_line_stride == block->rows * block->c_stride &&
                 finish->addend_line_stride == block->rows * finish->addend_stride;
    for (int64_t index = 0; index < (joins ? 1 : lines); index++) {
        const uint8_t *addends = finish->addend;
        Line line = {sums + index * block->rows * stride,
                     addends ? addends + index * finish->addend_line_stride : block->c,
                     (uint8_t *)block->c + index * block->c_line_stride,
                     block->rows * (joins ? lines : 1),
                     stride,
                     finish->addend_stride,
                     block->c_stride};
        for (int64_t column = 0; column < block->columns; column += VECTOR_BYTES) {
            const RowScales scales = row_scales(rescaling, first_column + column);
            int columns = (int)minimum(block->columns - column, VECTOR_BYTES);
            if (REPAYS_WHOLE_VECTORS && columns == VECTOR_BYTES) {
                rescale_strip(scales, line, column, VECTOR_BYTES);
            } else {
                rescale_strip(scales, line, column, columns);
            }
        }
    }
}
