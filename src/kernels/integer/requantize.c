/* Requantizes sums to bytes, a vector of bytes at a time, with each column's numbers in registers.
 */
#include "kernels/integer/integer.h"
#include "kernels/integer/requantize_row.h"

/* One line of a block, and the first of its sums. */
typedef struct Line {
    const int32_t *sums;
    const uint8_t *addends;
    uint8_t *results;
    int64_t rows, sum_stride, addend_stride, result_stride;
} Line;

KERNEL_INLINE void requantize_strip(const RowScales scales, const Line line, int64_t column,
                                    int columns) {
    for (int64_t row = 0; row < line.rows; row++) {
        IntVector sums[PARTS];
        UNROLLED
        for (int part = 0; part < PARTS; part++) {
            sums[part] = (IntVector)vector_load_first(line.sums + row * line.sum_stride + column +
                                                          minimum(part * LANES, columns),
                                                      lanes_in_part(columns, part));
        }
        requantize_sums(&scales, sums, line.addends + row * line.addend_stride + column,
                        line.results + row * line.result_stride + column, columns);
    }
}

static void requantize_line(const Requantization *requantization, const Line *line,
                            int64_t first_column, int64_t count) {
    for (int64_t column = 0; column < count; column += VECTOR_BYTES) {
        const RowScales scales = row_scales(requantization, first_column + column);
        int columns = (int)minimum(count - column, VECTOR_BYTES);
        if (REPAYS_WHOLE_VECTORS && columns == VECTOR_BYTES) {
            requantize_strip(scales, *line, column, VECTOR_BYTES);
        } else {
            requantize_strip(scales, *line, column, columns);
        }
    }
}

/* Short rows without gaps go several to a vector. The line keeps those that are left over. */
static void requantize_short_rows(const Requantization *requantization, Line *line,
                                  int64_t columns) {
    int64_t together = VECTOR_BYTES / columns;
    Line joined = {line->sums,    line->addends,
                   line->results, line->rows / together,
                   VECTOR_BYTES,  line->addend_stride * together,
                   VECTOR_BYTES};
    requantize_line(requantization, &joined, 0, VECTOR_BYTES);
    line->sums += joined.rows * VECTOR_BYTES;
    line->addends += joined.rows * joined.addend_stride;
    line->results += joined.rows * VECTOR_BYTES;
    line->rows %= together;
}

RequantizeKernel KERNEL_NAME(requantize);

void KERNEL_NAME(requantize)(const Requantization *requantization, const GemmBlock *block,
                             const int32_t *sums, int64_t stride, int64_t first_column) {
    const GemmEpilogue *epilogue = &block->epilogue;
    int64_t lines = maximum(block->line_count, 1);
    bool joins = block->c_line_stride == block->rows * block->c_stride &&
                 epilogue->addend_line_stride == block->rows * epilogue->addend_stride;
    const int64_t columns = block->columns;
    bool has_short_rows = columns < VECTOR_BYTES && VECTOR_BYTES % columns == 0 &&
                          stride == columns && block->c_stride == columns &&
                          (!epilogue->addend || epilogue->addend_stride == columns);
    for (int64_t index = 0; index < (joins ? 1 : lines); index++) {
        const uint8_t *addends = epilogue->addend;
        Line line = {sums + index * block->rows * stride,
                     addends ? addends + index * epilogue->addend_line_stride : block->c,
                     (uint8_t *)block->c + index * block->c_line_stride,
                     block->rows * (joins ? lines : 1),
                     stride,
                     epilogue->addend_stride,
                     block->c_stride};
        if (has_short_rows && line.rows * columns >= VECTOR_BYTES) {
            requantize_short_rows(requantization, &line, columns);
        }
        requantize_line(requantization, &line, first_column, columns);
    }
}
