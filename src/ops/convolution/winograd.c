/* Winograd convolution: the last two axes are transformed tile by tile, after which each position
 * in a tile is a matrix product of its own. Taps along the axis before them stay ordinary taps.
 *
 * Transformed weights are four times as large as the originals. Small ones are kept; large ones,
 * which belong to layers with few tiles, would cost more to read from memory than they cost to
 * transform again in cache for each box. */
#include <math.h>

#include "ops/convolution/convolution.h"

enum {
    MAX_KEPT_WEIGHT_BYTES = 4 << 20,
    /* How many input channels of a panel are transformed at a time when they are not kept. */
    WEIGHT_CHUNK = 64,
    MAX_PLANE_TAPS = 16,
    /* In multiply-adds: for each plane, for each staged vector, and for each position and vector.
     */
    PLANE_COST = 600,
    STAGING_COST = 8,
    INPUT_TRANSFORM_COST = 5,
    OUTPUT_TRANSFORM_COST = 5,
    WEIGHT_TRANSFORM_COST = 4,
    /* Matrices this many floats longer than their rows do not compete for sets of the cache. */
    SKEW = MEMORY_ALIGNMENT / sizeof(float),
};

typedef struct Winograd {
    const WinogradKernel *kernel;
    const float *kept; /* [group][panel][position][plane tap][input], or NULL */
    bool keeps;
    Patch plane;
    Direct one_tile; /* for tiles that are not finite */
    /* In floats. */
    int64_t input_pitch, input_matrix, sum_matrix, weight_matrix;
    /* Of the parts of scratch, in bytes. The staged plane or tile comes first. */
    int64_t inputs_offset, sums_offset, weights_offset;
} Winograd;

static const WindowAxis *plane_axis(const Convolution *convolution) {
    return &convolution->axes[convolution->rank - 3];
}

static int64_t tiles_per_plane(const WinogradKernel *kernel, int rank, const int64_t *size) {
    return divide_up(size[rank - 2], kernel->height) * divide_up(size[rank - 1], kernel->width);
}

static int64_t kept_bytes(const Convolution *convolution, const WinogradKernel *kernel,
                          int64_t columns) {
    const Filter *filter = &convolution->filter;
    int64_t depth = kernel->positions * plane_axis(convolution)->kernel * filter->inputs;
    return dot_packed_bytes(filter->kernel, depth, columns);
}

static void load(Work *work) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->plan;
    int rank = convolution->rank;
    int64_t start[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        start[axis] = window_position(&convolution->axes[axis], work->begin[axis], 0);
    }
    TileGrid grid = {.pixels = (float *)work->scratch,
                     .line_stride = winograd->plane.strides[rank - 2],
                     .pixel_stride = winograd->plane.pitch,
                     .height = work->size[rank - 2],
                     .width = work->size[rank - 1],
                     .channels = convolution->filter.inputs,
                     .matrices = (float *)(work->scratch + winograd->inputs_offset),
                     .position_stride = winograd->input_matrix,
                     .row_stride = winograd->input_pitch};
    int64_t planes = window_reach(plane_axis(convolution), work->size[rank - 3]);
    for (int64_t plane = 0; plane < planes; plane++, start[rank - 3]++) {
        patch_fill(work, &winograd->plane, start, work->scratch);
        winograd->kernel->transform_inputs(&grid);
        grid.matrices += tiles_per_plane(winograd->kernel, rank, work->size) * grid.row_stride;
    }
}

/* The product for the first position and the first plane tap, without its weights. */
static DotBlock first_product(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->plan;
    int rank = convolution->rank;
    int64_t width = round_up(work->columns, convolution->filter.kernel->lanes);
    return (DotBlock){.rows = work->size[rank - 3] *
                              tiles_per_plane(winograd->kernel, rank, work->size),
                      .columns = width,
                      .depth = convolution->filter.inputs,
                      .a = work->scratch + winograd->inputs_offset,
                      .a_stride = winograd->input_pitch,
                      .c = work->scratch + winograd->sums_offset,
                      .c_stride = width};
}

static void multiply_positions(const Work *work, DotBlock block, int64_t weight_matrix) {
    const Winograd *winograd = work->convolution->plan;
    for (int position = 0; position < winograd->kernel->positions; position++) {
        const float *next = (const float *)block.b + weight_matrix;
        block.b_upcoming = winograd->kept ? next : block.b_upcoming;
        work->convolution->filter.kernel->multiply(&block);
        block.a = (const float *)block.a + winograd->input_matrix;
        block.b = next;
        block.c = (float *)block.c + winograd->sum_matrix;
    }
}

static void multiply_kept(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->plan;
    const WindowAxis *axis = plane_axis(convolution);
    DotBlock block = first_product(work);
    int64_t offsets[MAX_PLANE_TAPS];
    int64_t tiles = tiles_per_plane(winograd->kernel, convolution->rank, work->size);
    for (int64_t tap = 0; tap < axis->kernel; tap++) {
        offsets[tap] = tap * axis->dilation * tiles * winograd->input_pitch;
    }
    block.offsets = offsets;
    block.tap_count = axis->kernel;
    block.b = (const char *)winograd->kept +
              work->group * kept_bytes(convolution, winograd->kernel, convolution->filter.outputs) +
              kept_bytes(convolution, winograd->kernel, work->column);
    multiply_positions(work, block, axis->kernel * block.depth * block.columns);
}

/* The original weights of one plane tap of the panel that starts at `column`. */
static const float *original_weights(const Convolution *convolution, const char *group,
                                     int64_t column, int64_t width, int64_t tap) {
    const Filter *filter = &convolution->filter;
    int64_t depth = filter->taps * filter->inputs;
    return (const float *)group + column * depth +
           tap * (depth / plane_axis(convolution)->kernel) * width;
}

/* Layers of this kind have few planes, so it pays to skip those of padding. The middle tap goes
 * first and skips nothing, since it also clears the sums. */
static void multiply_transforming(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->plan;
    const WindowAxis *axis = plane_axis(convolution);
    const DotBlock first = first_product(work);
    int64_t planes = work->size[convolution->rank - 3];
    int64_t tiles = first.rows / planes;
    float *weights = (float *)(work->scratch + winograd->weights_offset);
    for (int64_t turn = 0; turn < axis->kernel; turn++) {
        int64_t tap = (turn + axis->kernel / 2) % axis->kernel;
        int64_t start = window_position(axis, work->begin[convolution->rank - 3], tap);
        Span used = turn == 0 || convolution->border != PAD_CONSTANT
                        ? (Span){0, planes}
                        : span_inside(start, 1, planes, axis->input);
        const float *originals =
            original_weights(convolution, work->weights, work->column, first.columns, tap);
        for (int64_t k = 0; used.begin < used.end && k < first.depth; k += WEIGHT_CHUNK) {
            DotBlock block = first;
            block.rows = (used.end - used.begin) * tiles;
            block.depth = minimum(first.depth - k, WEIGHT_CHUNK);
            block.a = (const float *)first.a + k +
                      (used.begin + tap * axis->dilation) * tiles * block.a_stride;
            block.b = weights;
            block.c = (float *)first.c + used.begin * tiles * block.c_stride;
            block.accumulates = turn > 0 || k > 0;
            winograd->kernel->transform_weights(
                weights, winograd->weight_matrix, originals + k * block.columns,
                first.depth * block.columns, block.depth * block.columns);
            multiply_positions(work, block, winograd->weight_matrix);
        }
    }
}

static bool transform_outputs(const Work *work, int64_t plane, const float *sums) {
    const Winograd *winograd = work->convolution->plan;
    DotBlock block = work_plane(work, plane);
    TileGrid grid = {.pixels = block.c,
                     .line_stride = block.c_line_stride,
                     .pixel_stride = block.c_stride,
                     .height = block.line_count,
                     .width = block.rows,
                     .channels = block.columns,
                     .matrices = (float *)sums,
                     .position_stride = winograd->sum_matrix,
                     .row_stride =
                         round_up(block.columns, work->convolution->filter.kernel->lanes)};
    return winograd->kernel->transform_outputs(&grid, &block.finish);
}

/* The transforms spread a NaN or an infinity over its whole tile, so such tiles are done again. */
static void repair_plane(const Work *work, int64_t plane, const float *sums, int64_t row_stride) {
    const Winograd *winograd = work->convolution->plan;
    const WinogradKernel *kernel = winograd->kernel;
    int last = work->convolution->rank - 1;
    for (int64_t y = 0; y < work->size[last - 1]; y += kernel->height) {
        for (int64_t x = 0; x < work->size[last]; x += kernel->width, sums += row_stride) {
            Work tile = *work;
            work_narrow(&tile, last - 2, plane, 1, 1);
            work_narrow(&tile, last - 1, y, minimum(work->size[last - 1] - y, kernel->height), 1);
            work_narrow(&tile, last, x, minimum(work->size[last] - x, kernel->width), 1);
            if (!transform_outputs(&tile, 0, sums)) {
                tile.inputs = direct_load(&tile, &winograd->one_tile, work->scratch);
                direct_compute(&tile, &winograd->one_tile);
            }
        }
    }
}

static void compute(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->plan;
    int64_t width = dot_panel_columns(convolution->filter.kernel);
    int64_t tiles = tiles_per_plane(winograd->kernel, convolution->rank, work->size);
    for (int64_t done = 0; done < work->columns; done += width) {
        Work panel = *work;
        panel.column += done;
        panel.columns = minimum(work->columns - done, width);
        panel.sums += done * sizeof(float);
        panel.bias = work->bias ? work->bias + done * sizeof(float) : NULL;
        winograd->kept ? multiply_kept(&panel) : multiply_transforming(&panel);
        int64_t row_stride = round_up(panel.columns, convolution->filter.kernel->lanes);
        const float *sums = (const float *)(work->scratch + winograd->sums_offset);
        for (int64_t plane = 0; plane < work->size[convolution->rank - 3]; plane++) {
            if (!transform_outputs(&panel, plane, sums)) {
                repair_plane(&panel, plane, sums, row_stride);
            }
            sums += tiles * row_stride;
        }
    }
}

static void transform_all_weights(Call *call, void *kept) {
    const Convolution *convolution = call->state;
    const Filter *filter = &convolution->filter;
    const WinogradKernel *kernel = ((const Winograd *)convolution->plan)->kernel;
    int64_t taps = plane_axis(convolution)->kernel;
    int64_t panel = dot_panel_columns(filter->kernel);
    float *to = kept;
    for (int64_t group = 0; group < filter->groups; group++) {
        for (int64_t column = 0; column < filter->outputs; column += panel) {
            int64_t width =
                round_up(minimum(filter->outputs - column, panel), filter->kernel->lanes);
            int64_t count = filter->inputs * width;
            for (int64_t tap = 0; tap < taps; tap++) {
                const float *from = original_weights(
                    convolution, filter->packed + group * filter->group_bytes, column, width, tap);
                kernel->transform_weights(to + tap * count, taps * count, from, count, count);
            }
            to += kernel->positions * taps * count;
        }
    }
}

static BoxCost cost(const BoxSearch *search, const int64_t *box) {
    const Convolution *convolution = search->convolution;
    const Filter *filter = &convolution->filter;
    const Winograd *winograd = search->context;
    const WindowAxis *axis = plane_axis(convolution);
    const double positions = winograd->kernel->positions;
    const double vector_bytes = filter->kernel->lanes * sizeof(float);
    int rank = convolution->rank;
    int64_t tiles = tiles_per_plane(winograd->kernel, rank, box);
    int64_t rows = tiles * box[rank - 3];
    double planes = (double)window_reach(axis, box[rank - 3]);
    double input_vectors = (double)divide_up(filter->inputs, filter->kernel->lanes);
    double output_vectors = (double)divide_up(filter->outputs, filter->kernel->lanes);
    double panels = ceil(output_vectors / 2);
    double staged = planes * input_vectors * (double)(box[rank - 1] + 2) *
                    (double)window_reach(&convolution->axes[rank - 2], box[rank - 2]);
    double inputs = positions * planes * (double)tiles * input_vectors;
    double sums = positions * (double)rows * output_vectors;
    double steps = (double)(axis->kernel * filter->inputs);
    double weights = positions * steps * output_vectors;
    double chunks =
        winograd->keeps ? 1 : (double)(axis->kernel * divide_up(filter->inputs, WEIGHT_CHUNK));
    double footprint = (inputs + (sums + weights / chunks) / panels) * vector_bytes;
    double products =
        positions * chunks * multiply_cost(filter->kernel, rows, filter->outputs, steps / chunks);
    /* What the microkernel reads and writes mostly arrives while it works. */
    double overlapped = traffic_cost((inputs * panels + sums * chunks) * vector_bytes, footprint) +
                        traffic_cost(weights * vector_bytes, footprint + weights * vector_bytes);
    return (BoxCost){.load = staged * STAGING_COST + inputs * INPUT_TRANSFORM_COST +
                             traffic_cost(inputs * vector_bytes, footprint) + planes * PLANE_COST,
                     .compute = products + overlapped / 2 + sums * OUTPUT_TRANSFORM_COST +
                                (winograd->keeps ? 0 : weights * WEIGHT_TRANSFORM_COST)};
}

static bool applies(const Convolution *convolution, const WinogradKernel *kernel) {
    const WindowAxis *axes = plane_axis(convolution);
    bool fits = convolution->filter.kernel->type == ONNXRUN_FLOAT32 && axes[0].stride == 1 &&
                window_extent(&axes[0]) <= MAX_PLANE_TAPS && convolution->filter.inputs > 0;
    for (int axis = 1; axis < 3; axis++) {
        int size = axis == 1 && kernel->height == 1 ? 1 : 3;
        fits = fits && axes[axis].kernel == size && window_extent(&axes[axis]) == size &&
               axes[axis].stride == 1;
    }
    for (int axis = 0; axis < convolution->rank - 3; axis++) {
        fits = fits && convolution->axes[axis].kernel == 1;
    }
    return fits;
}

static int64_t skewed(int64_t floats) { return round_up(floats, 2 * SKEW) + SKEW; }

static Status lay_out(Call *call, const Convolution *convolution, Winograd *winograd) {
    const Filter *filter = &convolution->filter;
    const WinogradKernel *kernel = winograd->kernel;
    const int64_t *box = convolution->box;
    int rank = convolution->rank;
    int64_t tile[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        tile[axis] = axis == rank - 1 ? kernel->width : axis == rank - 2 ? kernel->height : 1;
        int64_t count = axis < rank - 2 ? 1 : window_reach(&convolution->axes[axis], box[axis]);
        winograd->plane.reaches[axis] = (Reach){count, 1, 1};
    }
    TRY(direct_plan(call, convolution, convolution->axes, tile, &winograd->one_tile));
    int64_t channels = round_up(filter->inputs, filter->kernel->lanes);
    winograd->input_pitch = channels + (channels % (8 * SKEW) == 0 ? SKEW : 0);
    winograd->plane.pitch = winograd->input_pitch;
    patch_measure(convolution, &winograd->plane);

    int64_t tiles = tiles_per_plane(kernel, rank, box);
    int64_t planes = window_reach(plane_axis(convolution), box[rank - 3]);
    int64_t width = round_up(minimum(filter->outputs, dot_panel_columns(filter->kernel)),
                             filter->kernel->lanes);
    int64_t matrix_bytes = kernel->positions * (int64_t)sizeof(float);
    winograd->input_matrix = skewed(planes * tiles * winograd->input_pitch);
    winograd->sum_matrix = skewed(box[rank - 3] * tiles * width);
    winograd->weight_matrix = winograd->keeps ? 0 : skewed(WEIGHT_CHUNK * width);
    winograd->inputs_offset = maximum(winograd->plane.bytes, winograd->one_tile.patch.bytes);
    winograd->sums_offset = winograd->inputs_offset + winograd->input_matrix * matrix_bytes;
    winograd->weights_offset = winograd->sums_offset + winograd->sum_matrix * matrix_bytes;
    call->scratch_size = winograd->weights_offset + winograd->weight_matrix * matrix_bytes;
    return ONNXRUN_OK;
}

static double choose_tiles(const Convolution *convolution, const Winograd *winograd, int threads,
                           int64_t *box) {
    BoxSearch search = {
        convolution, {1, winograd->kernel->height, winograd->kernel->width}, cost, winograd};
    return choose_box(&search, threads, box);
}

Status winograd_prepare(Call *call, Convolution *convolution, double direct_time) {
    const Filter *filter = &convolution->filter;
    const WinogradKernel *kernels = call->runtime->kernels->convolution->winograd;
    Winograd best = {0};
    double best_time = direct_time;
    int64_t bytes = 0;
    for (int index = 0; index < WINOGRAD_KERNEL_COUNT; index++) {
        if (!applies(convolution, &kernels[index])) {
            continue;
        }
        int64_t size = filter->groups * kept_bytes(convolution, &kernels[index], filter->outputs);
        Winograd trial = {&kernels[index],
                          .keeps = filter->packed && size <= MAX_KEPT_WEIGHT_BYTES};
        int64_t box[MAX_RANK];
        double time = choose_tiles(convolution, &trial, 1, box);
        if (time < best_time) {
            best = trial;
            best_time = time;
            bytes = size;
        }
    }
    if (!best.kernel) {
        return ONNXRUN_OK;
    }
    Winograd *winograd = call_allocate(call, 1, sizeof *winograd);
    if (!winograd) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    *winograd = best;
    choose_tiles(convolution, winograd, thread_pool_size(call->runtime->threads), convolution->box);
    convolution->plan = winograd;
    convolution->load = load;
    convolution->compute = compute;
    call->kernel = best.kernel->name;
    TRY(lay_out(call, convolution, winograd));
    return best.keeps ? call_derive_weights(call, best.kernel - kernels, bytes,
                                            transform_all_weights, (const void **)&winograd->kept)
                      : ONNXRUN_OK;
}
