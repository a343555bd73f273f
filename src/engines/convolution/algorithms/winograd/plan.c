/* Winograd's algorithms: what each suits, costs and needs. */
#include <math.h>

#include "engines/convolution/algorithms/winograd/winograd.h"

enum {
    MAX_KEPT_WEIGHT_BYTES = 5 << 19,
    /* Between "few" tiles and this many in a plane, transforming takes a third of the time, so
     * larger weights are kept too while the model's budget for them lasts. */
    MAX_SCARCE_TILES = 32,
    MAX_SCARCE_WEIGHT_BYTES = 10 << 20,
    MODEL_BUDGET_BYTES = 64 << 20,
    /* An output tile's patch and matrices may be a third as large as the transformed weights, which
     * larger tiles make less often, within these bounds. Each thread has its own. */
    SMALL_TILE_BYTES = 9 << 18,
    MAX_TILE_BYTES = 16 << 20,
    /* From so many channels on, a 2-D layer gains more by bfloat16 than by the transforms. */
    MOST_CHANNELS_BESIDE_BFLOAT16 = 512,
    /* An output tile has at least a block of interleaved tiles, and this bounds its outputs. */
    MAX_INTERLEAVED_TILES = 256,
    /* See WinogradKernel. */
    WINOGRAD_4X4X4_GROWTH = 40,
};

/* Each kernel on its own; the largest with the planes transformed too; and the smallest in
 * bfloat16, whose rounding it magnifies by only 1.7. */
enum { WINOGRAD_4X4X4 = WINOGRAD_KERNEL_COUNT, WINOGRAD_2X2_BFLOAT16 };

/* The features of real sound are more concentrated than the guard's ordinary input. With less room
 * than this, most tiles of a trained vocoder are computed twice. */
static const float long_kernel_margin = 1.5F;

/* The planes that are staged for each slab. */
static int64_t input_planes(const Convolution *convolution, const Winograd *winograd,
                            const int64_t *size) {
    return winograd->across ? sum_planes(winograd, size)
                            : window_reach(plane_axis(convolution), size[0]);
}

static int64_t input_rows(const Convolution *convolution, const Winograd *winograd,
                          const int64_t *size) {
    return sum_planes(winograd, size) * tiles_per_plane(winograd, size) +
           (winograd->taps - 1) * tap_rows(convolution, winograd, size);
}

/* The window of one of the last three axes as the tiles read it: the last piece is filled up. */
static WindowAxis read_window(const Convolution *convolution, const Winograd *winograd, int axis) {
    WindowAxis window = plane_axis(convolution)[axis];
    window.kernel = winograd->has_pieces && axis == 2 ? winograd->taps * PIECE : window.kernel;
    return window;
}

static double products_cost(const Filter *filter, const Winograd *winograd, int64_t rows,
                            double weights, double chunks) {
    double matrices = (double)(winograd->slabs * winograd->kernel->positions);
    double steps =
        (double)(winograd->taps * filter->inputs) / product_kernel(filter, winograd)->group;
    double mixing = winograd->across ? weights * SLAB_COST / 2 : 0;
    if (!winograd->keeps_weights && has_few_tiles(winograd, rows)) {
        return mixing + weights * FEW_TILES_COST * (double)rows / FEW_TILES;
    }
    return matrices * chunks *
               multiply_cost(filter->kernel, rows, filter->outputs, steps / chunks) +
           (winograd->keeps_weights ? 0 : mixing + weights * weight_transform_cost(filter));
}

static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    const Filter *filter = &convolution->filter;
    const Winograd *winograd = convolution->schedule.state;
    const WindowAxis line = read_window(convolution, winograd, 2);
    const int64_t *size = tile + convolution->rank - 3;
    const double matrices = (double)(winograd->slabs * winograd->kernel->positions);
    const double vector_bytes = filter->kernel->lanes * sizeof(float);
    int64_t tiles = tiles_per_plane(winograd, size);
    int64_t rows = tiles * sum_planes(winograd, size);
    double planes = (double)input_planes(convolution, winograd, size);
    double input_vectors = (double)divide_up(filter->inputs, filter->kernel->lanes);
    double output_vectors = (double)divide_up(filter->outputs, filter->kernel->lanes);
    double panels = ceil(output_vectors / 2);
    double plane = input_vectors * (double)(window_reach(plane_axis(convolution) + 1, size[1]) *
                                            window_reach(&line, size[2]));
    double inputs = matrices * (double)input_rows(convolution, winograd, size) * input_vectors;
    double sums = matrices * (double)rows * output_vectors;
    double weights = matrices * (double)(winograd->taps * filter->inputs) * output_vectors;
    double chunks = winograd->keeps_weights
                        ? 1
                        : (double)(winograd->taps * divide_up(filter->inputs, WEIGHT_CHUNK));
    weights /= product_kernel(filter, winograd)->group;
    double footprint = (inputs + (sums + weights / chunks) / panels) * vector_bytes;
    /* What the microkernel reads and writes partly arrives while it works. */
    double overlapped =
        traffic_cost((inputs * panels / product_kernel(filter, winograd)->group + sums * chunks) *
                         vector_bytes,
                     footprint) +
        traffic_cost(weights * vector_bytes, footprint + weights * vector_bytes);
    TileCost cost = {.load = plane * planes * (double)winograd->slabs * STAGING_COST +
                             inputs *
                                 (INPUT_TRANSFORM_COST + (winograd->bfloat16 ? ROUNDING_COST : 0)) +
                             planes * PLANE_COST + traffic_cost(inputs * vector_bytes, footprint),
                     .compute = products_cost(filter, winograd, rows, weights, chunks) +
                                overlapped / 3 + sums * OUTPUT_TRANSFORM_COST};
    cost.load += winograd->across ? plane * planes * (double)winograd->slabs * SLAB_COST : 0;
    cost.compute += winograd->across ? traffic_cost(sums * vector_bytes, footprint) : 0;
    double most = fmin(fmax(weights * vector_bytes / 3, SMALL_TILE_BYTES), MAX_TILE_BYTES);
    double held = plane * (double)winograd->slabs + inputs + sums / panels;
    cost.load =
        held * vector_bytes > most || (winograd->has_pieces && size[0] > 1) ? INFINITY : cost.load;
    return cost;
}

/* As filter_axis, once the axes are rotated for the algorithm. */
static const WindowAxis *axis_of(const Algorithm *algorithm, const Filter *filter, int from_end) {
    const int rotated = algorithm->rotates ? filter_tapped_axis(filter) : 1;
    return filter_axis(filter, from_end == 1 ? rotated : from_end - (from_end <= rotated));
}

static Winograd variant_of(const Algorithm *algorithm, const Filter *filter) {
    const WinogradKernel *kernels = filter->kernels->convolution->winograd;
    if (algorithm->variant == WINOGRAD_4X4X4) {
        return (Winograd){&kernels[WINOGRAD_4X4], &kernels[WINOGRAD_1X4],
                          kernels[WINOGRAD_1X4].positions, 1};
    }
    if (algorithm->variant == WINOGRAD_2X2_BFLOAT16) {
        const GemmSource source = {ONNXRUN_FLOAT32, ONNXRUN_FLOAT32,
                                   .flags = filter->source.flags & GEMM_MAY_ROUND_TO_BFLOAT16};
        return (Winograd){&kernels[WINOGRAD_2X2], NULL, 1, 1,
                          .bfloat16 = gemm_choose(filter->kernels, &source, NULL)};
    }
    if (algorithm->variant == WINOGRAD_PIECES) {
        return (Winograd){&kernels[WINOGRAD_PIECES], NULL, 1, divide_up(filter->taps, PIECE), true};
    }
    return (Winograd){&kernels[algorithm->variant], NULL, 1, axis_of(algorithm, filter, 3)->kernel};
}

/* 1 for an axis without taps, whose dilation means nothing. */
static int64_t dilation_of(const WindowAxis *axis) { return axis->kernel > 1 ? axis->dilation : 1; }

static bool fits_window(const Algorithm *algorithm, const Filter *filter,
                        const Winograd *winograd) {
    const WinogradKernel *kernel = winograd->kernel;
    const WindowAxis *planes = axis_of(algorithm, filter, 3);
    const WindowAxis *lines = axis_of(algorithm, filter, 2);
    const WindowAxis *pixels = axis_of(algorithm, filter, 1);
    const bool has_taps = winograd->has_pieces
                              ? pixels->kernel == filter->taps && pixels->kernel >= PIECE
                              : pixels->kernel == kernel->taps &&
                                    lines->kernel == (kernel->height > 1 ? kernel->taps : 1) &&
                                    filter->taps == planes->kernel * lines->kernel * pixels->kernel;
    return has_taps && planes->stride == 1 && lines->stride == 1 && pixels->stride == 1 &&
           winograd->taps <= MAX_PRODUCT_TAPS && planes->dilation <= MAX_PRODUCT_TAPS &&
           window_extent(planes) <= MAX_PRODUCT_TAPS &&
           saturating_multiply(dilation_of(lines), pixels->dilation) <= MAX_INTERLEAVED_TILES &&
           (!winograd->across || (planes->kernel == 3 && planes->dilation == 1));
}

/* The transforms save more than bfloat16 does in three dimensions, and in two until their larger
 * weights tell. */
static bool beats_bfloat16(const Filter *filter) {
    return filter->taps == 27 ||
           (filter->taps == 9 && filter_axis(filter, 2)->kernel == 3 &&
            minimum(filter->inputs, filter->outputs) <= MOST_CHANNELS_BESIDE_BFLOAT16);
}

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    if (!(filter->source.flags & GEMM_MAY_REARRANGE) || filter->parameters->transposed ||
        !type_in(filter->source.a_type, TYPES_SINGLE_OR_HALF) || filter->inputs == 0 ||
        !(filter_is_float32(filter) || beats_bfloat16(filter))) {
        return false;
    }
    const Winograd winograd = variant_of(algorithm, filter);
    const bool can_round = winograd.bfloat16 && winograd.bfloat16->type == ONNXRUN_BFLOAT16 &&
                           filter->taps == 9 && filter->is_constant && filter->inputs % 2 == 0;
    return fits_window(algorithm, filter, &winograd) && (!winograd.bfloat16 || can_round);
}

static float error_of(const Convolution *convolution, const Winograd *winograd) {
    const float growth = winograd->across ? WINOGRAD_4X4X4_GROWTH : winograd->kernel->growth;
    /* Rounding the operands errs by 2^-8, root mean square, whatever k is. The promise is 2^-6. */
    const float rounded = 7 * 0x1p-8F / 0x1p-6F;
    return winograd->bfloat16 ? rounded
                              : guard_error(growth, winograd->taps * convolution->filter.inputs,
                                            winograd->sums_chunks ? WEIGHT_CHUNK : GEMM_RUN);
}

static Status plan_staging(const Call *call, const Convolution *convolution, Winograd *winograd) {
    const Schedule *schedule = &convolution->schedule;
    const int first = convolution->rank - 3;
    for (int axis = 0; axis < first; axis++) {
        winograd->patch.reaches[axis] = (Reach){1, 1, 1};
    }
    for (int axis = 0; axis < 3; axis++) {
        const WindowAxis window = read_window(convolution, winograd, axis);
        const int64_t outputs = schedule->tile[first + axis];
        const int64_t reach = window_reach(&window, outputs);
        const int64_t interleaved = axis ? winograd->dilations[axis - 1] : 1;
        winograd->patch.reaches[first + axis] = (Reach){axis ? reach : winograd->slabs, 1, 1};
        winograd->guard.axes[axis] = (GuardAxis){.pixels = reach,
                                                 .outputs = outputs,
                                                 .tile = schedule->units[axis] / interleaved,
                                                 .interleaved = interleaved,
                                                 .taps = convolution->axes[first + axis].kernel,
                                                 .dilation = window.dilation,
                                                 .read_taps = window.kernel};
    }
    winograd->input_pitch = winograd->patch.pitch = input_pitch(&convolution->filter);
    patch_measure(convolution, &winograd->patch);
    winograd->inputs_offset = winograd->patch.bytes;
    return guard_plan(call, convolution, &winograd->guard, &winograd->inputs_offset);
}

/* Returns the size of scratch. */
static int64_t lay_out(const Convolution *convolution, Winograd *winograd) {
    const Filter *filter = &convolution->filter;
    const int64_t *size = convolution->schedule.tile + convolution->rank - 3;
    const int64_t float_size = sizeof(float);
    int64_t tiles = tiles_per_plane(winograd, size);
    int64_t width = round_up(minimum(filter->outputs, gemm_panel_columns(filter->kernel)),
                             filter->kernel->lanes);
    int64_t matrices = winograd->slabs * winograd->kernel->positions;
    int64_t weight_matrices =
        (winograd->across ? filter->taps / winograd->across->taps : 0) +
        (winograd->keeps_weights && !winograd->bfloat16 ? 0 : winograd->kernel->positions);
    winograd->input_matrix =
        skewed(input_rows(convolution, winograd, size) * winograd->input_pitch);
    winograd->sum_matrix = skewed(sum_planes(winograd, size) * tiles * width);
    winograd->weight_matrix = skewed(WEIGHT_CHUNK * width);

    winograd->sums_offset =
        winograd->inputs_offset + matrices * winograd->input_matrix * float_size;
    winograd->weights_offset = winograd->sums_offset + matrices * winograd->sum_matrix * float_size;
    return guard_lay_out(convolution, &winograd->guard,
                         winograd->weights_offset +
                             weight_matrices * winograd->weight_matrix * float_size);
}

static int64_t kept_bytes(const Convolution *convolution, const Winograd *winograd) {
    const Filter *filter = &convolution->filter;
    return saturating_multiply(filter->groups,
                               winograd_weight_bytes(convolution, winograd, filter->outputs));
}

static bool is_worth_keeping(const Convolution *convolution, const Winograd *winograd) {
    const WindowAxis *axes = plane_axis(convolution);
    const int64_t size[] = {axes[0].output, axes[1].output, axes[2].output};
    int64_t tiles = tiles_per_plane(winograd, size);
    bool scarce = axes[0].kernel == 1 && winograd->taps == 1 && tiles > MAX_FEW_TILES &&
                  tiles <= MAX_SCARCE_TILES;
    return convolution->filter.packed &&
           kept_bytes(convolution, winograd) <=
               (scarce ? MAX_SCARCE_WEIGHT_BYTES : MAX_KEPT_WEIGHT_BYTES);
}

static bool propose(const Call *call, Convolution *convolution) {
    (void)call;
    Schedule *schedule = &convolution->schedule;
    Winograd *winograd = schedule->state;
    *winograd = variant_of(schedule->algorithm, &convolution->filter);
    winograd->dilations[0] = dilation_of(plane_axis(convolution) + 1);
    winograd->dilations[1] = dilation_of(plane_axis(convolution) + 2);
    winograd->keeps_weights = winograd->bfloat16 || is_worth_keeping(convolution, winograd);
    /* Large weights are kept only while a budget lasts, which must not change a bit. And long
     * kernels magnify rounding so much that they need the shorter sums. */
    winograd->sums_chunks =
        !winograd->bfloat16 && (!winograd->keeps_weights || winograd->kernel->taps > 3 ||
                                kept_bytes(convolution, winograd) > MAX_KEPT_WEIGHT_BYTES);
    schedule->units[0] = winograd->across ? winograd->across->width : 1;
    schedule->units[1] = winograd->kernel->height * winograd->dilations[0];
    schedule->units[2] = winograd->kernel->width * winograd->dilations[1];
    winograd->guard.error = error_of(convolution, winograd);
    const Filter *filter = &convolution->filter;
    const float margin =
        winograd->kernel->height == 1 && winograd->kernel->taps > 3 ? long_kernel_margin : 1;
    return !filter->packed ||
           guard_is_promising(filter, filter->packed, margin * winograd->guard.error);
}

static Status prepare(Call *call, Convolution *convolution) {
    Schedule *schedule = &convolution->schedule;
    Winograd *winograd = schedule->state;
    const uint64_t key = schedule->algorithm->variant;
    const int64_t bytes = kept_bytes(convolution, winograd);
    if (winograd->keeps_weights && !winograd->bfloat16 && bytes > MAX_KEPT_WEIGHT_BYTES &&
        !call_can_derive(call, key, bytes, MODEL_BUDGET_BYTES)) {
        winograd->keeps_weights = false;
        choose_tile(convolution, schedule->threads);
    }
    TRY(plan_staging(call, convolution, winograd));
    schedule->prefetches_outputs = true;
    call->scratch_size = lay_out(convolution, winograd);
    return winograd->keeps_weights
               ? call_derive_weights(call, key, bytes, winograd_transform_weights,
                                     (const void **)&winograd->kept)
               : ONNXRUN_OK;
}

static Status begin(ConvolutionRun *run) {
    const Winograd *winograd = ((const Convolution *)run->call->state)->schedule.state;
    return guard_begin(run, &winograd->guard);
}

#define WINOGRAD(label, which, is_line)                                                            \
    {                                                                                              \
        .name = (label), .form = &guarded_form, .rotates = (is_line), .fusions = STAGED_FUSIONS,   \
        .variant = (which), .state_size = sizeof(Winograd), .suits = suits, .propose = propose,    \
        .cost = cost, .prepare = prepare, .begin = begin, .load = winograd_load,                   \
        .compute = winograd_compute                                                                \
    }

const Algorithm winograd_4x4_algorithm = WINOGRAD("winograd 4x4", WINOGRAD_4X4, false);
const Algorithm winograd_2x2_algorithm = WINOGRAD("winograd 2x2", WINOGRAD_2X2, false);
const Algorithm winograd_1x4_algorithm = WINOGRAD("winograd 1x4", WINOGRAD_1X4, true);
const Algorithm winograd_4x4x4_algorithm = WINOGRAD("winograd 4x4x4", WINOGRAD_4X4X4, false);
const Algorithm winograd_4x4_of_5_algorithm =
    WINOGRAD("winograd 4x4 of 5x5", WINOGRAD_4X4_OF_5, false);
const Algorithm winograd_1x4_of_5_algorithm =
    WINOGRAD("winograd 1x4 of 5", WINOGRAD_1X4_OF_5, true);
const Algorithm decomposed_winograd_algorithm =
    WINOGRAD("decomposed winograd", WINOGRAD_PIECES, true);
const Algorithm winograd_2x2_bfloat16_algorithm =
    WINOGRAD("winograd 2x2 in bf16", WINOGRAD_2X2_BFLOAT16, false);
