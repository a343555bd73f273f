/* The floating-point microkernels and their packing against naive loops: every tile, on each
 * instruction set, in memory that ends where the operands do. */
#include <math.h>

#include "engines/gemm/gemm.h"
#include "support/testing.h"

enum { MOST_TAPS = 3, MOST_ROWS = 31, C_GAP = 2 };

static Tensor random_matrix(DataType type, int64_t rows, int64_t columns) {
    void *data = guarded_allocate(rows * columns * type_size(type));
    for (int64_t index = 0; index < rows * columns; index++) {
        /* Small integers make every sum exact, in any order. */
        if (type == ONNXRUN_FLOAT32) {
            ((float *)data)[index] = (float)random_between(-8, 8);
        } else {
            ((double *)data)[index] = (double)random_between(-8, 8);
        }
    }
    return matrix_of(type, data, rows, columns, columns, 1);
}

static double at(const Tensor *matrix, int64_t offset) {
    const void *element = tensor_at(matrix, offset);
    return matrix->type == ONNXRUN_FLOAT32 ? *(const float *)element : *(const double *)element;
}

typedef struct Operands {
    Tensor a, b, c, bias, addend;
} Operands;

static double expected_at(const Operands *operands, const GemmBlock *block, int64_t row,
                          int64_t column) {
    double before = at(&operands->c, row * block->c_stride + column);
    if (column >= block->columns) {
        return before;
    }
    double sum = block->accumulates ? before : 0;
    for (int64_t step = 0; step < block->tap_count * block->k; step++) {
        int64_t offset = block->offsets[step / block->k] + step % block->k;
        sum += at(&operands->a, row * block->a_stride + offset) *
               at(&operands->b, step * block->columns + column);
    }
    sum += block->epilogue.bias ? at(&operands->bias, column) : 0;
    sum += block->epilogue.addend ? at(&operands->addend, row * block->columns + column) : 0;
    return block->epilogue.clamps ? fmin(fmax(sum, block->epilogue.low), block->epilogue.high)
                                  : sum;
}

static void check_block(const Kernels *kernels, DataType type, int64_t rows, int64_t columns) {
    const GemmKernel *kernel = gemm_plain_kernel(kernels, type);
    int64_t k = random_between(0, 9);
    int64_t taps = random_between(1, MOST_TAPS);
    const int64_t offsets[MOST_TAPS] = {0, 2, 1};
    Operands operands = {random_matrix(type, rows, k + 2), random_matrix(type, taps * k, columns),
                         random_matrix(type, rows, columns + C_GAP),
                         random_matrix(type, 1, columns), random_matrix(type, rows, columns)};
    size_t packed_size = gemm_packed_bytes(kernel, taps * k, columns);
    void *packed = guarded_allocate(packed_size);
    gemm_pack(kernels, kernel, packed, &operands.b);
    uint64_t choices = random_bits();
    GemmBlock block = {rows,
                       columns,
                       k,
                       operands.a.data,
                       k + 2,
                       offsets,
                       taps,
                       packed,
                       .c = operands.c.data,
                       .c_stride = columns + C_GAP,
                       .accumulates = choices & 1,
                       .epilogue = {choices & 2 ? operands.bias.data : NULL,
                                    choices & 4 ? operands.addend.data : NULL, columns,
                                    .clamps = choices & 8, .low = -20, .high = 30}};
    double *expected = guarded_allocate(rows * block.c_stride * sizeof *expected);
    for (int64_t index = 0; index < rows * block.c_stride; index++) {
        expected[index] =
            expected_at(&operands, &block, index / block.c_stride, index % block.c_stride);
    }
    kernel->multiply(&block);
    for (int64_t index = 0; index < rows * block.c_stride; index++) {
        assert_true(at(&operands.c, index) == expected[index]);
    }
    guarded_release(expected, rows * block.c_stride * sizeof *expected);
    guarded_release(packed, packed_size);
    const Tensor *all[] = {&operands.a, &operands.b, &operands.c, &operands.bias, &operands.addend};
    for (size_t index = 0; index < COUNT_OF(all); index++) {
        guarded_release(all[index]->data, tensor_bytes(all[index]));
    }
}

static void test_every_tile(void **state) {
    (void)state;
    for (int index = 0; kernels_at(index); index++) {
        const Kernels *kernels = kernels_at(index);
        for (int64_t rows = 1; rows <= MOST_ROWS; rows++) {
            for (int64_t halves = 1; halves <= 7; halves++) {
                int64_t columns = halves * kernels->lanes / 2;
                check_block(kernels, ONNXRUN_FLOAT32, rows, columns);
                check_block(kernels, ONNXRUN_FLOAT64, rows, columns / 2);
                check_block(kernels, ONNXRUN_FLOAT32, rows, random_between(1, columns));
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_tile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
