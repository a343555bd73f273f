/* TfIdfVectorizer. Tokens are numbered once, and the pool's n-grams form a trie over the numbers.
 */
#include <string.h>

#include "engines/attribute_lists.h"
#include "engines/lookup.h"

typedef enum Weighting { WEIGHT_COUNTS, WEIGHT_PRESENCE, WEIGHT_BOTH } Weighting;

/* What is known of the n-gram that ends at a node, if one does. */
typedef struct Ending {
    int32_t successor; /* its output column plus one, or 0 */
    float weight;
} Ending;

typedef struct Trie {
    Lookup tokens;
    Lookup edges;    /* (node, token) -> node; a first token's node has its number */
    Ending *endings; /* by node */
    int64_t node_count, width;
    int64_t shortest, longest, most_skips;
} Trie;

static void insert(Trie *trie, const int64_t *tokens, int64_t length, Ending ending) {
    int64_t node = tokens[0];
    for (int64_t index = 1; index < length; index++) {
        Key edge = key_of_pair(node, tokens[index]);
        node = lookup_find(&trie->edges, edge);
        if (node < 0) {
            node = trie->node_count++;
            lookup_set(&trie->edges, edge, node);
        }
    }
    trie->endings[node] = ending;
    trie->width = maximum(trie->width, ending.successor);
}

static Status insert_pool(const Packing *packing, Trie *trie, const int64_t *tokens, int64_t size) {
    Attribute starts = attribute_get(packing->node, "ngram_counts", ATTRIBUTE_INTS);
    Attribute columns = attribute_get(packing->node, "ngram_indexes", ATTRIBUTE_INTS);
    Attribute weights = attribute_get(packing->node, "weights", ATTRIBUTE_FLOATS);
    if (weights.count != 0 && weights.count != columns.count) {
        return packing_fail(packing, "there are %" PRId64 " weights for %" PRId64 " n-grams",
                            weights.count, columns.count);
    }
    int64_t next = 0;
    for (int64_t length = 1; length <= starts.count; length++) {
        int64_t begin = starts.ints[length - 1];
        int64_t end = length < starts.count ? starts.ints[length] : size;
        if (begin < 0 || end < begin || end > size || (end - begin) % length != 0) {
            return packing_fail(packing,
                                "ngram_counts does not divide the pool into whole n-grams");
        }
        for (; begin < end; begin += length, next++) {
            if (next == columns.count || columns.ints[next] < 0 ||
                columns.ints[next] >= INT32_MAX) {
                return packing_fail(packing, "ngram_indexes has no valid entry %" PRId64, next);
            }
            insert(trie, tokens + begin, length,
                   (Ending){(int32_t)columns.ints[next] + 1,
                            weights.count ? weights.floats[next] : 1});
        }
    }
    trie->longest = minimum(trie->longest, starts.count);
    return next == columns.count ? ONNXRUN_OK
                                 : packing_fail(packing, "ngram_indexes is longer than the pool");
}

static Status pack_trie(Packing *packing) {
    const Node *node = packing->node;
    Tensor pool = attribute_list(node, "pool_strings pool_int64s");
    int64_t size = pool.shape[0];
    Status status = ONNXRUN_OK;
    Trie *trie = packing_zeros(packing, 1, sizeof *trie, &status);
    int64_t *tokens = packing_zeros(packing, size, sizeof *tokens, &status);
    Ending *endings = packing_zeros(packing, 2 * size, sizeof *endings, &status);
    TRY(status);
    *trie = (Trie){.endings = endings,
                   .node_count = size,
                   .shortest = attribute_int(node, "min_gram_length", 0),
                   .longest = attribute_int(node, "max_gram_length", 0),
                   .most_skips = attribute_int(node, "max_skip_count", 0)};
    if (trie->shortest < 1 || trie->longest < trie->shortest || trie->most_skips < 0) {
        return packing_fail(packing, "it needs 1 <= min_gram_length <= max_gram_length, and "
                                     "max_skip_count >= 0");
    }
    TRY(lookup_of_elements(packing, &pool, &trie->tokens));
    TRY(lookup_create(packing->store, &packing->store->region, ONNXRUN_INT64, size, &trie->edges));
    lookup_elements(packing->kernels, &trie->tokens, &pool, 0, size, tokens);
    TRY(insert_pool(packing, trie, tokens, size));
    packing->node->packed = trie;
    return ONNXRUN_OK;
}

static Status infer_ngrams(Call *call) {
    const Trie *trie = call->node->packed;
    const Tensor *input = call->inputs[0];
    TRY(call_expect_rank(call, 0, 1, 2));
    TRY(lookup_check_keys(call, &trie->tokens, input));
    TRY(call_choice(call, "mode", "TF|IDF|TFIDF", call->state));
    tensor_copy_shape(call->outputs[0], input);
    call->outputs[0]->shape[input->rank - 1] = trie->width;
    call->scratch_size = input->shape[input->rank - 1] * sizeof(int64_t);
    return ONNXRUN_OK;
}

/* Counts the n-grams whose tokens lie `step` apart. Single tokens count only at step 1. */
static void count_ngrams(const Trie *trie, const int64_t *tokens, int64_t count, int64_t step,
                         Weighting weighting, float *counts) {
    int64_t shortest = maximum(trie->shortest, step > 1 ? 2 : 1);
    for (int64_t start = 0; start < count; start++) {
        int64_t node = tokens[start];
        for (int64_t length = 1, next = start + step; node >= 0; length++, next += step) {
            Ending ending = trie->endings[node];
            if (length >= shortest && ending.successor) {
                float *total = &counts[ending.successor - 1];
                *total = (weighting == WEIGHT_PRESENCE ? 0 : *total) +
                         (weighting == WEIGHT_COUNTS ? 1 : ending.weight);
            }
            bool goes_on = length < trie->longest && next < count && tokens[next] >= 0;
            node = goes_on ? lookup_find(&trie->edges, key_of_pair(node, tokens[next])) : -1;
        }
    }
}

static void vectorize_rows(void *context, int64_t begin, int64_t end, int worker) {
    const Call *call = context;
    const Trie *trie = call->node->packed;
    const Tensor *input = call->inputs[0];
    Weighting weighting = *(const int *)call->state;
    int64_t count = input->shape[input->rank - 1];
    int64_t most_skips = trie->longest > 1 ? minimum(trie->most_skips, count) : 0;
    int64_t *tokens = call_scratch(call, worker);
    for (int64_t row = begin; row < end; row++) {
        float *counts = tensor_at(call->outputs[0], row * trie->width);
        memset(counts, 0, trie->width * sizeof *counts);
        lookup_elements(call->runtime->kernels, &trie->tokens, input, row * count, count, tokens);
        for (int64_t skips = 0; skips <= most_skips && !call_is_cancelled(call); skips++) {
            count_ngrams(trie, tokens, count, skips + 1, weighting, counts);
        }
    }
}

static Status run_ngrams(Call *call) {
    const Tensor *input = call->inputs[0];
    const Trie *trie = call->node->packed;
    int64_t cost = trie->width + input->shape[input->rank - 1] * 2 * LOOKUP_COST;
    call_parallel(call, input->rank == 2 ? input->shape[0] : 1, parallel_grain(cost),
                  vectorize_rows, call);
    return ONNXRUN_OK;
}

const Operator ngram_operators[] = {
    {"TfIdfVectorizer", .since = 9, .signature = "T->F", .types = {TYPES_INDEX | TYPE_BIT(STRING)},
     .attributes = "max_gram_length:int! max_skip_count:int! min_gram_length:int! mode:string! "
                   "ngram_counts:ints! ngram_indexes:ints! pool_int64s:ints pool_strings:strings "
                   "weights:floats",
     .flags = OPERATOR_NOT_FOLDED, .state_size = sizeof(int), .pack = pack_trie,
     .infer = infer_ngrams, .run = run_ngrams},
    {0},
};
