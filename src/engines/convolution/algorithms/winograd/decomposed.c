/* Decomposed Winograd convolution, for the long and dilated kernels of sound models.
 *
 * The kernel is cut into pieces of four taps, and the line into tiles of four outputs. The next
 * piece then reads the next tile, so pieces are just taps of the products, and each input is
 * transformed once. With a dilation of d, a "block" of 4d outputs holds d interleaved tiles. Lines
 * are long, so the weights are cheap to transform for each output tile. */
#include <math.h>
#include <string.h>

#include "engines/convolution/algorithms/winograd/winograd.h"

enum { MAX_PIECES = 16, MAX_PIECE_DILATION = 64 };

/* The features of real sound are more concentrated than the guard's ordinary input. With less room
 * than this, most tiles of a trained vocoder are computed twice. */
static const float least_margin = 1.5F;

typedef struct Pieces {
    int64_t count, dilation;
    Patch patch;
    Guard guard;
    int64_t offsets[MAX_PIECES];
    int64_t input_matrix, sum_matrix, weight_matrix;    /* in floats */
    int64_t inputs_offset, sums_offset, weights_offset; /* in scratch, after the patch */
} Pieces;

static const WinogradKernel *transforms_of(const Work *work) {
    return &work->call->runtime->kernels->convolution->winograd[WINOGRAD_PIECES];
}

static int64_t count_blocks(const Pieces *pieces, int64_t outputs) {
    return divide_up(outputs, PIECE * pieces->dilation);
}

static void load(Work *work) {
    const Convolution *convolution = work->convolution;
    const Pieces *pieces = convolution->schedule.state;
    int64_t pitch = pieces->patch.pitch;
    int64_t start[MAX_RANK];
    work_first_inputs(work, start);
    patch_fill(work, &pieces->patch, start, work->scratch);
    guard_measure_plane(work, &pieces->guard, 0, (const float *)work->scratch, pitch);
    guard_measure_tiles(work, &pieces->guard);
    int64_t blocks = count_blocks(pieces, work->size[convolution->rank - 1]) + pieces->count - 1;
    for (int64_t phase = 0; phase < pieces->dilation; phase++) {
        TileGrid grid = {.pixels = (float *)work->scratch + phase * pitch,
                         .pixel_stride = pieces->dilation * pitch,
                         .height = 1,
                         .width = blocks * PIECE,
                         .channels = convolution->filter.inputs,
                         .matrices =
                             (float *)(work->scratch + pieces->inputs_offset) + phase * pitch,
                         .position_stride = pieces->input_matrix,
                         .row_stride = pieces->dilation * pitch};
        transforms_of(work)->transform_inputs(&grid);
    }
}

static void multiply_chunk(const Work *work, int64_t first, int64_t width) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    const Pieces *pieces = convolution->schedule.state;
    const float *originals =
        (const float *)work->weights + work->column * filter->taps * filter->inputs;
    float *weights = (float *)(work->scratch + pieces->weights_offset);
    int64_t k = minimum(filter->inputs - first, WEIGHT_CHUNK);
    for (int64_t piece = 0; piece < pieces->count; piece++) {
        transforms_of(work)->transform_weights(
            weights + piece * k * width, pieces->weight_matrix,
            originals + (piece * PIECE * filter->inputs + first) * width, filter->inputs * width,
            filter->taps - piece * PIECE, k * width);
    }
    for (int position = 0; position < PIECE_POSITIONS; position++) {
        GemmBlock block = {
            .rows = count_blocks(pieces, work->size[convolution->rank - 1]) * pieces->dilation,
            .columns = width,
            .k = k,
            .a = (float *)(work->scratch + pieces->inputs_offset) +
                 position * pieces->input_matrix + first,
            .a_stride = pieces->patch.pitch,
            .offsets = pieces->offsets,
            .tap_count = pieces->count,
            .b = weights + position * pieces->weight_matrix,
            .prefetcher = work->prefetcher,
            .c = (float *)(work->scratch + pieces->sums_offset) + position * pieces->sum_matrix,
            .c_stride = width,
            .accumulates = first > 0};
        filter->kernel->multiply(&block);
    }
}

static void transform_outputs(const Work *work, float *sums, int64_t width) {
    const Pieces *pieces = work->convolution->schedule.state;
    int last = work->convolution->rank - 1;

    for (int64_t phase = 0; phase < minimum(pieces->dilation, work->size[last]); phase++) {
        Work part = *work;
        work_narrow(&part, last, phase, divide_up(work->size[last] - phase, pieces->dilation),
                    pieces->dilation);
        GemmBlock block = work_plane(&part, 0);
        TileGrid grid = grid_of_outputs(&block, sums + phase * width, pieces->sum_matrix,
                                        pieces->dilation * width);
        guard_watch(work, &pieces->guard, &grid, phase * width);
        transforms_of(work)->transform_outputs(&grid, &block.epilogue);
    }
}

static void compute_panel(const Work *work) {
    const Pieces *pieces = work->convolution->schedule.state;
    const Filter *filter = &work->convolution->filter;
    int64_t width = round_up(work->columns, filter->kernel->lanes);
    float *sums = (float *)(work->scratch + pieces->sums_offset);
    for (int64_t first = 0; first < filter->inputs; first += WEIGHT_CHUNK) {
        multiply_chunk(work, first, width);
    }
    /* The last tiles of some phases have no outputs, and the transform leaves them out. */
    const int64_t tiles =
        count_blocks(pieces, work->size[work->convolution->rank - 1]) * pieces->dilation;
    TileGrid last = {0};
    guard_watch(work, &pieces->guard, &last, (tiles - pieces->dilation) * width);
    memset(last.highs, 0, pieces->dilation * width * sizeof(float));
    memset(last.lows, 0, pieces->dilation * width * sizeof(float));
    transform_outputs(work, sums, width);
    guard_repair(work, &pieces->guard, 0);
}

static void compute(const Work *work) {
    const Pieces *pieces = work->convolution->schedule.state;
    for_each_panel(work, &pieces->guard, compute_panel);
}

static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    const Filter *filter = &convolution->filter;
    const Pieces *pieces = convolution->schedule.state;
    const int64_t *size = tile + convolution->rank - 3;
    const double vector_bytes = filter->kernel->lanes * sizeof(float);
    int64_t rows = size[2] / PIECE;
    double input_rows = (double)(rows + (pieces->count - 1) * pieces->dilation);
    double inputs = input_rows * (double)divide_up(filter->inputs, filter->kernel->lanes);
    double output_vectors = (double)divide_up(filter->outputs, filter->kernel->lanes);
    double steps = (double)(pieces->count * filter->inputs);
    double chunks = (double)divide_up(filter->inputs, WEIGHT_CHUNK);
    double footprint = (inputs * (PIECE + PIECE_POSITIONS) +
                        ((double)rows + steps / chunks) * 2 * PIECE_POSITIONS) *
                       vector_bytes;
    double position =
        chunks * multiply_cost(filter->kernel, rows, filter->outputs, steps / chunks) +
        output_vectors *
            (steps * weight_transform_cost(filter) + (double)rows * OUTPUT_TRANSFORM_COST) +
        traffic_cost(inputs * output_vectors / 2 * vector_bytes, footprint) / 3;
    return (TileCost){
        .load =
            size[0] * size[1] > 1 || footprint > 2 * (double)cached_bytes()
                ? INFINITY
                : inputs * (PIECE * STAGING_COST / 2.0 + PIECE_POSITIONS * INPUT_TRANSFORM_COST),
        .compute = PIECE_POSITIONS * position + traffic_cost(2 * footprint, footprint)};
}

static Status prepare(Call *call, Convolution *convolution) {
    Pieces *pieces = convolution->schedule.state;
    const Filter *filter = &convolution->filter;
    const int64_t matrix_bytes = PIECE_POSITIONS * sizeof(float);
    int last = convolution->rank - 1;
    int64_t rows = convolution->schedule.tile[last] / PIECE;
    int64_t input_rows = rows + (pieces->count - 1) * pieces->dilation;

    for (int axis = 0; axis <= last; axis++) {

        pieces->patch.reaches[axis] = (Reach){1, 1, 1};
    }
    pieces->patch.reaches[last].count = input_rows * PIECE + (PIECE - 1) * pieces->dilation;
    pieces->patch.pitch = input_pitch(filter);
    patch_measure(convolution, &pieces->patch);
    Guard *guard = &pieces->guard;
    guard->axes[0] = guard->axes[1] = (GuardAxis){1, 1, 1, 1, 1, 1, 1};
    guard->axes[2] = (GuardAxis){pieces->patch.reaches[last].count,
                                 rows * PIECE,
                                 PIECE,
                                 pieces->dilation,
                                 filter->taps,
                                 pieces->dilation,
                                 pieces->count * PIECE};
    pieces->inputs_offset = pieces->patch.bytes;
    TRY(guard_plan(call, convolution, guard, &pieces->inputs_offset));
    for (int64_t piece = 0; piece < pieces->count; piece++) {
        pieces->offsets[piece] = piece * pieces->dilation * pieces->patch.pitch;
    }
    pieces->input_matrix = skewed(input_rows * pieces->patch.pitch);
    pieces->sum_matrix = skewed(rows * gemm_panel_columns(filter->kernel));
    pieces->weight_matrix =
        skewed(pieces->count * WEIGHT_CHUNK * gemm_panel_columns(filter->kernel));

    pieces->sums_offset = pieces->inputs_offset + pieces->input_matrix * matrix_bytes;
    pieces->weights_offset = pieces->sums_offset + pieces->sum_matrix * matrix_bytes;
    call->scratch_size = guard_lay_out(
        convolution, guard, pieces->weights_offset + pieces->weight_matrix * matrix_bytes);
    return ONNXRUN_OK;
}

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    const WindowAxis *line = filter_axis(filter, filter_tapped_axis(filter));
    return may_transform(filter) && filter_is_float32(filter) && line->stride == 1 &&
           line->kernel == filter->taps && line->kernel >= 3 &&
           line->kernel <= MAX_PIECES * PIECE && line->dilation <= MAX_PIECE_DILATION;
}

static bool propose(const Call *call, Convolution *convolution) {
    (void)call;
    const WindowAxis *line = &convolution->axes[convolution->rank - 1];
    Pieces *pieces = convolution->schedule.state;
    pieces->count = divide_up(line->kernel, PIECE);
    pieces->dilation = line->dilation;
    convolution->schedule.units[2] = PIECE * line->dilation;
    const Filter *filter = &convolution->filter;
    pieces->guard.error = guard_error(DECOMPOSED_GROWTH, pieces->count * filter->inputs,
                                      minimum(pieces->count * WEIGHT_CHUNK, GEMM_RUN));
    return !filter->packed ||
           guard_is_promising(filter, filter->packed, least_margin * pieces->guard.error);
}

static Status begin(ConvolutionRun *run) {
    const Pieces *pieces = ((const Convolution *)run->call->state)->schedule.state;
    return guard_begin(run, &pieces->guard);
}

const Algorithm decomposed_winograd_algorithm = {
    .name = "decomposed winograd",
    .form = &guarded_form,
    .rotates = true,
    .fusions = STAGED_FUSIONS,
    .state_size = sizeof(Pieces),
    .suits = suits,
    .propose = propose,
    .cost = cost,
    .prepare = prepare,
    .begin = begin,
    .load = load,
    .compute = compute,
};
