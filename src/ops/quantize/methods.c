/* Dense and depthwise convolution on integers. Both walk their windows as the direct convolution
 * does. Where the chain is a Rescaling, sums never leave the first-level cache. */
#include "ops/quantize/convolution.h"

#include <string.h>

#include "ops/quantize/weights.h"

/* The sums that wait to be rescaled. The rows are a multiple of the height of the tall tiles. */
enum { STRIP_ROWS = 56, STRIP_COLUMNS = RESCALED_COLUMNS };

/* In vector multiply-adds: finishing a vector of depthwise sums, and starting on a line. */
enum { FINISH_COST = 6, LINE_COST = 100 };

static void use_weights(const Work *work, DotBlock *block) {
    const Filter *filter = &work->convolution->filter;
    if (!filter->multiplier) {
        work_use_weights(work, block);
        return;
    }
    int64_t size = type_size(filter->kernel->type);
    block->a = (const char *)block->a + work->column * size;
    block->b = work->weights + work->column * block->tap_count * size;
}

/* Rows from `row` of lines from `line`; `part` has their numbers. */
static void rescale_part(const Work *work, DotBlock *part, const DotBlock *whole, int64_t line,
                         int64_t row) {
    _Alignas(MEMORY_ALIGNMENT) int32_t sums[STRIP_ROWS * STRIP_COLUMNS];
    const DotKernel *kernel = work->convolution->filter.kernel;
    const DotFinish *finish = &whole->finish;
    part->a = (const char *)whole->a +
              (line * whole->a_line_stride + row * whole->a_stride) * type_size(kernel->type);
    part->c = sums;
    part->c_stride = STRIP_COLUMNS;
    part->c_line_stride = part->rows * STRIP_COLUMNS;
    part->finish = (DotFinish){finish->bias};
    kernel->multiply(part);

    part->c = (char *)whole->c + line * whole->c_line_stride + row * whole->c_stride;
    part->c_stride = whole->c_stride;
    part->c_line_stride = whole->c_line_stride;
    part->finish = *finish;
    if (finish->addend) {
        part->finish.addend = (const char *)finish->addend + line * finish->addend_line_stride +
                              row * finish->addend_stride;
    }
    const Rescaling *rescaling = work->convolution->epilogue.rescaling;
    work->call->runtime->kernels->integer->rescale(rescaling, part, sums, STRIP_COLUMNS,
                                                   work->group * work->convolution->filter.outputs +
                                                       work->column);
}

static void rescale_strip(const Work *work, const DotBlock *strip) {
    int64_t unit = work->convolution->filter.kernel->tile_rows;
    int64_t pieces = divide_up(strip->rows, STRIP_ROWS / unit * unit);
    int64_t rows = minimum(round_up(divide_up(strip->rows, pieces), unit), strip->rows);
    for (int64_t line = 0; line < strip->line_count;) {
        DotBlock part = *strip;
        part.line_count = minimum(strip->line_count - line, STRIP_ROWS / rows);
        part.lookahead = NULL;
        for (int64_t row = 0; row < strip->rows; row += rows) {
            part.rows = minimum(strip->rows - row, rows);
            rescale_part(work, &part, strip, line, row);
        }
        line += part.line_count;
    }
}

/* Takes the work's columns `width` at a time, and returns the rest of the work. */
static Work take_strips(const Work *work, int64_t width, OverlappedPlane *layout) {
    const Convolution *convolution = work->convolution;
    Work strip = *work;
    int64_t left = work->columns;
    for (; left >= (layout ? width : 1); left -= strip.columns) {
        strip.columns = minimum(left, width);
        for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
            DotBlock block = work_plane(&strip, plane);
            direct_use_inputs(&strip, convolution->plan, plane, &block);
            use_weights(&strip, &block);
            if (layout && plane == 0 && left == work->columns) {
                overlapped_lay_out(&strip, &block, layout);
            }
            if (layout) {
                overlapped_multiply(&strip, &block, layout);
            } else if (convolution->epilogue.rescaling) {
                rescale_strip(&strip, &block);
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

static void compute(const Work *work) {
    take_strips(work, work->convolution->epilogue.rescaling ? STRIP_COLUMNS : work->columns, NULL);
}

static void compute_overlapped(const Work *work) {
    const Direct *direct = work->convolution->plan;
    Work rest = take_strips(work, work->call->runtime->kernels->integer->overlapped->columns,
                            (OverlappedPlane *)(work->scratch + direct->patch.bytes));
    compute(&rest);
}

static int64_t dense_bytes(const Filter *filter) {
    return integer_packed_bytes(filter_matrix_bytes(filter), filter->outputs);
}

static void pack_dense(const Kernels *kernels, const Filter *filter, void *packed,
                       const Tensor *weights) {
    integer_pack(kernels, filter->kernel, packed, weights);
}

static Status prepare_dense(Call *call, Convolution *convolution) {
    convolution->finishes = convolution->epilogue.rescaling != NULL;
    TRY(dense_method.prepare(call, convolution));
    int64_t overlapped = overlapped_scratch_bytes(call, convolution);
    convolution->compute = overlapped ? compute_overlapped : compute;
    call->scratch_size += overlapped;
    if (convolution->epilogue.rescaling) {
        call->kernel = overlapped ? "overlapped, rescaled" : "direct, rescaled";
    }
    return ONNXRUN_OK;
}

/* A lane holds a group of taps, so the last group is filled up with weights of zero. */
static int64_t padded_taps(const Filter *filter) {
    return round_up(filter->taps, (int64_t)sizeof(int32_t) / type_size(filter->kernel->type));
}

static int64_t depthwise_bytes(const Filter *filter) {
    int64_t elements = saturating_multiply(filter_depth(filter), padded_taps(filter));
    return integer_packed_bytes(saturating_multiply(elements, type_size(filter->kernel->type)),
                                filter->outputs);
}

static void pack_depthwise(const Kernels *kernels, const Filter *filter, void *packed,
                           const Tensor *weights) {
    const DotKernel *kernel = filter->kernel;
    int64_t taps = padded_taps(filter);
    memset(packed, 0, filter->group_bytes);
    int32_t *sums = integer_sums(packed, filter->group_bytes, filter->outputs);
    for (int64_t column = 0; column < filter->outputs; column += kernel->group) {
        int64_t columns = minimum(kernel->group, filter->outputs - column);
        Tensor to = matrix_of(kernel->type == ONNXRUN_INT16 ? kernel->type : ONNXRUN_INT8,
                              (char *)packed + column * taps * type_size(kernel->type),
                              filter->taps, columns, kernel->group, 1);
        Tensor from = matrix_of(weights->type, tensor_at(weights, column * filter->taps),
                                filter->taps, columns, 1, filter->taps);
        matrix_convert(kernels, &to, &from);
        for (int64_t index = 0; index < columns * filter->taps; index++) {
            int32_t *sum = &sums[column + index / filter->taps];
            int weight = from.type == ONNXRUN_INT16 ? ((const int16_t *)from.data)[index]
                                                    : byte_at(&from, index);
            *sum = (int32_t)((uint32_t)*sum + weight);
        }
    }
    integer_dot_of(kernels, kernel->type)
        ->interleave_taps(packed, filter_depth(filter) / kernel->group * taps);
}

static BoxCost depthwise_cost(const BoxSearch *search, const int64_t *box) {
    const Convolution *convolution = search->convolution;
    const Filter *filter = &convolution->filter;
    int last = convolution->rank - 1;
    double inputs = 1;
    for (int axis = 0; axis <= last; axis++) {
        const WindowAxis *window = &convolution->axes[axis];
        inputs *= (double)minimum(window_reach(window, box[axis]), box[axis] * window->kernel);
    }
    double bytes = inputs * (double)(filter_depth(filter) * type_size(filter->kernel->type));
    double lines = (double)plane_count(last + 1, box) * (double)box[last - 1];
    double strips = (double)divide_up(filter->outputs, filter->kernel->group);
    double pixel = (double)(filter->taps + FINISH_COST) * sizeof(int32_t);
    return (BoxCost){.load = 2 * inputs + 3 * patch_cost(bytes, lines * (double)box[last]),
                     .compute = lines * strips * (LINE_COST + (double)box[last] * pixel)};
}

static void load_depthwise(Work *work) {
    work->inputs = direct_load(work, work->convolution->plan, work->scratch);
}

static Status prepare_depthwise(Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    convolution->finishes = convolution->epilogue.rescaling != NULL;
    choose_box(&(BoxSearch){convolution, {1, 1, 1}, depthwise_cost}, convolution->threads,
               convolution->box);
    Direct *direct = call_allocate(call, 1, sizeof *direct);
    int64_t *offsets = call_allocate(call, padded_taps(filter), sizeof *offsets);
    if (!direct || !offsets) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(direct_plan(call, convolution, convolution->axes, convolution->box, direct));
    /* Taps that were joined into a longer one come apart again. */
    int64_t joined = filter->taps / direct->tap_count;
    for (int64_t tap = 0; tap < filter->taps; tap++) {
        offsets[tap] =
            saturating_add(direct->offsets[tap / joined], tap % joined * filter_depth(filter));
    }
    direct->offsets = offsets;
    direct->tap_count = padded_taps(filter);
    convolution->plan = direct;
    convolution->load = load_depthwise;
    convolution->compute = compute;
    call->kernel = convolution->epilogue.rescaling ? "depthwise, rescaled" : "depthwise";
    call->scratch_size = direct->patch.bytes;
    return ONNXRUN_OK;
}

void filter_use_integers(const Kernels *kernels, const DotKernel *kernel, Filter *filter) {
    static const Method dense = {NULL, dense_bytes, pack_dense, prepare_dense};
    static const Method depthwise = {NULL, depthwise_bytes, pack_depthwise, prepare_depthwise};
    filter->kernel = kernel;
    filter->method = &dense;
    if (filter->groups > 1 && filter->inputs == 1 && filter->outputs == 1 && filter->taps > 0) {
        filter->kernel = &integer_dot_of(kernels, kernel->type)->by_channel;
        filter->method = &depthwise;
        filter->inputs = filter->outputs = filter->groups;
        filter->groups = filter->multiplier = 1;
    }
    filter->group_bytes = filter->method->group_bytes(filter);
}
