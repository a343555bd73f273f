/* A block is one panel of kernels/attention/prompt.h. The kernel reads keys and values of any
 * strides; but where several panels read them they are first copied side by side, since the rows of
 * one head lie so far apart that they would compete for a few sets of the caches. */
#include "engines/attention/prompt.h"

#include <math.h>

#include "base/machine.h"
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
    bytes[SCORES] = sizeof(Boundedness);
    bytes[QUERIES] = attention->queries.shape[FEATURE] * blocked->block_rows * size;
    bytes[SUMS] =
        (attention->values.shape[FEATURE] + PANEL_SPARE_ROWS) * blocked->block_rows * size;
}

/* A matrix that is cheaper to describe than a Tensor is, for the sake of small heads. */
typedef struct Rows {
    DataType type;
    MapPlane plane;
} Rows;

static Rows rows_from(const Tensor *tensor, int64_t batch, int64_t head, int64_t first) {
    const int64_t *strides = tensor->strides;
    const int64_t offset =
        batch * strides[BATCH] + head * strides[HEAD] + first * strides[POSITION];
    return (Rows){tensor->type, {tensor_at(tensor, offset), strides[POSITION], strides[FEATURE]}};
}

static void move_rows(const Kernels *kernels, Rows to, Rows from, int64_t rows, int64_t columns) {
    if (to.type == from.type) {
        kernels->copy->plane(&to.plane, &from.plane, rows, columns, sizeof(float));
        return;
    }
    const Tensor target = matrix_of(to.type, to.plane.data, rows, columns, to.plane.row_stride,
                                    to.plane.column_stride);
    const Tensor source = matrix_of(from.type, from.plane.data, rows, columns,
                                    from.plane.row_stride, from.plane.column_stride);
    matrix_convert(kernels, &target, &source);
}

static Rows given_rows(const BlockedAttention *blocked, const Block *block, Part part) {
    return rows_from(cache_of(blocked, part), block->batch, block->key_head, 0);
}

/* The head's keys or values where the kernel reads them. */
static Rows read_rows(const BlockedAttention *blocked, const Block *block, Part part) {
    return is_staged(blocked, part)
               ? (Rows){ONNXRUN_FLOAT32,
                        {part_of(blocked, block, part), staged_stride(blocked, part), 1}}
               : given_rows(blocked, block, part);
}

void prompt_stage(const BlockedAttention *blocked, const Block *block) {
    *(Boundedness *)part_of(blocked, block, SCORES) = BOUNDS_UNKNOWN;
    for (Part part = KEYS; part <= VALUES; part++) {
        const int64_t *shape = cache_of(blocked, part)->shape;
        if (is_staged(blocked, part)) {
            move_rows(blocked->kernels, read_rows(blocked, block, part),
                      given_rows(blocked, block, part), shape[POSITION], shape[FEATURE]);
        }
    }
}

/* The panel's form of the block's rows. */
static Rows panel_rows(const BlockedAttention *blocked, const Block *block, Part part) {
    return (Rows){ONNXRUN_FLOAT32, {part_of(blocked, block, part), 1, blocked->block_rows}};
}

static MaskEffect effect_of(const AttentionMask *mask) {
    return mask->tensor.type == ONNXRUN_BOOL ? MASK_SELECTS
           : mask->multiplies                ? MASK_MULTIPLIES
                                             : MASK_ADDS;
}

static void describe_logits(const BlockedAttention *blocked, const Block *block,
                            QueryPanel *panel) {
    const Attention *attention = blocked->attention;
    const bool has_window = attention->left_window > 0 || attention->right_window > 0;
    KeyRange visible = {0};
    for (int64_t row = 0; row < blocked->block_rows; row++) {
        if (row == 0 || (has_window && row < block->rows)) {
            visible = attention_visible_keys(attention, block->batch, block->first + row);
        }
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

/* The block's share of each operand of the next head, while a head is small. Then bringing its rows
 * into cache would take about as long as all its arithmetic. */
static void describe_upcoming(const BlockedAttention *blocked, const Block *block,
                              UpcomingRows *upcoming) {
    const Attention *attention = blocked->attention;
    const Tensor *operands[] = {&attention->queries, &attention->keys, &attention->values,
                                &attention->output};
    const int64_t *shape = attention->queries.shape;
    const int64_t head = (block->head + 1) % shape[HEAD];
    const int64_t batch = block->batch + (head == 0);
    for (int index = 0; index < PANEL_OPERANDS; index++) {
        const Tensor *tensor = operands[index];
        const int64_t size = type_size(tensor->type);
        const int64_t rows = tensor->shape[POSITION];
        const int64_t bytes = tensor->shape[FEATURE] * size;
        const int64_t share = divide_up(rows, blocked->blocks_per_head);
        const int64_t first = minimum(block->number * share, rows - 1);
        upcoming[index].count = 0;
        if (batch < shape[BATCH] && tensor->strides[FEATURE] == 1 &&
            rows * bytes <= machine()->l2_bytes / (2 * PANEL_OPERANDS)) {
            const int64_t own_head = head * tensor->shape[HEAD] / shape[HEAD];
            upcoming[index] = (UpcomingRows){rows_from(tensor, batch, own_head, first).plane.data,
                                             share, bytes, tensor->strides[POSITION] * size};
        }
    }
}

void prompt_attend(const BlockedAttention *blocked, const Block *block) {
    const Attention *attention = blocked->attention;
    const Kernels *kernels = blocked->kernels;
    QueryPanel panel;
    panel.count = block->rows;
    panel.depth = attention->keys.shape[FEATURE];
    panel.features = attention->values.shape[FEATURE];
    panel.queries = part_of(blocked, block, QUERIES);
    panel.results = part_of(blocked, block, SUMS);
    panel.keys = read_rows(blocked, block, KEYS).plane;
    panel.values = read_rows(blocked, block, VALUES).plane;
    panel.boundedness = part_of(blocked, block, SCORES);
    panel.key_count = attention->keys.shape[POSITION];
    describe_logits(blocked, block, &panel);
    describe_upcoming(blocked, block, panel.upcoming);
    move_rows(kernels, panel_rows(blocked, block, QUERIES),
              rows_from(&attention->queries, block->batch, block->head, block->first), block->rows,
              panel.depth);
    kernels->prompt->attend(&panel);
    move_rows(kernels, rows_from(&attention->output, block->batch, block->head, block->first),
              panel_rows(blocked, block, SUMS), block->rows, panel.features);
}
