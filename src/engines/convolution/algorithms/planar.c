/* Planar convolution, for layers whose output channels would leave much of a vector empty. A tile's
 * inputs are copied into a plane for each channel, and pixels go across the lanes. The lines of a
 * plane count as one, so the halo between them yields outputs too, which are dropped.
 *
 * The outputs of a ConvTranspose that lie a stride apart form a phase, and get the same taps. Each
 * phase is then such a convolution with a stride of 1, as the whole of a Conv has to be. */
#include "kernels/convolution/planar.h"

#include <math.h>
#include <string.h>

#include "engines/convolution/patch.h"
#include "engines/copy/copy.h"
#include "kernels/copy/copy.h"

enum {

    MAX_PHASES = 64,
    MAX_REACH = 1 << 12,
    /* In multiply-adds: moving a vector into or out of the planes, and starting on a line. */
    MOVE_COST = 10,
    LINE_COST = 120,
};

typedef struct Planar {
    Span shifts[MAX_RANK]; /* of the inputs that the taps read, from their output's own */
    bool is_staged; /* the inputs come by way of the patch, which else only has their shape */
    Patch patch;
    int64_t pitch, result_pitch; /* of the planes, which follow the patch in scratch */
    PlanarTerm *terms;
    int64_t phase_starts[MAX_PHASES + 1];
} Planar;

/* ---- Phases ---------------------------------------------------------------------------------- */

static int64_t phase_of(const WindowAxis *axis, int64_t tap) {
    return (window_position(axis, 0, tap) % axis->stride + axis->stride) % axis->stride;
}

/* The tap's input, counted from the number that its output has within the phase. */
static int64_t shift_of(const Convolution *convolution, const WindowAxis *axis, int64_t tap) {
    const int64_t position = window_position(axis, 0, tap);
    return convolution->parameters.transposed ? (phase_of(axis, tap) - position) / axis->stride
                                              : position;
}

static int64_t count_phases(const Window *window) {
    int64_t count = 1;
    for (int axis = 0; axis < window->rank; axis++) {
        count = saturating_multiply(count, window->axes[axis].stride);
    }
    return count;
}

static int64_t reach_of(const Convolution *convolution, int axis, int64_t outputs) {
    const Span shifts = ((const Planar *)convolution->schedule.state)->shifts[axis];
    return divide_up(outputs, convolution->axes[axis].stride) + shifts.end - shifts.begin - 1;
}

/* ---- Running --------------------------------------------------------------------------------- */

static float *planes_of(const Work *work) {
    const Planar *planar = work->convolution->schedule.state;
    return (float *)(work->scratch + planar->patch.bytes);
}

static void load(Work *work) {
    const Convolution *convolution = work->convolution;
    const Planar *planar = convolution->schedule.state;
    const int64_t channels = convolution->filter.inputs;
    const Tensor *x = work->call->inputs[INPUT_X];
    Tensor to = {.type = ONNXRUN_FLOAT32,
                 .rank = convolution->rank + 1,
                 .shape = {channels},
                 .strides = {planar->pitch},
                 .data = planes_of(work)};
    Tensor from = to;
    from.strides[0] = planar->is_staged ? 1 : x->strides[1];
    int64_t start[MAX_RANK];
    int64_t filled = 1;
    for (int axis = 0; axis < convolution->rank; axis++) {
        const int64_t reach = planar->patch.reaches[axis].count;
        start[axis] =
            work->begin[axis] / convolution->axes[axis].stride + planar->shifts[axis].begin;
        const Span inside = planar->is_staged
                                ? (Span){0, reach}
                                : span_inside(start[axis], 1, reach, convolution->axes[axis].input);
        start[axis] += inside.begin;
        filled *= to.shape[axis + 1] = from.shape[axis + 1] = inside.end - inside.begin;
        to.strides[axis + 1] = planar->patch.strides[axis] / channels;
        to.data = tensor_at(&to, inside.begin * to.strides[axis + 1]);
        from.strides[axis + 1] = planar->is_staged ? planar->patch.strides[axis]
                                                   : convolution->schedule.input_strides[axis];
    }
    /* Stale bytes behind a plane would only reach outputs that are dropped, but may be denormal. */
    const int64_t pixels = to.strides[1] * planar->patch.reaches[0].count;
    const int64_t kept = filled == pixels ? pixels : 0;
    for (int64_t channel = 0; channel < channels; channel++) {
        memset(planes_of(work) + channel * planar->pitch + kept, 0,
               (planar->pitch - kept) * sizeof(float));
    }
    if (planar->is_staged) {
        patch_fill(work, &planar->patch, start, work->scratch);
    }
    if (filled > 0) {
        from.data = planar->is_staged ? work->scratch : (void *)input_at(work, start);
        copy_tensor(convolution->filter.kernels, NULL, &to, &from);
    }
}

/* `source` has the plane's inputs and terms. */
static void compute_plane(const Work *work, GemmBlock block, PlanarBlock source) {
    const Filter *filter = &work->convolution->filter;
    const Planar *planar = work->convolution->schedule.state;
    const int64_t line_stride = planar->patch.reaches[work->convolution->rank - 1].count;
    const GemmEpilogue *epilogue = &block.epilogue;
    const bool clamps = epilogue->clamps && !epilogue->addend;
    float *results = planes_of(work) + filter->inputs * planar->pitch;
    source.pixels = (block.line_count - 1) * line_stride + block.rows;
    source.pitch = planar->result_pitch;
    source.low = clamps ? epilogue->low : -INFINITY;
    source.high = clamps ? epilogue->high : INFINITY;
    for (int64_t column = 0; column < block.columns; column += source.outputs) {
        const int64_t left = block.columns - column;
        source.outputs = (int)divide_up(left, divide_up(left, MAX_PLANAR_OUTPUTS));
        source.weights = (const float *)work->weights + column;
        source.bias = epilogue->bias ? (const float *)epilogue->bias + column : NULL;
        source.results = results + column * source.pitch;
        filter->kernels->convolution->planar->convolve(&source);
    }
    for (int64_t line = 0; line < block.line_count; line++) {
        filter->kernels->copy->plane(
            &(MapPlane){(float *)block.c + line * block.c_line_stride, block.c_stride, 1},
            &(MapPlane){results + line * line_stride, 1, source.pitch}, block.rows, block.columns,
            sizeof(float));
    }
    if (epilogue->addend) {
        block.epilogue.bias = NULL;
        gemm_apply_epilogue(filter->kernel, block);
    }
}

/* False if the work, being cut short, has none of the phase. */
static bool narrow_to_phase(Work *work, int64_t phase) {
    for (int axis = work->convolution->rank - 1; axis >= 0; axis--) {
        const int64_t stride = work->convolution->axes[axis].stride;
        const int64_t first = phase % stride;
        if (first >= work->size[axis]) {
            return false;
        }
        work_narrow(work, axis, first, divide_up(work->size[axis] - first, stride), stride);
        phase /= stride;
    }
    return true;
}

static void compute(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Planar *planar = convolution->schedule.state;
    const int rank = convolution->rank;

    for (int64_t phase = 0; phase < count_phases(&convolution->parameters.window); phase++) {
        Work part = *work;
        const int64_t planes = narrow_to_phase(&part, phase) ? plane_count(rank, part.size) : 0;
        const int64_t *starts = planar->phase_starts + phase;
        for (int64_t plane = 0; plane < planes; plane++) {
            const int64_t offset = plane_offset(rank, part.size, plane, planar->patch.strides);
            const PlanarBlock source = {
                planes_of(work) + offset / planar->patch.pitch, .terms = planar->terms + starts[0],
                .term_count = starts[1] - starts[0], .prefetcher = work->prefetcher};
            compute_plane(work, work_plane(&part, plane), source);
        }
    }
}

/* ---- Planning -------------------------------------------------------------------------------- */

static bool is_thin(const Filter *filter) {
    const int lanes = filter->kernels->lanes;
    return filter_is_float32(filter) && filter->parameters->window.rank <= 3 &&
           filter->inputs > 0 && filter->taps <= GEMM_RUN * GEMM_FAN / filter->inputs &&
           filter->outputs < 2 * lanes && filter->outputs % lanes != 0;
}

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    const bool transposed = filter->parameters->transposed;
    const int64_t phases = count_phases(&filter->parameters->window);
    return transposed == algorithm->variant && is_thin(filter) &&
           (transposed ? filter->is_constant && phases <= MAX_PHASES : phases == 1);
}

static bool propose(const Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    Planar *planar = convolution->schedule.state;
    int64_t reach = 1;
    for (int axis = 0; axis < convolution->rank; axis++) {
        const WindowAxis *window = &convolution->axes[axis];
        const int64_t first = shift_of(convolution, window, 0);
        const int64_t last = shift_of(convolution, window, window->kernel - 1);
        planar->shifts[axis] = (Span){minimum(first, last), maximum(first, last) + 1};
        reach = saturating_multiply(reach, reach_of(convolution, axis, 1));
        convolution->schedule.units[maximum(axis - (convolution->rank - 3), 0)] = window->stride;
    }
    planar->is_staged = call->inputs[INPUT_X]->type != ONNXRUN_FLOAT32 ||
                        convolution->border != PAD_CONSTANT ||
                        has_fused(convolution, FUSE_NORM | FUSE_UPSAMPLING);
    /* Inputs beyond the edge of a ConvTranspose become zeros, which only finite weights ignore. */
    return filter->kernel == filter->kernels->gemm->float32 && reach <= MAX_REACH &&
           (!filter->parameters->transposed ||
            filter_is_finite(filter, filter->packed, filter->groups));
}

static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    const Filter *filter = &convolution->filter;
    const Planar *planar = convolution->schedule.state;
    const int last = convolution->rank - 1;
    const double lanes = filter->kernel->lanes;
    double pixels = 1;
    double outputs = 1;
    double planes = 1;
    int64_t counts[MAX_RANK];
    for (int axis = 0; axis <= last; axis++) {
        counts[axis] = divide_up(tile[axis], convolution->axes[axis].stride);
        pixels *= (double)reach_of(convolution, axis, tile[axis]);
        outputs *= (double)tile[axis];
        planes *= axis < last - 1 ? (double)counts[axis] : 1;
    }
    const int64_t width = reach_of(convolution, last, tile[last]);
    const int64_t together = minimum(filter->outputs, MAX_PLANAR_OUTPUTS);
    const int64_t flat = round_up((counts[last - 1] - 1) * width + counts[last],
                                  filter->kernels->convolution->planar->strips[together - 1]);
    /* Each vector of inputs is an unaligned load, which the outputs share. */
    const double products = planes * (double)flat / lanes *
                            (double)(filter->taps * filter->inputs * filter->outputs) *
                            (1 + 0.8 / (double)together);
    const double inputs = pixels * (double)filter->inputs;
    const double staging = planar->is_staged ? pixels * ceil((double)filter->inputs / lanes) : 0;
    const double results = outputs * (double)filter->outputs;
    /* The inputs are in cache twice, as they lie and as planes, while the next are fetched. */
    const double bytes = (3 * inputs + results) * sizeof(float);
    return (TileCost){.load = (inputs / lanes + staging) * MOVE_COST + patch_cost(bytes, outputs) +
                              pixels / (double)width * LINE_COST,
                      .compute = products + results / lanes * MOVE_COST +
                                 outputs / (double)counts[last] * LINE_COST};
}

/* Appends the terms of the tap, if it belongs to the phase. */
static PlanarTerm *list_tap(const Convolution *convolution, int64_t phase, int64_t tap,
                            PlanarTerm *term) {
    const Planar *planar = convolution->schedule.state;
    const int64_t channels = convolution->filter.inputs;
    /* The weights are a single panel. */
    const int64_t width = round_up(convolution->filter.outputs, convolution->filter.kernel->lanes);
    int64_t offset = 0;
    for (int64_t axis = convolution->rank - 1, rest = tap; axis >= 0; axis--) {
        const WindowAxis *window = &convolution->axes[axis];
        if (phase_of(window, rest % window->kernel) != phase % window->stride) {
            return term;
        }
        offset +=
            (shift_of(convolution, window, rest % window->kernel) - planar->shifts[axis].begin) *
            (planar->patch.strides[axis] / channels);
        rest /= window->kernel;
        phase /= window->stride;
    }
    for (int64_t channel = 0; channel < channels; channel++) {
        *term++ = (PlanarTerm){(int32_t)(offset + channel * planar->pitch),
                               (int32_t)((tap * channels + channel) * width)};
    }
    return term;
}

/* With room for a strip behind its pixels, and an odd number of cache lines. */
static int64_t pitch_for(const Filter *filter, int64_t pixels) {
    const int64_t line = MEMORY_ALIGNMENT / sizeof(float);
    return round_up(pixels + filter->kernels->convolution->planar->strips[0], 2 * line) + line;
}

static Status prepare(Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    Planar *planar = convolution->schedule.state;
    Patch *patch = &planar->patch;
    for (int axis = 0; axis < convolution->rank; axis++) {
        patch->reaches[axis] =
            (Reach){reach_of(convolution, axis, convolution->schedule.tile[axis]), 1, 1};
    }
    patch->pitch = filter->inputs;
    patch_measure(convolution, patch);
    patch->bytes = planar->is_staged ? patch->bytes : 0;
    planar->pitch = pitch_for(filter, patch->strides[0] / patch->pitch * patch->reaches[0].count);
    planar->result_pitch = pitch_for(filter, patch->strides[convolution->rank - 3] / patch->pitch);
    call->scratch_size =
        patch->bytes +
        (filter->inputs * planar->pitch + filter->outputs * planar->result_pitch) * sizeof(float);

    PlanarTerm *end = planar->terms =
        call_allocate(call, filter->taps * filter->inputs, sizeof *end);
    for (int64_t phase = 0; end && phase < count_phases(&convolution->parameters.window); phase++) {
        for (int64_t tap = 0; tap < filter->taps; tap++) {
            end = list_tap(convolution, phase, tap, end);
        }
        planar->phase_starts[phase + 1] = end - planar->terms;
    }
    return end ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}

#define PLANAR_HOOKS                                                                               \
    .name = "planar", .form = &matrix_form, .state_size = sizeof(Planar), .suits = suits,          \
    .propose = propose, .cost = cost, .prepare = prepare, .load = load, .compute = compute

const Algorithm planar_algorithm = {PLANAR_HOOKS, .fusions = STAGED_FUSIONS | FUSE_DEPTH_FIRST};
const Algorithm planar_transposed_algorithm = {PLANAR_HOOKS, .variant = true,
                                               .fusions = FUSE_NORM | FUSE_MOMENTS};
