/* A block is one panel of kernels/attention/prompt.h. The kernel reads keys and values of any
 * strides; but where several panels read them they are first copied side by side, since the rows of
 * one head lie so far apart that they would compete for a few sets of the caches. */
#include "engines/attention/prompt.h"

#include <math.h>

#include "kernels/copy/copy.h"

enum { LINE_FLOATS = MEMORY_ALIGNMENT / sizeof(float) };

static const Tensor *cache_of(const BlockedAttention *blocked, Part part) {
    return part == KEYS ? &blocked->attention->keys : &blocked->attention->values;
}

static bool is_staged(const BlockedAttention *blocked, Part part) {
    return blocked->blocks_per_head > 1 || cache_of(blocked, part)->type != ONNXRUN_FLOAT32;
}

/* The values are read down their columns, so an odd number of cache lines spreads them best. */
static int64_t staged_stride(const BlockedAttention *blocked, Part part) {
    const int64_t features = cache_of(blocked, part)->shape[FEATURE];
    return part == VALUES && features > 2 * LINE_FLOATS
               ? (divide_up(features, LINE_FLOATS) | 1) * LINE_FLOATS
               : features;
}

void prompt_plan(BlockedAttention *blocked, int64_t *bytes) {
    const Attention *attention = blocked->attention;
    const int64_t size = sizeof(float);
    const int64_t keys = attention->keys.shape[POSITION];
    blocked->row_unit = blocked->kernels->lanes;
    blocked->block_rows = PANEL_VECTORS * blocked->row_unit;
    blocked->blocks_per_head = divide_up(attention->queries.shape[POSITION], blocked->block_rows);
    for (Part part = KEYS; part <= VALUES; part++) {
        bytes[part] = is_staged(blocked, part) ? keys * staged_stride(blocked, part) * size : 0;
    }
    bytes[QUERIES] = attention->queries.shape[FEATURE] * blocked->block_rows * size;
    bytes[SUMS] =
        (attention->values.shape[FEATURE] + PANEL_SPARE_ROWS) * blocked->block_rows * size;
}

static MapPlane plane_of(const Tensor *matrix) {
    return (MapPlane){matrix->data, matrix->strides[0], matrix->strides[1]};
}

/* As matrix_convert, which takes longer to plan a small copy than to make it. */
static void move_matrix(const Kernels *kernels, const Tensor *to, const Tensor *from) {
    if (to->type == from->type) {
        const MapPlane planes[] = {plane_of(to), plane_of(from)};
        kernels->copy->plane(&planes[0], &planes[1], to->shape[0], to->shape[1], sizeof(float));
    } else {
        matrix_convert(kernels, to, from);
    }
}

static Tensor given_rows(const BlockedAttention *blocked, const Block *block, Part part) {
    const Tensor *cache = cache_of(blocked, part);
    return rows_of(cache, block->batch, block->key_head, 0, cache->shape[POSITION]);
}

/* The head's keys or values where the kernel reads them. */
static Tensor read_rows(const BlockedAttention *blocked, const Block *block, Part part) {
    const int64_t *shape = cache_of(blocked, part)->shape;
    return is_staged(blocked, part)
               ? matrix_of(ONNXRUN_FLOAT32, part_of(blocked, block, part), shape[POSITION],
                           shape[FEATURE], staged_stride(blocked, part), 1)
               : given_rows(blocked, block, part);
}

void prompt_stage(const BlockedAttention *blocked, const Block *block) {
    for (Part part = KEYS; part <= VALUES; part++) {
        if (is_staged(blocked, part)) {
            const Tensor to = read_rows(blocked, block, part);
            const Tensor from = given_rows(blocked, block, part);
            move_matrix(blocked->kernels, &to, &from);
        }
    }
}

/* The panel's form of the block's rows. */
static Tensor panel_for(const BlockedAttention *blocked, const Block *block, const Tensor *rows,
                        Part part) {
    return matrix_of(ONNXRUN_FLOAT32, part_of(blocked, block, part), block->rows, rows->shape[1], 1,
                     blocked->block_rows);
}

static MaskEffect effect_of(const AttentionMask *mask) {
    return mask->tensor.type == ONNXRUN_BOOL ? MASK_SELECTS
           : mask->multiplies                ? MASK_MULTIPLIES
                                             : MASK_ADDS;
}

static void describe_logits(const BlockedAttention *blocked, const Block *block,
                            QueryPanel *panel) {
    const Attention *attention = blocked->attention;
    for (int64_t row = 0; row < block->rows; row++) {
        const KeyRange visible =
            attention_visible_keys(attention, block->batch, block->first + row);
        panel->begins[row] = (int32_t)visible.begin;
        panel->ends[row] = (int32_t)visible.end;
    }
    panel->scale = (float)attention->scale;
    panel->softcap = (float)attention->softcap;
    panel->mask_count = 0;
    for (int index = 0; index < MAX_MASKS && attention->masks[index].tensor.rank; index++) {
        const AttentionMask *mask = &attention->masks[index];
        const Tensor rows =
            attention_mask_rows(blocked, block, index, block->first, block->rows, ONNXRUN_FLOAT32);
        panel->masks[panel->mask_count] =
            (PanelMask){rows.data, rows.strides[0], effect_of(mask), mask->blocking, mask->fill};
        panel->mask_count += rows.data != NULL;
    }
    panel->sink = attention->sinks ? attention->sinks[block->head] : -INFINITY;
    panel->zeroes_masked = attention->zeroing != ZERO_NO_ROWS;
    panel->zeroes_nan = attention->zeroing == ZERO_NAN_ROWS;
}

void prompt_attend(const BlockedAttention *blocked, const Block *block) {
    const Attention *attention = blocked->attention;
    const Tensor queries =
        rows_of(&attention->queries, block->batch, block->head, block->first, block->rows);
    const Tensor output =
        rows_of(&attention->output, block->batch, block->head, block->first, block->rows);
    const Tensor keys = read_rows(blocked, block, KEYS);
    const Tensor values = read_rows(blocked, block, VALUES);
    const Tensor packed = panel_for(blocked, block, &queries, QUERIES);
    const Tensor results = panel_for(blocked, block, &output, SUMS);
    QueryPanel panel;
    panel.count = block->rows;
    panel.depth = queries.shape[1];
    panel.features = output.shape[1];
    panel.queries = packed.data;
    panel.results = results.data;
    panel.keys = plane_of(&keys);
    panel.values = plane_of(&values);
    describe_logits(blocked, block, &panel);
    move_matrix(blocked->kernels, &packed, &queries);
    blocked->kernels->prompt->attend(&panel);
    move_matrix(blocked->kernels, &output, &results);
}
