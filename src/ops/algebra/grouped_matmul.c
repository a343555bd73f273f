/* GroupedMatMul: each token is multiplied by the matrices of the groups (experts) that it selects.
 * The selections are sorted by group, so that a group's tokens share one GEMM. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/copy/index.h"
#include "engines/gemm/gemm.h"

enum { TOKENS, WEIGHTS, SELECTIONS, BIAS };

/* A group with more tokens than this takes several GEMMs. */
enum { MAX_ROWS = 128 };

/* A group's matrix, as [K, N]. */
static Tensor group_matrix(const Call *call, const void *data) {
    const Tensor *weights = call->inputs[WEIGHTS];
    const int64_t *shape = weights->shape;
    return attribute_int(call->node, "transB", 0)
               ? matrix_of(weights->type, data, shape[2], shape[1], 1, shape[2])
               : matrix_of(weights->type, data, shape[1], shape[2], shape[2], 1);
}

static Status infer(Call *call) {
    TRY(call_expect_rank(call, WEIGHTS, 3, 3));
    TRY(call_expect_rank(call, SELECTIONS, 2, 2));
    Tensor b = group_matrix(call, NULL);
    const int64_t *selections = call->inputs[SELECTIONS]->shape;
    TRY(call_expect_shape(call, TOKENS, 2, (int64_t[]){selections[0], b.shape[0]}));
    TRY(call_expect_shape(call, BIAS, 2, (int64_t[]){call->inputs[WEIGHTS]->shape[0], b.shape[1]}));
    tensor_set_shape(call->outputs[0], 3, (int64_t[]){selections[0], selections[1], b.shape[1]});
    call->flops = 2 * (double)tensor_count(call->inputs[SELECTIONS]) * (double)tensor_count(&b);
    return ONNXRUN_OK;
}

static GemmProduct plan_product(const Call *call, int64_t rows) {
    Tensor b = group_matrix(call, NULL);
    GemmProduct product = {.weights.kernel = gemm_plain_kernel(call->runtime->kernels, b.type),
                           .packs_b = true,
                           .a = matrix_of(b.type, NULL, rows, b.shape[0], b.shape[0], 1),
                           .b = b,
                           .c = matrix_of(b.type, NULL, rows, b.shape[1], b.shape[1], 1)};
    gemm_product_plan(&product, thread_pool_size(call->runtime->threads));
    return product;
}

static Status prepare(Call *call) {
    int64_t most = minimum(tensor_count(call->inputs[SELECTIONS]), MAX_ROWS);
    for (int64_t rows = 1; rows <= most && tensor_count(call->outputs[0]) > 0; rows++) {
        call->scratch_size =
            maximum((int64_t)call->scratch_size, (int64_t)plan_product(call, rows).scratch_size);
    }
    return ONNXRUN_OK;
}

/* Chains the selections of each group together: from first[group], through `next`, to -1. */
static Status chain_selections(const Call *call, int64_t *first, int64_t *next) {
    int64_t groups = call->inputs[WEIGHTS]->shape[0];
    memset(first, -1, groups * sizeof *first);
    for (int64_t index = tensor_count(call->inputs[SELECTIONS]) - 1; index >= 0; index--) {
        int64_t group = tensor_index_at(call->inputs[SELECTIONS], index);
        if (group < 0 || group >= groups) {
            return call_fail(call, "index %" PRId64 " is out of range for %" PRId64 " groups",
                             group, groups);
        }
        next[index] = first[group];
        first[group] = index;
    }
    return ONNXRUN_OK;
}

/* `staging` has room for MAX_ROWS of A and of C. */
static void multiply_selections(const Call *call, int64_t group, const char *biases,
                                const int64_t *selections, int64_t rows, char *staging) {
    GemmProduct product = plan_product(call, rows);
    product.a.data = staging;
    product.b.data = tensor_at(call->inputs[WEIGHTS], group * tensor_count(&product.b));
    product.c.data = staging + tensor_bytes(&product.a);
    int64_t bias_bytes = product.c.shape[1] * type_size(type_compute(product.c.type));
    product.bias = biases ? biases + group * bias_bytes : NULL;
    int64_t tokens[MAX_ROWS];
    for (int64_t row = 0; row < rows; row++) {
        tokens[row] = selections[row] / call->inputs[SELECTIONS]->shape[1];
    }
    if (product.a.shape[1] > 0) {
        gather_items(staging, call->inputs[TOKENS]->data, tokens, rows,
                     tensor_bytes(&product.a) / rows);
    }
    gemm_product_run(call, &product);
    scatter_items(call->outputs[0]->data, product.c.data, selections, rows,
                  tensor_bytes(&product.c) / rows);
}

static Status run(Call *call) {
    const Tensor *weights = call->inputs[WEIGHTS];
    int64_t groups = weights->shape[0];
    int64_t count = tensor_count(call->inputs[SELECTIONS]);
    int64_t *first = call_temporary(call, groups + count, sizeof *first);
    char *staging =
        call_temporary(call, minimum(count, MAX_ROWS) * (weights->shape[1] + weights->shape[2]),
                       type_size(weights->type));
    const Tensor *bias = groups ? call->inputs[BIAS] : NULL;
    const char *biases = bias ? call_read_as(call, bias, type_compute(bias->type)) : NULL;
    if (!first || !staging || (bias && !biases)) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int64_t *next = first + groups;
    TRY(chain_selections(call, first, next));
    for (int64_t group = 0; group < groups; group++) {
        for (int64_t selection = first[group]; selection >= 0;) {
            int64_t selections[MAX_ROWS];
            int64_t rows = 0;
            for (; selection >= 0 && rows < MAX_ROWS; selection = next[selection]) {
                selections[rows++] = selection;
            }
            multiply_selections(call, group, biases, selections, rows, staging);
        }
    }
    return ONNXRUN_OK;
}

const Operator grouped_matmul_operators[] = {
    {.name = "GroupedMatMul",
     .since = 29,
     .signature = "T,T,I,T?->T",
     .types = {TYPES_FLOAT},
     .attributes = "transB:int",
     .infer = infer,
     .prepare = prepare,
     .run = run},
    {0},
};
