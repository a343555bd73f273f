/* MatMul and Gemm on cuBLASLt. Gemm's C is written to the result first, so that the sum is rounded
 * once. A fused chain is one more pass.
 *
 * cuBLASLt thinks in columns, so it is asked for the transposed result: B transposed, times A
 * transposed. A matrix in rows is already its own transpose to it. */
#include "cuda/operators/operators.h"
#include "cuda/operators/program.h"

enum { A, B, RESULT, MATRIX_COUNT, ADDEND = 2 };

/* What NVIDIA recommends for Hopper, which needs the most. */
enum { WORKSPACE_BYTES = 32 << 20 };

/* A batch has to fit a grid's last dimension. */
enum { MAX_BATCH = 65535 };

typedef struct Matrix {
    char *data;
    int64_t rows, columns;
    bool in_rows;
    int64_t pitch, batch_stride; /* in elements */
} Matrix;

typedef struct Batch {
    int64_t count;
    Matrix matrices[MATRIX_COUNT];
} Batch;

/* The first matrix of an operand; false unless it lies in rows or in columns that do not overlap.
 * A vector is one row of A, or one column of B. */
static bool find_matrix(const Call *call, int input, Matrix *matrix) {
    const Tensor *operand = call->inputs[input];
    int64_t sizes[2] = {1, 1};
    int64_t strides[2] = {0, 0};
    bool transposed = attribute_int(call->node, input == A ? "transA" : "transB", 0) != 0;
    for (int axis = (int)maximum(operand->rank - 2, 0); axis < operand->rank; axis++) {
        int side = operand->rank == 1 ? input == A : (axis == operand->rank - 1) != transposed;
        sizes[side] = operand->shape[axis];
        strides[side] = operand->strides[axis];
    }
    *matrix = (Matrix){operand->data, sizes[0], sizes[1]};
    for (int inner = 1; inner >= 0; inner--) {
        matrix->in_rows = inner == 1;
        matrix->pitch = sizes[!inner] == 1 ? sizes[inner] : strides[!inner];
        if ((sizes[inner] == 1 || strides[inner] == 1) && matrix->pitch >= sizes[inner] &&
            matrix->pitch <= INT32_MAX) {
            return true;
        }
    }
    return false;
}

static const Tensor *addend_of(const Call *call) {
    bool counts = call_is(call, "Gemm") && attribute_float(call->node, "beta", 1) != 0;
    return counts ? call->inputs[ADDEND] : NULL;
}

/* With an alpha of 0, BLAS would not even look for a NaN. */
static bool accepts(const Call *call, void *state) {
    return holds_floats(call->inputs[A]) && holds_floats(call->inputs[B]) &&
           attribute_float(call->node, "alpha", 1) != 0 && chain_compile(state, call, NULL);
}

static void choose_layouts(Call *call, Layout *wanted) {
    for (int input = A; input <= B; input++) {
        Matrix matrix;
        bool usable = find_matrix(call, input, &matrix);
        for (int axis = 0; axis < call->inputs[input]->rank - 2; axis++) {
            usable &= call->inputs[input]->strides[axis] >= 0;
        }
        wanted[input] = usable ? LAYOUT_ANY : LAYOUT_DENSE;
    }
    chain_layouts(call, wanted);
}

/* ---- One strided batch ----------------------------------------------------------------------- */

typedef struct Request {
    cublasStatus_t status; /* the first failure */
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t layouts[MATRIX_COUNT];
    cublasLtMatmulPreferenceOpaque_t preference;
} Request;

static void note(Request *request, cublasStatus_t status) {
    request->status = request->status == CUBLAS_STATUS_SUCCESS ? status : request->status;
}

static void prefer(Request *request, cublasLtMatmulPreferenceAttributes_t name, uint32_t value) {
    note(request,
         cublasLtMatmulPreferenceSetAttribute(&request->preference, name, &value, sizeof value));
}

static void describe_matrix(Request *request, const Batch *batch, int which, DataType type) {
    const Matrix *matrix = &batch->matrices[which];
    cublasLtMatrixLayout_t layout = &request->layouts[which];
    cudaDataType_t stored = type == ONNXRUN_FLOAT32   ? CUDA_R_32F
                            : type == ONNXRUN_FLOAT16 ? CUDA_R_16F
                                                      : CUDA_R_16BF;
    note(request,
         cublasLtMatrixLayoutInit(layout, stored, matrix->in_rows ? matrix->columns : matrix->rows,
                                  matrix->in_rows ? matrix->rows : matrix->columns, matrix->pitch));
    int32_t count = (int32_t)batch->count;
    int64_t stride = count > 1 ? matrix->batch_stride : 0;
    note(request, cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                   &count, sizeof count));
    note(request, cublasLtMatrixLayoutSetAttribute(
                      layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride));
    /* No more than the arena promises, or the algorithm would depend on luck. */
    uintptr_t bits = (uintptr_t)matrix->data | stride * type_size(type) | MEMORY_ALIGNMENT;
    uint32_t alignment = bits & -bits;
    if (which == RESULT) {
        prefer(request, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment);
        prefer(request, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment);
        return;
    }
    prefer(request,
           which == B ? CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES
                      : CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
           alignment);
    int32_t operation = matrix->in_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
    note(request, cublasLtMatmulDescSetAttribute(&request->operation,
                                                 which == B ? CUBLASLT_MATMUL_DESC_TRANSA
                                                            : CUBLASLT_MATMUL_DESC_TRANSB,
                                                 &operation, sizeof operation));
}

static void describe(Request *request, const Call *call, const Batch *batch) {
    DataType type = call->inputs[A]->type;
    bool narrows = type == ONNXRUN_FLOAT32 && call->runtime->precision != ONNXRUN_PRECISION_FLOAT32;
    note(request, cublasLtMatmulDescInit(
                      &request->operation,
                      narrows ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    note(request, cublasLtMatmulPreferenceInit(&request->preference));
    uint64_t workspace = WORKSPACE_BYTES;
    note(request, cublasLtMatmulPreferenceSetAttribute(&request->preference,
                                                       CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                       &workspace, sizeof workspace));
    /* The other schemes round partial sums to the result's type. */
    prefer(request, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    for (int which = 0; which < MATRIX_COUNT; which++) {
        describe_matrix(request, batch, which, type);
    }
}

static Status check_cublas(const Call *call, cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS
               ? ONNXRUN_OK
               : error_set(call->runtime->error,
                           status == CUBLAS_STATUS_ALLOC_FAILED ? ONNXRUN_OUT_OF_MEMORY
                                                                : ONNXRUN_SYSTEM_ERROR,
                           "cuBLASLt could not multiply: %s", cublasLtGetStatusString(status));
}

static Status multiply(const Call *call, const Batch *batch) {
    Context *context = context_of(call->runtime);
    if (!context->cublas) {
        cublasLtHandle_t handle = NULL;
        TRY(check_cublas(call, cublasLtCreate(&handle)));
        context->cublas = handle;
    }
    void *workspace = NULL;
    TRY(call_device_scratch(call, SCRATCH_WORK, WORKSPACE_BYTES, &workspace));
    Request request = {0};
    describe(&request, call, batch);
    TRY(check_cublas(call, request.status));
    cublasLtMatrixLayout_t layouts = request.layouts;
    cublasLtMatmulHeuristicResult_t choice;
    int found = 0;
    TRY(check_cublas(
        call, cublasLtMatmulAlgoGetHeuristic(context->cublas, &request.operation, &layouts[B],
                                             &layouts[A], &layouts[RESULT], &layouts[RESULT],
                                             &request.preference, 1, &choice, &found)));
    TRY(check_cublas(call, found ? choice.state : CUBLAS_STATUS_NOT_SUPPORTED));
    float alpha = attribute_float(call->node, "alpha", 1);
    float beta = addend_of(call) ? attribute_float(call->node, "beta", 1) : 0;
    const Matrix *matrices = batch->matrices;
    return check_cublas(call,
                        cublasLtMatmul(context->cublas, &request.operation, &alpha,
                                       matrices[B].data, &layouts[B], matrices[A].data, &layouts[A],
                                       &beta, matrices[RESULT].data, &layouts[RESULT],
                                       matrices[RESULT].data, &layouts[RESULT], &choice.algo,
                                       workspace, WORKSPACE_BYTES, context->stream));
}

/* ---- Batches of any shape -------------------------------------------------------------------- */

static int batch_rank(const Call *call) {
    return (int)maximum(maximum(call->inputs[A]->rank, call->inputs[B]->rank) - 2, 0);
}

static int64_t batch_stride(const Call *call, int which, int axis) {
    const Tensor *tensor = which == RESULT ? call->outputs[0] : call->inputs[which];
    int own = which == RESULT ? axis : axis - batch_rank(call) + tensor->rank - 2;
    return own >= 0 && tensor->shape[own] > 1 ? tensor->strides[own] : 0;
}

/* Makes the axis part of the batch, or better still of the rows, if the strides allow. */
static bool absorb_axis(const Call *call, Batch *batch, int axis) {
    int64_t size = call->outputs[0]->shape[axis];
    Matrix *matrices = batch->matrices;
    if (size == 1 ||
        (batch->count == 1 && matrices[A].in_rows && batch_stride(call, B, axis) == 0 &&
         batch_stride(call, A, axis) == matrices[A].rows * matrices[A].pitch)) {
        matrices[A].rows *= size;
        matrices[RESULT].rows *= size;
        return true;
    }
    for (int which = 0; which < MATRIX_COUNT; which++) {
        int64_t stride = batch_stride(call, which, axis);
        if (batch->count == 1) {
            matrices[which].batch_stride = stride;
        } else if (stride != batch->count * matrices[which].batch_stride) {
            return false;
        }
    }
    batch->count *= size;
    return true;
}

static Batch advanced(const Call *call, Batch batch, int axis, int64_t steps) {
    for (int which = 0; which < MATRIX_COUNT; which++) {
        Matrix *matrix = &batch.matrices[which];
        int64_t stride = axis < 0 ? matrix->batch_stride : batch_stride(call, which, axis);
        matrix->data += steps * stride * type_size(call->inputs[A]->type);
    }
    return batch;
}

/* Loops over the axes up to `axis`, which did not fit the batch. */
static Status multiply_all(const Call *call, const Batch *batch, int axis) {
    int64_t count = axis < 0 ? batch->count : call->outputs[0]->shape[axis];
    for (int64_t index = 0; index < count; index += axis < 0 ? MAX_BATCH : 1) {
        Batch part = advanced(call, *batch, axis, index);
        part.count = axis < 0 ? minimum(count - index, MAX_BATCH) : part.count;
        TRY(axis < 0 ? multiply(call, &part) : multiply_all(call, &part, axis - 1));
    }
    return ONNXRUN_OK;
}

static Status run(Call *call) {
    Batch batch = {.count = 1};
    Matrix *matrices = batch.matrices;
    find_matrix(call, A, &matrices[A]);
    find_matrix(call, B, &matrices[B]);
    matrices[RESULT] = (Matrix){call->outputs[0]->data, matrices[A].rows, matrices[B].columns, true,
                                matrices[B].columns};
    int axis = batch_rank(call) - 1;
    while (axis >= 0 && absorb_axis(call, &batch, axis)) {
        axis--;
    }
    TRY(addend_of(call) ? assign_on_device(call, call->outputs[0], addend_of(call)) : ONNXRUN_OK);
    TRY(multiply_all(call, &batch, axis));
    return chain_run(call, call->state, call->outputs[0], NULL);
}

const Implementation cuda_product = {
    .names = NAMES("MatMul", "TransposedMatMul", "Gemm"),
    .kernel = "cuda cuBLASLt",
    .takes_chain = true,
    .state_size = sizeof(Program),
    .accepts = accepts,
    .layouts = choose_layouts,
    .run = run,
};
