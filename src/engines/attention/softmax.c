/* Scales, caps and masks the scores of a block, and takes their softmax. */
#include <math.h>
#include <string.h>

#include "engines/attention/block.h"
#include "engines/copy/copy.h"
#include "kernels/reduce/lines.h"

KeyRange attention_visible_keys(const Attention *attention, int64_t batch, int64_t query) {
    int64_t count = attention->keys.shape[POSITION];
    count = attention->key_counts ? clamp(attention->key_counts[batch], 0, count) : count;
    int64_t last_past = count - attention->queries.shape[POSITION];
    int64_t position = query + (attention->queries_come_last ? maximum(last_past, attention->past)
                                                             : attention->past);
    const Tensor *mask = &attention->masks[0].tensor;
    int64_t end = mask->rank ? minimum(count, mask->shape[mask->rank - 1]) : count;
    bool is_last = query == attention->queries.shape[POSITION] - 1;
    if (attention->right_window > 0 && !(is_last && attention->last_query_sees_all)) {
        end = clamp(position + attention->right_window, 0, end);
    }
    int64_t begin = attention->left_window > 0 ? position + 1 - attention->left_window : 0;
    return (KeyRange){clamp(begin, 0, end), end};
}

Tensor attention_mask_rows(const BlockedAttention *blocked, const Block *block, int index,
                           int64_t query, int64_t rows, DataType type) {
    const Tensor *mask = &blocked->attention->masks[index].tensor;
    const int last = mask->rank - 1;
    if (!mask->rank || mask->shape[last] == 0) {
        return (Tensor){0};
    }
    int64_t offset = query * mask->strides[last - 1];
    int64_t rest = block->batch * blocked->attention->queries.shape[HEAD] + block->head;
    for (int axis = last - 2; rest; rest /= mask->shape[axis--]) {
        offset += rest % mask->shape[axis] * mask->strides[axis];
    }
    bool repeats = mask->strides[last - 1] == 0;
    Tensor given = matrix_of(mask->type, tensor_at(mask, offset), repeats ? 1 : rows,
                             mask->shape[last], mask->strides[last - 1], mask->strides[last]);
    if (mask->type == type && given.strides[1] == 1) {
        return given;
    }
    Tensor converted = tensor_of(type, 2, given.shape, part_of(blocked, block, MASK + index));
    matrix_convert(blocked->kernels, &converted, &given);
    converted.strides[0] *= !repeats;
    return converted;
}

static bool is_zeroed(const Attention *attention, bool is_masked, bool is_nan) {
    return attention->zeroing == ZERO_NAN_ROWS
               ? is_nan
               : attention->zeroing == ZERO_MASKED_ROWS && is_masked;
}

/* Turns the scores into weights, and gives what each row's weighted values are to be divided by. */
static void softmax_quickly(const BlockedAttention *blocked, const Block *block,
                            const Tensor *scores, float *sums) {
    const Attention *attention = blocked->attention;
    Tensor mask =
        attention_mask_rows(blocked, block, 0, block->first, block->rows, ONNXRUN_FLOAT32);
    int64_t count = scores->shape[1];
    ScoreRow rows[MAX_BLOCK_ROWS];
    for (int64_t row = 0; row < block->rows; row++) {
        KeyRange visible = attention_visible_keys(attention, block->batch, block->first + row);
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
    Logits logits = {(float)attention->scale,
                     (float)attention->softcap,
                     attention->masks[0].tensor.type == ONNXRUN_BOOL,
                     attention->masks[0].blocking,
                     attention->masks[0].fill,
                     attention->sinks ? attention->sinks + block->head : NULL};
    blocked->kernels->lines->softmax_scores(rows, block->rows, &logits, sums);
    for (int64_t row = 0; row < block->rows; row++) {
        if (!(sums[row] > 0) && is_zeroed(attention, sums[row] == 0, true)) {
            memset(rows[row].scores, 0, rows[row].length * sizeof(float));
            sums[row] = 1;
        }
    }
}

static void record(const BlockedAttention *blocked, const Block *block, int64_t query,
                   ScoreStage stage) {
    const Attention *attention = blocked->attention;
    if (attention->scores.rank && attention->stage == stage) {
        Tensor to = rows_of(&attention->scores, block->batch, block->head, query, 1);
        Tensor from = tensor_of(ONNXRUN_FLOAT64, 2, to.shape, part_of(blocked, block, WIDE_ROW));
        matrix_convert(blocked->kernels, &to, &from);
    }
}

/* The same in float64 and one stage at a time, for all keys. It leaves nothing to divide by. */
static void softmax_in_stages(const BlockedAttention *blocked, const Block *block, int64_t query,
                              void *scores) {
    const Attention *attention = blocked->attention;
    int64_t count = attention->keys.shape[POSITION];
    KeyRange visible = attention_visible_keys(attention, block->batch, query);
    const double *mask = attention_mask_rows(blocked, block, 0, query, 1, ONNXRUN_FLOAT64).data;
    double *z = part_of(blocked, block, WIDE_ROW);
    convert_elements(blocked->kernels, z, ONNXRUN_FLOAT64, scores, blocked->kernel->c_type, count);
    for (int64_t key = 0; key < count; key++) {
        z[key] *= attention->scale;
    }
    record(blocked, block, query, SCORES_SCALED);
    for (int64_t key = 0; attention->softcap > 0 && key < count; key++) {
        z[key] = attention->softcap * tanh(z[key] / attention->softcap);
    }
    record(blocked, block, query, SCORES_CAPPED);
    int64_t peak = 0;
    bool is_masked = true;
    for (int64_t key = 0; key < count; key++) {
        if (key < visible.begin || key >= visible.end) {
            z[key] = -INFINITY;
        } else if (mask && attention->masks[0].tensor.type != ONNXRUN_BOOL) {
            z[key] += mask[key];
        } else if (mask && mask[key] == attention->masks[0].blocking) {
            z[key] = attention->masks[0].fill;
        }
        is_masked &= z[key] == -INFINITY;
        peak = z[key] > z[peak] ? key : peak;
    }
    record(blocked, block, query, SCORES_MASKED);
    double sink_over_peak =
        attention->sinks && !is_masked ? exp(attention->sinks[block->head] - z[peak]) : 0;
    blocked->kernels->lines->softmax_doubles(&(Lines){z, z, .count = 1, .length = count, .step = 1},
                                             false);
    double total = sink_over_peak ? 1 + sink_over_peak * z[peak] : 1;
    for (int64_t key = 0; total != 1 && key < count; key++) {
        z[key] /= total;
    }
    if (is_zeroed(attention, is_masked, isnan(z[0]))) {
        memset(z, 0, count * sizeof *z);
    }
    record(blocked, block, query, SCORES_WEIGHTS);
    convert_elements(blocked->kernels, scores, blocked->kernel->c_type, z, ONNXRUN_FLOAT64, count);
}

bool attention_goes_in_stages(const BlockedAttention *blocked) {
    return blocked->kernel->c_type == ONNXRUN_FLOAT64 || blocked->attention->weighs_in_float64 ||
           blocked->attention->scores.rank;
}

int64_t attention_first_key(const BlockedAttention *blocked, const Block *block) {
    return attention_visible_keys(blocked->attention, block->batch, block->first).begin;
}

int64_t attention_count_keys(const BlockedAttention *blocked, const Block *block) {
    return attention_goes_in_stages(blocked)
               ? blocked->attention->keys.shape[POSITION]
               : attention_visible_keys(blocked->attention, block->batch,
                                        block->first + block->rows - 1)
                     .end;
}

bool attention_softmax(const BlockedAttention *blocked, const Block *block, const Tensor *scores,
                       float *sums) {
    if (!attention_goes_in_stages(blocked)) {
        softmax_quickly(blocked, block, scores, sums);
        return true;
    }
    for (int64_t row = 0; row < block->rows; row++) {
        softmax_in_stages(blocked, block, block->first + row,
                          tensor_at(scores, row * scores->strides[0]));
    }
    return false;
}
