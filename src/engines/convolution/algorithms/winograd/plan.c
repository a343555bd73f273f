/* The rows of Winograd's algorithms for kernels of size 3 and 5: what each suits, costs and needs.
 */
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
};

/* Each kernel on its own; the largest with the planes transformed too; and the smallest in
 * bfloat16, whose rounding it magnifies by only 1.7. */
enum { WINOGRAD_4X4X4 = WINOGRAD_KERNEL_COUNT, WINOGRAD_2X2_BFLOAT16 };

/* The planes of tiles that each matrix of inputs has. */
static int64_t input_planes(const Convolution *convolution, const Winograd *winograd,
                            const int64_t *size) {
    return winograd->across ? sum_planes(winograd, size)
                            : window_reach(plane_axis(convolution), size[0]);
}

static double products_cost(const Filter *filter, const Winograd *winograd, int64_t rows,
                            double weights, double chunks) {
    double matrices = (double)(winograd->slabs * winograd->kernel->positions);
    double steps =
        (double)(winograd->taps * filter->inputs) / product_kernel(filter, winograd)->group;
    double mixing = winograd->across ? weights * SLAB_COST / 2 : 0;
    if (!winograd->keeps && has_few_tiles(winograd, rows)) {
        return mixing + weights * FEW_TILES_COST * (double)rows / FEW_TILES;
    }
    return matrices * chunks *
               multiply_cost(filter->kernel, rows, filter->outputs, steps / chunks) +
           (winograd->keeps ? 0 : mixing + weights * weight_transform_cost(filter));
}

static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    const Filter *filter = &convolution->filter;
    const Winograd *winograd = convolution->schedule.state;
    const WindowAxis *axes = plane_axis(convolution);
    const int64_t *size = tile + convolution->rank - 3;
    const double matrices = (double)(winograd->slabs * winograd->kernel->positions);
    const double vector_bytes = filter->kernel->lanes * sizeof(float);
    int64_t tiles = tiles_per_plane(winograd, size);
    int64_t rows = tiles * sum_planes(winograd, size);
    double planes = (double)input_planes(convolution, winograd, size);
    double input_vectors = (double)divide_up(filter->inputs, filter->kernel->lanes);
    double output_vectors = (double)divide_up(filter->outputs, filter->kernel->lanes);
    double panels = ceil(output_vectors / 2);
    double plane =
        input_vectors * (double)(window_reach(&axes[1], size[1]) * window_reach(&axes[2], size[2]));
    double inputs = matrices * planes * (double)tiles * input_vectors;
    double sums = matrices * (double)rows * output_vectors;
    double weights = matrices * (double)(winograd->taps * filter->inputs) * output_vectors;
    double chunks =
        winograd->keeps ? 1 : (double)(winograd->taps * divide_up(filter->inputs, WEIGHT_CHUNK));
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
    cost.load = held * vector_bytes > most ? INFINITY : cost.load;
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
                          gemm_choose(filter->kernels, &source, NULL)};
    }
    return (Winograd){&kernels[algorithm->variant], NULL, 1, axis_of(algorithm, filter, 3)->kernel};
}

static bool can_transform(const WindowAxis *axis, int tile, int taps) {
    int size = tile == 1 ? 1 : taps;
    return axis->kernel == size && window_extent(axis) == size && axis->stride == 1;
}

/* The transforms save more than bfloat16 does in three dimensions, and in two until their larger
 * weights tell. */
static bool beats_bfloat16(const Filter *filter) {
    return filter->taps == 27 ||
           (filter->taps == 9 && filter_axis(filter, 2)->kernel == 3 &&
            minimum(filter->inputs, filter->outputs) <= MOST_CHANNELS_BESIDE_BFLOAT16);
}

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    const WindowAxis *planes = axis_of(algorithm, filter, 3);
    if (!may_transform(filter) || planes->stride != 1 || planes->kernel > MAX_PLANE_TAPS ||
        window_extent(planes) > MAX_PLANE_TAPS ||
        !(filter_is_float32(filter) || beats_bfloat16(filter))) {
        return false;
    }
    const Winograd winograd = variant_of(algorithm, filter);
    const bool can_round = winograd.bfloat16 && winograd.bfloat16->type == ONNXRUN_BFLOAT16 &&
                           planes->kernel == 1 && filter->is_constant && filter->inputs % 2 == 0;
    const WinogradKernel *kernel = winograd.kernel;
    return can_transform(axis_of(algorithm, filter, 1), kernel->width, kernel->taps) &&
           can_transform(axis_of(algorithm, filter, 2), kernel->height, kernel->taps) &&
           filter->taps == planes->kernel * axis_of(algorithm, filter, 2)->kernel * kernel->taps &&
           (!winograd.across ||
            can_transform(planes, winograd.across->width, winograd.across->taps)) &&
           (!winograd.bfloat16 || can_round);
}

static float error_of(const Convolution *convolution, const Winograd *winograd) {
    static const float growths[] = {[WINOGRAD_4X4] = WINOGRAD_4X4_GROWTH,
                                    [WINOGRAD_2X2] = WINOGRAD_2X2_GROWTH,
                                    [WINOGRAD_1X4] = WINOGRAD_1X4_GROWTH,
                                    [WINOGRAD_4X4_OF_5] = WINOGRAD_4X4_OF_5_GROWTH,
                                    [WINOGRAD_4X4X4] = WINOGRAD_4X4X4_GROWTH};
    /* Rounding the operands errs by 2^-8, root mean square, whatever k is. The promise is 2^-6. */
    const float rounded = 7 * 0x1p-8F / 0x1p-6F;
    return winograd->bfloat16 ? rounded
                              : guard_error(growths[convolution->schedule.algorithm->variant],
                                            winograd->taps * convolution->filter.inputs,
                                            winograd->sums_chunks ? WEIGHT_CHUNK : GEMM_RUN);
}

static Status plan_staging(const Call *call, const Convolution *convolution, Winograd *winograd) {
    const Schedule *schedule = &convolution->schedule;
    const int first = convolution->rank - 3;
    for (int axis = 0; axis < convolution->rank; axis++) {
        const WindowAxis *window = &convolution->axes[axis];
        const int64_t reach = window_reach(window, schedule->tile[axis]);
        winograd->patch.reaches[axis] = (Reach){axis > first    ? reach
                                                : axis == first ? winograd->slabs
                                                                : 1,
                                                1, 1};
        if (axis >= first) {
            winograd->guard.axes[axis - first] = (GuardAxis){reach,
                                                             schedule->tile[axis],
                                                             schedule->units[axis - first],
                                                             1,
                                                             window->kernel,
                                                             window->dilation,
                                                             window->kernel};
        }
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
        (winograd->keeps && !winograd->bfloat16 ? 0 : winograd->kernel->positions);
    winograd->input_matrix =
        skewed(input_planes(convolution, winograd, size) * tiles * winograd->input_pitch);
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
    bool scarce = axes[0].kernel == 1 && tiles > MAX_FEW_TILES && tiles <= MAX_SCARCE_TILES;
    return convolution->filter.packed &&
           kept_bytes(convolution, winograd) <=
               (scarce ? MAX_SCARCE_WEIGHT_BYTES : MAX_KEPT_WEIGHT_BYTES);
}

static bool propose(const Call *call, Convolution *convolution) {
    (void)call;
    Schedule *schedule = &convolution->schedule;
    Winograd *winograd = schedule->state;
    *winograd = variant_of(schedule->algorithm, &convolution->filter);
    winograd->keeps = winograd->bfloat16 || is_worth_keeping(convolution, winograd);
    /* Large weights are kept only while a budget lasts, which must not change a bit. And 5x5 tiles
     * magnify rounding so much that they need the shorter sums. */
    winograd->sums_chunks =
        !winograd->bfloat16 && (!winograd->keeps || winograd->kernel->taps == 5 ||
                                kept_bytes(convolution, winograd) > MAX_KEPT_WEIGHT_BYTES);
    schedule->units[0] = winograd->across ? winograd->across->width : 1;
    schedule->units[1] = winograd->kernel->height;
    schedule->units[2] = winograd->kernel->width;
    winograd->guard.error = error_of(convolution, winograd);
    const Filter *filter = &convolution->filter;
    return !filter->packed || guard_is_promising(filter, filter->packed, winograd->guard.error);
}

static Status prepare(Call *call, Convolution *convolution) {
    Schedule *schedule = &convolution->schedule;
    Winograd *winograd = schedule->state;
    const uint64_t key = schedule->algorithm->variant;
    const int64_t bytes = kept_bytes(convolution, winograd);
    if (winograd->keeps && !winograd->bfloat16 && bytes > MAX_KEPT_WEIGHT_BYTES &&
        !call_can_derive(call, key, bytes, MODEL_BUDGET_BYTES)) {
        winograd->keeps = false;
        choose_tile(convolution, schedule->threads);
    }
    TRY(plan_staging(call, convolution, winograd));
    schedule->prefetches_outputs = true;
    call->scratch_size = lay_out(convolution, winograd);
    return winograd->keeps ? call_derive_weights(call, key, bytes, winograd_transform_weights,
                                                 (const void **)&winograd->kept)
                           : ONNXRUN_OK;
}

static Status begin(ConvolutionRun *run) {
    const Winograd *winograd = ((const Convolution *)run->call->state)->schedule.state;
    return guard_begin(run, &winograd->guard);
}

#define WINOGRAD(label, which)                                                                     \
    {                                                                                              \
        .name = (label), .form = &guarded_form, .rotates = (int)(which) == WINOGRAD_1X4,           \
        .fusions = STAGED_FUSIONS, .variant = (which), .state_size = sizeof(Winograd),             \
        .suits = suits, .propose = propose, .cost = cost, .prepare = prepare, .begin = begin,      \
        .load = winograd_load, .compute = winograd_compute                                         \
    }

const Algorithm winograd_4x4_algorithm = WINOGRAD("winograd 4x4", WINOGRAD_4X4);
const Algorithm winograd_2x2_algorithm = WINOGRAD("winograd 2x2", WINOGRAD_2X2);
const Algorithm winograd_1x4_algorithm = WINOGRAD("winograd 1x4", WINOGRAD_1X4);
const Algorithm winograd_4x4_of_5_algorithm = WINOGRAD("winograd 4x4 of 5x5", WINOGRAD_4X4_OF_5);
const Algorithm winograd_4x4x4_algorithm = WINOGRAD("winograd 4x4x4", WINOGRAD_4X4X4);
const Algorithm winograd_2x2_bfloat16_algorithm =
    WINOGRAD("winograd 2x2 in bf16", WINOGRAD_2X2_BFLOAT16);
