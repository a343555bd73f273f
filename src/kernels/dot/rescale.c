/* Rescales sums to bytes, a vector of bytes at a time, with each column's numbers in registers. */
#include "base/arithmetic.h"
#include "kernels/dot/integer.h"
#include "kernels/isa/byte_lanes.h"
#include "kernels/isa/bytes.h"

enum { PARTS = VECTOR_BYTES / LANES };

KERNEL_INLINE int lanes_in_part(int columns, int part) {
    return (int)clamp(columns - part * LANES, 0, LANES);
}

KERNEL_INLINE void second_stage(const Rescaling *rescaling, const uint8_t *addends, int columns,
                                Vector *values) {
    Vector shifts[PARTS];
    UNROLLED
    for (int part = 0; part < PARTS; part++) {
        values[part] =
            vector_at_most(vector_at_least(values[part], rescaling->low), rescaling->high);
        values[part] = rescaling->rounds ? vector_round(values[part]) : values[part];
        shifts[part] = vector_splat(rescaling->shift);
    }
    UNROLLED
    for (int part = 0; addends && part < PARTS; part++) {
        IntVector codes = bytes_load_first(addends + minimum(part * LANES, columns),
                                           lanes_in_part(columns, part));
        if (rescaling->addend_is_signed) {
            codes = (codes ^ 0x80) - 0x80;
        }
        shifts[part] = vector_multiply_add(__builtin_convertvector(codes, Vector),
                                           vector_splat(rescaling->addend_scale), shifts[part]);
    }
    UNROLLED
    for (int part = 0; part < PARTS; part++) {
        values[part] =
            vector_multiply_add(values[part], vector_splat(rescaling->scale), shifts[part]);
    }
}

/* One line of a block, and the first of its sums. */
typedef struct Line {
    const int32_t *sums;
    const uint8_t *addends;
    uint8_t *results;
    int64_t rows, sum_stride, addend_stride, result_stride;
} Line;

KERNEL_INLINE void rescale_strip(const Rescaling rescaling, const Line line, int64_t first_column,
                                 int64_t column, int columns) {
    Vector multipliers[PARTS];
    Vector offsets[PARTS];
    UNROLLED
    for (int part = 0; part < PARTS; part++) {
        int64_t first = first_column + column + part * LANES;
        multipliers[part] = vector_load(rescaling.multipliers + first);
        offsets[part] = vector_load(rescaling.offsets + first);
    }
    const float ceiling = (float)(rescaling.highest - rescaling.zero_point);
    const uint32_t flip = rescaling.is_signed ? 0x80808080 : 0;
    for (int64_t row = 0; row < line.rows; row++) {
        Vector values[PARTS];
        UNROLLED
        for (int part = 0; part < PARTS; part++) {
            IntVector whole = (IntVector)vector_load_first(
                line.sums + row * line.sum_stride + column + minimum(part * LANES, columns),
                lanes_in_part(columns, part));
            values[part] = vector_multiply_add(__builtin_convertvector(whole, Vector),
                                               multipliers[part], offsets[part]);
        }
        if (rescaling.has_second_stage) {
            second_stage(&rescaling,
                         line.addends ? line.addends + row * line.addend_stride + column : NULL,
                         columns, values);
        }
        UNROLLED
        for (int part = 0; part < PARTS; part++) {
            values[part] = vector_at_most(values[part], ceiling);
        }
        Vector bytes =
            (Vector)(bytes_from_floats(values, rescaling.zero_point, rescaling.lowest) ^ flip);
        vector_store_some_bytes(line.results + row * line.result_stride + column, bytes, columns);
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
                     addends ? addends + index * finish->addend_line_stride : NULL,
                     (uint8_t *)block->c + index * block->c_line_stride,
                     block->rows * (joins ? lines : 1),
                     stride,
                     finish->addend_stride,
                     block->c_stride};
        int64_t column = 0;
        for (; column + VECTOR_BYTES <= block->columns; column += VECTOR_BYTES) {
            rescale_strip(*rescaling, line, first_column, column, VECTOR_BYTES);
        }
        if (column < block->columns) {
            rescale_strip(*rescaling, line, first_column, column, (int)(block->columns - column));
        }
    }
}
