/* GatherColumns(indices, B) and GatherBlockColumns(indices, codes, scales, zero points) look
 * embeddings up in the packed weights of the product that they are tied to. Their other inputs and
 * their attributes are that product's.
 *
 * The first stands for a Gather, which refuses an index out of range. The second stands for a
 * GatherBlockQuantized, which gives zeros for one, and whose rows are whole blocks. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/copy/index.h"
#include "engines/gemm/gemm.h"

enum { INDICES, B };
enum { FLOATS, BLOCKS };

typedef struct Table {
    int64_t k, columns;
} Table;

static Status pack(Packing *packing) {
    const bool has_blocks = packing->node->op->variant == BLOCKS;
    return operator_find("", has_blocks ? "BlockQuantizedMatMul" : "TransposedMatMul")
        ->pack(packing);
}

static Status infer(Call *call) {
    const Node *node = call->node;
    const Tensor *indices = call->inputs[INDICES];
    const Tensor *b = call->inputs[B];
    if (!node->packed) {
        return call_fail(call, "the weights, of shape %s, do not fit the attributes",
                         shape_text(b).text);
    }
    const int k_axis = attribute_int(node, "transB", 0) != 0;
    Table *table = call->state;
    *table =
        call->op->variant == BLOCKS
            ? (Table){round_up(attribute_int(node, "K", 0), attribute_int(node, "block_size", 1)),
                      attribute_int(node, "N", 0)}
            : (Table){b->shape[k_axis], b->shape[!k_axis]};
    TRY(call_check_rank(call, indices->rank + 1));
    Tensor *output = call->outputs[0];
    tensor_copy_shape(output, indices);
    output->shape[output->rank++] = table->k;
    call->scratch_size = table->k * sizeof(float);
    return ONNXRUN_OK;
}

static void gather(void *context, int64_t begin, int64_t end, int worker) {
    const Call *call = context;
    const Table *table = call->state;
    const GemmWeights *weights = call->node->packed;
    const Tensor *output = call->outputs[0];
    float *column = call_scratch(call, worker);
    for (int64_t item = begin; item < end; item++) {
        int64_t index = tensor_index_at(call->inputs[INDICES], item);
        index += index < 0 ? table->columns : 0;
        if (index < 0 || index >= table->columns) {
            memset(column, 0, table->k * sizeof *column);
        } else {
            weights->kernel->read_column(weights->packed, table->k, table->columns, index, column);
        }
        convert_elements(call->runtime->kernels, tensor_at(output, item * table->k), output->type,
                         column, ONNXRUN_FLOAT32, table->k);
    }
}

static Status run(Call *call) {
    const Table *table = call->state;
    const int64_t count = tensor_count(call->inputs[INDICES]);
    TRY(call->op->variant == BLOCKS
            ? ONNXRUN_OK
            : index_check(call, index_run(call->inputs[INDICES], 0, count, table->columns)));
    call_parallel(call, count, parallel_grain(8 * table->k), gather, call);
    return ONNXRUN_OK;
}

#define GATHER_HOOKS                                                                               \
    .types = {TYPES_SINGLE_OR_HALF, TYPE_BIT(UINT8)},                                              \
    .flags = OPERATOR_INTERNAL | OPERATOR_NOT_FOLDED, .state_size = sizeof(Table), .pack = pack,   \
    .infer = infer, .run = run

const Operator gather_columns_operators[] = {
    {.name = "GatherColumns", .signature = "I,T->T", .attributes = "transB:int", GATHER_HOOKS},
    {.name = "GatherBlockColumns",
     .signature = "I,U,T,U?->T",
     .attributes = "K:int N:int bits:int block_size:int accuracy_level:int",
     .variant = BLOCKS,
     GATHER_HOOKS},
    {0},
};
