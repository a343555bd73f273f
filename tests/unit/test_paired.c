/* Paired products against naive loops in float64, with rows, columns and inputs of wildly different
 * sizes, in memory that ends where the operands do. */
#include <math.h>
#include <string.h>

#include "engines/gemm/gemm.h"

#include "support/testing.h"

enum { MOST_ROWS = 33, MOST_DEPTH = 100, MOST_COLUMNS = 80 };

typedef struct Operands {
    int64_t rows, k, columns;
    float a[MOST_ROWS * MOST_DEPTH], b[MOST_DEPTH * MOST_COLUMNS];
    float bias[MOST_COLUMNS], addend[MOST_ROWS * MOST_COLUMNS];
    double row_sizes[MOST_ROWS], column_sizes[MOST_COLUMNS];
} Operands;

static double random_number(void) { return (double)random_between(1, 1000) / 500 - 1.001; }

static double random_size(int64_t bits) { return exp2((double)random_between(-bits, bits)); }

static void draw(Operands *operands) {
    for (int64_t row = 0; row < operands->rows; row++) {
        operands->row_sizes[row] = random_between(0, 9) ? random_size(80) : 0;
    }
    for (int64_t column = 0; column < operands->columns; column++) {
        operands->column_sizes[column] = random_size(12);
        operands->bias[column] = (float)random_number();
    }
    for (int64_t step = 0; step < operands->k; step++) {
        double size = random_size(8);
        for (int64_t row = 0; row < operands->rows; row++) {
            operands->a[row * operands->k + step] =
                (float)(random_number() * operands->row_sizes[row] * size);
        }
        for (int64_t column = 0; column < operands->columns; column++) {
            operands->b[step * operands->columns + column] =
                (float)(random_number() * operands->column_sizes[column] / size);
        }
    }
    for (int64_t index = 0; index < operands->rows * operands->columns; index++) {
        operands->addend[index] = (float)random_number();
    }
    const float odd[] = {NAN, INFINITY, -INFINITY, 0};
    operands->a[random_between(0, operands->rows * operands->k - 1)] = odd[random_bits() % 4];
}

static void check_result(const Operands *operands, const GemmBlock *block, int64_t row,
                         int64_t column, float result) {
    const GemmEpilogue *epilogue = &block->epilogue;
    double sum = epilogue->bias ? operands->bias[column] : 0;
    sum += block->accumulates ? operands->addend[row * operands->columns + column] : 0;
    sum += epilogue->addend ? operands->addend[row * operands->columns + column] : 0;
    for (int64_t step = 0; step < operands->k; step++) {
        sum += (double)operands->a[row * operands->k + step] *
               operands->b[step * operands->columns + column];
    }
    double typical = operands->row_sizes[row] * operands->column_sizes[column];
    double bound =
        2e-5 * typical + (epilogue->bias || epilogue->addend || block->accumulates ? 5e-7 : 0);
    if (isnan(sum)) {
        assert_true(isnan(result));
        return;
    }
    sum = epilogue->clamps ? fmin(fmax(sum, epilogue->low), epilogue->high) : sum;
    assert_true(result == sum || fabs(result - sum) <= bound);
}

/* NULL if the processor has none. */
static const GemmKernel *paired_kernel(const Kernels *kernels) {
    const GemmSource wide = {
        ONNXRUN_FLOAT32, ONNXRUN_FLOAT32, 1, 512, 512, GEMM_MAY_PACK_A | GEMM_MAY_REARRANGE};
    const GemmKernel *kernel = gemm_choose(kernels, &wide, NULL);
    return kernel->pack_a ? kernel : NULL;
}

static void check_product(const Kernels *kernels, const Operands *operands) {
    const GemmKernel *kernel = paired_kernel(kernels);
    const int64_t rows = operands->rows;
    const int64_t k = operands->k;
    const int64_t columns = operands->columns;
    const Tensor b = matrix_of(ONNXRUN_FLOAT32, operands->b, k, columns, columns, 1);
    const TensorSource tensor = gemm_source(kernels, &b, 1);
    const GemmLayout layout = kernel->measure(&tensor.source);
    const size_t sizes[] = {layout.bytes, kernel->packed_a_bytes(rows, k), rows * k * sizeof(float),
                            rows * columns * sizeof(float), layout.scratch_bytes};
    float *buffers[COUNT_OF(sizes)];
    for (size_t index = 0; index < COUNT_OF(sizes); index++) {
        buffers[index] = guarded_allocate(sizes[index]);
    }
    assert_true(kernel->pack_b(&tensor.source, buffers[0]));
    memcpy(buffers[2], operands->a, sizes[2]);
    memcpy(buffers[3], operands->addend, sizes[3]);
    uint64_t choices = random_bits();
    const bool is_gemv = rows <= kernel->gemv_rows && (choices & 24) == 0;
    const int64_t taps = k % 3 == 0 && !is_gemv ? 3 : 1;
    const int64_t offsets[] = {0, k / 3, 2 * k / 3};
    GemmBlock block = {rows,
                       columns,
                       k / taps,
                       buffers[2],
                       k,
                       offsets,
                       taps,
                       buffers[0],
                       k,
                       columns,
                       .scratch = buffers[4],
                       .c = buffers[3],
                       .c_stride = columns,
                       .accumulates = choices & 32,
                       .epilogue = {choices & 1 ? operands->bias : NULL,
                                    choices & 2 ? operands->addend : NULL, columns,
                                    .clamps = choices & 4, .low = -20, .high = 30}};
    if (is_gemv) {
        kernel->gemv(&block);
    } else {
        kernel->pack_a(&block, buffers[1]);
        block.a = buffers[1];
        kernel->multiply(&block);
    }
    for (int64_t index = 0; index < rows * columns; index++) {
        check_result(operands, &block, index / columns, index % columns, buffers[3][index]);
    }
    for (size_t index = 0; index < COUNT_OF(sizes); index++) {
        guarded_release(buffers[index], sizes[index]);
    }
}

static void test_every_tile(void **state) {
    (void)state;
    static Operands operands;
    for (int index = 0; kernels_at(index); index++) {
        for (int trial = 0; paired_kernel(kernels_at(index)) && trial < 1000; trial++) {
            operands.rows = 1 + trial % MOST_ROWS;
            operands.k = random_between(16, MOST_DEPTH);
            operands.columns = random_between(8, MOST_COLUMNS);
            draw(&operands);
            check_product(kernels_at(index), &operands);
        }
    }
}

enum { SIDE = 32, UNSUITABLE_KINDS = 7 };

/* No input, or no ordinary one, would be accurate with these. */
static float unsuitable_weight(int kind, int row, int column) {
    const struct {
        bool applies;
        float weight;
    } kinds[UNSUITABLE_KINDS] = {{row == 2 && column == 13, NAN},
                                 {row == 2 && column == 13, INFINITY},
                                 {row == 2 && column == 13, 1e30F},
                                 {(row + column) % 8 != 0, 1e-5F},
                                 {column == 5, 0.3F},
                                 {column == 5 && row != 7, 0},
                                 {column == 5, (float)(row % 3 + 1)}};
    return kinds[kind].applies ? kinds[kind].weight : 2.5F + (float)(row % 5) / 16;
}

static void test_unsuitable_weights_are_declined(void **state) {
    (void)state;
    for (int index = 0; kernels_at(index); index++) {
        const GemmKernel *kernel = paired_kernel(kernels_at(index));
        for (int kind = 0; kernel && kind < UNSUITABLE_KINDS; kind++) {
            float weights[SIDE * SIDE];
            for (int place = 0; place < SIDE * SIDE; place++) {
                weights[place] = unsuitable_weight(kind, place / SIDE, place % SIDE);
            }
            const Tensor b = matrix_of(ONNXRUN_FLOAT32, weights, SIDE, SIDE, SIDE, 1);
            const TensorSource tensor = gemm_source(kernels_at(index), &b, 1);
            const size_t size = kernel->measure(&tensor.source).bytes;
            void *packed = guarded_allocate(size);
            assert_false(kernel->pack_b(&tensor.source, packed));
            guarded_release(packed, size);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_tile),
                                       cmocka_unit_test(test_unsuitable_weights_are_declined)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
