/* A task packs the keys and the values of a head, and then takes blocks of its queries through both
 * products. A few queries do not repay the packing: they go to decode.c or, if the keys are
 * transposed, through GEMV. */
#include "engines/attention/attend.h"

#include <math.h>

#include "engines/attention/decode.h"
#include "kernels/gemm/gemv.h"
#include "kernels/reduce/lines.h"

enum {
    SCORE_BYTES = 160 * 1024, /* for a block; the keys and values need their share of the cache */
    MAX_THIN_QUERIES = 2,
    TASKS_PER_THREAD = 2,
};

Tensor attention_broadcast(const Tensor *tensor, const int64_t *shape) {
    Tensor view = tensor_of(tensor->type, 4, shape, tensor->data);
    for (int axis = 0; axis < 4; axis++) {
        int own = axis - (4 - tensor->rank);
        view.strides[axis] = own >= 0 && tensor->shape[own] != 1 ? tensor->strides[own] : 0;
    }
    return view;
}

Tensor attention_heads(const Tensor *tensor, int64_t heads) {
    if (tensor->rank == 4) {
        return *tensor;
    }
    int64_t size = tensor->shape[2] / heads;
    const int64_t *strides = tensor->strides;
    return (Tensor){.type = tensor->type,
                    .rank = 4,
                    .data = tensor->data,
                    .shape = {tensor->shape[0], heads, tensor->shape[1], size},
                    .strides = {strides[0], size * strides[2], strides[1], strides[2]}};
}

static bool is_read_in_place(const Tensor *tensor) {
    return tensor->type == ONNXRUN_FLOAT32 &&
           (tensor->strides[POSITION] == 1 || tensor->strides[FEATURE] == 1);
}

static Job plan(const Call *call, const Attention *attention) {
    const Kernels *kernels = call->runtime->kernels;
    bool wide =
        attention->queries.type == ONNXRUN_FLOAT64 || attention->values.type == ONNXRUN_FLOAT64;
    const GemmKernel *kernel = wide ? kernels->gemm->float64 : kernels->gemm->float32;
    int64_t size = type_size(kernel->c_type);
    int64_t queries = maximum(attention->queries.shape[POSITION], 1);
    int64_t keys = attention->keys.shape[POSITION];
    int64_t depth = attention->keys.shape[FEATURE];
    int64_t features = attention->values.shape[FEATURE];
    Job job = {call, attention, kernels, kernel};
    job.decodes = decoding_suits(attention);
    job.thin = queries <= MAX_THIN_QUERIES && is_read_in_place(&attention->keys) &&
               is_read_in_place(&attention->values);
    /* An odd number of cache lines keeps the rows out of each other's sets. */
    job.score_stride = (divide_up(keys * size, MEMORY_ALIGNMENT) | 1) * MEMORY_ALIGNMENT / size;
    int64_t rows = minimum(SCORE_BYTES / (job.score_stride * size), MAX_BLOCK_ROWS);
    rows = maximum(rows / kernel->mr, 1) * kernel->mr;
    rows = job.decodes ? queries : rows;
    job.blocks_per_head = divide_up(queries, rows);
    job.block_rows = minimum(rows, queries);
    int64_t bytes[PART_COUNT] = {
        [KEYS] = job.thin ? 0 : gemm_packed_bytes(kernel, depth, keys),
        [VALUES] = job.thin ? 0 : gemm_packed_bytes(kernel, keys, features),
        [QUERIES] = job.block_rows * depth * size,
        [SCORES] = job.block_rows * job.score_stride * size,
        [SUMS] = job.block_rows * features * size,
        [MASK] =
            attention->mask.rank ? maximum(job.block_rows, 2) * keys * (int64_t)sizeof(float) : 0,
        [WIDE_ROW] = keys * (int64_t)sizeof(double),
    };
    for (int part = 0; part < PART_COUNT; part++) {
        if (job.decodes && part != MASK) {
            bytes[part] = part == SCORES ? decoding_scratch_bytes(&job) : 0;
        }
        job.offsets[part + 1] = job.offsets[part] + round_up(bytes[part], MEMORY_ALIGNMENT);
    }
    return job;
}

/* The right-hand side of the first product, K^T, or of the second, V. */
static Tensor operand_of(const Job *job, const Block *block, Part part) {
    const Tensor *tensor = part == KEYS ? &job->attention->keys : &job->attention->values;
    Tensor rows = rows_of(tensor, block->batch, block->key_head, 0, tensor->shape[POSITION]);
    return part == VALUES ? rows
                          : matrix_of(rows.type, rows.data, rows.shape[1], rows.shape[0],
                                      rows.strides[1], rows.strides[0]);
}

/* c = a times as much of the keys or the values as the shapes call for. */
static void multiply(const Job *job, const Block *block, const Tensor *c, const Tensor *a,
                     Part part) {
    Tensor b = operand_of(job, block, part);
    if (!job->thin) {
        /* A panel's width depends on the columns, so the last one is always taken whole. Rows of
         * scores have room for its padding too. */
        int64_t packed = round_up(b.shape[1], part == KEYS ? job->kernel->lanes : 1);
        int64_t columns = round_up(c->shape[1], gemm_panel_columns(job->kernel));
        job->kernel->multiply(&(GemmBlock){.rows = block->rows,
                                           .columns = minimum(columns, packed),
                                           .k = a->shape[1],
                                           .a = a->data,
                                           .a_stride = a->strides[0],
                                           .b = part_of(job, block, part),
                                           .b_rows = b.shape[0],
                                           .c = c->data,
                                           .c_stride = c->strides[0]});
        return;
    }
    for (int64_t row = 0; row < block->rows; row++) {
        job->kernels->gemv->floats(&(Gemv){.vector = tensor_at(a, row * a->strides[0]),
                                           .matrix = b.data,
                                           .result = tensor_at(c, row * c->strides[0]),
                                           .k = a->shape[1],
                                           .count = c->shape[1],
                                           .k_stride = b.strides[0],
                                           .count_stride = b.strides[1],
                                           .result_stride = 1});
    }
}

/* The block's rows of a tensor where the kernel can use them in place, or else room for them. */
static Tensor in_place_or(const Job *job, const Block *block, const Tensor *rows, Part part) {
    DataType type = job->kernel->c_type;
    return rows->type == type && rows->strides[1] == 1
               ? *rows
               : tensor_of(type, 2, rows->shape, part_of(job, block, part));
}

static void attend_block(const Job *job, const Block *block) {
    const Attention *attention = job->attention;
    DataType type = job->kernel->c_type;
    int64_t keys = attention_count_keys(job, block);
    Tensor given =
        rows_of(&attention->queries, block->batch, block->head, block->first, block->rows);
    Tensor queries = in_place_or(job, block, &given, QUERIES);
    if (queries.data != given.data) {
        matrix_convert(job->kernels, &queries, &given);
    }
    Tensor scores =
        matrix_of(type, part_of(job, block, SCORES), block->rows, keys, job->score_stride, 1);
    multiply(job, block, &scores, &queries, KEYS);
    float divisors[MAX_BLOCK_ROWS];
    bool divides = keys && attention_softmax(job, block, &scores, divisors);
    Tensor output =
        rows_of(&attention->output, block->batch, block->head, block->first, block->rows);
    Tensor sums = in_place_or(job, block, &output, SUMS);
    multiply(job, block, &sums, &scores, VALUES);
    if (divides) {
        job->kernels->lines->divide(sums.data, block->rows, sums.shape[1], sums.strides[0],
                                    divisors);
    }
    if (sums.data != output.data) {
        matrix_convert(job->kernels, &output, &sums);
    }
}

static void attend_blocks(void *context, int64_t begin, int64_t end, int worker) {
    const Job *job = context;
    const Attention *attention = job->attention;
    int64_t heads = attention->queries.shape[HEAD];
    Block block = {.batch = -1, .scratch = call_scratch(job->call, worker)};
    for (int64_t index = begin; index < end && !call_is_cancelled(job->call); index++) {
        Block last = block;
        block.first = index % job->blocks_per_head * job->block_rows;
        block.rows = minimum(attention->queries.shape[POSITION] - block.first, job->block_rows);
        block.head = index / job->blocks_per_head % heads;
        block.batch = index / job->blocks_per_head / heads;
        block.key_head = block.head / (heads / attention->keys.shape[HEAD]);
        bool is_packed = block.batch == last.batch && block.key_head == last.key_head;
        for (Part part = KEYS; part <= VALUES && !job->thin && !is_packed; part++) {
            Tensor operand = operand_of(job, &block, part);
            gemm_pack(job->kernels, job->kernel, part_of(job, &block, part), &operand);
        }
        attend_block(job, &block);
    }
}

void attention_prepare(Call *call, const Attention *attention) {
    Job job = plan(call, attention);
    call->scratch_size = job.offsets[PART_COUNT];
    call->kernel = job.decodes ? "attention by groups"
                   : job.thin  ? "attention in place"
                               : "attention in blocks";
    call->flops = 2 * (double)tensor_count_between(&attention->queries, 0, FEATURE) *
                  (double)attention->keys.shape[POSITION] *
                  (double)(attention->keys.shape[FEATURE] + attention->values.shape[FEATURE]);
}

/* A cache may have room for far more keys than it holds, and the rest need not be packed. */
static Attention without_padding(const Attention *attention) {
    Attention held = *attention;
    if (attention->key_counts && !attention->scores.rank) {
        int64_t most = 1;
        for (int64_t batch = 0; batch < held.keys.shape[BATCH]; batch++) {
            most = maximum(most, attention->key_counts[batch]);
        }
        held.keys.shape[POSITION] = held.values.shape[POSITION] =
            minimum(most, held.keys.shape[POSITION]);
    }
    return held;
}

Status attention_run(const Call *call, const Attention *attention) {
    if (tensor_count_between(&attention->queries, 0, FEATURE) == 0) {
        return ONNXRUN_OK;
    }
    Job job = plan(call, attention);
    Attention held = without_padding(attention);
    job.attention = &held;
    if (job.decodes) {
        return decoding_run(&job);
    }
    int64_t heads = tensor_count_between(&attention->queries, 0, POSITION);
    int threads = thread_pool_size(call->runtime->threads);
    /* Each task packs for itself, so a head is shared out only when there are few. */
    int64_t shares = threads == 1 ? 1 : divide_up(threads * TASKS_PER_THREAD, heads);
    int64_t grain = divide_up(job.blocks_per_head, shares);
    int64_t block_cost =
        (int64_t)fmin(call->flops / 16 / (double)(heads * job.blocks_per_head), 1e9);
    grain = round_up(parallel_grain(block_cost), grain);
    call_parallel(call, heads * job.blocks_per_head, grain, attend_blocks, &job);
    return ONNXRUN_OK;
}
