/* Decides whether a convolution is worth Winograd's transforms, with which tiles, and in which
 * tiles. */
#include <math.h>

#include "engines/convolution/winograd/winograd.h"

enum {
    MAX_KEPT_WEIGHT_BYTES = 5 << 19,
    /* Between "few" tiles and this many in a plane, transforming takes a third of the time, so
     * larger weights are kept too while the model's budget for them lasts. */
    MAX_SCARCE_TILES = 32,
    MAX_SCARCE_WEIGHT_BYTES = 10 << 20,
    MODEL_BUDGET_BYTES = 64 << 20,
    /* A tile's patch and matrices may be a third as large as the transformed weights, which larger
     * tiles make less often, within these bounds. Each thread has its own. */
    SMALL_TILE_BYTES = 9 << 18,
    MAX_TILE_BYTES = 16 << 20,
    MAX_LINE_INPUTS = 128,
    NARROW_VARIANT = WINOGRAD_KERNEL_COUNT + 1,
};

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

static TileCost cost(const TileSearch *search, const int64_t *tile) {
    const Convolution *convolution = search->convolution;
    const Filter *filter = &convolution->filter;
    const Winograd *winograd = search->context;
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
    TileCost cost = {.load =
                         plane * planes * (double)winograd->slabs * STAGING_COST +
                         inputs * (INPUT_TRANSFORM_COST + (winograd->narrow ? NARROWING_COST : 0)) +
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

static bool can_transform(const WindowAxis *axis, int tile) {
    int size = tile == 1 ? 1 : 3;
    return axis->kernel == size && window_extent(axis) == size && axis->stride == 1;
}

static bool applies(const Convolution *convolution, const Winograd *winograd) {
    const WindowAxis *axes = plane_axis(convolution);
    bool fits = convolution->filter.kernel->type == ONNXRUN_FLOAT32 && axes[0].stride == 1 &&
                window_extent(&axes[0]) <= MAX_PLANE_TAPS && convolution->filter.inputs > 0 &&
                (!winograd->across || can_transform(&axes[0], winograd->across->width)) &&
                can_transform(&axes[1], winograd->kernel->height) &&
                can_transform(&axes[2], winograd->kernel->width);
    if (winograd->narrow) {
        fits = fits && winograd->narrow->type == ONNXRUN_BFLOAT16 && axes[0].kernel == 1 &&
               convolution->filter.packed && convolution->filter.inputs % 2 == 0;
    }
    for (int axis = 0; axis < convolution->rank - 3; axis++) {
        fits = fits && convolution->axes[axis].kernel == 1;
    }
    return fits;
}

static Status plan_staging(const Call *call, const Convolution *convolution, Winograd *winograd) {
    const WinogradKernel *kernel = winograd->kernel;
    int rank = convolution->rank;
    int64_t one_tile[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        one_tile[axis] = axis == rank - 1 ? kernel->width : axis == rank - 2 ? kernel->height : 1;
        int64_t reach = window_reach(&convolution->axes[axis], convolution->tile[axis]);
        winograd->patch.reaches[axis] = (Reach){axis < rank - 2 ? 1 : reach, 1, 1};
    }
    winograd->patch.reaches[rank - 3].count = winograd->slabs;
    winograd->input_pitch = input_pitch(&convolution->filter);
    winograd->patch.pitch = winograd->input_pitch;
    patch_measure(convolution, &winograd->patch);
    return direct_plan(call, convolution, convolution->axes, one_tile, &winograd->one_tile);
}

/* Returns the size of scratch. */
static int64_t lay_out(const Convolution *convolution, Winograd *winograd) {
    const Filter *filter = &convolution->filter;
    const int64_t *size = convolution->tile + convolution->rank - 3;
    const int64_t float_size = sizeof(float);
    int64_t tiles = tiles_per_plane(winograd, size);
    int64_t width = round_up(minimum(filter->outputs, gemm_panel_columns(filter->kernel)),
                             filter->kernel->lanes);
    int64_t matrices = winograd->slabs * winograd->kernel->positions;
    int64_t weight_matrices =
        filter->taps + (winograd->keeps && !winograd->narrow ? 0 : winograd->kernel->positions);
    winograd->input_matrix =
        skewed(input_planes(convolution, winograd, size) * tiles * winograd->input_pitch);
    winograd->sum_matrix = skewed(sum_planes(winograd, size) * tiles * width);
    winograd->weight_matrix = skewed(WEIGHT_CHUNK * width);
    winograd->inputs_offset = maximum(winograd->patch.bytes, winograd->one_tile.patch.bytes);
    winograd->sums_offset =
        winograd->inputs_offset + matrices * winograd->input_matrix * float_size;
    winograd->weights_offset = winograd->sums_offset + matrices * winograd->sum_matrix * float_size;
    return winograd->weights_offset + weight_matrices * winograd->weight_matrix * float_size;
}

static double choose_tiles(const Convolution *convolution, const Winograd *winograd, int threads,
                           int64_t *tile) {
    TileSearch search = {convolution,
                         {winograd->across ? winograd->across->width : 1, winograd->kernel->height,
                          winograd->kernel->width},
                         cost,
                         winograd};
    return choose_tile(&search, threads, tile);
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

/* The variants are each kernel on its own, then the largest with the planes transformed too, and
 * then the smallest in bfloat16, whose rounding it magnifies by only 1.7. */
static Winograd variant_at(const Call *call, const Convolution *convolution, int index) {
    const WinogradKernel *kernels = call->runtime->kernels->convolution->winograd;
    Winograd variant = {&kernels[WINOGRAD_4X4], &kernels[WINOGRAD_1X4],
                        kernels[WINOGRAD_1X4].positions, 1};
    if (index == NARROW_VARIANT) {
        return (Winograd){
            &kernels[WINOGRAD_2X2], NULL, 1, 1,
            gemm_select(call->runtime->kernels, ONNXRUN_FLOAT32, call->runtime->precision)};
    }
    return index < WINOGRAD_KERNEL_COUNT
               ? (Winograd){&kernels[index], NULL, 1, plane_axis(convolution)->kernel}
               : variant;
}

/* Wide layers over one line belong to encoders of text, where neighbouring positions differ greatly
 * in size and later layers magnify errors. A tile would pass the rounding of its largest position
 * on to the others, and with three taps it saves little. */
static bool is_text_layer(const Convolution *convolution) {
    const WindowAxis *axes = plane_axis(convolution);
    return axes[0].input == 1 && axes[1].input == 1 && convolution->filter.taps == 3 &&
           convolution->filter.inputs > MAX_LINE_INPUTS;
}

Status winograd_prepare(Call *call, Convolution *convolution, double direct_time) {
    if (is_text_layer(convolution)) {
        return ONNXRUN_OK;
    }
    Winograd best = {0};
    int best_index = 0;
    double best_time = direct_time;
    for (int index = 0; index <= NARROW_VARIANT; index++) {
        Winograd variant = variant_at(call, convolution, index);
        if (!applies(convolution, &variant)) {
            continue;
        }
        variant.keeps = variant.narrow || is_worth_keeping(convolution, &variant);
        int64_t tile[MAX_RANK];
        double time = choose_tiles(convolution, &variant, 1, tile);
        if (time < best_time) {
            best = variant;
            best_index = index;
            best_time = time;
        }
    }
    if (!best.kernel) {
        return winograd_prepare_pieces(call, convolution, direct_time);
    }
    Winograd *winograd = call_allocate(call, 1, sizeof *winograd);
    if (!winograd) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    /* Without plane taps, keeping changes no bit, so it may depend on what else has been kept. */
    if (best.keeps && !best.narrow && kept_bytes(convolution, &best) > MAX_KEPT_WEIGHT_BYTES) {
        best.keeps =
            call_can_derive(call, best_index, kept_bytes(convolution, &best), MODEL_BUDGET_BYTES);
    }
    *winograd = best;
    choose_tiles(convolution, winograd, convolution->threads, convolution->tile);
    TRY(plan_staging(call, convolution, winograd));
    convolution->plan = winograd;
    convolution->fetches_outputs = true;
    convolution->load = winograd_load;
    convolution->compute = winograd_compute;
    call->kernel = best.across   ? "winograd 4x4x4"
                   : best.narrow ? "winograd 2x2 in bf16"
                                 : best.kernel->name;
    call->scratch_size = lay_out(convolution, winograd);
    return best.keeps
               ? call_derive_weights(call, best_index, kept_bytes(convolution, winograd),
                                     winograd_transform_weights, (const void **)&winograd->kept)
               : ONNXRUN_OK;
}
