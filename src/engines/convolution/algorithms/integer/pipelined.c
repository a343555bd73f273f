/* Implicit GEMM on bytes, by the software-pipelined kernel that requantises as it goes.
 *
 * Padding that is zero in the kernel's type adds nothing, as it does behind a ReLU. So the edges of
 * the plane become parts of their own, with fewer taps: a sixth of the work on 7x7 pixels. */
#include <math.h>
#include <string.h>

#include "engines/convolution/algorithms/integer/integer.h"

enum {
    MOST_TAPS = 49,
    MOST_PARTS = 5,
    MOST_TILE_ROWS = 6,
    /* A smaller interior, or plane, would leave the kernel's tiles half empty. */
    FEWEST_PIXELS = 4,
    /* One row is requantized in the course of this many steps, if there are enough. */
    STEPS_APART = 8,
};

/* It lies in scratch. */
typedef struct PipelinedPlane {
    const Work *work;
    const GemmBlock *block;
    const PipelinedKernel *kernel;
    bool skips;
    PipelinedPart parts[MOST_PARTS];
    PipelinedRun runs[MOST_PARTS][MOST_TAPS + MOST_TILE_ROWS];
    int count;
    int64_t row_count;
    int64_t steps; /* that all tiles take together */
    PipelinedRow rows[];
} PipelinedPlane;

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    const PipelinedKernel *kernel = filter->kernels->integer->pipelined;
    return filter_is_integer(filter) && kernel->multiply && filter->taps <= MOST_TAPS &&
           filter->outputs >= kernel->columns;
}

/* A bound on the offsets within one plane, of the input, its patch, the output and the addend. */
static double farthest_offset(const Convolution *convolution) {
    const Epilogue *epilogue = &convolution->epilogue;
    const Schedule *schedule = &convolution->schedule;
    const double row_stride = fabs((double)epilogue->strides[epilogue->addend].row_stride);
    double bound = 4 * (double)convolution->filter.group_bytes;
    for (int axis = 0; axis < convolution->rank; axis++) {
        const WindowAxis *window = &convolution->axes[axis];
        const int64_t outputs = axis < convolution->rank - 2 ? 1 : window->output;
        bound += fabs((double)schedule->input_strides[axis]) *
                     (double)(minimum(window_reach(window, outputs), window->input) - 1) +
                 ((double)schedule->output_strides[axis] +
                  (double)schedule->row_strides[axis] * row_stride) *
                     (double)(outputs - 1);
    }
    return bound;
}

static bool propose(const Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    const WindowAxis *plane = &convolution->axes[convolution->rank - 2];
    return implicit_gemm_propose(call, convolution) && convolution->epilogue.requantization &&
           type_size(filter->kernel->type) == 1 &&
           filter->taps * filter_k(filter) >=
               filter->kernels->integer->pipelined->mr * filter->kernel->group &&
           plane[0].output * plane[1].output >= FEWEST_PIXELS &&
           farthest_offset(convolution) < 0x1p30;
}

/* It hides the requantising, which otherwise takes about a fifth of the time. */
static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    const TileCost plain = implicit_gemm_cost(convolution, tile);
    return (TileCost){0.8 * plain.load, 0.8 * plain.compute};
}

static Status prepare(Call *call, Convolution *convolution) {
    const int64_t *plane = convolution->schedule.tile + convolution->rank - 2;
    TRY(implicit_gemm_prepare(call, convolution));
    call->scratch_size +=
        sizeof(PipelinedPlane) + (plane[0] * plane[1] + MOST_TILE_ROWS) * sizeof(PipelinedRow);
    return ONNXRUN_OK;
}

/* The taps along an axis that reach the input for any of those outputs of the work. */
static Span taps_under(const PipelinedPlane *plane, int from_end, Span outputs) {
    int axis = plane->work->convolution->rank - from_end;
    const WindowAxis *window = &plane->work->convolution->axes[axis];
    Span taps = {window->kernel, 0};
    for (int64_t output = outputs.begin; output < outputs.end; output++) {
        Span own = window_taps_inside(window, plane->work->begin[axis] + output);
        taps = (Span){minimum(taps.begin, own.begin), maximum(taps.end, own.end)};
        if (taps.begin == 0 && taps.end == window->kernel) {
            break;
        }
    }
    return taps;
}

/* The first runs are cut short, so that each waiting row gets its turn. */
static int64_t list_runs(const PipelinedPlane *plane, Span across, Span down, PipelinedRun *runs) {
    const Filter *filter = &plane->work->convolution->filter;
    const int64_t *offsets = plane->block->offsets;
    const int64_t k = filter_k(filter);
    const int64_t group = filter->kernel->group;
    /* The block has one tap for a whole row of the window if those are neighbours in memory. */
    bool joined = plane->block->tap_count < filter->taps;
    int64_t length = k * (joined ? across.end - across.begin : 1);
    int64_t left = k * (across.end - across.begin) * (down.end - down.begin);
    int64_t count = 0;
    for (int64_t y = down.begin; y < down.end; y++) {
        for (int64_t x = across.begin; x < (joined ? across.begin + 1 : across.end); x++) {
            int64_t tap = y * filter->width + x;
            int64_t input = joined ? offsets[y] + x * k : offsets[tap];
            for (int64_t done = 0, piece = 0; done < length; done += piece, left -= piece) {
                int64_t turns = plane->kernel->mr - count;
                piece = turns > 1 ? minimum(left / group / turns, STEPS_APART) * group : length;
                piece = minimum(piece, length - done);
                int64_t begin = tap * k + done;
                runs[count++] = (PipelinedRun){(int32_t)(input + done), (int32_t)begin,
                                               (int32_t)(begin + piece)};
            }
        }
    }
    return count;
}

static void list_rows(PipelinedPlane *plane, Span rows, Span lines) {
    const GemmBlock block = *plane->block;
    PipelinedRow *next = plane->rows + plane->row_count;
    for (int64_t line = lines.begin; line < lines.end; line++) {
        for (int64_t row = rows.begin; row < rows.end; row++) {
            *next++ = (PipelinedRow){(int32_t)(line * block.a_line_stride + row * block.a_stride),
                                     (int32_t)(line * block.c_line_stride + row * block.c_stride),
                                     (int32_t)(line * block.epilogue.addend_line_stride +
                                               row * block.epilogue.addend_stride)};
        }
    }
    plane->row_count = next - plane->rows;
}

static void add_part(PipelinedPlane *plane, Span rows, Span lines) {
    if (rows.begin >= rows.end || lines.begin >= lines.end) {
        return;
    }
    const Filter *filter = &plane->work->convolution->filter;
    int64_t steps = filter_k(filter) / filter->kernel->group;
    Span across = taps_under(plane, 1, rows);
    Span down = taps_under(plane, 2, lines);
    if (!plane->skips || across.begin >= across.end ||
        (across.end - across.begin) * (down.end - down.begin) * steps < plane->kernel->mr) {
        across = (Span){0, filter->width};
        down = (Span){0, filter->taps / filter->width};
    }
    PipelinedRun *runs = plane->runs[plane->count];
    PipelinedPart part = {plane->rows + plane->row_count, runs,
                          (rows.end - rows.begin) * (lines.end - lines.begin),
                          list_runs(plane, across, down, runs)};
    list_rows(plane, rows, lines);
    plane->parts[plane->count++] = part;
    plane->steps += divide_up(part.row_count, plane->kernel->mr) * (across.end - across.begin) *
                    (down.end - down.begin) * steps;
}

/* The outputs of the work, along an axis, whose windows touch no padding. */
static Span interior_of(const Work *work, int from_end) {
    int axis = work->convolution->rank - from_end;
    Span interior = window_interior(&work->convolution->axes[axis]);
    return (Span){clamp(interior.begin - work->begin[axis], 0, work->size[axis]),
                  clamp(interior.end - work->begin[axis], 0, work->size[axis])};
}

/* Lists the rows and taps of any one plane of the work; all are alike. */
static void lay_out(const Work *work, const GemmBlock *block, PipelinedPlane *plane) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    Span rows = interior_of(work, 1);
    Span lines = interior_of(work, 2);
    plane->work = work;
    plane->block = block;
    plane->kernel = work->call->runtime->kernels->integer->pipelined;
    plane->steps = plane->row_count = plane->count = 0;
    plane->skips =
        work->run->padding == 0 &&
        filter->taps == filter->width * convolution->axes[convolution->rank - 2].kernel &&
        minimum(rows.end - rows.begin, lines.end - lines.begin) >= FEWEST_PIXELS;
    if (!plane->skips) {
        rows = (Span){0, block->rows};
        lines = (Span){0, block->line_count};
    }
    /* The edges go round like a pinwheel, each with one corner, so that all have the same length.
     */
    add_part(plane, rows, lines);
    add_part(plane, (Span){0, rows.end}, (Span){0, lines.begin});
    add_part(plane, (Span){rows.end, block->rows}, (Span){0, lines.end});
    add_part(plane, (Span){rows.begin, block->rows}, (Span){lines.end, block->line_count});
    add_part(plane, (Span){0, rows.begin}, (Span){lines.begin, block->line_count});
    memset(plane->rows + plane->row_count, 0, MOST_TILE_ROWS * sizeof *plane->rows);
}

/* Columns that do not fill the kernel's width are left to the plain one. */
static void compute(const Work *work) {
    const Convolution *convolution = work->convolution;
    const ImplicitGemm *gemm = convolution->schedule.state;
    const PipelinedKernel *kernel = convolution->filter.kernels->integer->pipelined;
    PipelinedPlane *layout = (PipelinedPlane *)(work->scratch + gemm->patch.bytes);
    Work strip = *work;
    strip.columns = kernel->columns;
    for (int64_t done = 0; done + kernel->columns <= work->columns; done += kernel->columns) {
        for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
            const GemmBlock block = integer_plane(&strip, plane);
            if (done == 0 && plane == 0) {
                lay_out(&strip, &block, layout);
            }
            kernel->multiply(
                &(PipelinedStrip){&block, convolution->epilogue.requantization,
                                  work->group * convolution->filter.outputs + strip.column,
                                  layout->parts, layout->count, layout->steps});
        }
        integer_skip_columns(&strip);
    }
    strip.columns = work->columns % kernel->columns;
    integer_compute(&strip);
}

const Algorithm pipelined_gemm_algorithm = {
    .name = "pipelined GEMM",
    .form = &matrix_form,
    .state_size = sizeof(ImplicitGemm),
    .suits = suits,
    .propose = propose,
    .cost = cost,
    .prepare = prepare,
    .begin = integer_begin,
    .load = implicit_gemm_load,
    .compute = compute,
};
