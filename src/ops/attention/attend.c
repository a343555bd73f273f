/* A task packs the keys and the values of a head, and then takes blocks of its queries through both
 * products. With only a query or two, as in decoding, they are read where they lie instead. */
#include "ops/attention/attend.h"

#include <math.h>
#include <string.h>

#include "kernels/dot/thin_product.h"
#include "ops/engines/copy/copy.h"
#include "ops/engines/dot/dot.h"
#include "ops/reduce/softmax.h"

enum { BATCH, HEAD, POSITION, FEATURE };

enum {
    SCORE_BYTES = 160 * 1024, /* for a block; the keys and values need their share of the cache */
    MAX_BLOCK_ROWS = 64,
    MAX_THIN_QUERIES = 2,
    TASKS_PER_THREAD = 2,
};

/* The parts of a worker's scratch. */
typedef enum Part { KEYS, VALUES, QUERIES, SCORES, SUMS, MASK, WIDE_ROW, PART_COUNT } Part;

typedef struct Job {
    const Call *call;
    const Attention *attention;
    const Kernels *kernels;
    const DotKernel *kernel;
    bool thin;
    int64_t block_rows, blocks_per_head, score_stride;
    int64_t offsets[PART_COUNT + 1];
} Job;

/* Some queries of one head. */
typedef struct Block {
    int64_t batch, head, key_head, first, rows;
    char *scratch;
} Block;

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
    const DotKernel *kernel =
        dot_select(kernels, wide ? ONNXRUN_FLOAT64 : ONNXRUN_FLOAT32, ONNXRUN_PRECISION_FLOAT32);
    int64_t size = type_size(kernel->sum_type);
    int64_t queries = maximum(attention->queries.shape[POSITION], 1);
    int64_t keys = attention->keys.shape[POSITION];
    int64_t depth = attention->keys.shape[FEATURE];
    int64_t features = attention->values.shape[FEATURE];
    Job job = {call, attention, kernels, kernel};
    job.thin = queries <= MAX_THIN_QUERIES && is_read_in_place(&attention->keys) &&
               is_read_in_place(&attention->values);
    /* An odd number of cache lines keeps the rows out of each other's sets. */
    job.score_stride = (divide_up(keys * size, MEMORY_ALIGNMENT) | 1) * MEMORY_ALIGNMENT / size;
    int64_t rows = minimum(SCORE_BYTES / (job.score_stride * size), MAX_BLOCK_ROWS);
    rows = maximum(rows / kernel->tile_rows, 1) * kernel->tile_rows;
    job.blocks_per_head = divide_up(queries, rows);
    job.block_rows = minimum(rows, queries);
    int64_t bytes[PART_COUNT] = {
        [KEYS] = job.thin ? 0 : dot_packed_bytes(kernel, depth, keys),
        [VALUES] = job.thin ? 0 : dot_packed_bytes(kernel, keys, features),
        [QUERIES] = job.block_rows * depth * size,
        [SCORES] = job.block_rows * job.score_stride * size,
        [SUMS] = job.block_rows * features * size,
        [MASK] =
            attention->mask.rank ? maximum(job.block_rows, 2) * keys * (int64_t)sizeof(float) : 0,
        [WIDE_ROW] = keys * (int64_t)sizeof(double),
    };
    for (int part = 0; part < PART_COUNT; part++) {
        job.offsets[part + 1] = job.offsets[part] + round_up(bytes[part], MEMORY_ALIGNMENT);
    }
    return job;
}

static void *part_of(const Job *job, const Block *block, Part part) {
    return block->scratch + job->offsets[part];
}

static Tensor rows_of(const Tensor *tensor, int64_t batch, int64_t head, int64_t first,
                      int64_t rows) {
    const int64_t *strides = tensor->strides;
    int64_t offset = batch * strides[BATCH] + head * strides[HEAD] + first * strides[POSITION];
    return matrix_of(tensor->type, tensor_count(tensor) ? tensor_at(tensor, offset) : tensor->data,
                     rows, tensor->shape[FEATURE], strides[POSITION], strides[FEATURE]);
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
        int64_t columns = round_up(c->shape[1], dot_panel_columns(job->kernel));
        job->kernel->multiply(&(DotBlock){.rows = block->rows,
                                          .columns = minimum(columns, packed),
                                          .depth = a->shape[1],
                                          .a = a->data,
                                          .a_stride = a->strides[0],
                                          .b = part_of(job, block, part),
                                          .b_depth = b.shape[0],
                                          .c = c->data,
                                          .c_stride = c->strides[0]});
        return;
    }
    for (int64_t row = 0; row < block->rows; row++) {
        job->kernels->thin_product->floats(
            &(ThinProduct){.vector = tensor_at(a, row * a->strides[0]),
                           .matrix = b.data,
                           .result = tensor_at(c, row * c->strides[0]),
                           .depth = a->shape[1],
                           .count = c->shape[1],
                           .depth_stride = b.strides[0],
                           .count_stride = b.strides[1],
                           .result_stride = 1});
    }
}

/* The keys outside this range are hidden from the query, whatever the mask holds. */
typedef struct Range {
    int64_t begin, end;
} Range;

static Range visible_keys(const Attention *attention, int64_t batch, int64_t query) {
    int64_t count = attention->keys.shape[POSITION];
    count = attention->key_counts ? clamp(attention->key_counts[batch], 0, count) : count;
    int64_t past = attention->queries_come_last
                       ? maximum(count - attention->queries.shape[POSITION], 0)
                       : attention->past;
    int64_t end = attention->is_causal ? minimum(count, past + query + 1) : count;
    end = attention->mask.rank ? minimum(end, attention->mask.shape[3]) : end;
    return (Range){attention->window > 0 ? maximum(end - attention->window, 0) : 0, end};
}

/* The mask of `rows` queries, as `type` and with adjacent columns. Without one, its data is NULL.
 */
static Tensor mask_rows(const Job *job, const Block *block, int64_t query, int64_t rows,
                        DataType type) {
    const Tensor *mask = &job->attention->mask;
    if (!mask->rank || mask->shape[3] == 0) {
        return (Tensor){0};
    }
    bool repeats = mask->strides[POSITION] == 0;
    Tensor given = rows_of(mask, block->batch, block->head, query, repeats ? 1 : rows);
    if (mask->type == type && mask->strides[3] == 1) {
        return given;
    }
    Tensor converted = tensor_of(type, 2, given.shape, part_of(job, block, MASK));
    matrix_convert(job->kernels, &converted, &given);
    converted.strides[0] *= !repeats;
    return converted;
}

static bool is_zeroed(const Attention *attention, bool is_masked, bool is_nan) {
    return attention->zeroing == ZERO_NAN_ROWS
               ? is_nan
               : attention->zeroing == ZERO_MASKED_ROWS && is_masked;
}

/* Turns the scores into weights, and gives what each row's weighted values are to be divided by. */
static void weigh_quickly(const Job *job, const Block *block, const Tensor *scores, float *sums) {
    const Attention *attention = job->attention;
    Tensor mask = mask_rows(job, block, block->first, block->rows, ONNXRUN_FLOAT32);
    int64_t count = scores->shape[1];
    ScoreRow rows[MAX_BLOCK_ROWS];
    for (int64_t row = 0; row < block->rows; row++) {
        Range visible = visible_keys(attention, block->batch, block->first + row);
        float *line = (float *)scores->data + row * scores->strides[0];
        rows[row] =
            (ScoreRow){line + visible.begin,
                       mask.data ? tensor_at(&mask, row * mask.strides[0] + visible.begin) : NULL,
                       visible.end - visible.begin};
        if (rows[row].length < count) {
            memset(line, 0, visible.begin * sizeof *line);
            memset(line + visible.end, 0, (count - visible.end) * sizeof *line);
        }
    }
    Logits logits = {(float)attention->scale, (float)attention->softcap,
                     attention->mask.type == ONNXRUN_BOOL, attention->blocking, attention->fill};
    job->kernels->lines->weigh(rows, block->rows, &logits, sums);
    for (int64_t row = 0; row < block->rows; row++) {
        if (!(sums[row] > 0) && is_zeroed(attention, sums[row] == 0, true)) {
            memset(rows[row].scores, 0, rows[row].length * sizeof(float));
            sums[row] = 1;
        }
    }
}

static void record(const Job *job, const Block *block, int64_t query, ScoreStage stage) {
    const Attention *attention = job->attention;
    if (attention->scores.rank && attention->stage == stage) {
        Tensor to = rows_of(&attention->scores, block->batch, block->head, query, 1);
        Tensor from = tensor_of(ONNXRUN_FLOAT64, 2, to.shape, part_of(job, block, WIDE_ROW));
        matrix_convert(job->kernels, &to, &from);
    }
}

/* The same in float64 and one stage at a time, for all keys. It leaves nothing to divide by. */
static void weigh_in_stages(const Job *job, const Block *block, int64_t query, void *scores) {
    const Attention *attention = job->attention;
    int64_t count = attention->keys.shape[POSITION];
    Range visible = visible_keys(attention, block->batch, query);
    const double *mask = mask_rows(job, block, query, 1, ONNXRUN_FLOAT64).data;
    double *z = part_of(job, block, WIDE_ROW);
    convert_elements(job->kernels, z, ONNXRUN_FLOAT64, scores, job->kernel->sum_type, count);
    for (int64_t key = 0; key < count; key++) {
        z[key] *= attention->scale;
    }
    record(job, block, query, SCORES_SCALED);
    for (int64_t key = 0; attention->softcap > 0 && key < count; key++) {
        z[key] = attention->softcap * tanh(z[key] / attention->softcap);
    }
    record(job, block, query, SCORES_CAPPED);
    bool is_masked = true;
    for (int64_t key = 0; key < count; key++) {
        if (key < visible.begin || key >= visible.end) {
            z[key] = -INFINITY;
        } else if (mask && attention->mask.type != ONNXRUN_BOOL) {
            z[key] += mask[key];
        } else if (mask && mask[key] == attention->blocking) {
            z[key] = attention->fill;
        }
        is_masked &= z[key] == -INFINITY;
    }
    record(job, block, query, SCORES_MASKED);
    softmax_doubles(&(Lines){z, z, .count = 1, .length = count, .step = 1}, false);
    if (is_zeroed(attention, is_masked, isnan(z[0]))) {
        memset(z, 0, count * sizeof *z);
    }
    record(job, block, query, SCORES_WEIGHTS);
    convert_elements(job->kernels, scores, job->kernel->sum_type, z, ONNXRUN_FLOAT64, count);
}

/* The block's rows of a tensor where the kernel can use them in place, or else room for them. */
static Tensor in_place_or(const Job *job, const Block *block, const Tensor *rows, Part part) {
    DataType type = job->kernel->sum_type;
    return rows->type == type && rows->strides[1] == 1
               ? *rows
               : tensor_of(type, 2, rows->shape, part_of(job, block, part));
}

static void attend_block(const Job *job, const Block *block) {
    const Attention *attention = job->attention;
    DataType type = job->kernel->sum_type;
    int64_t all_keys = attention->keys.shape[POSITION];
    bool in_stages =
        type == ONNXRUN_FLOAT64 || attention->weighs_in_float64 || attention->scores.rank;
    int64_t keys = in_stages
                       ? all_keys
                       : visible_keys(attention, block->batch, block->first + block->rows - 1).end;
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
    for (int64_t row = 0; keys && in_stages && row < block->rows; row++) {
        weigh_in_stages(job, block, block->first + row,
                        tensor_at(&scores, row * job->score_stride));
    }
    if (keys && !in_stages) {
        weigh_quickly(job, block, &scores, divisors);
    }
    Tensor output =
        rows_of(&attention->output, block->batch, block->head, block->first, block->rows);
    Tensor sums = in_place_or(job, block, &output, SUMS);
    multiply(job, block, &sums, &scores, VALUES);
    if (keys && !in_stages) {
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
            dot_pack(job->kernels, job->kernel, part_of(job, &block, part), &operand);
        }
        attend_block(job, &block);
    }
}

void attention_prepare(Call *call, const Attention *attention) {
    Job job = plan(call, attention);
    call->scratch_size = job.offsets[PART_COUNT];
    call->kernel = job.thin ? "attention in place" : "attention in blocks";
    call->flops = 2 * (double)tensor_count_between(&attention->queries, 0, FEATURE) *
                  (double)attention->keys.shape[POSITION] *
                  (double)(attention->keys.shape[FEATURE] + attention->values.shape[FEATURE]);
}

void attention_run(const Call *call, const Attention *attention) {
    if (tensor_count_between(&attention->queries, 0, FEATURE) == 0) {
        return;
    }
    Job job = plan(call, attention);
    int64_t heads = tensor_count_between(&attention->queries, 0, POSITION);
    int threads = thread_pool_size(call->runtime->threads);
    /* Each task packs for itself, so a head is shared out only when there are few. */
    int64_t shares = threads == 1 ? 1 : divide_up(threads * TASKS_PER_THREAD, heads);
    int64_t grain = divide_up(job.blocks_per_head, shares);
    int64_t block_cost =
        (int64_t)fmin(call->flops / 16 / (double)(heads * job.blocks_per_head), 1e9);
    grain = round_up(parallel_grain(block_cost), grain);
    call_parallel(call, heads * job.blocks_per_head, grain, attend_blocks, &job);
}
