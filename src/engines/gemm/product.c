/* Whole matrix products. A task keeps a block of A in the second-level cache while the panels of B
 * stream past it. */
#include <string.h>

#include "base/machine.h"
#include "engines/gemm/gemm.h"
#include "kernels/attention/decoding.h"
#include "kernels/gemm/gemv.h"

enum {
    MAX_BLOCK_K = 2 * GEMM_RUN,
    /* So much of K adds up in C. The totals of several such sections are added in float64. */
    SECTION_K = GEMM_RUN * GEMM_FAN,
    MAX_BLOCK_ROWS = 448,
    MAX_NARROW_COLUMNS = 8,
    MAX_SMALL_K = 64,
    MAX_SMALL_ROWS = 16,
    TASKS_PER_THREAD = 4,
    MIN_TASK_PRODUCTS = 1 << 19,
    /* A task that only streams B needs this much of it for the prefetchers to get up to speed. */
    MIN_STREAMED_BYTES = 512 * 1024,
    /* Reading an element of B from memory takes as long as this many multiplications by it. */
    WEIGHT_READ_COST = 8,
    /* With no more rows or columns than this, B is not worth packing on the way. */
    MAX_GEMV_SIDE = 2,
    /* Packing a B that lies by columns takes a transposition, which only more rows repay. */
    MAX_TRANSPOSED_GEMV_ROWS = 5,
    /* Threads take rows of their own, which then stay in their caches from one product to the next,
     * as long as each has enough to hide the reading of B. */
    MIN_ROWS_PER_THREAD = 64,
};

/* The start of a worker's scratch: which rows of A the rest holds, if they have all of K. */
typedef struct HeldRows {
    _Alignas(MEMORY_ALIGNMENT) const void *first;
    int64_t count;
    _Alignas(MEMORY_ALIGNMENT) char converted[];
} HeldRows;

static bool uses_gemv(const GemmProduct *product) {
    return product->c.shape[0] <= product->weights.kernel->gemv_rows;
}

static bool converts_a(const GemmProduct *product) {
    const GemmKernel *kernel = product->weights.kernel;
    const Tensor *a = &product->a;
    return a->type != kernel->type || (a->strides[1] != 1 && a->shape[1] > 1) ||
           a->shape[1] % kernel->group;
}

static bool packs_a(const GemmProduct *product) {
    return product->weights.kernel->pack_a && !uses_gemv(product);
}

static bool copies_a(const GemmProduct *product) { return converts_a(product) || packs_a(product); }

static bool converts_c(const GemmProduct *product) {
    const Tensor *c = &product->c;
    return c->type != product->weights.kernel->c_type || (c->strides[1] != 1 && c->shape[1] > 1);
}

static bool has_sections(const GemmProduct *product) {
    return product->a.shape[1] > SECTION_K && product->weights.kernel->c_type == ONNXRUN_FLOAT32;
}

/* The extra cache line keeps rows out of each other's sets. */
static int64_t converted_stride(const GemmKernel *kernel, int64_t k) {
    return k + MEMORY_ALIGNMENT / type_size(kernel->type);
}

/* ---- Planning -------------------------------------------------------------------------------- */

/* For a block of A, and for one of C that is visited again. */
static int64_t block_bytes(void) { return machine()->l2_bytes * 3 / 8; }

/* The size, a multiple of `unit`, that cuts `total` evenly into parts of about `most` or less. */
static int64_t even_part(int64_t total, int64_t most, int64_t unit) {
    total = maximum(total, 1);
    return round_up(divide_up(total, divide_up(total, maximum(most, unit))), unit);
}

static void plan_block_of_a(GemmProduct *product, int64_t sharers) {
    const GemmKernel *kernel = product->weights.kernel;
    const int64_t rows = product->c.shape[0];
    const int64_t k = round_up(maximum(product->a.shape[1], 1), kernel->group);
    const int64_t unit = product->packs_b ? GEMM_RUN : product->weights.layout.k_unit;
    /* One tile of rows reads each panel once in any case, and does so best from end to end. */
    const bool streams = !product->packs_b && (rows <= kernel->mr || uses_gemv(product));
    const int64_t most = streams ? SECTION_K : MAX_BLOCK_K;
    product->block_k = k <= most ? k : maximum(most / unit, 1) * unit;
    int64_t row_bytes = product->block_k * type_size(kernel->type);
    if (packs_a(product)) { /* which may make it smaller */
        const int64_t packed = kernel->packed_a_bytes(MAX_BLOCK_ROWS, product->block_k);
        row_bytes = clamp(packed / MAX_BLOCK_ROWS, 1, row_bytes);
    }
    int64_t most_rows = block_bytes() / row_bytes;
    /* Short rows of C take too little time for so few to repay setting up a task. */
    const int64_t cap = MAX_BLOCK_ROWS * (product->c.shape[1] <= MAX_NARROW_COLUMNS ? 8 : 1);
    int64_t blocks = streams ? 1 : divide_up(rows, minimum(most_rows + 1, cap));
    blocks = maximum(blocks, minimum(round_up(blocks, sharers), rows / MIN_ROWS_PER_THREAD));
    product->block_rows = maximum(divide_up(rows, maximum(blocks, 1)), 1);
}

static void plan_scratch(GemmProduct *product) {
    const GemmKernel *kernel = product->weights.kernel;
    const int64_t rows = product->block_rows;
    const int64_t k = product->block_k;
    const int64_t results = rows * product->block_columns;
    const int64_t converted =
        converts_a(product) ? rows * converted_stride(kernel, k) * type_size(kernel->type) : 0;
    int64_t end = 0;
    take_bytes(&end, copies_a(product) ? (int64_t)sizeof(HeldRows) + converted : 0);
    product->packed_a_offset =
        take_bytes(&end, packs_a(product) ? kernel->packed_a_bytes(rows, k) : 0);
    product->c_offset =
        take_bytes(&end, converts_c(product) ? results * type_size(kernel->c_type) : 0);
    product->totals_offset =
        take_bytes(&end, has_sections(product) ? results * (int64_t)sizeof(double) : 0);
    product->kernel_offset =
        take_bytes(&end, product->packs_b ? gemm_packed_bytes(kernel, k, gemm_panel_columns(kernel))
                                          : product->weights.layout.scratch_bytes);
    product->scratch_size = end;
}

static int64_t tasks_per_thread(const GemmProduct *product, int threads) {
    const bool streams = !product->packs_b && product->c.shape[0] < WEIGHT_READ_COST;
    return streams ? clamp(product->weights.layout.bytes / threads / MIN_STREAMED_BYTES, 1,
                           TASKS_PER_THREAD)
                   : TASKS_PER_THREAD;
}

void gemm_product_plan(GemmProduct *product, int threads) {
    const GemmKernel *kernel = product->weights.kernel;
    const int64_t rows = product->c.shape[0];
    const int64_t columns = product->c.shape[1];
    const int64_t k = product->a.shape[1];
    const int64_t products = saturating_multiply((rows + WEIGHT_READ_COST) * columns, k);
    const int64_t worthwhile = maximum(products / MIN_TASK_PRODUCTS, 1);
    plan_block_of_a(product, minimum(threads, worthwhile));
    const int64_t row_blocks = divide_up(rows, product->block_rows);

    /* Where K is split, or GEMV stands in for packing, each task prepares A anew. */
    const bool repeats =
        copies_a(product) ? product->block_k < k : uses_gemv(product) && kernel->pack_a;
    const int64_t each = threads == 1 || repeats ? 1 : tasks_per_thread(product, threads);
    const int64_t wanted = minimum(threads * each, worthwhile);
    const int64_t most_columns = block_bytes() / (product->block_rows * type_size(kernel->c_type));
    const int64_t share = divide_up(columns, divide_up(wanted, maximum(row_blocks, 1)));
    product->block_columns =
        even_part(columns, minimum(most_columns, share), gemm_panel_columns(kernel));
    const int64_t column_blocks = divide_up(columns, product->block_columns);
    if (column_blocks && row_blocks * column_blocks < wanted) {
        int64_t height = divide_up(rows, divide_up(wanted, column_blocks));
        product->block_rows = even_part(rows, height, kernel->mr);
    }
    product->task_count = divide_up(rows, product->block_rows) * column_blocks;
    plan_scratch(product);
}

Status gemm_product_prepare(Call *call, GemmProduct *product, bool has_bias, int threads) {
    if (call->expression) {
        Epilogue *epilogue = call_allocate(call, 1, sizeof *epilogue);
        TRY(epilogue ? epilogue_prepare(call, call->outputs[0]->rank - 1, has_bias, epilogue)
                     : ONNXRUN_OUT_OF_MEMORY);
        product->epilogue = epilogue;
    }
    gemm_product_plan(product, threads);
    call->scratch_size = product->scratch_size;
    call->kernel = product->packs_b ? "GEMM, packing B" : product->weights.kernel->name;
    return ONNXRUN_OK;
}

/* ---- Running --------------------------------------------------------------------------------- */

/* Points the block at `a`, or at a copy that the kernel can read. */
static void load_a(const Call *call, const GemmProduct *product, GemmBlock *block, const Tensor *a,
                   char *scratch) {
    const GemmKernel *kernel = product->weights.kernel;
    block->a = a->data;
    block->a_stride = a->strides[0];
    if (!copies_a(product)) {
        return;
    }
    HeldRows *held = (HeldRows *)scratch;
    const bool is_new = held->first != a->data || held->count != block->rows;
    *held = (HeldRows){a->data, a->shape[1] == product->a.shape[1] ? block->rows : 0};
    if (converts_a(product)) {
        block->a = held->converted;
        block->a_stride = converted_stride(kernel, block->k);
    }
    if (converts_a(product) && is_new) {
        Tensor copy =
            matrix_of(kernel->type, block->a, block->rows, a->shape[1], block->a_stride, 1);
        if (block->k != a->shape[1]) {
            memset(copy.data, 0, block->rows * block->a_stride * type_size(copy.type));
        }
        matrix_convert(call->runtime->kernels, &copy, a);
    }
    if (packs_a(product)) {
        if (is_new) {
            kernel->pack_a(block, scratch + product->packed_a_offset);
        }
        block->a = scratch + product->packed_a_offset;
    }
}

/* Takes the rows of A, or else the columns of B, one at a time. False if there are many of both. */
static bool multiply_vectors(const Kernels *kernels, const GemmProduct *product,
                             const GemmBlock *block, const Tensor *b) {
    const bool is_transposed = b->strides[0] == 1 && product->c.shape[1] > MAX_GEMV_SIDE;
    const int most_rows = is_transposed ? MAX_TRANSPOSED_GEMV_ROWS : MAX_GEMV_SIDE;
    const bool by_rows =
        product->c.shape[0] <= most_rows && b->type == ONNXRUN_FLOAT32 &&
        (b->strides[0] == 1 || (b->strides[1] == 1 && product->c.shape[1] > MAX_GEMV_SIDE));
    if (product->weights.kernel->type != ONNXRUN_FLOAT32 ||
        !(by_rows || product->c.shape[1] <= MAX_GEMV_SIDE)) {
        return false;
    }
    const float *a = block->a;
    float *c = block->c;
    /* Attention's kernel takes the rows together, and so reads B once. */
    const bool scores = by_rows && is_transposed && product->c.shape[0] > MAX_GEMV_SIDE &&
                        block->a_stride == block->k && !block->accumulates;
    if (scores) {
        kernels->decoding->score(&(CacheProduct){ONNXRUN_FLOAT32, b->data, b->strides[1],
                                                 block->rows, block->columns, block->k, (float *)a,
                                                 c, block->c_stride});
    }
    for (int64_t row = 0; by_rows && !scores && row < block->rows; row++) {
        kernels->gemv->floats(&(Gemv){a + row * block->a_stride, b->data, c + row * block->c_stride,
                                      block->k, block->columns, b->strides[0], b->strides[1], 1,
                                      block->accumulates});
    }
    for (int64_t column = 0; !by_rows && column < block->columns; column++) {
        Tensor given = matrix_part(b, 0, column, block->k, 1);
        Tensor vector = matrix_of(ONNXRUN_FLOAT32, block->scratch, block->k, 1, 1, 1);
        matrix_convert(kernels, &vector, &given);
        kernels->gemv->floats(&(Gemv){vector.data, a, c + column, block->k, block->rows, 1,
                                      block->a_stride, block->c_stride, block->accumulates});
    }
    gemm_apply_epilogue(product->weights.kernel, *block);
    return true;
}

/* Takes outer products, and those with a narrow B that few rows meet or that has few itself. */
static bool multiply_thin(const Kernels *kernels, const GemmProduct *product,
                          const GemmBlock *block, const Tensor *b) {
    const int64_t k = product->a.shape[1];
    const int64_t columns = product->c.shape[1];
    const MapPlane a = {(void *)block->a, block->a_stride, k > 1};
    const MapPlane weights = {b->data, k > 1 ? b->strides[0] : 0, b->strides[1]};
    const MapPlane c = {block->c, block->c_stride, 1};
    if (b->type != ONNXRUN_FLOAT32 || product->weights.kernel->type != b->type) {
        return false;
    }
    const bool is_small = k <= MAX_SMALL_K
                              ? columns % kernels->lanes != 0 &&
                                    (k <= MAX_SMALL_K / 2 || columns < kernels->lanes) &&
                                    (columns > MAX_GEMV_SIDE || k <= kernels->lanes / 2)
                              : product->c.shape[0] <= MAX_SMALL_ROWS &&
                                    minimum(product->c.shape[0], columns) > MAX_GEMV_SIDE;
    if (is_small && columns < 2 * kernels->lanes &&
        small_product_reads(k, columns, b->strides[1])) {
        kernels->gemv->small(&(SmallProduct){a, weights, c, block->rows, block->k, block->columns,
                                             block->accumulates});
    } else if (k == 1 && weights.column_stride == 1) {
        map_find_kernel(kernels, b->type, MAP_MULTIPLY)((MapPlane[]){c, weights, a}, block->rows,
                                                        block->columns, false);
    } else {
        return false;
    }
    gemm_apply_epilogue(product->weights.kernel, *block);
    return true;
}

/* Packs one panel of B at a time into the block's scratch. */
static void multiply_unpacked(const Kernels *kernels, const GemmProduct *product,
                              const GemmBlock *block) {
    const GemmKernel *kernel = product->weights.kernel;
    const Tensor b =
        matrix_part(&product->b, block->b_row, block->b_column, block->k, block->columns);
    if (multiply_thin(kernels, product, block, &b) ||
        multiply_vectors(kernels, product, block, &b)) {
        return;
    }
    const int64_t width = gemm_panel_columns(kernel);
    for (int64_t done = 0; done < block->columns; done += width) {
        GemmBlock panel = gemm_block_columns(block, type_size(kernel->c_type), done, width);
        const Tensor part = matrix_part(&b, 0, done, block->k, panel.columns);
        gemm_pack(kernels, kernel, block->scratch, &part);
        panel.b = block->scratch;
        panel.b_rows = panel.b_columns = panel.b_row = panel.b_column = 0;
        kernel->multiply(&panel);
    }
}

/* Multiplies the block's rows of A, from `row` on, along K from `begin` to `end`. */
static void multiply_section(const Call *call, const GemmProduct *product, GemmBlock block,
                             int64_t row, int64_t begin, int64_t end, char *scratch) {
    const GemmKernel *kernel = product->weights.kernel;
    const GemmEpilogue epilogue = block.epilogue;
    for (int64_t first = begin; first == begin || (first < end && !call_is_cancelled(call));
         first += product->block_k) {
        const Tensor a = matrix_part(&product->a, row, first, block.rows,
                                     minimum(end - first, product->block_k));
        block.k = round_up(a.shape[1], kernel->group);
        block.b_row = first;
        block.accumulates = first > begin;
        block.c_is_cold = first == 0;
        block.epilogue = first + a.shape[1] == end ? epilogue : (GemmEpilogue){0};
        load_a(call, product, &block, &a, scratch);
        if (product->packs_b) {
            multiply_unpacked(call->runtime->kernels, product, &block);
        } else {
            (uses_gemv(product) ? kernel->gemv : kernel->multiply)(&block);
        }
    }
}

static void multiply_sections(const Call *call, const GemmProduct *product, const GemmBlock *block,
                              int64_t row, char *scratch) {
    const int64_t k = product->a.shape[1];
    const int64_t section = SECTION_K / product->block_k * product->block_k;
    double *totals = (double *)(scratch + product->totals_offset);
    GemmBlock bare = *block;
    bare.epilogue = (GemmEpilogue){0};
    for (int64_t begin = 0; begin < k && !call_is_cancelled(call); begin += section) {
        multiply_section(call, product, bare, row, begin, minimum(begin + section, k), scratch);
        for (int64_t line = 0; line < block->rows; line++) {
            float *sums = (float *)block->c + line * block->c_stride;
            double *total = totals + line * block->columns;
            for (int64_t column = 0; column < block->columns; column++) {
                total[column] = (begin ? total[column] : 0) + sums[column];
                sums[column] = (float)total[column];
            }
        }
    }
    gemm_apply_epilogue(call->runtime->kernels->gemm->float32, *block);
}

static void run_task(const Call *call, const GemmProduct *product, int64_t task, void *scratch) {
    const GemmKernel *kernel = product->weights.kernel;
    const int64_t column_blocks = divide_up(product->c.shape[1], product->block_columns);
    const int64_t row = task / column_blocks * product->block_rows;
    const int64_t column = task % column_blocks * product->block_columns;
    const int64_t rows = minimum(product->c.shape[0] - row, product->block_rows);
    const int64_t columns = minimum(product->c.shape[1] - column, product->block_columns);
    const Tensor c = matrix_part(&product->c, row, column, rows, columns);
    const Tensor sums = converts_c(product)
                            ? matrix_of(kernel->c_type, (char *)scratch + product->c_offset, rows,
                                        columns, columns, 1)
                            : c;
    const char *bias = product->bias;
    GemmBlock block = {rows,
                       columns,
                       .b = product->weights.packed,
                       .b_rows = round_up(product->a.shape[1], kernel->group),
                       .b_columns = product->c.shape[1],
                       .b_column = column,
                       .c = sums.data,
                       .c_stride = sums.strides[0],
                       .epilogue.bias = bias ? bias + column * type_size(kernel->c_type) : NULL,
                       .scratch = (char *)scratch + product->kernel_offset,
                       .tally = call->runtime->tally};
    static const Epilogue none;
    const Epilogue *epilogue = product->epilogue ? product->epilogue : &none;
    if (!epilogue->requantization) {
        epilogue_in_registers(call, epilogue, product->first_row + row, column, &block.epilogue);
    }
    if (has_sections(product)) {
        multiply_sections(call, product, &block, row, scratch);
    } else {
        multiply_section(call, product, block, row, 0, product->a.shape[1], scratch);
    }
    epilogue_finish(call, epilogue, &c, &sums, product->first_row + row, 1, column);
}

typedef struct BatchRun {
    const Call *call;
    const GemmProduct *product;
    GemmSelector *select; /* or NULL */
    const void *context;
} BatchRun;

static void run_tasks(void *context, int64_t begin, int64_t end, int worker) {
    const BatchRun *run = context;
    const int64_t count = run->product->task_count;
    GemmProduct copy;
    if (run->select) {
        copy = *run->product;
    }
    for (int64_t task = begin; task < end; task++) {
        if (run->select) {
            run->select(run->context, task / count, &copy);
        }
        run_task(run->call, run->select ? &copy : run->product, task % count,
                 call_scratch(run->call, worker));
    }
}

void gemm_product_run_batch(const Call *call, const GemmProduct *product, int64_t count,
                            GemmSelector *select, const void *context) {
    /* A worker keeps the rows of A that it has packed for its next task, but not for a next run. */
    const int threads = copies_a(product) ? thread_pool_size(call->runtime->threads) : 0;
    for (int worker = 0; worker < threads; worker++) {
        *(HeldRows *)call_scratch(call, worker) = (HeldRows){0};
    }
    const int64_t cost =
        saturating_multiply(tensor_count(&product->c), product->a.shape[1] / 8 + 1);
    call_parallel(call, count * product->task_count,
                  product->task_count > 1 ? 1 : parallel_grain(cost), run_tasks,
                  &(BatchRun){call, product, select, context});
}

void gemm_product_run(const Call *call, const GemmProduct *product) {
    gemm_product_run_batch(call, product, 1, NULL, NULL);
}
