/* MatMul and Gemm: a batch of products on the GEMM engine. Gemm's C is the kernel's bias where it
 * can be; any other alpha, beta or C takes an element-wise pass afterwards. */
#include "ops/product/matmul.h"

#include <math.h>

#include "engines/copy/copy.h"
#include "engines/gemm/gemm.h"
#include "kernels/gemm/gemv.h"
#include "kernels/reduce/reduce.h"
#include "ops/shape/reshape.h"

enum { MATMUL, GEMM };

/* With fewer columns than this, a packed matrix would be mostly padding. */
enum { MIN_PACKED_COLUMNS = 3 };

/* With no more terms, storing a ragged tile takes longer than computing it. */
enum { MAX_UNPACKED_K = 20 };

/* For a product that bypasses the GEMM engine. A wider B is worth packing for fewer rows. */
enum { MAX_TINY_ROWS = 64, MAX_TINY_RESULTS = 2048, MAX_TINY_WEIGHTS = 16384 };

static bool is_transposed(const Node *node, int input) {
    return attribute_int(node, input ? "transB" : "transA", 0) != 0;
}

/* The first matrix of an operand. A vector is one row of A, or one column of B. */
static Tensor operand_matrix(const Node *node, const Tensor *operand, int input) {
    int last = operand->rank - 1;
    if (last == 0) {
        int64_t length = operand->shape[0];
        int64_t stride = operand->strides[0];
        return input ? matrix_of(operand->type, operand->data, length, 1, stride, 1)
                     : matrix_of(operand->type, operand->data, 1, length, 0, stride);
    }
    int rows = is_transposed(node, input) ? last : last - 1;
    int columns = is_transposed(node, input) ? last - 1 : last;
    return matrix_of(operand->type, operand->data, operand->shape[rows], operand->shape[columns],
                     operand->strides[rows], operand->strides[columns]);
}

static Status pack(Packing *packing) {
    const Tensor *weights = packing_constant(packing, 1);
    if (!weights || weights->rank < 2 || !type_in(weights->type, TYPES_FLOAT) ||
        tensor_count_between(weights, 0, weights->rank - 2) != 1) {
        return ONNXRUN_OK;
    }
    Tensor b = operand_matrix(packing->node, weights, 1);
    const int lanes = packing->kernels->lanes;
    const bool is_small = b.type == ONNXRUN_FLOAT32 && b.shape[0] <= MAX_UNPACKED_K &&
                          b.shape[1] < 2 * lanes && b.shape[1] % lanes != 0 &&
                          small_product_reads(b.shape[0], b.shape[1], b.strides[1]);
    if (b.shape[0] == 0 || b.shape[1] < MIN_PACKED_COLUMNS || is_small) {
        return ONNXRUN_OK;
    }
    const void **shared =
        &packing->node->inputs[1]->constant->packed[is_transposed(packing->node, 1)];
    if (!*shared) {
        const GemmWeights *packed = NULL;
        TRY(gemm_pack_float_weights(packing, &b, &packed));
        *shared = packed;
    }
    packing->node->packed = *shared;
    packing->node->packed_inputs = 1 << 1;
    return ONNXRUN_OK;
}

static const Tensor *gemm_addend(const Call *call) {
    bool counts = call->op->variant == GEMM && attribute_float(call->node, "beta", 1) != 0;
    return counts ? call->inputs[2] : NULL;
}

static Status infer_addend(Call *call) {
    Product *product = call->state;
    const Tensor *output = call->outputs[0];
    if (call->op->variant == GEMM && call->inputs[2]) {
        Tensor joined = *output;
        TRY(call_broadcast(call, &joined, call->inputs[2]));
        if (!tensor_same_shape(&joined, output)) {
            return call_fail(call, "C has shape %s, which does not broadcast to %s",
                             shape_text(call->inputs[2]).text, shape_text(output).text);
        }
    }
    const Tensor *c = gemm_addend(call);
    bool is_bias = c && type_in(c->type, TYPES_FLOAT) && tensor_count(c) == product->columns &&
                   (c->rank == 0 || c->shape[c->rank - 1] == product->columns) &&
                   attribute_float(call->node, "beta", 1) == 1;
    product->scales_afterwards = attribute_float(call->node, "alpha", 1) != 1 || (c && !is_bias);
    return ONNXRUN_OK;
}

Status product_infer(Call *call) {
    Product *product = call->state;
    Tensor *output = call->outputs[0];

    output->rank = 0;
    for (int input = 0; input < 2; input++) {
        const bool is_matrix = call->op->variant == GEMM && input == 1;
        TRY(call_expect_rank(call, input, is_matrix ? 2 : 1, is_matrix ? 2 : MAX_RANK));
        Tensor batch = *call->inputs[input];
        batch.rank = (int)maximum(batch.rank - 2, 0);
        TRY(call_broadcast(call, output, &batch));
    }
    Tensor a = operand_matrix(call->node, call->inputs[0], 0);
    Tensor b = operand_matrix(call->node, call->inputs[1], 1);
    if (a.shape[1] != b.shape[0]) {
        return call_fail(call,
                         "shapes %s and %s cannot be multiplied: %" PRId64 " columns meet %" PRId64
                         " rows",
                         shape_text(call->inputs[0]).text, shape_text(call->inputs[1]).text,
                         a.shape[1], b.shape[0]);
    }
    product->batch_rank = output->rank;
    product->rows = a.shape[0];
    product->k = a.shape[1];
    product->columns = b.shape[1];
    if (call->inputs[0]->rank > 1) {
        output->shape[output->rank++] = product->rows;
    }
    if (call->inputs[1]->rank > 1) {
        output->shape[output->rank++] = product->columns;
    }
    TRY(tensor_check_shape(output, call->runtime->error));
    product->batches = tensor_count_between(output, 0, product->batch_rank);
    call->flops = 2 * (double)tensor_count(output) * (double)product->k;
    return infer_addend(call);
}

static bool fuses(const Call *call, const Tensor *operand) {
    const Product *product = call->state;
    return type_in(call->inputs[0]->type, TYPES_FLOAT) && !product->scales_afterwards &&
           call->inputs[1]->rank > 1 && epilogue_fuses_by_rows(call, operand);
}

/* Whether all of A's matrices meet the same B, and so can be stacked into one. */
static bool shares_b(const Call *call) {
    const Tensor *b = call->inputs[1];
    return call->inputs[0]->rank > 2 && !is_transposed(call->node, 0) &&
           tensor_count_between(b, 0, b->rank - 2) == 1;
}

static bool stack_rows(const Call *call, Tensor *stacked) {
    const Product *product = call->state;
    *stacked = matrix_of(call->inputs[0]->type, NULL, product->batches * product->rows, product->k,
                         product->k, 1);
    return product->k == 0 || reshape_strides(stacked, call->inputs[0]);
}

static void choose_layouts(Call *call, Layout *wanted) {
    Tensor stacked;
    wanted[0] = !shares_b(call) || stack_rows(call, &stacked) ? LAYOUT_ANY : LAYOUT_DENSE;
    wanted[1] = LAYOUT_ANY;
    epilogue_layouts_by_rows(call, wanted);
}

static void find_batch_strides(const Call *call, int input) {
    Product *product = call->state;
    const Tensor *operand = call->inputs[input];
    for (int axis = 0; axis < operand->rank - 2; axis++) {
        product->batch_strides[input][product->batch_rank - (operand->rank - 2) + axis] =
            operand->shape[axis] == 1 ? 0 : operand->strides[axis];
    }
}

/* Sums are kept at full width for a pass that follows. */
static DataType result_type(const Call *call) {
    const Product *product = call->state;
    DataType type = call->outputs[0]->type;
    if (!type_in(type, TYPES_FLOAT)) {
        return type == ONNXRUN_UINT64 ? type : ONNXRUN_INT64;
    }
    return product->scales_afterwards ? type_compute(type) : type;
}

void product_lay_out(Call *call, DataType type) {
    Product *product = call->state;
    GemmProduct *gemm = &product->gemm;
    gemm->a = operand_matrix(call->node, call->inputs[0], 0);
    gemm->b = operand_matrix(call->node, call->inputs[1], 1);
    find_batch_strides(call, 0);
    find_batch_strides(call, 1);
    if (shares_b(call)) {
        stack_rows(call, &gemm->a);
        product->batches = 1;
    }
    gemm->c = matrix_of(type, NULL, gemm->a.shape[0], product->columns, product->columns, 1);
}

static Status prepare(Call *call) {
    Product *product = call->state;
    const Runtime *runtime = call->runtime;
    GemmProduct *gemm = &product->gemm;
    if (tensor_count(call->outputs[0]) == 0) {
        return ONNXRUN_OK;
    }
    product_lay_out(call, result_type(call));
    if (!type_in(gemm->a.type, TYPES_FLOAT)) {
        call->kernel = "integer GEMV";
        return ONNXRUN_OK;
    }
    const GemmWeights *weights = call->node->packed;
    gemm->packs_b = !weights;
    gemm->weights =
        weights ? *weights : (GemmWeights){gemm_plain_kernel(runtime->kernels, gemm->a.type)};
    const int threads = thread_pool_size(runtime->threads);
    return gemm_product_prepare(call, gemm, gemm_addend(call) != NULL,
                                product->batches >= 2 * threads ? 1 : threads);
}

typedef struct BatchRun {
    const Call *call;
    void *result;
    const void *bias;
} BatchRun;

void product_batch_offsets(const Call *call, int64_t batch, int64_t *offsets) {
    const Product *product = call->state;
    offsets[0] = offsets[1] = 0;
    for (int64_t axis = product->batch_rank - 1, rest = batch; rest; axis--) {
        int64_t size = call->outputs[0]->shape[axis];
        offsets[0] += rest % size * product->batch_strides[0][axis];
        offsets[1] += rest % size * product->batch_strides[1][axis];
        rest /= size;
    }
}

static void select_batch(const void *context, int64_t batch, GemmProduct *gemm) {
    const BatchRun *run = context;
    const Call *call = run->call;
    const Product *product = call->state;
    int64_t offsets[2];
    product_batch_offsets(call, batch, offsets);
    gemm->a.data = product->k ? tensor_at(call->inputs[0], offsets[0]) : run->result;
    gemm->b.data =
        product->k && !call->node->packed ? tensor_at(call->inputs[1], offsets[1]) : run->result;
    gemm->c.data = (char *)run->result + batch * tensor_bytes(&gemm->c);
    gemm->first_row = batch * gemm->c.shape[0];
    gemm->bias = run->bias;
}

/* For matrices so small that setting up the GEMM engine would take longer than the arithmetic. */
static void multiply_tiny(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const BatchRun *run = context;
    GemmProduct gemm = ((const Product *)run->call->state)->gemm;
    for (int64_t batch = begin; batch < end; batch++) {
        select_batch(run, batch, &gemm);
        run->call->runtime->kernels->gemv->small(
            &(SmallProduct){{gemm.a.data, gemm.a.strides[0], gemm.a.strides[1]},
                            {gemm.b.data, gemm.b.strides[0], gemm.b.strides[1]},
                            {gemm.c.data, gemm.c.shape[1], 1},
                            gemm.c.shape[0],
                            gemm.b.shape[0],
                            gemm.b.shape[1]});
    }
}

static bool is_tiny(const BatchRun *run, const GemmProduct *gemm) {
    return gemm->packs_b && gemm->a.type == ONNXRUN_FLOAT32 && !gemm->epilogue && !run->bias &&
           gemm->a.shape[0] <= MAX_TINY_ROWS && tensor_count(&gemm->c) <= MAX_TINY_RESULTS &&
           gemm->b.shape[0] <= GEMM_RUN && tensor_count(&gemm->b) <= MAX_TINY_WEIGHTS &&
           (gemm->a.shape[0] > 2 || gemm->b.shape[1] <= 2 * MAX_TINY_SIDE ||
            gemm->b.shape[0] <= 2 * MAX_TINY_SIDE) &&
           small_product_reads(gemm->b.shape[0], gemm->b.shape[1], gemm->b.strides[1]);
}

typedef struct IntegerRows {
    const GemvKernels *kernels;
    Tensor a, b, c; /* dense, of 64 bits */
} IntegerRows;

static void multiply_integer_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const IntegerRows *run = context;
    int64_t k = run->b.shape[0];
    int64_t columns = run->b.shape[1];
    for (int64_t row = begin; row < end; row++) {
        run->kernels->integers(tensor_at(&run->c, row * columns), tensor_at(&run->a, row * k),
                               run->b.data, k, columns);
    }
}

static Status multiply_integers(const BatchRun *run) {
    const Call *call = run->call;
    const Product *product = call->state;
    const Kernels *kernels = call->runtime->kernels;
    GemmProduct gemm = product->gemm;
    IntegerRows rows = {
        kernels->gemv,
        tensor_of(gemm.c.type, 2, gemm.a.shape, call_temporary(call, tensor_count(&gemm.a), 8)),
        tensor_of(gemm.c.type, 2, gemm.b.shape, call_temporary(call, tensor_count(&gemm.b), 8))};
    if (!rows.a.data || !rows.b.data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int64_t batch = 0; batch < product->batches && !call_is_cancelled(call); batch++) {
        select_batch(run, batch, &gemm);
        matrix_convert(kernels, &rows.a, &gemm.a);
        matrix_convert(kernels, &rows.b, &gemm.b);
        rows.c = gemm.c;
        call_parallel(call, gemm.c.shape[0], parallel_grain(tensor_count(&gemm.b)),
                      multiply_integer_rows, &rows);
    }
    return ONNXRUN_OK;
}

static bool is_small_whole(float value) { return value == truncf(value) && fabsf(value) < 0x1p31F; }

/* output = alpha * sums + beta * C. Integers stay exact if alpha and beta are whole. */
static Status scale_and_add(Call *call, void *result) {
    const Tensor *output = call->outputs[0];
    const Tensor *c = gemm_addend(call);
    Tensor sums = tensor_of(result_type(call), output->rank, output->shape, result);
    float factors[] = {attribute_float(call->node, "alpha", 1),
                       attribute_float(call->node, "beta", 1)};
    bool exact = type_in(sums.type, TYPES_FLOAT) ||
                 (is_small_whole(factors[0]) && is_small_whole(factors[1]));
    DataType type = !exact                        ? ONNXRUN_FLOAT64
                    : sums.type == ONNXRUN_UINT64 ? ONNXRUN_INT64
                                                  : sums.type;
    const Tensor *inputs[] = {&sums, c};
    Expression formula = {0};
    int total = 0;
    for (int input = 0; input < (c ? 2 : 1); input++) {
        int x =
            expression_cast(&formula, expression_input(&formula, input, inputs[input]->type), type);
        int term = expression_binary(&formula, MAP_MULTIPLY, x,
                                     expression_constant(&formula, factors[input], type));
        total = input ? expression_binary(&formula, MAP_ADD, total, term) : term;
    }
    expression_cast(&formula, total, output->type);
    return map_tensors(call, &formula, output, inputs);
}

static Status run_product(Call *call) {
    const Product *product = call->state;
    const GemmProduct *gemm = &product->gemm;
    const Tensor *c = product->scales_afterwards ? NULL : gemm_addend(call);
    BatchRun run = {call, call_write_as(call, call->outputs[0], gemm->c.type),
                    c ? call_read_as(call, c, gemm->weights.kernel->c_type) : NULL};
    if (!run.result || (c && !run.bias)) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    if (is_tiny(&run, gemm)) {
        call_parallel(call, product->batches,
                      parallel_grain(64 * gemm->c.shape[0] +
                                     tensor_count(&gemm->a) * (1 + gemm->c.shape[1] / 32)),
                      multiply_tiny, &run);
    } else if (gemm->weights.kernel) {
        gemm_product_run_batch(call, gemm, product->batches, select_batch, &run);
    } else {
        TRY(multiply_integers(&run));
    }
    if (product->scales_afterwards) {
        return scale_and_add(call, run.result);
    }
    call_write_back(call, call->outputs[0], gemm->c.type, run.result);
    return ONNXRUN_OK;
}

#define PRODUCT_HOOKS                                                                              \
    .since = 1, .types = {TYPES_ACCUMULATED}, .state_size = sizeof(Product), .pack = pack,         \
    .infer = product_infer, .fuses = fuses, .layouts = choose_layouts, .prepare = prepare,         \
    .run = run_product

const Operator matmul_operators[] = {
    {.name = "MatMul", .signature = "T,T->T", .variant = MATMUL, PRODUCT_HOOKS},
    {.name = "TransposedMatMul",
     .signature = "T,T->T",
     .attributes = "transA:int transB:int",
     .flags = OPERATOR_INTERNAL,
     .variant = MATMUL,
     PRODUCT_HOOKS},
    {.name = "Gemm",
     .signature = "T,T,T?->T",
     .attributes = "alpha:float beta:float transA:int transB:int",
     .variant = GEMM,
     PRODUCT_HOOKS},
    {0},
};
