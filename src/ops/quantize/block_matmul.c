/* BlockQuantizedMatMul(A, codes, scales, zero points): a product by block-quantised weights, which
 * com.microsoft's MatMulNBits is lowered to.
 *
 * The weights are [N, K]. Each row has whole blocks of codes, packed with the low bits first. Its
 * zero points are packed in the same way, or are floats. They are never expanded as a whole. */
#include "engines/copy/copy.h"
#include "engines/gemm/gemm.h"

enum { INPUT_A, INPUT_CODES, INPUT_SCALES, INPUT_ZEROS, INPUT_COUNT };

enum { LARGEST_BLOCK = 1024, ACCURACY_LEVEL_INT8 = 4 };

typedef struct BlockMatrix {
    GemmSource source;
    BlockQuantization quantization;
} BlockMatrix;

static Status expect_per_row(int64_t rows, const Tensor *tensor, const char *name, int64_t per_row,
                             Error *error) {
    int64_t count = saturating_multiply(rows, per_row);
    if (tensor && tensor_count(tensor) != count) {
        return error_set(error, ONNXRUN_INVALID_MODEL,
                         "the %s have shape %s, but need %" PRId64 " elements", name,
                         shape_text(tensor).text, count);
    }
    return ONNXRUN_OK;
}

/* `error` may be NULL. */
static Status describe(const Node *node, const Tensor *const *inputs, BlockMatrix *matrix,
                       Error *error) {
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
    const Tensor *scales = inputs[INPUT_SCALES];
    matrix->quantization = (BlockQuantization){(int)bits,
                                               block,
                                               scales->type,
                                               zeros ? zeros->type : ONNXRUN_UNDEFINED,
                                               inputs[INPUT_CODES]->data,
                                               scales->data,
                                               zeros ? zeros->data : NULL};
    matrix->source = (GemmSource){scales->type,    ONNXRUN_FLOAT32,      1, k, columns,
                                  GEMM_MAY_PACK_A, &matrix->quantization};
    const int64_t blocks = divide_up(k, block);
    TRY(expect_per_row(columns, inputs[INPUT_CODES], "weights", blocks * (block * bits / 8),
                       error));
    TRY(expect_per_row(columns, scales, "scales", blocks, error));
    const bool packs_zeros = zeros && zeros->type == ONNXRUN_UINT8;
    return expect_per_row(columns, zeros, "zero points",
                          packs_zeros ? divide_up(blocks * bits, 8) : blocks, error);
}

/* Scales that were taken from 16-bit weights often fit in 16 bits themselves. In blocks of 32, that
 * makes 4-bit weights a tenth smaller. */
static Status narrow_scales(Packing *packing, const Tensor *scales, BlockQuantization *given) {
    const int64_t count = tensor_count(scales);
    const bool may_narrow = scales->type == ONNXRUN_FLOAT32 && count > 0 && !packing->is_replay;
    const DataType type = packing_remember(
        packing,
        may_narrow ? packing->kernels->gemm->narrowest(scales->data, count) : scales->type);
    given->scale_type = type;
    if (type == scales->type || packing->is_replay) {
        return ONNXRUN_OK;
    }
    void *narrow = region_allocate(&packing->scratch, count, type_size(type));
    if (!narrow) {
        return error_out_of_memory(packing->store->error);
    }
    convert_elements(packing->kernels, narrow, type, scales->data, scales->type, count);
    given->scales = narrow;
    return ONNXRUN_OK;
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
    BlockMatrix matrix;
    if (describe(node, inputs, &matrix, NULL) != ONNXRUN_OK) {
        return ONNXRUN_OK;
    }
    if (packing->optimize && attribute_int(node, "accuracy_level", 0) == ACCURACY_LEVEL_INT8) {
        matrix.source.flags |= GEMM_MAY_QUANTIZE_A;
    }
    Constant *codes = node->inputs[INPUT_CODES]->constant;
    const void **packed = codes->is_tied ? codes->packed : &node->packed;
    if (!*packed) {
        TRY(narrow_scales(packing, inputs[INPUT_SCALES], &matrix.quantization));
        TRY(gemm_pack_weights(packing, &matrix.source, (const GemmWeights **)packed));
    }
    node->packed = *packed;
    node->packed_inputs = present;
    return ONNXRUN_OK;
}

static Status describe_call(const Call *call, BlockMatrix *matrix) {
    return describe(call->node, (const Tensor *const *)call->inputs, matrix, call->runtime->error);
}

static Status infer(Call *call) {
    const Tensor *a = call->inputs[INPUT_A];
    Tensor *y = call->outputs[0];
    BlockMatrix matrix;
    TRY(describe_call(call, &matrix));
    if (a->rank == 0 || a->shape[a->rank - 1] != matrix.source.k) {
        return call_fail(call, "A has shape %s, but K is %" PRId64, shape_text(a).text,
                         matrix.source.k);
    }
    tensor_copy_shape(y, a);
    y->shape[y->rank - 1] = matrix.source.columns;
    TRY(tensor_check_shape(y, call->runtime->error));
    call->flops = 2 * (double)tensor_count(y) * (double)matrix.source.k;
    return ONNXRUN_OK;
}

static Status prepare(Call *call) {
    GemmProduct *product = call->state;
    const Tensor *a = call->inputs[INPUT_A];
    const Tensor *y = call->outputs[0];
    const GemmWeights *packed = call->node->packed;
    if (tensor_count(y) == 0) {
        return ONNXRUN_OK;
    }
    BlockMatrix matrix;
    TRY(describe_call(call, &matrix));
    const int64_t k = matrix.source.k;
    const int64_t columns = matrix.source.columns;
    const int64_t rows = tensor_count(y) / columns;
    *product = (GemmProduct){
        .a = matrix_of(a->type, NULL, rows, k, k, 1),
        .c = matrix_of(y->type, NULL, rows, columns, columns, 1),
        .weights =
            packed ? *packed : gemm_describe_weights(call->runtime->kernels, &matrix.source)};
    return gemm_product_prepare(call, product, false, thread_pool_size(call->runtime->threads));
}

static Status run(Call *call) {
    GemmProduct gemm = *(const GemmProduct *)call->state;
    if (!gemm.weights.packed) {
        BlockMatrix matrix;
        TRY(describe_call(call, &matrix));
        void *packed = call_temporary(call, gemm.weights.layout.bytes, 1);
        if (!packed) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        gemm.weights.kernel->pack_b(&matrix.source, packed);
        gemm.weights.packed = packed;
    }
    gemm.c.data = call->outputs[0]->data;
    gemm.a.data = gemm.a.shape[1] ? call->inputs[INPUT_A]->data : gemm.c.data;
    gemm_product_run(call, &gemm);
    return ONNXRUN_OK;
}

const Operator block_matmul_operators[] = {
    {.name = "BlockQuantizedMatMul",
     .signature = "T,U,T,V?->T",
     .types = {TYPES_SINGLE_OR_HALF, TYPE_BIT(UINT8), TYPES_SINGLE_OR_HALF | TYPE_BIT(UINT8)},
     .attributes = "K:int! N:int! bits:int block_size:int! accuracy_level:int",
     .flags = OPERATOR_INTERNAL | OPERATOR_CONVERTS_FLOAT16,
     .state_size = sizeof(GemmProduct),
     .pack = pack,
     .infer = infer,
     .fuses = epilogue_fuses_by_rows,
     .layouts = epilogue_layouts_by_rows,
     .prepare = prepare,
     .run = run},
    {0},
};
