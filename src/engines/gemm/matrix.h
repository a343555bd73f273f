/* Tensors of rank 2, as the operands of products. */
#pragma once

#include "base/tensor.h"
#include "kernels/kernels.h"

/* A tensor of rank 2 over memory that it does not own. */
Tensor matrix_of(DataType type, const void *data, int64_t rows, int64_t columns, int64_t row_stride,
                 int64_t column_stride);

Tensor matrix_part(const Tensor *matrix, int64_t row, int64_t column, int64_t rows,
                   int64_t columns);

/* Copies between matrices of one shape and any real types and strides, on the calling thread. */
void matrix_convert(const Kernels *kernels, const Tensor *to, const Tensor *from);
