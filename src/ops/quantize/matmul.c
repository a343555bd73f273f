/* MatMulInteger: a batch of products on an integer kernel. */
#include "ops/product/matmul.h"

#include "ops/elementwise/formula.h"
#include "ops/quantize/linear.h"
#include "ops/quantize/weights.h"

enum { INPUT_A, INPUT_B, INPUT_A_ZEROS, INPUT_B_ZEROS };

typedef struct PackedMatrix {
    const GemmKernel *kernel;
    void *data;
    int64_t bytes;
} PackedMatrix;

/* Without its data. */
static PackedMatrix packed_matrix(const GemmKernel *kernel, int64_t k, int64_t columns) {
    return (PackedMatrix){kernel, NULL,
                          integer_packed_bytes(gemm_packed_bytes(kernel, k, columns), columns)};
}

static Status pack(Packing *packing) {
    const Tensor *given = packing_constant(packing, INPUT_B);
    Tensor b;
    const GemmKernel *kernel = NULL;
    if (given && given->rank == 2) {
        TRY(integer_weights_read(packing, INPUT_B_ZEROS, 1, &packing->scratch, &b, &kernel));
    }
    if (!kernel) {
        return ONNXRUN_OK;
    }
    PackedMatrix matrix = packed_matrix(kernel, b.shape[0], b.shape[1]);
    PackedMatrix *packed = packing_allocate(packing, 1, sizeof *packed);
    matrix.data = packing_allocate(packing, matrix.bytes, 1);
    if (!packed || !matrix.data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    integer_pack(packing->kernels, kernel, matrix.data, &b);
    *packed = matrix;
    packing->node->packed = packed;
    packing->node->packed_inputs = 1U << INPUT_B;
    return ONNXRUN_OK;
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
           epilogue_accepts(call, operand, call->outputs[0]->rank - 1);
}

static void choose_layouts(Call *call, Layout *wanted) {
    if (call->expression) {
        epilogue_layouts(call, call->outputs[0]->rank - 1, wanted);
    }
}

static Status prepare(Call *call) {
    Product *product = call->state;
    GemmProduct *dot = &product->dot;
    const PackedMatrix *packed = call->node->packed;
    if (tensor_count(call->outputs[0]) == 0) {
        return ONNXRUN_OK;
    }
    product_lay_out(call, call->outputs[0]->type);
    dot->kernel = packed ? packed->kernel
                         : integer_kernel_for(call->runtime->kernels, dot->b.type,
                                              call->inputs[INPUT_B_ZEROS] != NULL);
    dot->a.type = type_size(dot->kernel->type) == 1 ? dot->kernel->type : dot->a.type;
    TRY(epilogue_prepare(call, call->outputs[0]->rank - 1, true, &product->epilogue));
    dot->epilogue = call->expression ? &product->epilogue : NULL;
    dot->weights.panels = packed ? packed->data : NULL;
    gemm_product_plan(dot, thread_pool_size(call->runtime->threads));
    call->scratch_size = dot->scratch_size;
    call->kernel = dot->kernel->type == ONNXRUN_INT16 ? "int16 product" : "int8 product";
    return ONNXRUN_OK;
}

/* What one run works with. */
typedef struct Job {
    const Call *call;
    Tensor a; /* all of it, moved by `shift` */
    int shift;
    PackedMatrix b;
    const int32_t *sums;
    int16_t *centred;
    int32_t *bias;
} Job;

static Status shift_a(Job *job) {
    const Tensor *given = job->call->inputs[INPUT_A];
    job->a.data = call_temporary(job->call, tensor_count(given), 1);
    Expression formula;
    formula.count = 0;
    int a = expression_cast(&formula, expression_input(&formula, 0, given->type), ONNXRUN_INT32);
    int sign_bit = given->type == ONNXRUN_INT8 ? INT8_MIN : -INT8_MIN;
    expression_cast(&formula, formula_with_number(&formula, MAP_XOR, a, sign_bit), given->type);
    return job->a.data ? map_tensors(job->call, &formula, &job->a, &given) : ONNXRUN_OUT_OF_MEMORY;
}

/* The zero points of the matrix that starts at `offset`, as a vector of `count`. */
static Tensor zeros_at(const Tensor *zeros, int64_t offset, int64_t k, int64_t count) {
    bool in_all = has_many(zeros) && zeros->rank > 1;
    return tensor_of(zeros->type, 1, (int64_t[]){has_many(zeros) ? count : 1},
                     tensor_at(zeros, in_all ? offset / maximum(k, 1) : 0));
}

static void pack_now(const Job *job, Tensor b, int64_t offset) {
    const Tensor *given = job->call->inputs[INPUT_B_ZEROS];
    b.data = b.shape[0] ? tensor_at(job->call->inputs[INPUT_B], offset) : job->centred;
    Tensor zeros = given ? zeros_at(given, offset, b.shape[0], b.shape[1]) : b;
    IntegerWeights weights = {b, given ? &zeros : NULL, 1};
    integer_weights_centre(&weights, job->centred);
    integer_pack(job->call->runtime->kernels, job->b.kernel, job->b.data, &weights.values);
}

/* The bias can only stand for a zero point that all rows share. */
static void subtract_row_zeros(const Job *job, const GemmProduct *dot, int64_t offset) {
    const Product *product = job->call->state;
    Tensor zeros = zeros_at(job->call->inputs[INPUT_A_ZEROS], offset, product->k, 0);
    bool in_all = job->call->inputs[INPUT_A_ZEROS]->rank > 1;
    for (int64_t row = 0; row < dot->c.shape[0]; row++) {
        int32_t *sums = tensor_at(&dot->c, row * product->columns);
        int zero_point = byte_at(&zeros, in_all ? row : row % product->rows);
        integer_fold_bias(sums, sums, job->sums, zero_point, product->columns);
    }
}

static void multiply_batch(const Job *job, int64_t batch) {
    const Call *call = job->call;
    const Product *product = call->state;
    const Tensor *zeros = call->inputs[INPUT_A_ZEROS];
    GemmProduct dot = product->dot;
    int64_t offsets[2];
    product_batch_offsets(call, batch, offsets);
    if (!call->node->packed) {
        pack_now(job, dot.b, offsets[INPUT_B]);
    }
    integer_fold_bias(job->bias, NULL, job->sums,
                      job->shift + (has_many(zeros) ? 0 : byte_at(zeros, 0)), product->columns);
    dot.a.data = product->k ? tensor_at(&job->a, offsets[INPUT_A]) : job->bias;
    dot.c.data = tensor_at(call->outputs[0], batch * tensor_count(&dot.c));
    dot.weights.panels = job->b.data;
    dot.bias = job->bias;
    dot.first_row = batch * dot.c.shape[0];
    gemm_product_run(call, &dot);
    if (has_many(zeros)) {
        subtract_row_zeros(job, &dot, offsets[INPUT_A]);
    }
}

static Status run(Call *call) {
    const Product *product = call->state;
    const GemmKernel *kernel = product->dot.kernel;
    Job job = {call, *call->inputs[INPUT_A],
               integer_shift(call->inputs[INPUT_A]->type, kernel->type),
               .bias = call_temporary(call, product->columns, sizeof(int32_t))};
    if (call->node->packed) {
        job.b = *(const PackedMatrix *)call->node->packed;
    } else {
        job.b = packed_matrix(kernel, product->k, product->columns);
        job.b.data = call_temporary(call, job.b.bytes, 1);
        job.centred = call_temporary(call, product->k * product->columns, sizeof(int16_t));
    }
    if (!job.bias || !job.b.data || (!call->node->packed && !job.centred)) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    job.sums = integer_sums(job.b.data, job.b.bytes, product->columns);
    TRY(job.shift ? shift_a(&job) : ONNXRUN_OK);
    for (int64_t batch = 0; batch < product->batches; batch++) {
        TRY(call_check_cancelled(call));
        multiply_batch(&job, batch);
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
     .layouts = choose_layouts,
     .prepare = prepare,
     .run = run},
    {0},
};
