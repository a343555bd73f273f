/* A language model often has one matrix as both its table of embeddings and its output layer. The
 * lookup then becomes a GatherColumns, which reads the product's packed weights, so that the matrix
 * is held once. Both must name the same constant, with no Transpose or Reshape to fold between. */
#include <string.h>

#include "base/limits.h"
#include "optimize/rewrites.h"

enum { TABLE, INDICES, SCALES, ZEROS };

/* MatMul packs no narrower matrix. */
enum { FEWEST_WORDS = 3 };

Value *value_transposed(const Value *value) {
    const Node *node = value->producer;
    if (!node_is(node, "Transpose")) {
        return NULL;
    }
    const Attribute *order = attribute_find(node, "perm");
    return !order || (order->count == 2 && order->ints[0] == 1 && order->ints[1] == 0)
               ? node->inputs[0]
               : NULL;
}

/* The constant that a value is, or is the transpose of. */
static Value *stored_matrix(Value *value, bool *is_transposed) {
    *is_transposed = value_transposed(value);
    value = *is_transposed ? value_transposed(value) : value;
    return value->constant && value->constant->tensor.rank == 2 ? value : NULL;
}

/* ---- Floats ---------------------------------------------------------------------------------- */

/* The matrix of which a Gather takes rows, or if `by_rows` is false, columns. */
static Value *gathered_matrix(const Node *node, bool *by_rows) {
    bool is_transposed = false;
    Value *matrix = node_is(node, "Gather") && attribute_int(node, "axis", 0) == 0
                        ? stored_matrix(node->inputs[TABLE], &is_transposed)
                        : NULL;
    *by_rows = !is_transposed;
    const Tensor *tensor = matrix ? &matrix->constant->tensor : NULL;
    return tensor && type_in(tensor->type, TYPE_BIT(FLOAT32) | TYPE_BIT(FLOAT16)) &&
                   tensor_count(tensor) > MAX_PLAN_TIME_ELEMENTS &&
                   tensor->shape[is_transposed] >= FEWEST_WORDS
               ? matrix
               : NULL;
}

/* The matrix by whose rows, or if `by_rows` is false columns, a product multiplies. */
static Value *multiplied_matrix(const Node *node, bool *by_rows) {
    bool is_transposed = false;
    Value *matrix =
        node_is(node, "MatMul") || node_is(node, "Gemm") || node_is(node, "TransposedMatMul")
            ? stored_matrix(node->inputs[1], &is_transposed)
            : NULL;
    *by_rows = is_transposed != (attribute_int(node, "transB", 0) != 0);
    return matrix;
}

/* What the graph does with a value. */
typedef struct Readers {
    bool is_gathered[2], is_multiplied[2]; /* by columns, and by rows */
    Node *block_product;                   /* of which it is the codes */
} Readers;

static void tie_floats(Rewrite *rewrite, const Readers *readers) {
    const Node *node = rewrite->node;
    bool by_rows = false;
    Value *matrix = gathered_matrix(node, &by_rows);
    if (matrix && readers[matrix->index].is_multiplied[by_rows]) {
        matrix->constant->is_tied = true;
        Value *rows = EMIT(rewrite, "GatherColumns", node->inputs[INDICES], matrix);
        rewrite_set_int(rewrite, "transB", by_rows);
        rewrite_result(rewrite, 0, rows);
        return;
    }
    matrix = multiplied_matrix(node, &by_rows);
    if (matrix && matrix != node->inputs[1] && readers[matrix->index].is_gathered[by_rows]) {
        Value *operands[] = {node->inputs[0], matrix, rewrite_input(rewrite, 2)};
        const bool is_gemm = node_is(node, "Gemm");
        Value *y =
            rewrite_emit(rewrite, is_gemm ? "Gemm" : "TransposedMatMul", 2 + is_gemm, operands);
        rewrite_pass_attributes(rewrite);
        rewrite_set_int(rewrite, "transB", by_rows);
        rewrite_result(rewrite, 0, y);
    }
}

/* ---- Blocks ---------------------------------------------------------------------------------- */

static bool is_matrix(const Value *value, int64_t rows, int64_t columns) {
    const Tensor expected = {.rank = 2, .shape = {rows, columns}};
    return value->constant && tensor_same_shape(&value->constant->tensor, &expected);
}

/* Whether the table is such a matrix, as it is or through a Reshape with those sizes. */
static bool table_has_shape(const Value *table, int64_t rows, int64_t columns) {
    if (!node_is(table->producer, "Reshape")) {
        return is_matrix(table, rows, columns);
    }
    const Constant *sizes = table->producer->inputs[1]->constant;
    return sizes && sizes->tensor.type == ONNXRUN_INT64 && tensor_count(&sizes->tensor) == 2 &&
           tensor_index_at(&sizes->tensor, 0) == rows &&
           tensor_index_at(&sizes->tensor, 1) == columns;
}

/* Whether the rows that a GatherBlockQuantized dequantises are the product's columns. */
static bool reads_same_blocks(const Node *gather, const Node *product) {
    const int64_t bits = attribute_int(product, "bits", 4);
    const int64_t block = attribute_int(product, "block_size", 0);
    const int64_t k = attribute_int(product, "K", 0);
    const int64_t words = attribute_int(product, "N", 0);
    if (bits != attribute_int(gather, "bits", 4) || bits < 1 || bits > 8 ||
        block != attribute_int(gather, "block_size", 128) || minimum(block, k) < 1 ||
        maximum(block, k) > MAX_TENSOR_BYTES || attribute_int(gather, "gather_axis", 0) != 0 ||
        attribute_int(gather, "quantize_axis", 1) != 1) {
        return false;
    }
    const int64_t blocks = divide_up(k, block);
    const Value *zeros = node_input(gather, ZEROS);
    return gather->inputs[SCALES] == product->inputs[SCALES] &&
           zeros == node_input(product, ZEROS) &&
           table_has_shape(gather->inputs[TABLE], words, blocks * block * bits / 8) &&
           is_matrix(gather->inputs[SCALES], words, blocks) &&
           (!zeros || is_matrix(zeros, words, divide_up(blocks * bits, 8)));
}

/* The codes may have no third reader, which might multiply by them with other scales. */
static void tie_blocks(Rewrite *rewrite, const Readers *readers) {
    const Node *node = rewrite->node;
    Value *codes = node->inputs[TABLE];
    codes = node_is(codes->producer, "Reshape") ? codes->producer->inputs[0] : codes;
    Node *product = codes->constant && codes->constant->readers == 2
                        ? readers[codes->index].block_product
                        : NULL;
    if (!product || !reads_same_blocks(node, product)) {
        return;
    }
    codes->constant->is_tied = true;
    Value *rows = EMIT(rewrite, "GatherBlockColumns", node->inputs[INDICES], codes,
                       node->inputs[SCALES], node_input(node, ZEROS));
    for (int index = 0; index < product->attribute_count; index++) {
        rewrite_set(rewrite, product->attributes[index]);
    }
    rewrite_result(rewrite, 0, rows);
}

/* ---- The rewrite ----------------------------------------------------------------------------- */

static void tie(Rewrite *rewrite) {
    const bool has_blocks = strcmp(rewrite->node->type, "GatherBlockQuantized") == 0 &&
                            strcmp(rewrite->node->domain, "com.microsoft") == 0;
    (has_blocks ? tie_blocks : tie_floats)(rewrite, rewrite->context);
}

Status tie_embeddings(Optimizer *optimizer, Graph *graph) {
    if (optimizer->has_device) {
        return ONNXRUN_OK;
    }
    Readers *readers = region_allocate(&optimizer->scratch, graph->value_count, sizeof *readers);
    if (!readers) {
        return error_out_of_memory(graph->store->error);
    }
    for (int position = 0; position < graph->node_count; position++) {
        Node *node = graph->nodes[position];
        bool by_rows = false;
        const Value *matrix = NULL;
        if ((matrix = gathered_matrix(node, &by_rows))) {
            readers[matrix->index].is_gathered[by_rows] = true;
        } else if ((matrix = multiplied_matrix(node, &by_rows))) {
            readers[matrix->index].is_multiplied[by_rows] = true;
        } else if (node_is(node, "BlockQuantizedMatMul")) {
            readers[node->inputs[1]->index].block_product = node;
        }
    }
    return graph_rewrite(graph, tie, readers);
}
