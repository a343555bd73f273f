/* Whole matrix products. A task keeps a block of A in the second-level cache while the panels of B
 * stream past it. */
#include <string.h>

#include "kernels/dot/thin_product.h"
#include "ops/engines/dot/dot.h"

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
};

typedef struct ProductRun {
    const Call *call;
    const DotProduct *product;
} ProductRun;

static bool stages_a(const DotProduct *product) {
    const Tensor *a = &product->a;
    return a->type != product->kernel->type || (a->strides[1] != 1 && a->shape[1] > 1) ||
           a->shape[1] % product->kernel->group;
}

static bool stages_c(const DotProduct *product) {
    const Tensor *c = &product->c;
    return c->type != product->kernel->sum_type || (c->strides[1] != 1 && c->shape[1] > 1);
}

/* The extra cache line keeps rows out of each other's sets. */
static int64_t staged_a_stride(const DotProduct *product) {
    return product->block_depth + MEMORY_ALIGNMENT / type_size(product->kernel->type);
}

static int64_t staged_a_bytes(const DotProduct *product) {
    int64_t elements = stages_a(product) ? product->block_rows * staged_a_stride(product) : 0;
    return round_up(elements * type_size(product->kernel->type), MEMORY_ALIGNMENT);
}

static int64_t staged_c_bytes(const DotProduct *product) {
    int64_t elements = stages_c(product) ? product->block_rows * product->block_columns : 0;
    return round_up(elements * type_size(product->kernel->sum_type), MEMORY_ALIGNMENT);
}

/* The size, a multiple of `unit`, that cuts `total` evenly into parts of about `most` or less. */
static int64_t even_part(int64_t total, int64_t most, int64_t unit) {
    total = maximum(total, 1);
    return round_up(divide_up(total, divide_up(total, maximum(most, unit))), unit);
}

void dot_product_plan(DotProduct *product, int threads) {
    const DotKernel *kernel = product->kernel;
    int64_t rows = product->c.shape[0];
    int64_t columns = product->c.shape[1];
    int64_t depth = product->a.shape[1];
    int64_t panel = dot_panel_columns(kernel);
    bool keeps_depth = rows <= kernel->tile_rows && product->packed && !stages_a(product);
    product->block_depth = even_part(depth, keeps_depth ? depth : MAX_BLOCK_DEPTH, kernel->group);
    int64_t most_rows = BLOCK_BYTES / (product->block_depth * type_size(kernel->type));
    product->block_rows = even_part(rows, minimum(most_rows, MAX_BLOCK_ROWS), kernel->tile_rows);
    int64_t row_blocks = divide_up(rows, product->block_rows);

    int64_t products = saturating_multiply((rows + WEIGHT_READ_COST) * columns, depth);
    /* Each task stages its own copy of A. */
    int64_t wanted =
        threads == 1 || stages_a(product) ? threads : (int64_t)threads * TASKS_PER_THREAD;
    wanted = clamp(products / MIN_TASK_PRODUCTS, 1, wanted);
    int64_t most_columns = BLOCK_BYTES / (product->block_rows * type_size(kernel->sum_type));
    int64_t share = divide_up(columns, divide_up(wanted, maximum(row_blocks, 1)));
    product->block_columns = even_part(columns, minimum(most_columns, share), panel);
    int64_t column_blocks = divide_up(columns, product->block_columns);
    if (column_blocks && row_blocks * column_blocks < wanted) {
        int64_t height = divide_up(rows, divide_up(wanted, column_blocks));
        product->block_rows = even_part(rows, height, kernel->tile_rows);
    }
    product->task_count = divide_up(rows, product->block_rows) * column_blocks;
    product->scratch_size =
        staged_a_bytes(product) + staged_c_bytes(product) +
        (product->packed ? 0 : dot_packed_bytes(kernel, product->block_depth, panel));
}

static void load_a(const Call *call, const DotProduct *product, DotBlock *block, const Tensor *a,
                   void *scratch) {
    block->a = a->data;
    block->a_stride = a->strides[0];
    if (stages_a(product)) {
        Tensor staged = matrix_of(product->kernel->type, scratch, a->shape[0], a->shape[1],
                                  staged_a_stride(product), 1);
        if (block->depth != a->shape[1]) {
            memset(scratch, 0, staged_a_bytes(product));
        }
        matrix_convert(call->runtime->kernels, &staged, a);
        block->a = scratch;
        block->a_stride = staged.strides[0];
    }
}

/* Takes the rows of A, or else the columns of B, one at a time. False if the product is not thin.
 */
static bool multiply_thin(const Call *call, const DotProduct *product, DotBlock block,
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
        kernels->thin_product->floats(
            &(ThinProduct){a + row * block.a_stride, b->data, c + row * block.c_stride, block.depth,
                           block.columns, b->strides[0], b->strides[1], 1, block.accumulates});
    }
    for (int64_t column = 0; !by_rows && column < block.columns; column++) {
        Tensor given = matrix_part(b, 0, column, block.depth, 1);
        Tensor vector = matrix_of(ONNXRUN_FLOAT32, scratch, block.depth, 1, 1, 1);
        matrix_convert(kernels, &vector, &given);
        kernels->thin_product->floats(&(ThinProduct){scratch, a, c + column, block.depth,
                                                     block.rows, 1, block.a_stride, block.c_stride,
                                                     block.accumulates});
    }
    if (block.finish.bias || block.finish.addend || block.finish.clamps) {
        block.depth = 0;
        block.b = scratch;
        block.accumulates = true;
        product->kernel->multiply(&block);
    }
    return true;
}

/* Multiplies a block of A, which starts at depth `k`, by the block's columns of B. */
static void multiply_columns(const Call *call, const DotProduct *product, DotBlock block, int64_t k,
                             int64_t column, void *scratch) {
    const DotKernel *kernel = product->kernel;
    int64_t depth = product->a.shape[1];
    if (product->packed) {
        block.b = (const char *)product->packed + dot_packed_bytes(kernel, depth, column);
        block.b_depth = round_up(depth, kernel->group);
        block.b_first = k;
        int64_t panel = dot_panel_columns(kernel);
        block.b_upcoming =
            (const char *)block.b + (k + block.depth < depth
                                         ? dot_packed_bytes(kernel, k + block.depth, panel)
                                         : dot_packed_bytes(kernel, depth, block.columns));
        kernel->multiply(&block);
        return;
    }
    Tensor all =
        matrix_part(&product->b, k, column, minimum(block.depth, depth - k), block.columns);
    if (multiply_thin(call, product, block, &all, scratch)) {
        return;
    }
    int64_t size = type_size(kernel->sum_type);
    for (int64_t done = 0; done < block.columns; done += dot_panel_columns(kernel)) {
        DotBlock panel = block;
        const DotFinish *finish = &block.finish;
        panel.columns = minimum(block.columns - done, dot_panel_columns(kernel));
        panel.b = scratch;
        panel.c = (char *)block.c + done * size;
        panel.finish.bias = finish->bias ? (const char *)finish->bias + done * size : NULL;
        panel.finish.addend = finish->addend ? (const char *)finish->addend + done * size : NULL;
        Tensor b = matrix_part(&all, 0, done, all.shape[0], panel.columns);
        dot_pack(call->runtime->kernels, kernel, scratch, &b);
        kernel->multiply(&panel);
    }
}

void dot_product_task(const Call *call, const DotProduct *product, int64_t task, void *scratch) {
    const DotKernel *kernel = product->kernel;
    int64_t column_blocks = divide_up(product->c.shape[1], product->block_columns);
    int64_t row = task / column_blocks * product->block_rows;
    int64_t column = task % column_blocks * product->block_columns;
    int64_t rows = minimum(product->c.shape[0] - row, product->block_rows);
    int64_t columns = minimum(product->c.shape[1] - column, product->block_columns);
    int64_t depth = product->a.shape[1];
    char *staged_c = (char *)scratch + staged_a_bytes(product);
    Tensor c = matrix_part(&product->c, row, column, rows, columns);
    Tensor sums =
        stages_c(product) ? matrix_of(kernel->sum_type, staged_c, rows, columns, columns, 1) : c;
    for (int64_t k = 0; k == 0 || k < depth; k += product->block_depth) {
        Tensor a = matrix_part(&product->a, row, k, rows, minimum(depth - k, product->block_depth));
        DotBlock block = {.rows = rows,
                          .columns = columns,
                          .depth = round_up(a.shape[1], kernel->group),
                          .c = sums.data,
                          .c_stride = sums.strides[0],
                          .accumulates = k > 0,
                          .c_is_cold = k == 0};
        if (k + a.shape[1] == depth) {
            const char *bias = product->bias;
            block.finish.bias = bias ? bias + column * type_size(kernel->sum_type) : NULL;
            if (product->epilogue && !product->epilogue->rescaling) {
                epilogue_in_registers(call, product->epilogue, product->first_row + row, column,
                                      &block.finish);
            }
        }
        load_a(call, product, &block, &a, scratch);
        multiply_columns(call, product, block, k, column, staged_c + staged_c_bytes(product));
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
        dot_product_task(run->call, run->product, task, call_scratch(run->call, worker));
    }
}

void dot_product_run(const Call *call, const DotProduct *product) {
    call_parallel(call, product->task_count, 1, run_tasks, &(ProductRun){call, product});
}
