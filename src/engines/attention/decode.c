/* Attention for a few queries, as in decoding, where reading the KV cache is all the cost. A group,
 * which is a head of the cache with all the query heads that share it, reads each key and value
 * once and in place. Its keys go in chunks, which threads share if the groups alone would not keep
 * them equally busy. The chunks' sums are added in order, so the bits are the same either way. */
#include "engines/attention/decode.h"

#include "kernels/attention/decoding.h"
#include "kernels/reduce/lines.h"

enum { MAX_QUERIES = 8, CHUNK_KEYS = 512, GROUPS_THAT_BALANCE = 8 /* for each thread */ };

/* The parts of a group's memory, in floats. Its rows are by head, then by query. */
typedef struct Decoding {
    const BlockedAttention *blocked;
    int64_t heads, rows; /* of a group */
    int64_t chunks, score_stride;
    int64_t queries, divisors, sums, size; /* the scores come first */
    float *shared; /* the memory of all groups, if threads share them; else it is scratch */
} Decoding;

typedef struct Group {
    Block block; /* of its first head */
    float *memory;
    int64_t begin, end; /* no query sees a key outside these */
} Group;

static bool is_read_in_place(const Tensor *cache) {
    return (cache->type == ONNXRUN_FLOAT32 || cache->type == ONNXRUN_FLOAT16) &&
           cache->strides[FEATURE] == 1 && tensor_count(cache) > 0;
}

bool decoding_suits(const Attention *attention) {
    return attention->queries.shape[POSITION] <= MAX_QUERIES && !attention->scores.rank &&
           !attention->weighs_in_float64 && is_read_in_place(&attention->keys) &&
           is_read_in_place(&attention->values);
}

static Decoding lay_out(const BlockedAttention *blocked, int64_t keys) {
    enum { LINE = MEMORY_ALIGNMENT / sizeof(float) };
    const Attention *attention = blocked->attention;
    Decoding decoding = {blocked, attention->queries.shape[HEAD] / attention->keys.shape[HEAD]};
    int64_t rows = decoding.rows = decoding.heads * attention->queries.shape[POSITION];
    decoding.chunks = divide_up(keys, CHUNK_KEYS);
    /* An odd number of cache lines keeps the rows out of each other's sets. */
    decoding.score_stride = decoding.chunks * CHUNK_KEYS + LINE;
    decoding.queries = rows * decoding.score_stride;
    decoding.divisors = decoding.queries + round_up(rows * attention->keys.shape[FEATURE], LINE);
    decoding.sums = decoding.divisors + round_up(rows, LINE);
    int64_t sums = decoding.chunks * rows * attention->values.shape[FEATURE];
    decoding.size = decoding.sums + round_up(sums, LINE);
    return decoding;
}

int64_t decoding_scratch_bytes(const BlockedAttention *blocked) {
    return lay_out(blocked, blocked->attention->keys.shape[POSITION]).size * (int64_t)sizeof(float);
}

static Group open_group(const Decoding *decoding, int64_t index, int worker) {
    const BlockedAttention *blocked = decoding->blocked;
    int64_t key_heads = blocked->attention->keys.shape[HEAD];
    Block block = {.batch = index / key_heads,
                   .head = index % key_heads * decoding->heads,
                   .key_head = index % key_heads,
                   .rows = blocked->attention->queries.shape[POSITION],
                   .scratch = call_scratch(blocked->call, worker)};
    return (Group){block,
                   decoding->shared ? decoding->shared + index * decoding->size
                                    : part_of(blocked, &block, SCORES),
                   attention_first_key(blocked, &block), attention_count_keys(blocked, &block)};
}

/* The chunk's visible keys or values, of which there may be none. */
static CacheProduct chunk_of(const Decoding *decoding, const Group *group, const Tensor *cache,
                             int64_t chunk, float *vectors) {
    int64_t begin = clamp(group->begin, chunk * CHUNK_KEYS, (chunk + 1) * CHUNK_KEYS);
    int64_t end = clamp(group->end, begin, (chunk + 1) * CHUNK_KEYS);
    Tensor rows =
        rows_of(cache, group->block.batch, group->block.key_head, end > begin ? begin : 0, 0);
    return (CacheProduct){.type = cache->type,
                          .cache = rows.data,
                          .cache_stride = cache->strides[POSITION],
                          .rows = decoding->rows,
                          .keys = end - begin,
                          .features = cache->shape[FEATURE],
                          .vectors = vectors,
                          .scores = group->memory + begin,
                          .score_stride = decoding->score_stride};
}

static void load_queries(const Decoding *decoding, const Group *group) {
    const Block *block = &group->block;
    for (int64_t head = 0; head < decoding->heads; head++) {
        Tensor from = rows_of(&decoding->blocked->attention->queries, block->batch,
                              block->head + head, 0, block->rows);
        Tensor to = tensor_of(ONNXRUN_FLOAT32, 2, from.shape,
                              group->memory + decoding->queries + head * tensor_count(&from));
        matrix_convert(decoding->blocked->kernels, &to, &from);
    }
}

static void score_chunk(const Decoding *decoding, const Group *group, int64_t chunk) {
    CacheProduct product = chunk_of(decoding, group, &decoding->blocked->attention->keys, chunk,
                                    group->memory + decoding->queries);
    decoding->blocked->kernels->decoding->score(&product);
}

static void softmax_head(const Decoding *decoding, const Group *group, int64_t head) {
    Block block = group->block;
    block.head += head;
    int64_t row = head * block.rows;
    Tensor scores = matrix_of(ONNXRUN_FLOAT32, group->memory + row * decoding->score_stride,
                              block.rows, group->end, decoding->score_stride, 1);
    attention_softmax(decoding->blocked, &block, &scores, group->memory + decoding->divisors + row);
}

static float *sums_of(const Decoding *decoding, const Group *group, int64_t chunk) {
    int64_t features = decoding->blocked->attention->values.shape[FEATURE];
    return group->memory + decoding->sums + chunk * decoding->rows * features;
}

static void mix_chunk(const Decoding *decoding, const Group *group, int64_t chunk) {
    CacheProduct product = chunk_of(decoding, group, &decoding->blocked->attention->values, chunk,
                                    sums_of(decoding, group, chunk));
    decoding->blocked->kernels->decoding->mix(&product);
}

static void store_results(const Decoding *decoding, const Group *group) {
    const Attention *attention = decoding->blocked->attention;
    const Kernels *kernels = decoding->blocked->kernels;
    const Block *block = &group->block;
    int64_t features = attention->values.shape[FEATURE];
    int64_t count = decoding->rows * features;
    float *total = sums_of(decoding, group, 0);
    for (int64_t chunk = 1; chunk < decoding->chunks; chunk++) {
        kernels->decoding->add(total, sums_of(decoding, group, chunk), count);
    }
    kernels->lines->divide(total, decoding->rows, features, features,
                           group->memory + decoding->divisors);
    for (int64_t head = 0; head < decoding->heads; head++) {
        Tensor to = rows_of(&attention->output, block->batch, block->head + head, 0, block->rows);
        Tensor from = tensor_of(ONNXRUN_FLOAT32, 2, to.shape, total + head * tensor_count(&to));
        matrix_convert(kernels, &to, &from);
    }
}

typedef void Stage(const Decoding *decoding, const Group *group, int64_t part);

/* Each stage has `parts` items for each group. */
typedef struct StageJob {
    const Decoding *decoding;
    Stage *stage;
    int64_t parts;
} StageJob;

static void attend_whole(const Decoding *decoding, const Group *group, int64_t part) {
    (void)part;
    load_queries(decoding, group);
    for (int64_t chunk = 0; chunk < decoding->chunks; chunk++) {
        score_chunk(decoding, group, chunk);
    }
    for (int64_t head = 0; head < decoding->heads; head++) {
        softmax_head(decoding, group, head);
    }
    for (int64_t chunk = 0; chunk < decoding->chunks; chunk++) {
        mix_chunk(decoding, group, chunk);
    }
    store_results(decoding, group);
}

static void run_items(void *context, int64_t begin, int64_t end, int worker) {
    const StageJob *blocked = context;
    for (int64_t item = begin; item < end; item++) {
        Group group = open_group(blocked->decoding, item / blocked->parts, worker);
        blocked->stage(blocked->decoding, &group, item % blocked->parts);
    }
}

/* `cost` is that of a whole group. */
static void run_stage(const Decoding *decoding, Stage *stage, int64_t parts, int64_t cost) {
    int64_t groups = tensor_count_between(&decoding->blocked->attention->keys, 0, POSITION);
    call_parallel(decoding->blocked->call, groups * parts, parallel_grain(cost / parts), run_items,
                  &(StageJob){decoding, stage, parts});
}

Status decoding_run(const BlockedAttention *blocked) {
    const Tensor *keys = &blocked->attention->keys;
    Decoding decoding = lay_out(blocked, maximum(keys->shape[POSITION], 1));
    int64_t groups = tensor_count_between(keys, 0, POSITION);
    int64_t cost = keys->shape[POSITION] * keys->shape[FEATURE] * decoding.rows;
    int threads = thread_pool_size(blocked->call->runtime->threads);
    if (decoding.chunks == 1 || groups % threads == 0 || groups >= GROUPS_THAT_BALANCE * threads) {
        run_stage(&decoding, attend_whole, 1, cost);
        return ONNXRUN_OK;
    }
    decoding.shared = call_temporary(blocked->call, groups * decoding.size, sizeof(float));
    if (!decoding.shared) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int64_t index = 0; index < groups; index++) {
        Group group = open_group(&decoding, index, 0);
        load_queries(&decoding, &group);
    }
    run_stage(&decoding, score_chunk, decoding.chunks, cost);
    run_stage(&decoding, softmax_head, decoding.heads, keys->shape[POSITION] * decoding.rows * 4);
    run_stage(&decoding, mix_chunk, decoding.chunks, cost);
    for (int64_t index = 0; index < groups; index++) {
        Group group = open_group(&decoding, index, 0);
        store_results(&decoding, &group);
    }
    return ONNXRUN_OK;
}
