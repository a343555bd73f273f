/* Whole matrix products. A task keeps a block of A in the second-level cache while the panels of B
 * stream past it. */
#include <string.h>

#include "engines/gemm/weights.h"
#include "kernels/gemm/gemv.h"

enum {
    MAX_BLOCK_DEPTH = 768,
    BLOCK_BYTES = 384 * 1024, /* for a block of A, and for one of C that is visited again */
    MAX_BLOCK_ROWS = 448,
    TASKS_PER_THREAD = 4,
    MIN_TASK_PRODUCTS = 1 << 19,
    /* Reading an element of B from memory takes as long as this many multiplications by it. */
    WEIGHT_READ_COST = 8,
    /* With no more rows or columns than this, B is not worth packing on the way. */
    MAX_THIN_SIDE = 2,
    /* Threads take rows of their own, which then stay in their caches from one product to the next,
     * as long as each has enough to hide the reading of B. */
    MIN_ROWS_PER_THREAD = 64,
};

typedef struct ProductRun {
    const Call *call;
    const GemmProduct *product;
} ProductRun;

/* The start of a worker's scratch: the rows of A that the rest holds, if they have all of K.
 */
typedef struct StagedRows {
    _Alignas(MEMORY_ALIGNMENT) const void *first;
    int64_t count;
    _Alignas(MEMORY_ALIGNMENT) char bytes[];
} StagedRows;

static bool converts_a(const GemmProduct *product) {
    const Tensor *a = &product->a;
    return a->type != product->kernel->type || (a->strides[1] != 1 && a->shape[1] > 1) ||
           a->shape[1] % product->kernel->group;
}

static bool stages_a(const GemmProduct *product) {
    return product->weights.slices || converts_a(product);
}

static bool stages_c(const GemmProduct *product) {
    const Tensor *c = &product->c;
    return c->type != product->kernel->c_type || (c->strides[1] != 1 && c->shape[1] > 1);
}

/* The extra cache line keeps rows out of each other's sets. */
static int64_t staged_a_stride(const GemmProduct *product, int64_t k) {
    return product->weights.slices ? paired_pitch(k)
                                   : k + MEMORY_ALIGNMENT / type_size(product->kernel->type);
}

static int64_t staged_a_bytes(const GemmProduct *product) {
    if (!stages_a(product)) {
        return 0;
    }
    int64_t rows = product->block_rows + (product->weights.slices ? product->kernel->mr : 0);
    int64_t elements = rows * staged_a_stride(product, product->block_k);
    return (int64_t)sizeof(StagedRows) +
           round_up(elements * type_size(product->kernel->type), MEMORY_ALIGNMENT);
}

static int64_t staged_c_bytes(const GemmProduct *product) {
    int64_t elements = stages_c(product) ? product->block_rows * product->block_columns : 0;
    return round_up(elements * type_size(product->kernel->c_type), MEMORY_ALIGNMENT);
}

/* The size, a multiple of `unit`, that cuts `total` evenly into parts of about `most` or less. */
static int64_t even_part(int64_t total, int64_t most, int64_t unit) {
    total = maximum(total, 1);
    return round_up(divide_up(total, divide_up(total, maximum(most, unit))), unit);
}

static void plan_block_of_a(GemmProduct *product, int64_t sharers) {
    const GemmKernel *kernel = product->kernel;
    int64_t rows = product->c.shape[0];
    int64_t k = product->a.shape[1];
    bool keeps_depth = rows <= kernel->mr && (product->weights.panels || product->multiply_panel) &&
                       !stages_a(product);
    product->block_k = gemm_is_sliced(&product->weights)
                           ? minimum(gemm_slice_depth(k), k)
                           : even_part(k, keeps_depth ? k : MAX_BLOCK_DEPTH, kernel->group);
    int64_t most_rows = BLOCK_BYTES / (product->block_k * type_size(kernel->type));
    int64_t blocks = divide_up(rows, minimum(most_rows + 1, MAX_BLOCK_ROWS));
    blocks = maximum(blocks, minimum(round_up(blocks, sharers), rows / MIN_ROWS_PER_THREAD));
    product->block_rows = maximum(divide_up(rows, maximum(blocks, 1)), 1);
}

void gemm_product_plan(GemmProduct *product, int threads) {
    const GemmKernel *kernel = product->kernel;
    int64_t rows = product->c.shape[0];
    int64_t columns = product->c.shape[1];
    int64_t k = product->a.shape[1];
    int64_t panel = gemm_panel_columns(kernel);
    int64_t products = saturating_multiply((rows + WEIGHT_READ_COST) * columns, k);
    int64_t worthwhile = maximum(products / MIN_TASK_PRODUCTS, 1);
    if (product->weights.halves && rows < MIN_PAIRED_ROWS) {
        product->weights.slices = NULL; /* halves are stored unscaled, so they need not be paired */
    }
    plan_block_of_a(product, minimum(threads, worthwhile));
    int64_t row_blocks = divide_up(rows, product->block_rows);

    /* Where K is split, each task stages A anew. */
    bool restages = stages_a(product) && product->block_k < k;
    int64_t wanted = threads == 1 || restages ? threads : (int64_t)threads * TASKS_PER_THREAD;
    wanted = minimum(wanted, worthwhile);
    int64_t most_columns = BLOCK_BYTES / (product->block_rows * type_size(kernel->c_type));
    int64_t share = divide_up(columns, divide_up(wanted, maximum(row_blocks, 1)));
    product->block_columns = even_part(columns, minimum(most_columns, share), panel);
    int64_t column_blocks = divide_up(columns, product->block_columns);
    if (column_blocks && row_blocks * column_blocks < wanted) {
        int64_t height = divide_up(rows, divide_up(wanted, column_blocks));
        product->block_rows = even_part(rows, height, kernel->mr);
    }
    product->task_count = divide_up(rows, product->block_rows) * column_blocks;
    bool needs_panel = !product->weights.panels || product->weights.halves;
    product->scratch_size = staged_a_bytes(product) + staged_c_bytes(product) +
                            (needs_panel ? gemm_packed_bytes(kernel, product->block_k, panel) : 0);
}

static void stage_a(const Call *call, const GemmProduct *product, const Tensor *a, int64_t k0,
                    const Tensor *staged) {
    const Kernels *kernels = call->runtime->kernels;
    if (converts_a(product)) {
        if (a->shape[1] % product->kernel->group) {
            memset(staged->data, 0, a->shape[0] * staged->strides[0] * type_size(staged->type));
        }
        matrix_convert(kernels, staged, a);
        a = staged;
    }
    if (product->weights.slices) {
        kernels->paired->stage(&(GemmBlock){.rows = a->shape[0],
                                            .k = a->shape[1],
                                            .a = a->data,
                                            .a_stride = a->strides[0],
                                            .offsets = (const int64_t[]){0},
                                            .tap_count = 1},
                               product->weights.slices[k0 / product->block_k].factors,
                               staged->data);
    }
}

/* Points the block at `a`, which starts at depth `k0`, or at a copy that the kernel can read. */
static void load_a(const Call *call, const GemmProduct *product, GemmBlock *block, const Tensor *a,
                   int64_t k0, StagedRows *rows) {
    block->a = a->data;
    block->a_stride = a->strides[0];
    if (!stages_a(product)) {
        return;
    }
    block->a = rows->bytes;
    block->a_stride = staged_a_stride(product, block->k);
    if (rows->first != a->data || rows->count != block->rows) {
        Tensor staged = matrix_of(product->kernel->type, block->a, block->rows, a->shape[1],
                                  block->a_stride, 1);
        stage_a(call, product, a, k0, &staged);
        rows->first = a->data;
        rows->count = a->shape[1] == product->a.shape[1] ? block->rows : 0;
    }
}

void gemm_finish(const GemmKernel *kernel, GemmBlock block) {
    if (block.epilogue.bias || block.epilogue.addend || block.epilogue.clamps) {
        block.k = 0;
        block.b = block.c; /* nothing of it is read */
        block.accumulates = true;
        kernel->multiply(&block);
    }
}

GemmBlock gemm_columns(const GemmKernel *kernel, const GemmBlock *block, int64_t first,
                       int64_t count) {
    const GemmEpilogue *epilogue = &block->epilogue;
    int64_t offset = first * type_size(kernel->c_type);
    GemmBlock part = *block;
    part.columns = minimum(block->columns - first, count);
    part.c = (char *)block->c + offset;
    part.epilogue.bias = epilogue->bias ? (const char *)epilogue->bias + offset : NULL;
    part.epilogue.addend = epilogue->addend ? (const char *)epilogue->addend + offset : NULL;
    return part;
}

/* Takes the rows of A, or else the columns of B, one at a time. False if the product is not thin.
 */
static bool multiply_thin(const Call *call, const GemmProduct *product, GemmBlock block,
                          const Tensor *b, float *scratch) {
    const Kernels *kernels = call->runtime->kernels;
    bool by_rows = product->c.shape[0] <= MAX_THIN_SIDE && b->type == ONNXRUN_FLOAT32 &&
                   (b->strides[0] == 1 || b->strides[1] == 1);
    if (product->kernel->type != ONNXRUN_FLOAT32 ||
        !(by_rows || product->c.shape[1] <= MAX_THIN_SIDE)) {
        return false;
    }
    const float *a = block.a;
    float *c = block.c;
    for (int64_t row = 0; by_rows && row < block.rows; row++) {
        kernels->gemv->floats(&(Gemv){a + row * block.a_stride, b->data, c + row * block.c_stride,
                                      block.k, block.columns, b->strides[0], b->strides[1], 1,
                                      block.accumulates});
    }
    for (int64_t column = 0; !by_rows && column < block.columns; column++) {
        Tensor given = matrix_part(b, 0, column, block.k, 1);
        Tensor vector = matrix_of(ONNXRUN_FLOAT32, scratch, block.k, 1, 1, 1);
        matrix_convert(kernels, &vector, &given);
        kernels->gemv->floats(&(Gemv){scratch, a, c + column, block.k, block.rows, 1,
                                      block.a_stride, block.c_stride, block.accumulates});
    }
    gemm_finish(product->kernel, block);
    return true;
}

/* Multiplies a block of A, which starts at depth `k0`, by the block's columns of B. */
static void multiply_columns(const Call *call, const GemmProduct *product, GemmBlock block,
                             int64_t k0, int64_t column, void *scratch) {
    const GemmKernel *kernel = product->kernel;
    int64_t k = product->a.shape[1];
    if (product->weights.panels) {
        gemm_multiply_weights(call->runtime->kernels, product, block, k0, column, scratch);
        return;
    }
    Tensor all = matrix_part(&product->b, k0, column, minimum(block.k, k - k0), block.columns);
    if (!product->multiply_panel && multiply_thin(call, product, block, &all, scratch)) {
        return;
    }
    for (int64_t done = 0; done < block.columns; done += gemm_panel_columns(kernel)) {
        GemmBlock panel = gemm_columns(kernel, &block, done, gemm_panel_columns(kernel));
        panel.b = scratch;
        if (product->multiply_panel) {
            product->multiply_panel(call, product, &panel, k0, column + done, scratch);
            continue;
        }
        Tensor b = matrix_part(&all, 0, done, all.shape[0], panel.columns);
        gemm_pack(call->runtime->kernels, kernel, scratch, &b);
        kernel->multiply(&panel);
    }
}

void gemm_product_begin(const Call *call, const GemmProduct *product) {
    int threads = thread_pool_size(call->runtime->threads);
    for (int worker = 0; worker < threads && stages_a(product); worker++) {
        *(StagedRows *)call_scratch(call, worker) = (StagedRows){0};
    }
}

void gemm_product_task(const Call *call, const GemmProduct *product, int64_t task, void *scratch) {
    const GemmKernel *kernel = product->kernel;
    int64_t column_blocks = divide_up(product->c.shape[1], product->block_columns);
    int64_t row = task / column_blocks * product->block_rows;
    int64_t column = task % column_blocks * product->block_columns;
    int64_t rows = minimum(product->c.shape[0] - row, product->block_rows);
    int64_t columns = minimum(product->c.shape[1] - column, product->block_columns);
    int64_t k = product->a.shape[1];
    char *staged_c = (char *)scratch + staged_a_bytes(product);
    Tensor c = matrix_part(&product->c, row, column, rows, columns);
    Tensor sums =
        stages_c(product) ? matrix_of(kernel->c_type, staged_c, rows, columns, columns, 1) : c;
    for (int64_t k0 = 0; k0 == 0 || (k0 < k && !call_is_cancelled(call)); k0 += product->block_k) {
        Tensor a = matrix_part(&product->a, row, k0, rows, minimum(k - k0, product->block_k));
        GemmBlock block = {.rows = rows,
                           .columns = columns,
                           .k = round_up(a.shape[1], kernel->group),
                           .c = sums.data,
                           .c_stride = sums.strides[0],
                           .accumulates = k0 > 0,
                           .c_is_cold = k0 == 0};
        if (k0 + a.shape[1] == k) {
            const char *bias = product->bias;
            block.epilogue.bias = bias ? bias + column * type_size(kernel->c_type) : NULL;
            if (product->epilogue && !product->epilogue->requantization) {
                epilogue_in_registers(call, product->epilogue, product->first_row + row, column,
                                      &block.epilogue);
            }
        }
        load_a(call, product, &block, &a, k0, scratch);
        multiply_columns(call, product, block, k0, column, staged_c + staged_c_bytes(product));
    }
    if (epilogue_from_integers(call, product->epilogue, &c, &sums, product->first_row + row,
                               column)) {
        return;
    }
    if (stages_c(product)) {
        matrix_convert(call->runtime->kernels, &c, &sums);
    }
    if (product->epilogue) {
        epilogue_in_cache(call, product->epilogue, &c, product->first_row + row, 1, column);
    }
}

static void run_tasks(void *context, int64_t begin, int64_t end, int worker) {
    const ProductRun *run = context;
    for (int64_t task = begin; task < end; task++) {
        gemm_product_task(run->call, run->product, task, call_scratch(run->call, worker));
    }
}

void gemm_product_run(const Call *call, const GemmProduct *product) {
    gemm_product_begin(call, product);
    call_parallel(call, product->task_count, 1, run_tasks, &(ProductRun){call, product});
}
