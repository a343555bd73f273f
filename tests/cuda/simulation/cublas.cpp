/* Imitates cuBLASLt's strided batches of column-major products. */
#include <cublasLt.h>

#include <cstring>
#include <new>

#include "simulation.h"

struct cublasLtContext {};

namespace {

/* These three live in the caller's opaque structs. */
struct Layout {
    cudaDataType_t type;
    int64_t rows, columns, pitch, batch_stride = 0;
    int32_t batches = 1;
};

struct Operation {
    cublasComputeType_t compute;
    int32_t transposes[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
};

struct Preference {
    uint32_t alignments[4] = {256, 256, 256, 256};
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
    uint64_t workspace = 0;
};

template <typename T, typename Opaque> T &inside(Opaque *opaque) {
    static_assert(sizeof(T) <= sizeof(Opaque));
    return *reinterpret_cast<T *>(opaque);
}

template <typename T> cublasStatus_t assign(T &field, const void *value, size_t size) {
    if (size != sizeof field) {
        return CUBLAS_STATUS_INVALID_VALUE;
    }
    memcpy(&field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

struct Factor {
    Numbers numbers;
    Layout layout;
    bool transposed;

    int64_t rows() const { return transposed ? layout.columns : layout.rows; }
    int64_t columns() const { return transposed ? layout.rows : layout.columns; }

    int64_t offset(int64_t batch, int64_t row, int64_t column) const {
        return batch * layout.batch_stride +
               (transposed ? column + row * layout.pitch : row + column * layout.pitch);
    }
};

void multiply(const Factor &a, const Factor &b, const Factor &d, float alpha, float beta) {
    for (int64_t batch = 0; batch < d.layout.batches; batch++) {
        for (int64_t index = 0; index < d.rows() * d.columns(); index++) {
            int64_t row = index % d.rows();
            int64_t column = index / d.rows();
            double sum = 0;
            for (int64_t k = 0; k < a.columns(); k++) {
                sum += a.numbers.at(a.offset(batch, row, k)) *
                       b.numbers.at(b.offset(batch, k, column));
            }
            int64_t offset = d.offset(batch, row, column);
            d.numbers.set(offset, alpha * sum + (beta == 0 ? 0 : beta * d.numbers.at(offset)));
        }
    }
}

} // namespace

const char *cublasLtGetStatusString(cublasStatus_t) { return "the simulation refused the call"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    *handle = new cublasLtContext;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    require_context();
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t pitch) {
    new (&inside<Layout>(layout)) Layout{type, int64_t(rows), int64_t(columns), pitch};
    return pitch >= int64_t(rows) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void *value, size_t size) {
    return name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
               ? assign(inside<Layout>(layout).batches, value, size)
           : name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET
               ? assign(inside<Layout>(layout).batch_stride, value, size)
               : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation, size_t,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
    new (&inside<Operation>(operation)) Operation{compute};
    return scale == CUDA_R_32F ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t size) {
    unsigned which = name - CUBLASLT_MATMUL_DESC_TRANSA;
    return which < 2 ? assign(inside<Operation>(operation).transposes[which], value, size)
                     : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t) {
    new (&inside<Preference>(preference)) Preference;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size) {
    Preference &preference = inside<Preference>(opaque);
    unsigned which = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    return which < 4 ? assign(preference.alignments[which], value, size)
           : name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
               ? assign(preference.workspace, value, size)
           : name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
               ? assign(preference.reductions, value, size)
               : CUBLAS_STATUS_NOT_SUPPORTED;
}

/* The algorithm relies on all that the preference allows. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *count) {
    results[0] = {};
    new (&inside<Preference>(&results[0].algo)) Preference(inside<Preference>(preference));
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t description, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t, void *d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_size, cudaStream_t stream) {
    const Operation &operation = inside<Operation>(description);
    const Preference &assumed = inside<const Preference>(algorithm);
    bool is_valid =
        c == d && workspace_size >= assumed.workspace && uintptr_t(workspace) % 256 == 0;
    auto factor = [&](const void *data, cublasLtMatrixLayout_t opaque, int which) {
        const Layout &layout = inside<Layout>(opaque);
        is_valid &= uintptr_t(data) % assumed.alignments[which] == 0 && layout.batch_stride >= 0 &&
                    layout.batches == inside<Layout>(d_layout).batches && layout.batches <= 65535;
        return Factor{{const_cast<void *>(data), layout.type,
                       which < 2 && operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32},
                      layout,
                      which < 2 && operation.transposes[which] == CUBLAS_OP_T};
    };
    Factor left = factor(a, a_layout, 0);
    Factor right = factor(b, b_layout, 1);
    Factor result = factor(d, d_layout, 3);
    if (!is_valid || left.rows() != result.rows() || right.columns() != result.columns() ||
        left.columns() != right.rows()) {
        return CUBLAS_STATUS_INVALID_VALUE;
    }
    float scales[] = {*static_cast<const float *>(alpha), *static_cast<const float *>(beta)};
    cudaError_t status = enqueue(stream, [=] {
        spoil(workspace, workspace_size);
        multiply(left, right, result, scales[0], scales[1]);
    });
    return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
