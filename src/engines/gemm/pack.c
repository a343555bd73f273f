/* Brings operands of any type and strides into the forms that the microkernel reads. */
#include <string.h>

#include "base/machine.h"
#include "engines/copy/copy.h"
#include "engines/gemm/gemm.h"

/* The side of the squares in which elements are moved when they also change type. */
enum { PATCH = 32 };

const GemmKernel *gemm_select(const Kernels *kernels, DataType type, onnxrun_precision precision) {
    if (precision == ONNXRUN_PRECISION_BFLOAT16 && type_in(type, TYPES_SINGLE_OR_HALF) &&
        kernels->gemm_bfloat16->multiply && machine_has(CPU_AVX512_BF16)) {
        return kernels->gemm_bfloat16;
    }
    return type == ONNXRUN_FLOAT64 ? kernels->gemm_float64 : kernels->gemm_float32;
}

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

int64_t gemm_packed_bytes(const GemmKernel *kernel, int64_t k, int64_t columns) {
    int64_t elements =
        saturating_multiply(round_up(k, kernel->group), round_up(columns, kernel->lanes));
    return saturating_multiply(elements, type_size(kernel->type));
}

/* Writes rows `member`, `member` + group, ... of one tap to their place in each lane. */
static void pack_member(const Kernels *kernels, const GemmKernel *kernel, char *packed,
                        int64_t width, const Tensor *tap, int member) {
    int64_t group = kernel->group;
    int64_t rows = divide_up(tap->shape[0] - member, group);
    Tensor to = matrix_of(kernel->type, packed + member * type_size(kernel->type), rows,
                          tap->shape[1], width * group, group);
    Tensor from = matrix_part(tap, member, 0, rows, tap->shape[1]);
    from.strides[0] *= group;
    matrix_convert(kernels, &to, &from);
}

static void pack_panel(const Kernels *kernels, const GemmKernel *kernel, char *packed,
                       const Tensor *b) {
    int depth_axis = b->rank - 2;
    int64_t k = b->shape[depth_axis];
    int64_t columns = b->shape[depth_axis + 1];
    int64_t width = round_up(columns, kernel->lanes);
    int64_t taps = tensor_count_between(b, 0, depth_axis);
    int64_t tap_bytes = gemm_packed_bytes(kernel, k, columns);
    if (width != columns || k % kernel->group) {
        memset(packed, 0, taps * tap_bytes);
    }
    if (b->type == kernel->type && kernel->group == 1) {
        Tensor to = tensor_of(b->type, b->rank, b->shape, packed);
        to.shape[b->rank - 1] = width;
        tensor_set_layout(&to, LAYOUT_DENSE);
        to.shape[b->rank - 1] = columns;
        copy_tensor(kernels, NULL, &to, b);
        return;
    }
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t offset = 0;
        int64_t rest = tap;
        for (int axis = depth_axis - 1; axis >= 0; rest /= b->shape[axis--]) {
            offset += rest % b->shape[axis] * b->strides[axis];
        }
        Tensor matrix = matrix_of(b->type, tensor_at(b, offset), k, columns, b->strides[depth_axis],
                                  b->strides[depth_axis + 1]);
        for (int member = 0; member < minimum(kernel->group, k); member++) {
            pack_member(kernels, kernel, packed + tap * tap_bytes, width, &matrix, member);
        }
    }
}

void gemm_pack(const Kernels *kernels, const GemmKernel *kernel, void *packed, const Tensor *b) {
    int last = b->rank - 1;
    int64_t k = tensor_count_between(b, 0, last - 1) * round_up(b->shape[last - 1], kernel->group);
    int64_t width = gemm_panel_columns(kernel);
    for (int64_t column = 0; k && column < b->shape[last]; column += width) {
        Tensor panel = *b;
        panel.data = tensor_at(b, column * b->strides[last]);
        panel.shape[last] = minimum(b->shape[last] - column, width);
        pack_panel(kernels, kernel, (char *)packed + gemm_packed_bytes(kernel, k, column), &panel);
    }
}
