/* Chooses a way, and shares blocks of queries among the threads. Many queries go to prompt.c and a
 * few to decode.c. What is left is done here, with the scores of a block stored whole: a query or
 * two on transposed keys through GEMV, and whatever needs float64 or gives its scores through GEMM.
 */
#include <math.h>

#include "base/machine.h"
#include "engines/attention/decode.h"
#include "engines/attention/prompt.h"
#include "kernels/gemm/gemv.h"
#include "kernels/reduce/lines.h"

enum {
    MAX_THIN_QUERIES = 2,
    TASKS_PER_THREAD = 2,
};

Tensor attention_broadcast(const Tensor *tensor, int rank, const int64_t *shape) {
    Tensor view = tensor_of(tensor->type, rank, shape, tensor->data);
    for (int axis = 0; axis < rank; axis++) {
        int own = axis - (rank - tensor->rank);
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

static void plan_whole_scores(BlockedAttention *blocked, int64_t *bytes) {
    const Attention *attention = blocked->attention;
    const GemmKernel *kernel = blocked->kernel;
    int64_t size = type_size(kernel->c_type);
    int64_t queries = maximum(attention->queries.shape[POSITION], 1);
    int64_t keys = attention->keys.shape[POSITION];
    int64_t depth = attention->keys.shape[FEATURE];
    int64_t features = attention->values.shape[FEATURE];
    /* An odd number of cache lines keeps the rows out of each other's sets. */
    blocked->score_stride =
        (divide_up(keys * size, MEMORY_ALIGNMENT) | 1) * MEMORY_ALIGNMENT / size;
    /* The keys and the values need most of the second-level cache. */
    int64_t score_bytes = machine()->l2_bytes * 5 / 32;
    int64_t rows = minimum(score_bytes / (blocked->score_stride * size), MAX_BLOCK_ROWS);
    rows = minimum(maximum(rows / kernel->mr, 1) * kernel->mr, queries);
    blocked->row_unit = blocked->block_rows = rows;
    blocked->blocks_per_head = divide_up(queries, rows);
    bytes[KEYS] = blocked->thin ? 0 : gemm_packed_bytes(kernel, depth, keys);
    bytes[VALUES] = blocked->thin ? 0 : gemm_packed_bytes(kernel, keys, features);
    bytes[QUERIES] = rows * depth * size;
    bytes[SCORES] = rows * blocked->score_stride * size;
    bytes[SUMS] = rows * features * size;
    bytes[WIDE_ROW] = keys * (int64_t)sizeof(double);
}

static BlockedAttention plan(const Call *call, const Attention *attention) {
    const Kernels *kernels = call->runtime->kernels;
    bool wide =
        attention->queries.type == ONNXRUN_FLOAT64 || attention->values.type == ONNXRUN_FLOAT64;
    BlockedAttention blocked = {call, attention, kernels,
                                wide ? kernels->gemm->float64 : kernels->gemm->float32};
    int64_t queries = attention->queries.shape[POSITION];
    int64_t keys = attention->keys.shape[POSITION];
    bool is_plain = !attention->masks[1].tensor.rank && !attention->masks[0].multiplies;
    blocked.decodes = is_plain && decoding_suits(attention);
    blocked.thin = is_plain && queries <= MAX_THIN_QUERIES && is_read_in_place(&attention->keys) &&
                   is_read_in_place(&attention->values);
    blocked.in_panels = !blocked.decodes && !blocked.thin && !attention_goes_in_stages(&blocked) &&
                        keys <= MAX_PANEL_KEYS && tensor_count(&attention->keys) > 0 &&
                        tensor_count(&attention->values) > 0;
    int64_t bytes[PART_COUNT] = {0};
    if (blocked.decodes) {
        blocked.block_rows = queries;
        bytes[SCORES] = decoding_scratch_bytes(&blocked);
    } else {
        (blocked.in_panels ? prompt_plan : plan_whole_scores)(&blocked, bytes);
    }
    for (int index = 0; index < MAX_MASKS && attention->masks[index].tensor.rank; index++) {
        bytes[MASK + index] = maximum(blocked.block_rows, 2) * keys * (int64_t)sizeof(float);
    }
    for (int part = 0; part < PART_COUNT; part++) {
        blocked.offsets[part + 1] = blocked.offsets[part] + round_up(bytes[part], MEMORY_ALIGNMENT);
    }
    return blocked;
}

/* The right-hand side of the first product, K^T, or of the second, V. */
static Tensor operand_of(const BlockedAttention *blocked, const Block *block, Part part) {
    const Tensor *tensor = part == KEYS ? &blocked->attention->keys : &blocked->attention->values;
    Tensor rows = rows_of(tensor, block->batch, block->key_head, 0, tensor->shape[POSITION]);
    return part == VALUES ? rows
                          : matrix_of(rows.type, rows.data, rows.shape[1], rows.shape[0],
                                      rows.strides[1], rows.strides[0]);
}

/* c = a times as much of the keys or the values as the shapes call for. */
static void multiply(const BlockedAttention *blocked, const Block *block, const Tensor *c,
                     const Tensor *a, Part part) {
    Tensor b = operand_of(blocked, block, part);
    if (!blocked->thin) {
        /* A panel's width depends on the columns, so the last one is always taken whole. Rows of
         * scores have room for its padding too. */
        int64_t packed = round_up(b.shape[1], part == KEYS ? blocked->kernel->lanes : 1);
        int64_t columns = round_up(c->shape[1], gemm_panel_columns(blocked->kernel));
        blocked->kernel->multiply(&(GemmBlock){.rows = block->rows,
                                               .columns = minimum(columns, packed),
                                               .k = a->shape[1],
                                               .a = a->data,
                                               .a_stride = a->strides[0],
                                               .b = part_of(blocked, block, part),
                                               .b_rows = b.shape[0],
                                               .c = c->data,
                                               .c_stride = c->strides[0]});
        return;
    }
    for (int64_t row = 0; row < block->rows; row++) {
        blocked->kernels->gemv->floats(&(Gemv){.vector = tensor_at(a, row * a->strides[0]),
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
static Tensor in_place_or(const BlockedAttention *blocked, const Block *block, const Tensor *rows,
                          Part part) {
    DataType type = blocked->kernel->c_type;
    return rows->type == type && rows->strides[1] == 1
               ? *rows
               : tensor_of(type, 2, rows->shape, part_of(blocked, block, part));
}

static void attend_block(const BlockedAttention *blocked, const Block *block) {
    const Attention *attention = blocked->attention;
    DataType type = blocked->kernel->c_type;
    int64_t keys = attention_count_keys(blocked, block);
    Tensor given =
        rows_of(&attention->queries, block->batch, block->head, block->first, block->rows);
    Tensor queries = in_place_or(blocked, block, &given, QUERIES);
    if (queries.data != given.data) {
        matrix_convert(blocked->kernels, &queries, &given);
    }
    Tensor scores = matrix_of(type, part_of(blocked, block, SCORES), block->rows, keys,
                              blocked->score_stride, 1);
    multiply(blocked, block, &scores, &queries, KEYS);
    float divisors[MAX_BLOCK_ROWS];
    bool divides = keys && attention_softmax(blocked, block, &scores, divisors);
    Tensor output =
        rows_of(&attention->output, block->batch, block->head, block->first, block->rows);
    Tensor sums = in_place_or(blocked, block, &output, SUMS);
    multiply(blocked, block, &sums, &scores, VALUES);
    if (divides) {
        blocked->kernels->lines->divide(sums.data, block->rows, sums.shape[1], sums.strides[0],
                                        divisors);
    }
    if (sums.data != output.data) {
        matrix_convert(blocked->kernels, &output, &sums);
    }
}

static void pack_head(const BlockedAttention *blocked, const Block *block) {
    for (Part part = KEYS; part <= VALUES && !blocked->thin; part++) {
        Tensor operand = operand_of(blocked, block, part);
        gemm_pack(blocked->kernels, blocked->kernel, part_of(blocked, block, part), &operand);
    }
}

/* The first query of a head's block; for the one past the last, the number of queries. */
static int64_t block_start(const BlockedAttention *blocked, int64_t index) {
    int64_t queries = blocked->attention->queries.shape[POSITION];
    int64_t units = divide_up(queries, blocked->row_unit);
    int64_t blocks = blocked->blocks_per_head;
    return minimum((units / blocks * index + minimum(index, units % blocks)) * blocked->row_unit,
                   queries);
}

static void attend_blocks(void *context, int64_t begin, int64_t end, int worker) {
    const BlockedAttention *blocked = context;
    const Attention *attention = blocked->attention;
    int64_t heads = attention->queries.shape[HEAD];
    Block block = {.batch = -1, .scratch = call_scratch(blocked->call, worker)};
    for (int64_t index = begin; index < end && !call_is_cancelled(blocked->call); index++) {
        Block last = block;
        block.number = index % blocked->blocks_per_head;
        block.first = block_start(blocked, block.number);
        block.rows = block_start(blocked, block.number + 1) - block.first;
        block.head = index / blocked->blocks_per_head % heads;
        block.batch = index / blocked->blocks_per_head / heads;
        block.key_head = block.head / (heads / attention->keys.shape[HEAD]);
        if (block.batch != last.batch || block.key_head != last.key_head) {
            (blocked->in_panels ? prompt_stage : pack_head)(blocked, &block);
        }
        (blocked->in_panels ? prompt_attend : attend_block)(blocked, &block);
    }
}

void attention_prepare(Call *call, const Attention *attention) {
    BlockedAttention blocked = plan(call, attention);
    call->scratch_size = blocked.offsets[PART_COUNT];
    call->kernel = blocked.decodes ? "attention by groups"
                   : blocked.thin  ? "attention in place"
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
    BlockedAttention blocked = plan(call, attention);
    Attention held = without_padding(attention);
    blocked.attention = &held;
    if (blocked.decodes) {
        return decoding_run(&blocked);
    }
    int64_t heads = tensor_count_between(&attention->queries, 0, POSITION);
    int threads = thread_pool_size(call->runtime->threads);
    /* Each task packs for itself, so a head is shared out only when there are few. */
    int64_t shares = threads == 1 ? 1 : divide_up(threads * TASKS_PER_THREAD, heads);
    int64_t grain = divide_up(blocked.blocks_per_head, shares);
    int64_t block_cost =
        (int64_t)fmin(call->flops / 16 / (double)(heads * blocked.blocks_per_head), 1e9);
    grain = round_up(parallel_grain(block_cost), grain);
    call_parallel(call, heads * blocked.blocks_per_head, grain, attend_blocks, &blocked);
    return ONNXRUN_OK;
}
