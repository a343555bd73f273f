/* Direct convolution by paired products (kernels/gemm/paired.h). Loading gathers each output's
 * window into a row of its own, and applies a gate on the way. */
#include "kernels/gemm/paired.h"

#include <math.h>

#include "engines/convolution/convolution.h"

enum {
    /* In multiply-adds, what pairing adds for each row, each vector of it, and each of sums. */
    ROW_COST = 20,
    STAGING_COST = 9,
    SUM_COST = 3,
};

typedef struct Paired {
    Direct direct;
    bool plainly;
    int64_t factors_offset, rows_offset; /* in scratch, after the patch */
} Paired;

static int64_t full_depth(const Filter *filter) { return filter->taps * filter->inputs; }

/* These two are for one row, in multiply-adds. */
static double staging_cost(const Filter *filter) {
    int64_t runs = filter->taps / filter->width;
    int64_t vectors = runs * divide_up(filter->inputs * filter->width, filter->kernel->lanes);
    return ROW_COST + STAGING_COST * (double)vectors;
}

static double saving(const Filter *filter) {
    /* Measured, of the one multiply that each pair should save. A narrow panel saves none. */
    const double realised = 0.75;
    int64_t vectors = divide_up(filter->outputs, filter->kernel->lanes);
    int64_t pairs = full_depth(filter) / 3 * (vectors - vectors % 2);
    return realised * (double)pairs - (double)(SUM_COST * vectors);
}

static void load(Work *work) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    const Paired *paired = convolution->plan;
    const float *factors = filter->scales->factors;
    if (convolution->gated) {
        const float *gate = tensor_at(work->call->inputs[INPUT_GATE],
                                      work->begin[convolution->batch_axis] * filter->inputs);
        float *gated = (float *)(work->scratch + paired->factors_offset);
        for (int64_t input = 0; input < filter->inputs; input++) {
            gated[input] = factors[input] * gate[input];
        }
        factors = gated;
    }
    work->inputs = direct_load(work, &paired->direct, work->scratch);
    float *rows = (float *)(work->scratch + paired->rows_offset);
    for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
        GemmBlock block = {.rows = work->size[convolution->rank - 1],
                           .line_count = work->size[convolution->rank - 2]};
        direct_use_inputs(work, &paired->direct, plane, &block);
        work->call->runtime->kernels->paired->stage(&block, factors, rows);
        rows += block.rows * block.line_count * paired_pitch(full_depth(filter));
    }
}

static void compute(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    const Paired *paired = convolution->plan;
    const float *rows = (const float *)(work->scratch + paired->rows_offset);
    PairedScales scales = {NULL, filter->scales->scales + work->column,
                           filter->scales->corrections + work->column};
    for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
        GemmBlock block = work_plane(work, plane);
        work_use_weights(work, &block);
        block.a = rows;
        block.k = full_depth(filter);
        work->call->runtime->kernels->paired->multiply(&block, &scales, paired->plainly);
        rows += block.rows * block.line_count * paired_pitch(block.k);
    }
}

static TileCost cost(const TileSearch *search, const int64_t *tile) {
    const Convolution *convolution = search->convolution;
    const Filter *filter = &convolution->filter;
    const PairedKernels *kernels = search->context;
    int last = convolution->rank - 1;
    bool joins = tile[last] == convolution->axes[last].output;
    int64_t line = tile[last] * (joins ? tile[last - 1] : 1);
    double planes = (double)plane_count(last + 1, tile);
    double pixels = planes * (double)(tile[last - 1] * tile[last]);
    double tiles = (double)divide_up(line, kernels->mr);
    double mr = tiles * (kernels->mr - 2);
    /* Each tile costs a little beyond its rows. */
    double rows = pixels * (fmax(mr, (double)line) + tiles / 4) / (double)line;
    double vectors = (double)divide_up(filter->outputs, filter->kernel->lanes);
    double row_bytes = pixels * (double)paired_pitch(full_depth(filter)) * sizeof(float);
    return (TileCost){.load = pixels * staging_cost(filter) + patch_cost(row_bytes, pixels),
                      .compute = rows * ((double)full_depth(filter) * vectors - saving(filter)) +
                                 direct_traffic_cost(convolution, tile, row_bytes)};
}

static Status prepare(Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    const PairedKernels *kernels = call->runtime->kernels->paired;
    Paired *paired = call_allocate(call, 1, sizeof *paired);
    if (!paired) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    direct_join_axes(convolution);
    TileSearch search = {convolution, {1, 1, 1}, cost, kernels};
    choose_tile(&search, convolution->threads, convolution->tile);
    TRY(direct_plan(call, convolution, convolution->axes, convolution->tile, &paired->direct));
    int last = convolution->rank - 1;
    int64_t rows = plane_count(last + 1, convolution->tile) * convolution->tile[last - 1] *
                   convolution->tile[last];
    int64_t row_bytes = paired_pitch(full_depth(filter)) * (int64_t)sizeof(float);
    paired->plainly = tensor_count(call->outputs[OUTPUT_Y]) / filter->outputs < MIN_PAIRED_ROWS;
    paired->factors_offset = paired->direct.patch.bytes;
    paired->rows_offset = paired->factors_offset + row_bytes;
    convolution->plan = paired;
    convolution->load = load;
    convolution->compute = compute;
    call->kernel = "paired";
    call->scratch_size = paired->rows_offset + (rows + kernels->mr) * row_bytes;
    return ONNXRUN_OK;
}

const Method paired_method = {.prepare = prepare};

Status paired_adopt(const Packing *packing, Filter *filter, char *packed) {
    if (!gemm_can_pair(packing, filter->kernel) || filter->method != &dense_method ||
        filter->groups != 1 || saving(filter) <= staging_cost(filter) ||
        filter_may_suit_winograd(packing->node, filter)) {
        return ONNXRUN_OK;
    }
    int64_t k = full_depth(filter);
    PairedScales *scales = gemm_allocate_scales(packing, 1, k, filter->outputs);
    if (!scales) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    if (packing->kernels->paired->balance((float *)packed, k, filter->outputs, scales)) {
        filter->method = &paired_method;
        filter->scales = scales;
    }
    return ONNXRUN_OK;
}
