/* CodedMatMul(A, codes, scales, zero points), which com.microsoft's MatMulNBits is lowered to.
 *
 * The weights are [N, K]. Each row has whole blocks of codes, packed with the low bits first. Its
 * zero points are packed in the same way, or are floats. They are never expanded as a whole: see
 * kernels/gemm/coded.h. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/gemm/gemm.h"
#include "kernels/gemm/coded.h"

enum { INPUT_A, INPUT_CODES, INPUT_SCALES, INPUT_ZEROS, INPUT_COUNT };

enum {
    LARGEST_BLOCK = 1024,
    /* Up to so many rows, decoding the weights for each is quicker than storing them. */
    MOST_SEPARATE_ROWS = 3,
    /* So many rows of an expanded panel stay in the first-level cache. */
    EXPANDED_DEPTH = 256,
};

typedef struct CodedMatrix {
    CodedFormat format;
    int64_t k, columns, blocks, panel_columns;
} CodedMatrix;

typedef struct CodedProduct {
    GemmProduct dot; /* first, so that its multiply_panel finds the rest */
    CodedMatrix matrix;
    GemmKernel kernel; /* the float32 one, but with a group that keeps blocks whole */
    Epilogue epilogue;
    const char *packed;
} CodedProduct;

static int64_t zeros_per_row(const CodedMatrix *matrix) {
    return matrix->format.zero_type == ONNXRUN_UINT8
               ? divide_up(matrix->blocks * matrix->format.bits, 8)
               : matrix->blocks;
}

static Status expect_per_row(const CodedMatrix *matrix, const Tensor *tensor, const char *name,
                             int64_t per_row, Error *error) {
    int64_t count = saturating_multiply(matrix->columns, per_row);
    if (tensor && tensor_count(tensor) != count) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "the %s have shape %s, but need %" PRId64 " elements", name,
                         shape_text(tensor).text, count);
    }
    return ONNXRUN_OK;
}

/* `error` may be NULL. */
static Status describe(const Node *node, const Tensor *const *inputs, const Kernels *kernels,
                       CodedMatrix *matrix, Error *error) {
    int64_t bits = attribute_int(node, "bits", 4);
    int64_t block = attribute_int(node, "block_size", 0);
    int64_t k = attribute_int(node, "K", 0);
    int64_t columns = attribute_int(node, "N", 0);
    if ((bits != 2 && bits != 4 && bits != 8) || block < 16 || block > LARGEST_BLOCK ||
        block % 16) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "bits must be 2, 4 or 8, and block_size a multiple of 16 up to %d",
                         LARGEST_BLOCK);
    }
    if (k < 0 || columns < 0 || maximum(k, columns) > MAX_TENSOR_BYTES) {
        return error_set(error, ONNXRUN_INVALID_MODEL, "K and N must be the sizes of a matrix");
    }
    const Tensor *zeros = inputs[INPUT_ZEROS];
    int64_t width = gemm_panel_columns(kernels->gemm_float32);
    CodedFormat format = {(int)bits, block, inputs[INPUT_SCALES]->type,
                          zeros ? zeros->type : ONNXRUN_UNDEFINED};
    format.zeros_offset = width * type_size(format.scale_type);
    format.codes_offset = format.zeros_offset + (zeros ? width * type_size(zeros->type) : 0);
    format.block_bytes = format.codes_offset + width * block * bits / 8;
    *matrix = (CodedMatrix){format, k, columns, divide_up(k, block), width};
    TRY(expect_per_row(matrix, inputs[INPUT_CODES], "weights", matrix->blocks * (block * bits / 8),
                       error));
    TRY(expect_per_row(matrix, inputs[INPUT_SCALES], "scales", matrix->blocks, error));
    return expect_per_row(matrix, zeros, "zero points", zeros_per_row(matrix), error);
}

/* Where the block at that depth starts, in the panel of that column. */
static int64_t block_offset(const CodedMatrix *matrix, int64_t k, int64_t column) {
    return (column / matrix->panel_columns * matrix->blocks + k / matrix->format.block_size) *
           matrix->format.block_bytes;
}

static int64_t packed_bytes(const CodedMatrix *matrix) {
    return block_offset(matrix, 0, round_up(matrix->columns, matrix->panel_columns));
}

/* Moves one panel's part of a [columns, blocks, items] array of `type` to its place in each block.
 */
static void pack_part(const Kernels *kernels, const CodedMatrix *matrix, char *to, const void *all,
                      int64_t column, DataType type, int64_t items) {
    int64_t shape[] = {minimum(matrix->columns - column, matrix->panel_columns), matrix->blocks,
                       items};
    Tensor source = tensor_of(type, 3, shape, (void *)all);
    source.data = tensor_at(&source, column * source.strides[0]);
    Tensor target = tensor_of(type, 3, shape, to);
    target.strides[0] = 1;
    target.strides[1] = matrix->format.block_bytes / type_size(type);
    target.strides[2] = matrix->panel_columns;
    copy_tensor(kernels, NULL, &target, &source);
}

static void unpack_zeros(const CodedMatrix *matrix, uint8_t *to, const uint8_t *all,
                         int64_t column) {
    int bits = matrix->format.bits;
    for (int64_t lane = 0; lane < minimum(matrix->columns - column, matrix->panel_columns);
         lane++) {
        const uint8_t *row = all + (column + lane) * zeros_per_row(matrix);
        for (int64_t block = 0; block < matrix->blocks; block++) {
            to[block * matrix->format.block_bytes + lane] =
                row[block * bits / 8] >> (block * bits % 8) & ((1 << bits) - 1);
        }
    }
}

static void pack_matrix(const Kernels *kernels, const CodedMatrix *matrix,
                        const Tensor *const *inputs, char *packed) {
    const CodedFormat *format = &matrix->format;
    for (int64_t column = 0; matrix->blocks && column < matrix->columns;
         column += matrix->panel_columns) {
        char *panel = packed + block_offset(matrix, 0, column);
        if (column + matrix->panel_columns > matrix->columns) {
            memset(panel, 0, matrix->blocks * format->block_bytes);
        }
        pack_part(kernels, matrix, panel, inputs[INPUT_SCALES]->data, column, format->scale_type,
                  1);
        pack_part(kernels, matrix, panel + format->codes_offset, inputs[INPUT_CODES]->data, column,
                  ONNXRUN_UINT32, format->block_size * format->bits / 32);
        if (format->zero_type == ONNXRUN_UINT8) {
            unpack_zeros(matrix, (uint8_t *)panel + format->zeros_offset, inputs[INPUT_ZEROS]->data,
                         column);
        } else if (inputs[INPUT_ZEROS]) {
            pack_part(kernels, matrix, panel + format->zeros_offset, inputs[INPUT_ZEROS]->data,
                      column, format->zero_type, 1);
        }
    }
}

static Status pack(Packing *packing) {
    static const TypeSet types[] = {0, TYPE_BIT(UINT8), TYPES_SINGLE_OR_HALF,
                                    TYPES_SINGLE_OR_HALF | TYPE_BIT(UINT8)};
    Node *node = packing->node;
    const Tensor *inputs[INPUT_COUNT] = {0};
    uint32_t present = 0;
    for (int index = INPUT_CODES; index < INPUT_COUNT; index++) {
        inputs[index] = packing_constant(packing, index);
        if (index == INPUT_ZEROS && (index >= node->input_count || !node->inputs[index])) {
            break;
        }
        if (!inputs[index] || !type_in(inputs[index]->type, types[index])) {
            return ONNXRUN_OK;
        }
        present |= 1U << index;
    }
    CodedMatrix matrix;
    if (describe(node, inputs, packing->kernels, &matrix, NULL) != ONNXRUN_OK) {
        return ONNXRUN_OK;
    }
    char *packed = packing_allocate(packing, packed_bytes(&matrix), 1);
    if (!packed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    pack_matrix(packing->kernels, &matrix, inputs, packed);
    node->packed = packed;
    node->packed_inputs = present;
    return ONNXRUN_OK;
}

static Status infer(Call *call) {
    CodedMatrix *matrix = &((CodedProduct *)call->state)->matrix;
    const Tensor *a = call->inputs[INPUT_A];
    Tensor *y = call->outputs[0];
    TRY(describe(call->node, (const Tensor *const *)call->inputs, call->runtime->kernels, matrix,
                 call->runtime->error));
    if (a->rank == 0 || a->shape[a->rank - 1] != matrix->k) {
        return call_fail(call, "A has shape %s, but K is %" PRId64, shape_text(a).text, matrix->k);
    }
    tensor_copy_shape(y, a);
    y->shape[y->rank - 1] = matrix->columns;
    TRY(tensor_check_shape(y, call->runtime->error));
    call->flops = 2 * (double)tensor_count(y) * (double)matrix->k;
    return ONNXRUN_OK;
}

static bool fuses(const Call *call, const Tensor *operand) {
    return epilogue_accepts(call, operand, call->outputs[0]->rank - 1);
}

static void choose_layouts(Call *call, Layout *wanted) {
    epilogue_layouts(call, call->outputs[0]->rank - 1, wanted);
}

/* The block has one panel's columns. */
static void multiply_expanded(const Call *call, const CodedProduct *product, const GemmBlock *block,
                              const char *blocks, float *scratch) {
    const CodedFormat *format = &product->matrix.format;
    int64_t most = maximum(EXPANDED_DEPTH / format->block_size, 1) * format->block_size;
    GemmBlock part = *block;
    part.b = scratch;
    for (int64_t done = 0; done == 0 || done < block->k; done += most) {
        part.a = (const float *)block->a + done;
        part.k = minimum(block->k - done, most);
        part.accumulates = block->accumulates || done > 0;
        part.epilogue = done + most < block->k ? (GemmEpilogue){0} : block->epilogue;
        call->runtime->kernels->coded->expand(
            format, blocks + block_offset(&product->matrix, done, 0), part.k / format->block_size,
            scratch, block->columns > product->kernel.lanes ? 2 : 1);
        product->kernel.multiply(&part);
    }
}

static void multiply_panel(const Call *call, const GemmProduct *dot, GemmBlock *block, int64_t k0,
                           int64_t column, void *scratch) {
    const CodedProduct *product = (const CodedProduct *)dot;
    const CodedFormat *format = &product->matrix.format;
    const char *blocks = product->packed + block_offset(&product->matrix, k0, column);
    if (dot->c.shape[0] > MOST_SEPARATE_ROWS) {
        multiply_expanded(call, product, block, blocks, scratch);
        return;
    }
    for (int64_t row = 0; row < block->rows; row++) {
        call->runtime->kernels->coded->multiply_row(format, blocks, block->k / format->block_size,
                                                    (const float *)block->a + row * block->a_stride,
                                                    (float *)block->c + row * block->c_stride,
                                                    (int)block->columns, block->accumulates);
    }
    gemm_finish(&product->kernel, *block);
}

static Status prepare(Call *call) {
    CodedProduct *product = call->state;
    const CodedMatrix *matrix = &product->matrix;
    const Tensor *y = call->outputs[0];
    if (tensor_count(y) == 0) {
        return ONNXRUN_OK;
    }
    int64_t rows = tensor_count(y) / matrix->columns;
    product->kernel = *call->runtime->kernels->gemm_float32;
    product->kernel.group = (int)matrix->format.block_size;
    TRY(epilogue_prepare(call, y->rank - 1, false, &product->epilogue));
    product->dot =
        (GemmProduct){&product->kernel,
                      matrix_of(call->inputs[INPUT_A]->type, NULL, rows, matrix->k, matrix->k, 1),
                      matrix_of(y->type, NULL, matrix->k, matrix->columns, 0, 0),
                      matrix_of(y->type, NULL, rows, matrix->columns, matrix->columns, 1),
                      .multiply_panel = multiply_panel,
                      .epilogue = call->expression ? &product->epilogue : NULL};
    gemm_product_plan(&product->dot, thread_pool_size(call->runtime->threads));
    call->scratch_size = product->dot.scratch_size;
    call->kernel = rows > MOST_SEPARATE_ROWS ? "coded product" : "coded rows";
    return ONNXRUN_OK;
}

static Status run(Call *call) {
    CodedProduct product = *(const CodedProduct *)call->state;
    product.packed = call->node->packed;
    if (!product.packed) {
        char *packed = call_temporary(call, packed_bytes(&product.matrix), 1);
        if (!packed) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        pack_matrix(call->runtime->kernels, &product.matrix, (const Tensor *const *)call->inputs,
                    packed);
        product.packed = packed;
    }
    product.dot.b.data = product.dot.c.data = call->outputs[0]->data;
    product.dot.a.data = product.matrix.k ? call->inputs[INPUT_A]->data : product.dot.c.data;
    gemm_product_run(call, &product.dot);
    return ONNXRUN_OK;
}

const Operator coded_matmul_operators[] = {
    {.name = "CodedMatMul",
     .signature = "T,U,T,V?->T",
     .types = {TYPES_SINGLE_OR_HALF, TYPE_BIT(UINT8), TYPES_SINGLE_OR_HALF | TYPE_BIT(UINT8)},
     .attributes = "K:int! N:int! bits:int block_size:int!",
     .flags = OPERATOR_INTERNAL | OPERATOR_CONVERTS_FLOAT16,
     .state_size = sizeof(CodedProduct),
     .pack = pack,
     .infer = infer,
     .fuses = fuses,
     .layouts = choose_layouts,
     .prepare = prepare,
     .run = run},
    {0},
};
