/* com.microsoft's GatherBlockQuantized: a Gather that dequantises only what it picks. In a table of
 * uint8, codes and zero points of fewer bits share bytes along the last axis, with the low bits
 * first. An index out of range gives zeros. */
#include <string.h>

#include "engines/copy/copy.h"

enum { CODES, INDICES, SCALES, ZEROS };

enum { MAX_RUN = 256 };

typedef struct Table {
    Tensor shape; /* in codes, and not in the bytes that they share */
    int gather_axis, block_axis;
    int64_t block;
    int bits; /* under 8 only where codes share bytes */
} Table;

/* The scales have one entry for each block. Along other axes, one may serve all. */
static Status check_scales(const Call *call, const Table *table) {
    const Tensor *scales = call->inputs[SCALES];
    Tensor expected = table->shape;
    TRY(call_expect_rank(call, SCALES, expected.rank, expected.rank));
    for (int axis = 0; axis < expected.rank; axis++) {
        int64_t size = expected.shape[axis];
        expected.shape[axis] = axis == table->block_axis  ? divide_up(size, table->block)
                               : scales->shape[axis] == 1 ? 1
                                                          : size;
    }
    TRY(call_expect_shape(call, SCALES, expected.rank, expected.shape));
    int64_t *last = &expected.shape[expected.rank - 1];
    *last = divide_up(*last * table->bits, 8);
    return call_expect_shape(call, ZEROS, expected.rank, expected.shape);
}

static Status infer(Call *call) {
    Table *table = call->state;
    const Tensor *codes = call->inputs[CODES];
    const Tensor *indices = call->inputs[INDICES];
    TRY(call_axis(call, attribute_int(call->node, "gather_axis", 0), codes->rank,
                  &table->gather_axis));
    TRY(call_axis(call, attribute_int(call->node, "quantize_axis", 1), codes->rank,
                  &table->block_axis));
    int64_t bits = codes->type == ONNXRUN_UINT8 ? attribute_int(call->node, "bits", 4) : 8;
    table->block = attribute_int(call->node, "block_size", 128);
    if ((bits != 2 && bits != 4 && bits != 8) || table->block < 0) {
        return call_fail(call, "bits must be 2, 4 or 8, and block_size must not be negative");
    }
    table->bits = (int)bits;
    tensor_copy_shape(&table->shape, codes);
    table->shape.shape[codes->rank - 1] *= 8 / bits;
    int64_t whole_axis = maximum(table->shape.shape[table->block_axis], 1);
    table->block = table->block ? minimum(table->block, whole_axis) : whole_axis;
    TRY(check_scales(call, table));
    TRY(call_check_rank(call, codes->rank - 1 + indices->rank));
    Tensor *output = call->outputs[0];
    tensor_set_shape(output, table->gather_axis, table->shape.shape);
    for (int axis = 0; axis < indices->rank; axis++) {
        output->shape[output->rank++] = indices->shape[axis];
    }
    for (int axis = table->gather_axis + 1; axis < codes->rank; axis++) {
        output->shape[output->rank++] = table->shape.shape[axis];
    }
    return ONNXRUN_OK;
}

/* Reads codes or zero points, from a column of a row on. */
static void read_codes(const Call *call, const Tensor *from, int64_t row, int64_t column,
                       int64_t count, float *to) {
    int bits = ((const Table *)call->state)->bits;
    const uint8_t *bytes = tensor_at(from, row * from->shape[from->rank - 1]);
    if (bits == 8) {
        convert_elements(call->runtime->kernels, to, ONNXRUN_FLOAT32, bytes + column, from->type,
                         count);
        return;
    }
    for (int64_t index = 0, bit = column * bits; index < count; index++, bit += bits) {
        to[index] = (float)(bytes[bit >> 3] >> (bit & 7) & ((1 << bits) - 1));
    }
}

/* Dequantises the table's elements from `first` on, as far as they share a scale, and at most
 * `limit` of them. Returns how many. */
static int64_t decode_run(const Call *call, int64_t first, int64_t limit, void *to) {
    const Table *table = call->state;
    const Tensor *scales = call->inputs[SCALES];
    const int64_t *shape = table->shape.shape;
    int last = table->shape.rank - 1;
    int64_t block = 0;
    for (int64_t axis = last, rest = first, stride = 1; axis >= 0; axis--) {
        int64_t place = rest % shape[axis] / (axis == table->block_axis ? table->block : 1);
        block += scales->shape[axis] == 1 ? 0 : place * stride;
        stride *= scales->shape[axis];
        rest /= shape[axis];
    }
    int64_t column = first % shape[last];
    int64_t count = table->block_axis == last ? table->block - column % table->block : 1;
    count = minimum(minimum(count, shape[last] - column), minimum(limit, MAX_RUN));
    float zero = call->inputs[CODES]->type == ONNXRUN_UINT8 ? (float)(1 << (table->bits - 1)) : 0;
    if (call->inputs[ZEROS]) {
        read_codes(call, call->inputs[ZEROS], block / scales->shape[last],
                   block % scales->shape[last], 1, &zero);
    }
    float scale = (float)call_number_at(call, scales, block);
    float run[MAX_RUN];
    read_codes(call, call->inputs[CODES], first / shape[last], column, count, run);
    for (int64_t index = 0; index < count; index++) {
        run[index] = (run[index] - zero) * scale;
    }
    convert_elements(call->runtime->kernels, to, scales->type, run, ONNXRUN_FLOAT32, count);
    return count;
}

/* An item is all that lies inside the gathered axis. */
static int64_t item_length(const Table *table) {
    return tensor_count_between(&table->shape, table->gather_axis + 1, table->shape.rank);
}

static void gather_items(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Call *call = context;
    const Table *table = call->state;
    const Tensor *output = call->outputs[0];
    int64_t index_count = tensor_count(call->inputs[INDICES]);
    int64_t size = table->shape.shape[table->gather_axis];
    int64_t length = item_length(table);
    for (int64_t item = begin; item < end; item++) {
        int64_t index = tensor_index_at(call->inputs[INDICES], item % index_count);
        if (index < -size || index >= size) {
            memset(tensor_at(output, item * length), 0, length * type_size(output->type));
            continue;
        }
        int64_t first = (item / index_count * size + (index < 0 ? index + size : index)) * length;
        for (int64_t done = 0; done < length;) {
            done += decode_run(call, first + done, length - done,
                               tensor_at(output, item * length + done));
        }
    }
}

static Status run(Call *call) {
    int64_t length = item_length(call->state);
    call_parallel(call, tensor_count(call->outputs[0]) / length, parallel_grain(8 * length),
                  gather_items, call);
    return ONNXRUN_OK;
}

const Operator gather_blocks_operators[] = {
    {.name = "GatherBlockQuantized",
     .domain = "com.microsoft",
     .since = 1,
     .signature = "T,I,U,T?->U",
     .types = {TYPE_BIT(UINT8) | TYPES_TINY_INTEGER | TYPES_FLOAT8 | TYPE_BIT(FLOAT4_E2M1),
               TYPES_SINGLE_OR_HALF},
     .attributes = "bits:int block_size:int gather_axis:int quantize_axis:int",
     .state_size = sizeof(Table),
     .infer = infer,
     .run = run},
    {0},
};
