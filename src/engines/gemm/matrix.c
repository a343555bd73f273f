/* Views and conversions of matrices. */
#include "engines/gemm/matrix.h"

#include "engines/copy/copy.h"

/* The side of the squares in which elements are moved when they also change type. */
enum { PATCH = 32 };

Tensor matrix_of(DataType type, const void *data, int64_t rows, int64_t columns, int64_t row_stride,
                 int64_t column_stride) {
    return (Tensor){.type = type,
                    .rank = 2,
                    .data = (void *)data,
                    .shape = {rows, columns},
                    .strides = {row_stride, column_stride}};
}

static void *matrix_at(const Tensor *matrix, int64_t row, int64_t column) {
    return tensor_at(matrix, row * matrix->strides[0] + column * matrix->strides[1]);
}

Tensor matrix_part(const Tensor *matrix, int64_t row, int64_t column, int64_t rows,
                   int64_t columns) {
    return matrix_of(matrix->type, matrix_at(matrix, row, column), rows, columns,
                     matrix->strides[0], matrix->strides[1]);
}

static void convert_patch(const Kernels *kernels, const Tensor *to, const Tensor *from) {
    double before[PATCH * PATCH];
    double after[PATCH * PATCH];
    Tensor source = tensor_of(from->type, 2, from->shape, before);
    Tensor result = tensor_of(to->type, 2, to->shape, after);
    copy_tensor(kernels, NULL, &source, from);
    convert_elements(kernels, after, to->type, before, from->type, tensor_count(to));
    copy_tensor(kernels, NULL, to, &result);
}

void matrix_convert(const Kernels *kernels, const Tensor *to, const Tensor *from) {
    int64_t rows = to->shape[0];
    int64_t columns = to->shape[1];
    bool aligned = (uintptr_t)from->data % type_size(from->type) == 0;
    if (to->type == from->type) {
        copy_tensor(kernels, NULL, to, from);
    } else if (aligned && to->strides[1] == 1 && from->strides[1] == 1) {
        bool one_run = to->strides[0] == columns && from->strides[0] == columns;
        for (int64_t row = 0; row < (one_run ? 1 : rows); row++) {
            convert_elements(kernels, matrix_at(to, row, 0), to->type, matrix_at(from, row, 0),
                             from->type, one_run ? rows * columns : columns);
        }
    } else {
        for (int64_t row = 0; row < rows; row += PATCH) {
            for (int64_t column = 0; column < columns; column += PATCH) {
                int64_t height = minimum(rows - row, PATCH);
                int64_t width = minimum(columns - column, PATCH);
                Tensor result = matrix_part(to, row, column, height, width);
                Tensor source = matrix_part(from, row, column, height, width);
                convert_patch(kernels, &result, &source);
            }
        }
    }
}
