/* The products of a Winograd convolution, and the transformed weights that they need.
 *
 * Those are four or eight times as large as the originals. Small ones are kept. Large ones would
 * double a model's memory, and take as long to fetch as to make, so they are made again in cache
 * for each output tile, a chunk at a time. */
#include "engines/convolution/algorithms/winograd/winograd.h"
#include "kernels/gemm/panels.h"

/* Some input channels of one panel, for one slab or tap of the products. */
typedef struct Chunk {
    int64_t column, width;
    int64_t turn, first, k;
} Chunk;

int64_t winograd_weight_bytes(const Convolution *convolution, const Winograd *winograd,
                              int64_t columns) {
    const Filter *filter = &convolution->filter;
    int64_t matrices = winograd->slabs * winograd->kernel->positions;
    return gemm_packed_bytes(product_kernel(filter, winograd),
                             matrices * winograd->taps * filter->inputs, columns);
}

/* Plane taps take their turns from the middle one on: see multiply_transforming. */
static int64_t tap_of(const Winograd *winograd, int64_t turn) {
    return winograd->across ? 0 : (turn + winograd->taps / 2) % winograd->taps;
}

/* The original taps that are transformed together. */
static int64_t taps_per_plane(const Convolution *convolution) {
    const WinogradKernel *kernel = ((const Winograd *)convolution->schedule.state)->kernel;
    return (int64_t)kernel->taps * (kernel->height > 1 ? kernel->taps : 1);
}

/* The original taps from the chunk's first on: the last piece may have fewer than the others. */
static int64_t taps_left(const Convolution *convolution, Chunk chunk) {
    return convolution->filter.taps -
           tap_of(convolution->schedule.state, chunk.turn) * taps_per_plane(convolution);
}

static const float *originals_of(const Convolution *convolution, const char *group, Chunk chunk) {
    const Filter *filter = &convolution->filter;
    int64_t tap = filter->taps - taps_left(convolution, chunk);
    return (const float *)group + panel_offset(filter->taps * filter->inputs, filter->outputs,
                                               filter->kernel->lanes,
                                               tap * filter->inputs + chunk.first, chunk.column);
}

/* The chunk's weights as the taps of one plane: the originals, or a mixture of them in `scratch`.
 */
static const float *plane_weights(const Call *call, const char *group, Chunk chunk, float *scratch,
                                  int64_t *tap_stride) {
    const Convolution *convolution = call->state;
    const Winograd *winograd = convolution->schedule.state;
    const float *originals = originals_of(convolution, group, chunk);
    int64_t stride = convolution->filter.inputs * chunk.width;
    int64_t taps = taps_per_plane(convolution);
    if (!winograd->across || chunk.turn == 0 || chunk.turn == winograd->slabs - 1) {
        *tap_stride = stride;
        return originals + (winograd->across && chunk.turn ? 2 * taps * stride : 0);
    }
    *tap_stride = winograd->weight_matrix;
    for (int64_t tap = 0; tap < taps; tap++) {
        call->runtime->kernels->convolution->mix_taps(scratch + tap * *tap_stride,
                                                      originals + tap * stride, taps * stride,
                                                      chunk.k * chunk.width, (int)chunk.turn);
    }
    return scratch;
}

/* Goes through a group's chunks in the order of their use. Start it with a zeroed chunk. */
static bool next_chunk(const Convolution *convolution, Chunk *chunk) {
    const Filter *filter = &convolution->filter;
    const Winograd *winograd = convolution->schedule.state;
    chunk->first += chunk->k;
    if (chunk->first == filter->inputs) {
        chunk->first = 0;
        chunk->turn = (chunk->turn + 1) % (winograd->slabs * winograd->taps);
        chunk->column += chunk->turn == 0 ? chunk->width : 0;
    }
    int64_t columns = clamp(filter->outputs - chunk->column, 0, gemm_panel_columns(filter->kernel));
    chunk->width = round_up(columns, filter->kernel->lanes);
    chunk->k = minimum(filter->inputs - chunk->first, WEIGHT_CHUNK);
    return columns > 0;
}

static void keep_rounded(const Call *call, Chunk chunk, const float *taps, int64_t tap_stride,
                         uint16_t *panel, float *floats) {
    const Convolution *convolution = call->state;
    const Winograd *winograd = convolution->schedule.state;
    winograd->kernel->transform_weights(floats, winograd->weight_matrix, taps, tap_stride,
                                        taps_left(convolution, chunk), chunk.k * chunk.width);
    for (int64_t position = 0; position < winograd->kernel->positions; position++) {
        Tensor matrix = matrix_of(ONNXRUN_FLOAT32, floats + position * winograd->weight_matrix,
                                  chunk.k, chunk.width, chunk.width, 1);
        gemm_pack(call->runtime->kernels, winograd->bfloat16,
                  panel + (position * convolution->filter.inputs + chunk.first) * chunk.width,
                  &matrix);
    }
}

/* `panel` is where the chunk's panel is kept. */
static void keep_chunk(const Call *call, const char *group, Chunk chunk, float *panel,
                       float *scratch) {
    const Convolution *convolution = call->state;
    const Winograd *winograd = convolution->schedule.state;
    const int64_t inputs = convolution->filter.inputs;
    const int64_t matrix = winograd->taps * inputs * chunk.width;
    int64_t tap_stride = 0;
    const float *taps = plane_weights(call, group, chunk, scratch, &tap_stride);
    if (winograd->bfloat16) {
        keep_rounded(call, chunk, taps, tap_stride, (uint16_t *)panel, scratch);
        return;
    }
    panel += winograd->across ? chunk.turn * winograd->kernel->positions * matrix : 0;
    panel += (tap_of(winograd, chunk.turn) * inputs + chunk.first) * chunk.width;
    winograd->kernel->transform_weights(panel, matrix, taps, tap_stride,
                                        taps_left(convolution, chunk), chunk.k * chunk.width);
}

typedef struct Keeping {
    const Call *call;
    char *kept;
    int64_t panels; /* of each group */
} Keeping;

static void keep_panels(void *context, int64_t begin, int64_t end, int worker) {
    const Keeping *keeping = context;
    const Convolution *convolution = keeping->call->state;
    const Filter *filter = &convolution->filter;
    const Winograd *winograd = convolution->schedule.state;
    char *scratch = (char *)call_scratch(keeping->call, worker) + winograd->weights_offset;
    for (int64_t index = begin; index < end; index++) {
        const int64_t group = index / keeping->panels;
        const int64_t column = index % keeping->panels * gemm_panel_columns(filter->kernel);
        char *panel = keeping->kept + winograd_weight_bytes(convolution, winograd, column) +
                      group * winograd_weight_bytes(convolution, winograd, filter->outputs);
        for (Chunk chunk = {column}; next_chunk(convolution, &chunk) && chunk.column == column;) {
            keep_chunk(keeping->call, filter->packed + group * filter->group_bytes, chunk,
                       (float *)panel, (float *)scratch);
        }
    }
}

void winograd_transform_weights(Call *call, void *kept) {
    const Filter *filter = &((const Convolution *)call->state)->filter;
    Keeping keeping = {call, kept, divide_up(filter->outputs, gemm_panel_columns(filter->kernel))};
    /* Not call_parallel: a run that is cancelled must not leave half of the weights. */
    parallel_for(call->runtime->threads, filter->groups * keeping.panels, 1, keep_panels, &keeping);
}

static void multiply_matrices(const Work *work, GemmBlock block, int64_t count,
                              int64_t weight_matrix) {
    const Winograd *winograd = work->convolution->schedule.state;
    const GemmKernel *kernel = product_kernel(&work->convolution->filter, winograd);
    const int64_t size = type_size(kernel->type);
    /* A chunk's short runs of inputs come from far, where nothing else would fetch them in time. */
    bool fetches = !winograd->keeps_weights && block.k < work->convolution->filter.inputs &&
                   winograd->sums_offset > machine()->last_level_bytes * 5 / 16;
    for (int64_t matrix = 0; matrix < count; matrix++) {
        if (fetches) {
            prefetcher_start(work->prefetcher, PREFETCH_MATRICES,
                             (const float *)block.a + winograd->input_matrix, block.k * size,
                             (int64_t[]){1, 1, block.rows},
                             (int64_t[]){0, 0, block.a_stride * size}, block.rows * block.k);
        }
        const char *next = (const char *)block.b + weight_matrix * size;
        block.b_upcoming = winograd->keeps_weights ? next : NULL;
        kernel->multiply(&block);
        block.a = (const char *)block.a + winograd->input_matrix * size;
        block.b = next;
        block.c = (float *)block.c + winograd->sum_matrix;
    }
}

static void multiply_kept(const Work *work, GemmBlock block, int64_t tap_stride) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->schedule.state;
    int64_t offsets[MAX_PRODUCT_TAPS];
    for (int64_t tap = 0; tap < winograd->taps; tap++) {
        offsets[tap] = tap * tap_stride;
    }
    block.offsets = offsets;
    block.tap_count = winograd->taps;
    block.run = winograd->sums_chunks ? WEIGHT_CHUNK : 0;
    block.b =
        (const char *)winograd->kept +
        work->group * winograd_weight_bytes(convolution, winograd, convolution->filter.outputs) +
        winograd_weight_bytes(convolution, winograd, work->column);
    multiply_matrices(work, block, winograd->slabs * winograd->kernel->positions,
                      winograd->taps * block.k * block.columns);
}

static void prefetch_next(const Work *work, Chunk chunk, const GemmBlock *block) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->schedule.state;
    if (next_chunk(convolution, &chunk)) {
        int64_t row_bytes = chunk.width * (int64_t)sizeof(float);
        int64_t taps = winograd->across ? convolution->filter.taps : taps_per_plane(convolution);
        prefetcher_start(work->prefetcher, PREFETCH_WEIGHTS,
                         originals_of(convolution, work->weights, chunk), chunk.k * row_bytes,
                         (int64_t[]){1, 1, taps},
                         (int64_t[]){0, 0, convolution->filter.inputs * row_bytes},
                         winograd->kernel->positions * block->rows * block->k);
    }
}

static void multiply_chunk(const Work *work, Chunk chunk, GemmBlock block) {
    const Winograd *winograd = work->convolution->schedule.state;
    const WinogradKernel *kernel = winograd->kernel;
    float *weights = (float *)(work->scratch + winograd->weights_offset);
    int64_t tap_stride = 0;
    block.b = plane_weights(work->call, work->weights, chunk,
                            weights + kernel->positions * winograd->weight_matrix, &tap_stride);
    if (has_few_tiles(winograd, block.rows)) {
        Chunk next = chunk;
        bool follows = !winograd->across && next_chunk(work->convolution, &next) &&
                       next.width == chunk.width && next.k == chunk.k;
        block.b_upcoming = follows ? originals_of(work->convolution, work->weights, next) : block.b;
        kernel->multiply_few_tiles(
            &(PositionProducts){block, winograd->input_matrix, winograd->sum_matrix, tap_stride});
        return;
    }
    prefetch_next(work, chunk, &block);
    kernel->transform_weights(weights, winograd->weight_matrix, block.b, tap_stride,
                              taps_left(work->convolution, chunk), chunk.k * chunk.width);
    block.b = weights;
    multiply_matrices(work, block, kernel->positions, winograd->weight_matrix);
}

/* Layers of this kind have few planes, so it pays to skip those of padding. The middle tap goes
 * first and skips nothing, since it also clears the sums. */
static void multiply_transforming(const Work *work, const GemmBlock *first, int64_t tiles,
                                  int64_t tap_stride) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->schedule.state;
    const WindowAxis *axis = plane_axis(convolution);
    int64_t planes = first->rows / tiles;
    for (Chunk chunk = {work->column};
         next_chunk(convolution, &chunk) && chunk.column == work->column;) {
        int64_t tap = tap_of(winograd, chunk.turn);
        int64_t matrix = winograd->across ? chunk.turn * winograd->kernel->positions : 0;
        bool follows = !winograd->across && chunk.turn > 0;
        int64_t start = window_position(axis, work->begin[convolution->rank - 3], tap);
        Span used = follows && !winograd->has_pieces && convolution->border == PAD_CONSTANT
                        ? span_inside(start, 1, planes, axis->input)
                        : (Span){0, planes};
        GemmBlock block = *first;
        block.rows = (used.end - used.begin) * tiles;
        block.k = chunk.k;
        block.a = (const float *)first->a + matrix * winograd->input_matrix + chunk.first +
                  used.begin * tiles * block.a_stride + tap * tap_stride;
        block.c =
            (float *)first->c + matrix * winograd->sum_matrix + used.begin * tiles * block.c_stride;
        block.accumulates = follows || chunk.first > 0;
        if (block.rows > 0) {
            multiply_chunk(work, chunk, block);
        }
    }
}

void winograd_multiply(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->schedule.state;
    const int64_t *size = work->size + convolution->rank - 3;
    int64_t tiles = tiles_per_plane(winograd, size);
    int64_t width = round_up(work->columns, convolution->filter.kernel->lanes);
    GemmBlock first = {.rows = sum_planes(winograd, size) * tiles,
                       .columns = width,
                       .k = convolution->filter.inputs,
                       .a = work->scratch + winograd->inputs_offset,
                       .a_stride = winograd->input_pitch,
                       .prefetcher = work->prefetcher,
                       .c = work->scratch + winograd->sums_offset,
                       .c_stride = width};
    const int64_t tap_stride = tap_rows(convolution, winograd, size) * first.a_stride;
    if (winograd->keeps_weights) {
        multiply_kept(work, first, tap_stride);
    } else {
        multiply_transforming(work, &first, tiles, tap_stride);
    }
}
