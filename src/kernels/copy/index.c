/* The vector loops of the index and remap engines. */
#include "kernels/copy/index.h"

#include "base/arithmetic.h"
#include "kernels/isa/bytes.h"
#include "kernels/isa/lanewise.h"
#include "kernels/vector/doubles.h"

/* The arithmetic is unsigned, so that indices out of range wrap harmlessly. The loop has no branch,
 * so the compiler vectorises it. */
KERNEL_INLINE bool add_all(IndexRun run, bool is_int32, int64_t step,
                           uint64_t *restrict positions) {
    uint64_t signs = 0;
    for (int64_t k = 0; k < run.count; k++) {
        int64_t given = is_int32 ? ((const int32_t *)run.indices)[k * step]
                                 : ((const int64_t *)run.indices)[k * step];
        uint64_t index = given + (given < 0 ? run.size : 0);
        signs |= index | (run.size - 1 - index);
        positions[k] += index * run.scale;
    }
    return signs >> 63 == 0;
}

static bool add_positions(const IndexRun *run, int64_t *positions) {
    if (run->step != 1) {
        return add_all(*run, run->is_int32, run->step, (uint64_t *)positions);
    }
    return run->is_int32 ? add_all(*run, true, 1, (uint64_t *)positions)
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

/* Rows with the same source are permuted once. */
KERNEL_INLINE void permute_rows(int size, int count, int reach, char *to, const char *from,
                                const int64_t *offsets, int64_t rows, RowPermutation how) {
    int low = (int)minimum(reach, LANES);
    int64_t row_bytes = how.count * size;
    for (int64_t row = 0, copies = 1; row < rows; row += copies, to += copies * row_bytes) {
        for (copies = 1; row + copies < rows && offsets[row + copies] == offsets[row];) {
            copies++;
        }
        const int32_t *starts = how.starts;
        for (int64_t next = 0; next < how.count; next += LANES) {
            const char *start = from + offsets[row] + (int64_t)*starts++ * size;
            Vector picked = vector_permute_two(
                (Vector)elements_load_first(size, start, low),
                (Vector)elements_load_first(size, start + low * size, reach - low),
                (IntVector)vector_load(how.sources + next));
            char *target = to + minimum(next, how.count - count) * size;
            for (int64_t copy = 0; copy < copies; copy++, target += row_bytes) {
                elements_store_first(size, target, (IntVector)picked, count);
            }
        }
    }
}

static void permute(void *to, const void *from, const int64_t *offsets, int64_t rows,
                    const RowPermutation *how) {
    int count = (int)minimum(how->count, LANES);
    int reach = (int)how->reach;
    if (how->size == 4 && count == LANES && reach == LANES) {
        permute_rows(4, LANES, LANES, to, from, offsets, rows, *how);
    } else if (how->size == 4) {
        permute_rows(4, count, reach, to, from, offsets, rows, *how);
    } else if (how->size == 2) {
        permute_rows(2, count, reach, to, from, offsets, rows, *how);
    } else {
        permute_rows(1, count, reach, to, from, offsets, rows, *how);
    }
}

const IndexKernels KERNEL_NAME(index_kernels) = {add_positions, count_positions,
                                                 LANES > 4 ? permute : NULL};
