/* From indices to checked positions. The loop has no branch, so the compiler vectorises it. */
#include "kernels/copy/index.h"

#include "kernels/vector/doubles.h"

/* The arithmetic is unsigned, so that indices out of range wrap harmlessly. */
KERNEL_INLINE bool add_all(IndexRun run, bool narrow, int64_t step, uint64_t *restrict positions) {
    uint64_t signs = 0;
    for (int64_t k = 0; k < run.count; k++) {
        int64_t given = narrow ? ((const int32_t *)run.indices)[k * step]
                               : ((const int64_t *)run.indices)[k * step];
        uint64_t index = given + (given < 0 ? run.size : 0);
        signs |= index | (run.size - 1 - index);
        positions[k] += index * run.scale;
    }
    return signs >> 63 == 0;
}

static bool add_positions(const IndexRun *run, int64_t *positions) {
    if (run->step != 1) {
        return add_all(*run, run->narrow, run->step, (uint64_t *)positions);
    }
    return run->narrow ? add_all(*run, true, 1, (uint64_t *)positions)
                       : add_all(*run, false, 1, (uint64_t *)positions);
}

static void count_positions(int64_t *positions, int64_t rows, int64_t columns, int64_t start,
                            int64_t row_step, int64_t column_step) {
    Longs first;
    for (int lane = 0; lane < DOUBLE_LANES; lane++) {
        first[lane] = start + lane * column_step;
    }
    for (int64_t row = 0; row < rows; row++, first += row_step) {
        Longs next = first;
        for (int64_t column = 0; column < columns; column += DOUBLE_LANES) {
            vector_store(positions + row * columns + column, (Vector)next);
            next += DOUBLE_LANES * column_step;
        }
    }
}

const IndexKernels KERNEL_NAME(index_kernels) = {add_positions, count_positions};
