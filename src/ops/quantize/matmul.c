/* MatMulInteger: a batch of products on an integer kernel. */
#include "ops/product/matmul.h"

#include "engines/gemm/integer_weights.h"
#include "ops/elementwise/formula.h"

enum { INPUT_A, INPUT_B, INPUT_A_ZEROS, INPUT_B_ZEROS };

/* For W, which `type` holds. */
static TensorSource source_of(const Kernels *kernels, const Tensor *weights, DataType type) {
    TensorSource tensor = gemm_source(kernels, weights, 1);
    tensor.source.a_type = ONNXRUN_UINT8;
    tensor.source.type = type;
    return tensor;
}

static Status pack(Packing *packing) {
    const Tensor *given = packing_constant(packing, INPUT_B);
    Tensor b;
    DataType type = ONNXRUN_UNDEFINED;
    TRY(given && given->rank == 2 ? integer_weights_read(packing, INPUT_B_ZEROS, 1, &b, &type)
                                  : ONNXRUN_OK);
    if (!type) {
        return ONNXRUN_OK;
    }
    const TensorSource tensor = source_of(packing->kernels, &b, type);
    packing->node->packed_inputs = 1U << INPUT_B;
    return gemm_pack_weights(packing, &tensor.source, (const GemmWeights **)&packing->node->packed);
}

static bool has_many(const Tensor *zeros) { return zeros && tensor_count(zeros) != 1; }

/* One zero point, or one for each row of A or column of B: in one matrix, or in all. */
static Status check_zeros(const Call *call, int input, int64_t in_matrix) {
    const Tensor *zeros = call->inputs[input + INPUT_A_ZEROS];
    Tensor in_all = *call->inputs[input];
    if (!has_many(zeros)) {
        return ONNXRUN_OK;
    }
    if (zeros->rank == 1 || in_all.rank == 1) {
        return call_expect_shape(call, input + INPUT_A_ZEROS, 1, &in_matrix);
    }
    in_all.shape[in_all.rank - 1 - input] = 1;
    return call_expect_shape(call, input + INPUT_A_ZEROS, in_all.rank, in_all.shape);
}

static Status infer(Call *call) {
    const Product *product = call->state;
    call->outputs[0]->type = ONNXRUN_INT32;
    TRY(product_infer(call));
    TRY(check_zeros(call, INPUT_A, product->rows));
    return check_zeros(call, INPUT_B, product->columns);
}

static bool fuses(const Call *call, const Tensor *operand) {
    return !has_many(call->inputs[INPUT_A_ZEROS]) && call->inputs[INPUT_B]->rank > 1 &&
           epilogue_fuses_by_rows(call, operand);
}

static Status prepare(Call *call) {
    Product *product = call->state;
    GemmProduct *gemm = &product->gemm;
    const GemmWeights *packed = call->node->packed;
    if (tensor_count(call->outputs[0]) == 0) {
        return ONNXRUN_OK;
    }
    product_lay_out(call, call->outputs[0]->type);
    const TensorSource tensor =
        source_of(call->runtime->kernels, &gemm->b,
                  integer_weights_type(gemm->b.type, call->inputs[INPUT_B_ZEROS] != NULL));
    gemm->weights = packed ? *packed : gemm_describe_weights(tensor.kernels, &tensor.source);
    const GemmKernel *kernel = gemm->weights.kernel;
    gemm->a.type = type_size(kernel->type) == 1 ? kernel->type : gemm->a.type;
    return gemm_product_prepare(call, gemm, true, thread_pool_size(call->runtime->threads));
}

/* What one run works with. */
typedef struct IntegerRun {
    const Call *call;
    Tensor a; /* all of it, moved by `shift` */
    int shift;
    const void *packed;
    const int32_t *sums;
    int16_t *centred;
    int32_t *bias;
} IntegerRun;

static Status shift_a(IntegerRun *run) {
    const Tensor *given = run->call->inputs[INPUT_A];
    run->a.data = call_temporary(run->call, tensor_count(given), 1);
    Expression formula;
    formula.count = 0;
    int a = expression_cast(&formula, expression_input(&formula, 0, given->type), ONNXRUN_INT32);
    int sign_bit = given->type == ONNXRUN_INT8 ? INT8_MIN : -INT8_MIN;
    expression_cast(&formula, formula_with_number(&formula, MAP_XOR, a, sign_bit), given->type);
    return run->a.data ? map_tensors(run->call, &formula, &run->a, &given) : ONNXRUN_OUT_OF_MEMORY;
}

/* The zero points of the matrix that starts at `offset`, as a vector of `count`. */
static Tensor zeros_at(const Tensor *zeros, int64_t offset, int64_t k, int64_t count) {
    bool in_all = has_many(zeros) && zeros->rank > 1;
    return tensor_of(zeros->type, 1, (int64_t[]){has_many(zeros) ? count : 1},
                     tensor_at(zeros, in_all ? offset / maximum(k, 1) : 0));
}

static void pack_now(const IntegerRun *run, Tensor b, int64_t offset) {
    const Tensor *given = run->call->inputs[INPUT_B_ZEROS];
    b.data = b.shape[0] ? tensor_at(run->call->inputs[INPUT_B], offset) : run->centred;
    Tensor zeros = given ? zeros_at(given, offset, b.shape[0], b.shape[1]) : b;
    IntegerWeights weights = {b, given ? &zeros : NULL, 1};
    integer_weights_centre(&weights, run->centred);
    const Product *product = run->call->state;
    gemm_pack(run->call->runtime->kernels, product->gemm.weights.kernel, (void *)run->packed,
              &weights.values);
}

/* The bias can only stand for a zero point that all rows share. */
static void subtract_row_zeros(const IntegerRun *run, const GemmProduct *gemm, int64_t offset) {
    const Product *product = run->call->state;
    Tensor zeros = zeros_at(run->call->inputs[INPUT_A_ZEROS], offset, product->k, 0);
    bool in_all = run->call->inputs[INPUT_A_ZEROS]->rank > 1;
    for (int64_t row = 0; row < gemm->c.shape[0]; row++) {
        int32_t *sums = tensor_at(&gemm->c, row * product->columns);
        int zero_point = byte_at(&zeros, in_all ? row : row % product->rows);
        integer_fold_bias(sums, sums, run->sums, zero_point, product->columns);
    }
}

static void multiply_batch(const IntegerRun *run, int64_t batch) {
    const Call *call = run->call;
    const Product *product = call->state;
    const Tensor *zeros = call->inputs[INPUT_A_ZEROS];
    GemmProduct gemm = product->gemm;
    int64_t offsets[2];
    product_batch_offsets(call, batch, offsets);
    if (!call->node->packed) {
        pack_now(run, gemm.b, offsets[INPUT_B]);
    }
    integer_fold_bias(run->bias, NULL, run->sums,
                      run->shift + (has_many(zeros) ? 0 : byte_at(zeros, 0)), product->columns);
    gemm.a.data = product->k ? tensor_at(&run->a, offsets[INPUT_A]) : run->bias;
    gemm.c.data = tensor_at(call->outputs[0], batch * tensor_count(&gemm.c));
    gemm.weights.packed = run->packed;
    gemm.bias = run->bias;
    gemm.first_row = batch * gemm.c.shape[0];
    gemm_product_run(call, &gemm);
    if (has_many(zeros)) {
        subtract_row_zeros(run, &gemm, offsets[INPUT_A]);
    }
}

static Status run_product(Call *call) {
    const Product *product = call->state;
    const GemmWeights *weights = &product->gemm.weights;
    const GemmKernel *kernel = weights->kernel;
    IntegerRun run = {call, *call->inputs[INPUT_A],
                      integer_shift(call->inputs[INPUT_A]->type, kernel->type),
                      .bias = call_temporary(call, product->columns, sizeof(int32_t))};
    run.packed = weights->packed;
    if (!weights->packed) {
        run.packed = call_temporary(call, weights->layout.bytes, 1);
        run.centred = call_temporary(call, product->k * product->columns, sizeof(int16_t));
    }
    if (!run.bias || !run.packed || (!weights->packed && !run.centred)) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    run.sums =
        kernel->column_sums(run.packed, round_up(product->k, kernel->group), product->columns);
    TRY(run.shift ? shift_a(&run) : ONNXRUN_OK);
    for (int64_t batch = 0; batch < product->batches; batch++) {
        TRY(call_check_cancelled(call));
        multiply_batch(&run, batch);
    }
    return ONNXRUN_OK;
}

const Operator integer_matmul_operators[] = {
    {.name = "MatMulInteger",
     .since = 10,
     .signature = "T,U,T?,U?->N",
     .types = {TYPES_BYTE, TYPES_BYTE},
     .flags = OPERATOR_FUSES_CASTS,
     .state_size = sizeof(Product),
     .pack = pack,
     .infer = infer,
     .fuses = fuses,
     .layouts = epilogue_layouts_by_rows,
     .prepare = prepare,
     .run = run_product},
    {0},
};
