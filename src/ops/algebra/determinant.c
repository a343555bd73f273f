/* Det: Gaussian elimination with partial pivoting, in float64 whatever the type. */
#include <math.h>

#include "engines/copy/copy.h"
#include "engines/gemm/gemm.h"
#include "ops/algebra/square.h"

/* Pivots are eliminated this many at a time, so that most of the work is a matrix product. */
enum { BLOCK = 8, LARGEST_UNBLOCKED_ORDER = 20 };

static Status infer(Call *call) {
    const Tensor *x = call->inputs[0];
    TRY(expect_square_matrices(call));
    int64_t order = order_of(call);
    tensor_set_shape(call->outputs[0], x->rank - 2, x->shape);
    call->flops = 2.0 / 3 * (double)tensor_count(x) * (double)order;
    /* The kernel may read a vector past the last row. */
    call->scratch_size = order * order * sizeof(double) + MEMORY_ALIGNMENT;
    return ONNXRUN_OK;
}

typedef struct Elimination {
    const GemmKernel *kernel;
    double *matrix;
    int64_t order;
    long double determinant; /* whose range holds partial products that float64's would not */
} Elimination;

/* Brings the row with the column's largest element, or a NaN, to the diagonal. */
static void choose_pivot(Elimination *work, int64_t first, int64_t column) {
    double *top = work->matrix + column * work->order;
    double *best = top;
    for (double *row = top + work->order; row < work->matrix + work->order * work->order;
         row += work->order) {
        best = fabs(row[column]) > fabs(best[column]) || isnan(row[column]) ? row : best;
    }
    for (int64_t index = first; best != top && index < work->order; index++) {
        double element = top[index];
        top[index] = best[index];
        best[index] = element;
    }
    work->determinant *= best == top ? top[column] : -top[column];
}

/* Eliminates within the columns [first, end), and leaves the negated multipliers in their place. */
static void eliminate_columns(Elimination *work, int64_t first, int64_t end) {
    for (int64_t column = first; column < end; column++) {
        choose_pivot(work, first, column);
        const double *top = work->matrix + column * work->order;
        for (int64_t below = column + 1; top[column] != 0 && below < work->order; below++) {
            double *row = work->matrix + below * work->order;
            double multiplier = row[column] = -row[column] / top[column];
            for (int64_t index = column + 1; index < end; index++) {
                row[index] += multiplier * top[index];
            }
        }
    }
}

/* Right of `end`, adds to each row the multiples of the `depth` pivot rows from `first` on. */
static void add_pivot_rows(const Elimination *work, int64_t first, int64_t depth, int64_t end,
                           int64_t rows) {
    double *pivots = work->matrix + first * work->order;
    double *target = pivots + depth * work->order;
    work->kernel->multiply(&(GemmBlock){.rows = rows,
                                        .columns = work->order - end,
                                        .k = depth,
                                        .a = target + first,
                                        .a_stride = work->order,
                                        .b = pivots + end,
                                        .b_stride = work->order,
                                        .c = target + end,
                                        .c_stride = work->order,
                                        .accumulates = true});
}

static void find_determinants(void *context, int64_t begin, int64_t end, int worker) {
    const Call *call = context;
    const Kernels *kernels = call->runtime->kernels;
    const Tensor *x = call->inputs[0];
    int64_t order = order_of(call);
    Elimination work = {kernels->gemm->float64, call_scratch(call, worker), order};
    const int64_t block = order <= LARGEST_UNBLOCKED_ORDER ? order : BLOCK;
    for (int64_t index = begin; index < end; index++) {
        convert_elements(kernels, work.matrix, ONNXRUN_FLOAT64, tensor_at(x, index * order * order),
                         x->type, order * order);
        work.determinant = 1;
        for (int64_t first = 0; first < order && !call_is_cancelled(call); first += block) {
            int64_t last = minimum(first + block, order);
            eliminate_columns(&work, first, last);
            for (int64_t depth = 1; last < order && depth <= BLOCK; depth++) {
                add_pivot_rows(&work, first, depth, last, depth < BLOCK ? 1 : order - last);
            }
        }
        double determinant = (double)work.determinant;
        convert_elements(kernels, tensor_at(call->outputs[0], index), x->type, &determinant,
                         ONNXRUN_FLOAT64, 1);
    }
}

static Status run(Call *call) {
    int64_t order = order_of(call);
    int64_t cost = saturating_multiply(order * order + 16, order + 8);
    call_parallel(call, tensor_count(call->outputs[0]), parallel_grain(cost), find_determinants,
                  call);
    return call_check_cancelled(call);
}

const Operator determinant_operators[] = {
    {"Det", .since = 11, .signature = "T->T", .types = {TYPES_FLOAT}, .infer = infer, .run = run},
    {0},
};
