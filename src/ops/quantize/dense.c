/* The direct convolution on integers, in strips of columns. Where the chain is a Requantization,
 * sums never leave the first-level cache. */
#include "ops/quantize/convolution.h"

#include "ops/quantize/weights.h"

/* The sums that wait to be requantized. The rows are a multiple of the height of the tall tiles. */
enum { STRIP_ROWS = 56, STRIP_COLUMNS = REQUANTIZED_COLUMNS };

static void use_weights(const Work *work, GemmBlock *block) {
    const Filter *filter = &work->convolution->filter;
    if (!filter->multiplier) {
        work_use_weights(work, block);
        return;
    }
    int64_t size = type_size(filter->kernel->type);
    block->a = (const char *)block->a + work->column * size;
    block->b = work->weights + work->column * block->tap_count * size;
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

/* Takes the work's columns `width` at a time, and returns the rest of the work. */
static Work take_strips(const Work *work, int64_t width, PipelinedPlane *layout) {
    const Convolution *convolution = work->convolution;
    Work strip = *work;
    int64_t left = work->columns;
    for (; left >= (layout ? width : 1); left -= strip.columns) {
        strip.columns = minimum(left, width);
        for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
            GemmBlock block = work_plane(&strip, plane);
            direct_use_inputs(&strip, convolution->plan, plane, &block);
            use_weights(&strip, &block);
            if (layout && plane == 0 && left == work->columns) {
                pipelined_lay_out(&strip, &block, layout);
            }
            if (layout) {
                pipelined_multiply(&strip, &block, layout);
            } else if (convolution->epilogue.requantization) {
                requantize_strip(&strip, &block);
            } else {
                convolution->filter.kernel->multiply(&block);
            }
        }
        strip.column += strip.columns;
        strip.sums += strip.columns; /* only bytes take more than one strip */
        strip.bias += strip.columns * sizeof(int32_t);
    }
    strip.columns = left;
    return strip;
}

void integer_compute(const Work *work) {
    take_strips(work, work->convolution->epilogue.requantization ? STRIP_COLUMNS : work->columns,
                NULL);
}

static void compute_pipelined(const Work *work) {
    const Direct *direct = work->convolution->plan;
    Work rest = take_strips(work, work->call->runtime->kernels->integer->pipelined->columns,
                            (PipelinedPlane *)(work->scratch + direct->patch.bytes));
    integer_compute(&rest);
}

static int64_t dense_bytes(const Filter *filter) {
    return integer_packed_bytes(filter_matrix_bytes(filter), filter->outputs);
}

static void pack_dense(const Kernels *kernels, const Filter *filter, void *packed,
                       const Tensor *weights) {
    integer_pack(kernels, filter->kernel, packed, weights);
}

static Status prepare_dense(Call *call, Convolution *convolution) {
    convolution->finishes = convolution->epilogue.requantization != NULL;
    TRY(dense_method.prepare(call, convolution));
    int64_t pipelined = pipelined_scratch_bytes(call, convolution);
    convolution->compute = pipelined ? compute_pipelined : integer_compute;
    call->scratch_size += pipelined;
    if (convolution->epilogue.requantization) {
        call->kernel = pipelined ? "pipelined, requantized" : "direct, requantized";
    }
    return ONNXRUN_OK;
}

const Method integer_dense_method = {NULL, dense_bytes, pack_dense, prepare_dense};
