/* Lays out a plane of a quantised convolution for the pipelined kernel.
 *
 * Padding that is zero in the kernel's type adds nothing, as it does behind a ReLU. So the edges of
 * the plane become parts of their own, with fewer taps: a sixth of the work on 7x7 pixels. */
#include <math.h>
#include <string.h>

#include "kernels/integer/integer.h"
#include "ops/quantize/convolution.h"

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
struct PipelinedPlane {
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
};

/* A bound on the offsets within one tile, of the input, the output and the addend. */
static double farthest_offset(const Convolution *convolution) {
    const Epilogue *epilogue = &convolution->epilogue;
    double row_stride = fabs((double)epilogue->strides[epilogue->addend].row_stride);
    double bound = 0;
    for (int axis = 0; axis < convolution->rank; axis++) {
        const WindowAxis *window = &convolution->axes[axis];
        double outputs = (double)(convolution->tile[axis] - 1);
        bound += fabs((double)convolution->input_strides[axis]) *
                     (double)minimum(window_reach(window, convolution->tile[axis]), window->input) +
                 (double)convolution->output_strides[axis] * outputs +
                 (double)convolution->row_strides[axis] * row_stride * outputs;
    }
    return bound;
}

int64_t pipelined_scratch_bytes(const Call *call, const Convolution *convolution) {
    const PipelinedKernel *kernel = call->runtime->kernels->integer->pipelined;
    const Filter *filter = &convolution->filter;
    int last = convolution->rank - 1;
    int64_t pixels = convolution->tile[last] * convolution->tile[last - 1];
    double farthest =
        farthest_offset(convolution) + (double)call->scratch_size + (double)filter->group_bytes;
    bool suits = kernel->multiply && convolution->epilogue.requantization &&
                 type_size(filter->kernel->type) == 1 && filter->taps <= MOST_TAPS &&
                 filter->taps * filter_depth(filter) >= kernel->mr * filter->kernel->group &&
                 filter->outputs >= kernel->columns && pixels >= FEWEST_PIXELS &&
                 farthest < INT32_MAX;
    return suits ? (int64_t)(sizeof(PipelinedPlane) +
                             (pixels + MOST_TILE_ROWS) * sizeof(PipelinedRow))
                 : 0;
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
    const int64_t k = filter_depth(filter);
    const int64_t width = plane->kernel->columns / 2; /* of a panel */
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
                int64_t begin = (tap * k + done) * width;
                runs[count++] = (PipelinedRun){(int32_t)(input + done), (int32_t)begin,
                                               (int32_t)(begin + piece * width)};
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
    int64_t steps = filter_depth(filter) / filter->kernel->group;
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

void pipelined_lay_out(const Work *work, const GemmBlock *block, PipelinedPlane *plane) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    Span rows = interior_of(work, 1);
    Span lines = interior_of(work, 2);
    plane->work = work;
    plane->block = block;
    plane->kernel = work->call->runtime->kernels->integer->pipelined;
    plane->steps = plane->row_count = plane->count = 0;
    plane->skips =
        convolution->padding == 0 &&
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

void pipelined_multiply(const Work *work, const GemmBlock *block, const PipelinedPlane *plane) {
    const Filter *filter = &work->convolution->filter;
    int64_t bytes = gemm_packed_bytes(filter->kernel, block->b_rows, block->columns);
    int64_t pace = minimum(divide_up(bytes, plane->steps), CACHE_LINE_BYTES);
    plane->kernel->multiply(&(PipelinedStrip){
        block, bytes / 2, work->convolution->epilogue.requantization,
        work->group * filter->outputs + work->column, plane->parts, plane->count,
        (const char *)block->b + bytes, work->column + work->columns < filter->outputs ? pace : 0});
}
