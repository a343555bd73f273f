/* Convolutions with too few output channels to fill a vector, as in the last layer of an image or
 * sound generator. The taps along a line become columns: each input pixel is multiplied by all of
 * them at once, and an output is the sum of a diagonal of those products. */
#include "engines/convolution/convolution.h"

enum {
    MAX_NARROW_OUTPUTS = 4,
    MAX_NARROW_WIDTH = 64,
    MAX_NARROW_DILATION = 4,
    /* With fewer products behind it, adding up a diagonal costs more than the empty lanes. */
    MIN_NARROW_DEPTH = 8,
};

typedef struct Narrow {
    Direct lines; /* with no taps along the last axis */
    int64_t pitch;
} Narrow;

static int64_t last_entry(const Node *node, const char *name) {
    Attribute list = attribute_get(node, name, ATTRIBUTE_INTS);
    return list.count ? list.ints[list.count - 1] : 1;
}

static bool suits(const Filter *filter, const Node *node) {
    return filter->kernel->type == ONNXRUN_FLOAT32 && filter->outputs <= MAX_NARROW_OUTPUTS &&
           filter->outputs * 2 <= filter->kernel->lanes && filter->width > 1 &&
           filter->width <= MAX_NARROW_WIDTH &&
           filter->taps / filter->width * filter->inputs >= MIN_NARROW_DEPTH &&
           last_entry(node, "strides") == 1 && last_entry(node, "dilations") <= MAX_NARROW_DILATION;
}

static int64_t group_bytes(const Filter *filter) {
    return gemm_packed_bytes(filter->kernel, filter->taps / filter->width * filter->inputs,
                             filter->width * filter->outputs);
}

static void pack(const Kernels *kernels, const Filter *filter, void *packed,
                 const Tensor *weights) {
    filter_pack_taps_as_columns(kernels, filter, packed, weights, filter->width);
}

static void load(Work *work) {
    const Narrow *narrow = work->convolution->plan;
    work->inputs = direct_load(work, &narrow->lines, work->scratch);
}

static void compute(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    const Narrow *narrow = convolution->plan;
    const WindowAxis *axis = &convolution->axes[convolution->rank - 1];
    float *products = (float *)(work->scratch + narrow->lines.patch.bytes);
    for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
        GemmBlock sums = work_plane(work, plane);
        GemmBlock block = {.rows = window_reach(axis, sums.rows),
                           .columns = narrow->pitch,
                           .b = work->weights,
                           .prefetcher = work->prefetcher,
                           .c = products,
                           .c_stride = narrow->pitch};
        direct_use_inputs(work, &narrow->lines, plane, &block);
        for (int64_t line = 0; line < sums.line_count; line++) {
            filter->kernel->multiply(&block);
            block.a = (const float *)block.a + block.a_line_stride;
            work->call->runtime->kernels->convolution->add_diagonals(
                &(Diagonals){products, narrow->pitch,
                             axis->dilation * narrow->pitch + filter->outputs, axis->kernel},
                &sums, line);
        }
    }
}

/* A line costs as much as its whole reach, which direct convolution's does not. */
static TileCost cost(const TileSearch *search, const int64_t *tile) {
    const Convolution *convolution = search->convolution;
    int last = convolution->rank - 1;
    TileCost direct = direct_cost(search, tile);
    double reach = (double)window_reach(&convolution->axes[last], tile[last]);
    direct.compute *= reach / (double)(tile[last] * convolution->filter.width);
    return direct;
}

static Status prepare(Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    int last = convolution->rank - 1;
    TileSearch search = {convolution, {1, 1, 1}, cost};
    choose_tile(&search, convolution->threads, convolution->tile);
    WindowAxis axes[MAX_RANK];
    int64_t tile[MAX_RANK];
    for (int axis = 0; axis <= last; axis++) {
        axes[axis] = convolution->axes[axis];
        tile[axis] = convolution->tile[axis];
    }
    tile[last] = window_reach(&axes[last], tile[last]);
    axes[last].kernel = 1;
    Narrow *narrow = call_allocate(call, 1, sizeof *narrow);
    if (!narrow) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(direct_plan(call, convolution, axes, tile, &narrow->lines));
    narrow->pitch = round_up(filter->width * filter->outputs, filter->kernel->lanes);
    convolution->plan = narrow;
    convolution->load = load;
    convolution->compute = compute;
    call->kernel = "narrow";
    /* The diagonals are read in whole vectors. */
    call->scratch_size =
        narrow->lines.patch.bytes + (tile[last] + 1) * narrow->pitch * sizeof(float);
    return ONNXRUN_OK;
}

const Method narrow_method = {suits, group_bytes, pack, prepare};
