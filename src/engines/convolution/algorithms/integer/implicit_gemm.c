/* Implicit GEMM on integers, in strips of columns. Where the epilogue is a Requantization,
 * sums never leave the first-level cache. */
#include "engines/convolution/algorithms/integer/integer.h"

/* The sums that wait to be requantized. The rows are a multiple of the height of the tall tiles. */
enum { STRIP_ROWS = 56, STRIP_COLUMNS = REQUANTIZED_COLUMNS };

/* X's zero point as the kernel sees it. A pass may have changed the type of X. */
static int staged_zero_point(const Call *call, const GemmKernel *kernel) {
    const Tensor *zero_point = call->inputs[INPUT_X_ZERO_POINT];
    DataType stored = call->inputs[INPUT_X]->type;
    return byte_at(zero_point, 0) + integer_shift(zero_point ? zero_point->type : stored, stored) +
           integer_shift(stored, kernel->type);
}

Status integer_begin(ConvolutionRun *run) {
    const Filter *filter = &((const Convolution *)run->call->state)->filter;
    const int32_t *given = (const int32_t *)run->bias;
    int32_t *bias = call_temporary(run->call, filter->groups * filter->outputs, sizeof *bias);
    if (!bias) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    run->padding = staged_zero_point(run->call, filter->kernel);
    for (int64_t group = 0; group < filter->groups; group++) {
        const int64_t first = group * filter->outputs;
        integer_fold_bias(
            bias + first, given ? given + first : NULL,
            filter->form->column_sums(filter, run->weights + group * filter->group_bytes),
            run->padding, filter->outputs);
    }
    run->bias = (const char *)bias;
    return ONNXRUN_OK;
}

GemmBlock integer_plane(const Work *work, int64_t plane) {
    GemmBlock block = work_plane(work, plane);
    implicit_gemm_use_inputs(work, work->convolution->schedule.state, plane, &block);
    work_use_weights(work, &block);
    return block;
}

/* Rows of sums that fill vectors evenly follow each other, to be requantized as one run. */
static int64_t sums_stride(const GemmBlock *block) {
    return STRIP_COLUMNS % block->columns == 0 ? block->columns : STRIP_COLUMNS;
}

/* Rows from `row` of lines from `line`; `part` has their numbers. */
static void requantize_part(const Work *work, GemmBlock *part, const GemmBlock *whole, int64_t line,
                            int64_t row) {
    _Alignas(MEMORY_ALIGNMENT) int32_t sums[STRIP_ROWS * STRIP_COLUMNS];
    const GemmKernel *kernel = work->convolution->filter.kernel;
    const GemmEpilogue *epilogue = &whole->epilogue;
    part->a = (const char *)whole->a +
              (line * whole->a_line_stride + row * whole->a_stride) * type_size(kernel->type);
    part->c = sums;
    part->c_stride = sums_stride(whole);
    part->c_line_stride = part->rows * part->c_stride;
    part->epilogue = (GemmEpilogue){epilogue->bias};
    kernel->multiply(part);

    part->c = (char *)whole->c + line * whole->c_line_stride + row * whole->c_stride;
    part->c_stride = whole->c_stride;
    part->c_line_stride = whole->c_line_stride;
    part->epilogue = *epilogue;
    if (epilogue->addend) {
        part->epilogue.addend = (const char *)epilogue->addend +
                                line * epilogue->addend_line_stride + row * epilogue->addend_stride;
    }
    const Requantization *requantization = work->convolution->epilogue.requantization;
    work->call->runtime->kernels->integer->requantize(
        requantization, part, sums, sums_stride(whole),
        work->group * work->convolution->filter.outputs + work->column);
}

static void requantize_strip(const Work *work, const GemmBlock *strip) {
    int64_t unit = work->convolution->filter.kernel->mr;
    int64_t most = STRIP_ROWS * STRIP_COLUMNS / sums_stride(strip);
    int64_t pieces = divide_up(strip->rows, most / unit * unit);
    int64_t rows = minimum(round_up(divide_up(strip->rows, pieces), unit), strip->rows);
    for (int64_t line = 0; line < strip->line_count;) {
        GemmBlock part = *strip;
        part.line_count = minimum(strip->line_count - line, most / rows);
        part.prefetcher = NULL;
        for (int64_t row = 0; row < strip->rows; row += rows) {
            part.rows = minimum(strip->rows - row, rows);
            requantize_part(work, &part, strip, line, row);
        }
        line += part.line_count;
    }
}

void integer_compute(const Work *work) {
    const Convolution *convolution = work->convolution;
    const bool requantizes = convolution->epilogue.requantization;
    Work strip = *work;
    for (int64_t left = work->columns; left > 0; left -= strip.columns) {
        strip.columns = requantizes ? minimum(left, STRIP_COLUMNS) : left;
        for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
            const GemmBlock block = integer_plane(&strip, plane);
            if (requantizes) {
                requantize_strip(&strip, &block);
            } else {
                convolution->filter.kernel->multiply(&block);
            }
        }
        integer_skip_columns(&strip);
    }
}

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    return filter_is_integer(filter);
}

const Algorithm integer_implicit_gemm_algorithm = {
    .name = "implicit GEMM",
    .form = &matrix_form,
    .state_size = sizeof(ImplicitGemm),
    .suits = suits,
    .propose = implicit_gemm_propose,
    .cost = implicit_gemm_cost,
    .prepare = implicit_gemm_prepare,
    .begin = integer_begin,
    .load = implicit_gemm_load,
    .compute = integer_compute,
};
