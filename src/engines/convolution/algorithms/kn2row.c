/* kn2row, for convolutions with too few output channels to fill a vector, as in the last layer of
 * an image or sound generator. The taps along a line become columns: each input pixel is multiplied
 * by all of them at once, and an output is the sum of a diagonal of those products. */
#include "engines/convolution/algorithms/implicit_gemm.h"

enum {
    MAX_OUTPUTS = 4,
    MAX_WIDTH = 64,
    MAX_DILATION = 4,
    /* With fewer products behind it, adding up a diagonal costs more than the empty lanes. */
    MIN_K = 8,
};

typedef struct Kn2row {
    ImplicitGemm lines; /* with no taps along the last axis */
    int64_t pitch;
} Kn2row;

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    const WindowAxis *line = filter_axis(filter, 1);
    return type_in(filter->source.a_type, TYPES_SINGLE_OR_HALF) &&
           !filter->parameters->transposed &&
           filter->outputs <= minimum(MAX_OUTPUTS, filter->kernels->lanes / 2) &&
           line->kernel > 1 && line->kernel <= MAX_WIDTH && line->stride == 1 &&
           line->dilation <= MAX_DILATION && filter->taps / line->kernel * filter->inputs >= MIN_K;
}

static void describe(Filter *filter) { filter_describe_panels(filter, filter->width); }

static const WeightForm form = {describe, filter_pack_panels};

static void compute(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    const Kn2row *kn2row = convolution->schedule.state;
    const WindowAxis *axis = &convolution->axes[convolution->rank - 1];
    float *products = (float *)(work->scratch + kn2row->lines.patch.bytes);
    for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
        GemmBlock sums = work_plane(work, plane);
        GemmBlock block = {.rows = window_reach(axis, sums.rows),
                           .columns = kn2row->pitch,
                           .b = work->weights,
                           .prefetcher = work->prefetcher,
                           .c = products,
                           .c_stride = kn2row->pitch};
        implicit_gemm_use_inputs(work, &kn2row->lines, plane, &block);
        for (int64_t line = 0; line < sums.line_count; line++) {
            filter->kernel->multiply(&block);
            block.a = (const float *)block.a + block.a_line_stride;
            work->call->runtime->kernels->convolution->add_diagonals(
                &(Diagonals){products, kn2row->pitch,
                             axis->dilation * kn2row->pitch + filter->outputs, axis->kernel},
                &sums, line);
        }
    }
}

/* A line costs as much as its whole reach, which implicit GEMM's does not. */
static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    int last = convolution->rank - 1;
    TileCost cost = implicit_gemm_cost(convolution, tile);
    double reach = (double)window_reach(&convolution->axes[last], tile[last]);
    cost.compute *= reach / (double)(tile[last] * convolution->filter.width);
    return cost;
}

static Status prepare(Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    int last = convolution->rank - 1;
    WindowAxis axes[MAX_RANK];
    int64_t tile[MAX_RANK];
    for (int axis = 0; axis <= last; axis++) {
        axes[axis] = convolution->axes[axis];
        tile[axis] = convolution->schedule.tile[axis];
    }
    tile[last] = window_reach(&axes[last], tile[last]);
    axes[last].kernel = 1;
    Kn2row *kn2row = convolution->schedule.state;
    TRY(implicit_gemm_plan(call, convolution, axes, tile, &kn2row->lines));
    kn2row->pitch = round_up(filter->width * filter->outputs, filter->kernel->lanes);
    /* The diagonals are read in whole vectors. */
    call->scratch_size =
        kn2row->lines.patch.bytes + (tile[last] + 1) * kn2row->pitch * sizeof(float);
    return ONNXRUN_OK;
}

const Algorithm kn2row_algorithm = {
    .name = "kn2row",
    .form = &form,
    .fusions = STAGED_FUSIONS | FUSE_DEPTH_FIRST,
    .state_size = sizeof(Kn2row),
    .suits = suits,
    .cost = cost,
    .prepare = prepare,
    .load = implicit_gemm_load,
    .compute = compute,
};
