/* The GEMM formats for block-quantised weights against naive loops, on each instruction set, in
 * memory that ends where the operands do. Each chunk of A has whole numbers up to 127, and scales
 * are powers of two, so rounding A to bytes changes nothing and every sum is exact. */
#include <string.h>

#include "base/arithmetic.h"
#include "kernels/gemm/gemm.h"
#include "kernels/kernels.h"
#include "support/testing.h"

enum {
    TRIALS = 60,
    MOST_ROWS = 19,
    MOST_K = 900,
    MOST_COLUMNS = 170,
    MOST_BUFFERS = 8,
    CHUNK = 32
};

typedef struct Trial {
    BlockQuantization given;
    GemmSource source;
    bool is_extreme; /* every product is the largest, which could saturate a sum */
    float b[MOST_COLUMNS][MOST_K];
    int buffer_count;
    void *buffers[MOST_BUFFERS];
    size_t sizes[MOST_BUFFERS];
} Trial;

static void *take(Trial *trial, int64_t size) {
    trial->sizes[trial->buffer_count] = size;
    return trial->buffers[trial->buffer_count++] = guarded_allocate(size);
}

static int put_code(uint8_t *bytes, int64_t index, int bits, bool is_largest) {
    const int code = is_largest ? (1 << bits) - 1 : (int)random_between(0, (1 << bits) - 1);
    bytes[index * bits / 8] |= code << index * bits % 8;
    return code;
}

/* The scales are bfloat16 or float32. */
static void make_weights(Trial *trial) {
    BlockQuantization *given = &trial->given;
    const int bits = given->bits;
    const int64_t columns = trial->source.columns;
    const int64_t blocks = divide_up(trial->source.k, given->block_size);
    const int64_t size = type_size(given->scale_type);
    const int64_t zero_bytes = divide_up(blocks * bits, 8);
    uint8_t *codes = take(trial, columns * blocks * given->block_size * bits / 8);
    char *scales = take(trial, columns * blocks * size);
    uint8_t *zeros = take(trial, columns * zero_bytes);
    for (int64_t index = 0; index < columns * blocks; index++) {
        const int64_t column = index / blocks;
        const float scale = (float)(1 << random_between(0, 1)) * (index % 3 ? 1.0F : -1.0F);
        memcpy(scales + index * size, (const char *)&scale + sizeof scale - size, size);
        const int zero = given->zero_type
                             ? put_code(zeros + column * zero_bytes, index % blocks, bits, false)
                             : 1 << (bits - 1);
        for (int64_t place = 0; place < given->block_size; place++) {
            const int code =
                put_code(codes, index * given->block_size + place, bits, trial->is_extreme);
            const int64_t row = index % blocks * given->block_size + place;
            if (row < trial->source.k) {
                trial->b[column][row] = (float)(code - zero) * scale;
            }
        }
    }
    given->codes = codes;
    given->scales = scales;
    given->zero_points = zeros;
}

static void check_product(Trial *trial, const GemmKernel *kernel, const void *packed,
                          int64_t rows) {
    const int64_t k = trial->source.k;
    const int64_t columns = trial->source.columns;
    float *a = take(trial, rows * k * (int64_t)sizeof *a);
    float *c = take(trial, rows * columns * (int64_t)sizeof *c);
    for (int64_t index = 0; index < rows * k; index++) {
        a[index] =
            trial->is_extreme || index % k % CHUNK == 0 ? INT8_MAX : (float)random_between(-9, 9);
    }
    for (int64_t index = 0; index < rows * columns; index++) {
        c[index] = 5;
    }
    GemmBlock block = {rows,
                       columns,
                       k,
                       a,
                       k,
                       .b = packed,
                       .c = c,
                       .c_stride = columns,
                       .accumulates = random_bits() & 1,
                       .scratch = take(trial, kernel->measure(&trial->source).scratch_bytes)};
    if (kernel->pack_a) {
        void *packed_a = take(trial, kernel->packed_a_bytes(rows, k));
        kernel->pack_a(&block, packed_a);
        block.a = packed_a;
    }
    (rows <= kernel->gemv_rows ? kernel->gemv : kernel->multiply)(&block);
    for (int64_t index = 0; index < rows * columns; index++) {
        double sum = block.accumulates ? 5 : 0;
        for (int64_t step = 0; step < k; step++) {
            sum += (double)a[index / columns * k + step] * trial->b[index % columns][step];
        }
        assert_true(c[index] == sum);
    }
}

static void check_format(const GemmKernel *kernel, int number) {
    static Trial trial;
    trial.is_extreme = number % 5 == 0;
    trial.given = (BlockQuantization){2 << number % 3, 16 << random_between(0, 3),
                                      random_bits() & 1 ? ONNXRUN_FLOAT32 : ONNXRUN_BFLOAT16,
                                      random_bits() & 1 ? ONNXRUN_UINT8 : ONNXRUN_UNDEFINED};
    /* The largest sums must still fit float32's 24 bits. */
    const int64_t k = random_between(1, trial.is_extreme ? 200 : MOST_K);
    trial.source = (GemmSource){ONNXRUN_FLOAT32,
                                ONNXRUN_FLOAT32,
                                1,
                                k,
                                random_between(1, MOST_COLUMNS),
                                GEMM_MAY_PACK_A | GEMM_MAY_QUANTIZE_A,
                                &trial.given};
    if (!kernel->accepts(&trial.source)) {
        return;
    }
    make_weights(&trial);
    void *packed = take(&trial, round_up(kernel->measure(&trial.source).bytes, 64));
    assert_true(kernel->pack_b(&trial.source, packed));
    float column[MOST_K];
    for (int64_t index = 0; index < trial.source.columns; index++) {
        kernel->read_column(packed, k, trial.source.columns, index, column);
        assert_memory_equal(column, trial.b[index], k * sizeof *column);
    }
    check_product(&trial, kernel, packed,
                  number % 2 ? random_between(1, 3) : random_between(4, MOST_ROWS));
    for (; trial.buffer_count > 0; trial.buffer_count--) {
        guarded_release(trial.buffers[trial.buffer_count - 1], trial.sizes[trial.buffer_count - 1]);
    }
}

static void test_block_formats(void **state) {
    (void)state;
    for (int index = 0; kernels_at(index); index++) {
        int count = 0;
        for (const GemmKernel *const *format = kernels_at(index)->gemm->formats; *format;
             format++) {
            const bool has_blocks = (*format)->name && strstr((*format)->name, "block-quantised");
            for (int number = 0; has_blocks && number < TRIALS; number++) {
                check_format(*format, number);
            }
            count += has_blocks;
        }
        assert_true(count > 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_block_formats)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
