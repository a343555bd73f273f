/* The shapes of a batch of matrix products, for MatMul and its integer form. */
#pragma once

#include "engines/gemm/gemm.h"

/* The state of the call, whose inputs 0 and 1 are A and B. */
typedef struct Product {
    int64_t rows, columns, k, batches;
    int batch_rank;
    bool scales_afterwards; /* for alpha, beta and C */
    int64_t batch_strides[2][MAX_RANK];
    GemmProduct gemm; /* of the first batch, without data */

} Product;

Status product_infer(Call *call);

/* For `prepare`: describes the matrices, and stacks those of A if they all meet the same B. */
void product_lay_out(Call *call, DataType type);

/* Where the matrices of A and B start, in elements. */
void product_batch_offsets(const Call *call, int64_t batch, int64_t *offsets);
