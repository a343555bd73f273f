/* com.microsoft's Inverse, which PyTorch exports for torch.inverse: Gauss-Jordan elimination with
 * partial pivoting, in float64 whatever the type. A singular matrix gives infinities and NaN. */
#include <math.h>
#include <string.h>

#include "engines/copy/copy.h"
#include "ops/algebra/square.h"

static Status infer(Call *call) {
    const Tensor *x = call->inputs[0];
    TRY(expect_square_matrices(call));
    int64_t order = order_of(call);
    call->flops = 4 * (double)tensor_count(x) * (double)order;
    call->scratch_size = 2 * order * order * sizeof(double);
    return infer_same_shape(call);
}

/* `rows` is [order, 2 * order]. This turns one column of its left half into that of the identity.
 */
static void eliminate(double *rows, int64_t order, int64_t column) {
    int64_t width = 2 * order;
    double *top = rows + column * width;
    double *best = top;
    for (double *row = top + width; row < rows + order * width; row += width) {
        best = fabs(row[column]) > fabs(best[column]) ? row : best;
    }
    double pivot = best[column];
    for (int64_t index = column; index < width; index++) {
        double element = best[index];
        best[index] = top[index];
        top[index] = element / pivot;
    }
    for (double *row = rows; row < rows + order * width; row += width) {
        double factor = row[column];
        for (int64_t index = column; row != top && index < width; index++) {
            row[index] -= factor * top[index];
        }
    }
}

static void invert_matrices(void *context, int64_t begin, int64_t end, int worker) {
    const Call *call = context;
    const Kernels *kernels = call->runtime->kernels;
    const Tensor *x = call->inputs[0];
    int64_t order = order_of(call);
    double *rows = call_scratch(call, worker);
    for (int64_t first = begin * order; first < end * order; first += order) {
        memset(rows, 0, call->scratch_size);
        for (int64_t row = 0; row < order; row++) {
            convert_elements(kernels, rows + 2 * order * row, ONNXRUN_FLOAT64,
                             tensor_at(x, (first + row) * order), x->type, order);
            rows[2 * order * row + order + row] = 1;
        }
        for (int64_t column = 0; column < order && !call_is_cancelled(call); column++) {
            eliminate(rows, order, column);
        }
        for (int64_t row = 0; row < order; row++) {
            convert_elements(kernels, tensor_at(call->outputs[0], (first + row) * order), x->type,
                             rows + 2 * order * row + order, ONNXRUN_FLOAT64, order);
        }
    }
}

static Status run(Call *call) {
    int64_t area = order_of(call) * order_of(call);
    call_parallel(call, tensor_count(call->inputs[0]) / area,
                  parallel_grain(saturating_multiply(area + 16, 4 * order_of(call))),
                  invert_matrices, call);
    return call_check_cancelled(call);
}

const Operator inverse_operators[] = {
    {.name = "Inverse",
     .domain = "com.microsoft",
     .since = 1,
     .signature = "T->T",
     .types = {TYPES_FLOAT},
     .infer = infer,
     .run = run},
    {0},
};
