/* Implicit GEMM that leaves out the taps on padding, for widely dilated layers such as DeepLab's,
 * most of whose taps are there. A tile is cut into regions whose outputs have the same taps inside
 * the input, which is read where it lies. */
#include "engines/convolution/algorithms/implicit_gemm.h"

enum {
    MIN_DILATION = 6,
    /* Each line of a window adds to C by itself, and their roundings must not pile up. */
    MAX_WINDOW_LINES = GEMM_FAN,
    LINE_COST = 300, /* in multiply-adds, to start on one */
};

typedef struct Clipped {
    double inside;    /* the share of all taps that reach the input */
    int64_t *offsets; /* of the taps of one line */
} Clipped;

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    const WindowAxis *line = filter_axis(filter, 1);
    return filter_is_float32(filter) && !filter->parameters->transposed && line->kernel > 1 &&
           line->dilation >= MIN_DILATION && filter->taps / line->kernel <= MAX_WINDOW_LINES;
}

static bool propose(const Call *call, Convolution *convolution) {
    Clipped *clipped = convolution->schedule.state;
    clipped->inside = 1;
    for (const WindowAxis *axis = convolution->axes; axis < convolution->axes + convolution->rank;
         axis++) {
        double reached = 0;
        for (int64_t tap = 0; tap < axis->kernel; tap++) {
            const Span outputs = window_outputs_inside(axis, tap);
            reached += (double)(outputs.end - outputs.begin);
        }
        clipped->inside *= reached / (double)axis->kernel / (double)maximum(axis->output, 1);
    }
    return convolution->border == PAD_CONSTANT && input_is_ready(call, convolution) &&
           clipped->inside < 1;
}

static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    const Filter *filter = &convolution->filter;
    const Clipped *clipped = convolution->schedule.state;
    const TileCost all = implicit_gemm_cost(convolution, tile);
    const double regions = (double)plane_count(convolution->rank, tile) * (double)filter->taps;
    return (TileCost){.compute =
                          clipped->inside * (all.compute + regions * (double)filter->taps /
                                                               (double)filter->width * LINE_COST)};
}

static Status prepare(Call *call, Convolution *convolution) {
    Clipped *clipped = convolution->schedule.state;
    const int last = convolution->rank - 1;
    const WindowAxis *line = &convolution->axes[last];
    const int64_t count = minimum(line->kernel, divide_up(line->input, line->dilation));
    clipped->offsets = call_allocate(call, count, sizeof *clipped->offsets);
    for (int64_t tap = 0; clipped->offsets && tap < count; tap++) {
        clipped->offsets[tap] = tap * line->dilation * convolution->schedule.input_strides[last];
    }
    return clipped->offsets ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}

/* Points the block at the `index`th line of the region's taps. */
static void use_line(const Work *region, const Span *taps, int64_t index, int64_t plane,
                     GemmBlock *block) {
    const Convolution *convolution = region->convolution;
    const int last = convolution->rank - 1;
    int64_t position[MAX_RANK];
    int64_t steps[MAX_RANK];
    for (int64_t axis = last, row_stride = convolution->filter.inputs; axis >= 0; axis--) {
        const WindowAxis *window = &convolution->axes[axis];
        const int64_t count = axis == last ? 1 : taps[axis].end - taps[axis].begin;
        const int64_t tap = taps[axis].begin + index % count;
        position[axis] = window_position(window, region->begin[axis], tap);
        steps[axis] =
            region->size[axis] > 1 ? window->stride * convolution->schedule.input_strides[axis] : 0;
        block->b_row += tap * row_stride;
        row_stride *= window->kernel;
        index /= count;
    }
    block->a = (const float *)input_at(region, position) +
               plane_offset(last + 1, region->size, plane, steps);
    block->a_stride = steps[last];
    block->a_line_stride = steps[last - 1];
    block->offsets = ((const Clipped *)convolution->schedule.state)->offsets;
    block->tap_count = taps[last].end - taps[last].begin;
    block->k = convolution->filter.inputs;
}

static void compute_region(const Work *region, const Span *taps) {
    const int last = region->convolution->rank - 1;
    int64_t lines = taps[last].end > taps[last].begin;
    for (int axis = 0; axis < last; axis++) {
        lines *= taps[axis].end - taps[axis].begin;
    }
    for (int64_t plane = 0; plane < plane_count(last + 1, region->size); plane++) {
        /* Without any line, a product of no K leaves just the epilogue. */
        for (int64_t line = 0; line == 0 || line < lines; line++) {
            GemmBlock block = work_plane(region, plane);
            work_use_weights(region, &block);
            block.a = block.b;
            block.accumulates = line > 0;
            block.epilogue = line + 1 < lines ? (GemmEpilogue){0} : block.epilogue;
            if (lines) {
                use_line(region, taps, line, plane, &block);
            }
            region->convolution->filter.kernel->multiply(&block);
        }
    }
}

static bool spans_are_equal(Span one, Span other) {
    return one.begin == other.begin && one.end == other.end;
}

/* Cuts the work along `axis` and the axes behind it. */
// NOLINTNEXTLINE(misc-no-recursion): a level for each axis
static void cut(const Work *work, int axis, Span *taps) {
    if (axis == work->convolution->rank) {
        compute_region(work, taps);
        return;
    }
    const WindowAxis *window = &work->convolution->axes[axis];
    for (int64_t first = 0, end = 1; first < work->size[axis]; first = end++) {
        taps[axis] = window_taps_inside(window, work->begin[axis] + first);
        while (end < work->size[axis] &&
               spans_are_equal(taps[axis], window_taps_inside(window, work->begin[axis] + end))) {
            end++;
        }
        Work part = *work;
        work_narrow(&part, axis, first, end - first, 1);
        cut(&part, axis + 1, taps);
    }
}

static void compute(const Work *work) { cut(work, 0, (Span[MAX_RANK]){0}); }

const Algorithm clipped_gemm_algorithm = {
    .name = "implicit GEMM, clipped",
    .form = &panels_form,
    .fusions = STAGED_FUSIONS,
    .state_size = sizeof(Clipped),
    .suits = suits,
    .propose = propose,
    .cost = cost,
    .prepare = prepare,
    .compute = compute,
};
