/* What the files of the attention engine share. */
#pragma once

#include "engines/attention/attend.h"
#include "engines/gemm/gemm.h"

enum { BATCH, HEAD, POSITION, FEATURE };

enum { MAX_BLOCK_ROWS = 64 };

/* The parts of a worker's scratch. */
typedef enum Part {
    KEYS,
    VALUES,
    QUERIES,
    SCORES,
    SUMS,
    WIDE_ROW,
    MASK,
    PART_COUNT = MASK + MAX_MASKS
} Part;

typedef struct BlockedAttention {
    const Call *call;
    const Attention *attention;
    const Kernels *kernels;
    const GemmKernel *kernel;
    bool decodes;   /* decode.c does the work */
    bool in_panels; /* prompt.c does */
    bool thin;
    int64_t row_unit; /* blocks start at its multiples, and are as even as that allows */
    int64_t block_rows, blocks_per_head, score_stride;
    int64_t offsets[PART_COUNT + 1];
} BlockedAttention;

/* A block of consecutive queries of one head. */
typedef struct Block {
    int64_t batch, head, key_head, first, rows;
    char *scratch;
    int64_t number; /* among the head's */
} Block;

static inline void *part_of(const BlockedAttention *blocked, const Block *block, Part part) {
    return block->scratch + blocked->offsets[part];
}

static inline Tensor rows_of(const Tensor *tensor, int64_t batch, int64_t head, int64_t first,
                             int64_t rows) {
    const int64_t *strides = tensor->strides;
    int64_t offset = batch * strides[BATCH] + head * strides[HEAD] + first * strides[POSITION];
    return matrix_of(tensor->type, tensor_count(tensor) ? tensor_at(tensor, offset) : tensor->data,
                     rows, tensor->shape[FEATURE], strides[POSITION], strides[FEATURE]);
}

/* The keys outside this range are hidden from the query, whatever the masks hold. */
typedef struct KeyRange {
    int64_t begin, end;
} KeyRange;

KeyRange attention_visible_keys(const Attention *attention, int64_t batch, int64_t query);

/* A mask for `rows` queries, as `type` and with adjacent columns. Without one, its data is NULL. */
Tensor attention_mask_rows(const BlockedAttention *blocked, const Block *block, int index,
                           int64_t query, int64_t rows, DataType type);

/* Whether the softmax goes one stage at a time, in float64. */
bool attention_goes_in_stages(const BlockedAttention *blocked);

/* The first key that a query of the block sees. */
int64_t attention_first_key(const BlockedAttention *blocked, const Block *block);

/* How many of the leading keys the block needs scores for. */
int64_t attention_count_keys(const BlockedAttention *blocked, const Block *block);

/* In place. Returns whether the weighted values of each row are still to be divided by its sum. */
bool attention_softmax(const BlockedAttention *blocked, const Block *block, const Tensor *scores,
                       float *sums);
