/* Winograd convolution for the long and dilated kernels of sound models.
 *
 * The kernel is cut into pieces of four taps, and the line into tiles of four outputs. The next
 * piece then reads the next tile, so pieces are just taps of the products, and each input is
 * transformed once. With a dilation of d, a "block" of 4d outputs holds d interleaved tiles. Lines
 * are long, so the weights are cheap to transform for each tile. */
#include <math.h>

#include "engines/convolution/winograd/winograd.h"

enum { MAX_PIECES = 16, MAX_PIECE_DILATION = 64, MAX_PIECES_BYTES = 3 << 19 };

typedef struct Pieces {
    int64_t count, dilation;
    Patch patch;
    Direct one_block; /* for blocks that are not finite */
    int64_t offsets[MAX_PIECES];
    int64_t input_matrix, sum_matrix, weight_matrix;    /* in floats */
    int64_t inputs_offset, sums_offset, weights_offset; /* in scratch, after the patch */
} Pieces;

static int64_t count_blocks(const Pieces *pieces, int64_t outputs) {
    return divide_up(outputs, PIECE * pieces->dilation);
}

static void load(Work *work) {
    const Convolution *convolution = work->convolution;
    const Pieces *pieces = convolution->plan;
    int64_t pitch = pieces->patch.pitch;
    int64_t start[MAX_RANK];
    work_first_inputs(work, start);
    patch_fill(work, &pieces->patch, start, work->scratch);
    int64_t blocks = count_blocks(pieces, work->size[convolution->rank - 1]) + pieces->count - 1;
    for (int64_t phase = 0; phase < pieces->dilation; phase++) {
        TileGrid grid = {.pixels = (float *)work->scratch + phase * pitch,
                         .pixel_stride = pieces->dilation * pitch,
                         .width = blocks * PIECE,
                         .channels = convolution->filter.inputs,
                         .matrices =
                             (float *)(work->scratch + pieces->inputs_offset) + phase * pitch,
                         .position_stride = pieces->input_matrix,
                         .row_stride = pieces->dilation * pitch};
        work->call->runtime->kernels->convolution->pieces->transform_inputs(&grid);
    }
}

static void multiply_chunk(const Work *work, int64_t first, int64_t width) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    const Pieces *pieces = convolution->plan;
    const float *originals =
        (const float *)work->weights + work->column * filter->taps * filter->inputs;
    float *weights = (float *)(work->scratch + pieces->weights_offset);
    int64_t k = minimum(filter->inputs - first, WEIGHT_CHUNK);
    for (int64_t piece = 0; piece < pieces->count; piece++) {
        work->call->runtime->kernels->convolution->pieces->transform_weights(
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

static bool transform_outputs(const Work *work, float *sums, int64_t width) {
    const Pieces *pieces = work->convolution->plan;
    int last = work->convolution->rank - 1;
    bool finite = true;
    for (int64_t phase = 0; phase < minimum(pieces->dilation, work->size[last]); phase++) {
        Work part = *work;
        work_narrow(&part, last, phase, divide_up(work->size[last] - phase, pieces->dilation),
                    pieces->dilation);
        GemmBlock block = work_plane(&part, 0);
        TileGrid grid = grid_of_outputs(&block, sums + phase * width, pieces->sum_matrix,
                                        pieces->dilation * width);
        finite &= work->call->runtime->kernels->convolution->pieces->transform_outputs(
            &grid, &block.epilogue);
    }
    return finite;
}

static void compute_panel(const Work *work) {
    const Pieces *pieces = work->convolution->plan;
    const Filter *filter = &work->convolution->filter;
    int last = work->convolution->rank - 1;
    int64_t width = round_up(work->columns, filter->kernel->lanes);
    float *sums = (float *)(work->scratch + pieces->sums_offset);
    for (int64_t first = 0; first < filter->inputs; first += WEIGHT_CHUNK) {
        multiply_chunk(work, first, width);
    }
    if (transform_outputs(work, sums, width)) {
        return;
    }
    for (int64_t x = 0; x < work->size[last]; x += PIECE * pieces->dilation) {
        Work block = *work;
        work_narrow(&block, last, x, minimum(work->size[last] - x, PIECE * pieces->dilation), 1);
        if (!transform_outputs(&block, sums + x / PIECE * width, width)) {
            block.inputs = direct_load(&block, &pieces->one_block, work->scratch);
            direct_compute(&block, &pieces->one_block);
        }
    }
}

static void compute(const Work *work) { for_each_panel(work, compute_panel); }

static TileCost cost(const TileSearch *search, const int64_t *tile) {
    const Filter *filter = &search->convolution->filter;
    const Pieces *pieces = search->context;
    const int64_t *size = tile + search->convolution->rank - 3;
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
            size[0] * size[1] > 1 || footprint > MAX_PIECES_BYTES
                ? INFINITY
                : inputs * (PIECE * STAGING_COST / 2.0 + PIECE_POSITIONS * INPUT_TRANSFORM_COST),
        .compute = PIECE_POSITIONS * position + traffic_cost(2 * footprint, footprint)};
}

static Status lay_out(Call *call, const Convolution *convolution, Pieces *pieces) {
    const Filter *filter = &convolution->filter;
    const int64_t matrix_bytes = PIECE_POSITIONS * sizeof(float);
    int last = convolution->rank - 1;
    int64_t rows = convolution->tile[last] / PIECE;
    int64_t input_rows = rows + (pieces->count - 1) * pieces->dilation;
    int64_t block[MAX_RANK];
    for (int axis = 0; axis <= last; axis++) {
        block[axis] = axis == last ? PIECE * pieces->dilation : 1;
        pieces->patch.reaches[axis] = (Reach){1, 1, 1};
    }
    pieces->patch.reaches[last].count = input_rows * PIECE + (PIECE - 1) * pieces->dilation;
    pieces->patch.pitch = input_pitch(filter);
    patch_measure(convolution, &pieces->patch);
    TRY(direct_plan(call, convolution, convolution->axes, block, &pieces->one_block));
    for (int64_t piece = 0; piece < pieces->count; piece++) {
        pieces->offsets[piece] = piece * pieces->dilation * pieces->patch.pitch;
    }
    pieces->input_matrix = skewed(input_rows * pieces->patch.pitch);
    pieces->sum_matrix = skewed(rows * gemm_panel_columns(filter->kernel));
    pieces->weight_matrix =
        skewed(pieces->count * WEIGHT_CHUNK * gemm_panel_columns(filter->kernel));
    pieces->inputs_offset = maximum(pieces->patch.bytes, pieces->one_block.patch.bytes);
    pieces->sums_offset = pieces->inputs_offset + pieces->input_matrix * matrix_bytes;
    pieces->weights_offset = pieces->sums_offset + pieces->sum_matrix * matrix_bytes;
    call->scratch_size = pieces->weights_offset + pieces->weight_matrix * matrix_bytes;
    return ONNXRUN_OK;
}

Status winograd_prepare_pieces(Call *call, Convolution *convolution, double direct_time) {
    const Filter *filter = &convolution->filter;
    const WindowAxis *line = &convolution->axes[convolution->rank - 1];
    if (filter->kernel->type != ONNXRUN_FLOAT32 || filter->inputs == 0 || line->stride != 1 ||
        line->kernel != filter->taps || line->kernel < 3 || line->kernel > MAX_PIECES * PIECE ||
        line->dilation > MAX_PIECE_DILATION) {
        return ONNXRUN_OK;
    }
    Pieces trial = {divide_up(line->kernel, PIECE), line->dilation};
    TileSearch search = {convolution, {1, 1, PIECE * line->dilation}, cost, &trial};
    int64_t tile[MAX_RANK];
    if (choose_tile(&search, 1, tile) >= direct_time) {
        return ONNXRUN_OK;
    }
    Pieces *pieces = call_allocate(call, 1, sizeof *pieces);
    if (!pieces) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    *pieces = trial;
    choose_tile(&search, convolution->threads, convolution->tile);
    convolution->plan = pieces;
    convolution->load = load;
    convolution->compute = compute;
    call->kernel = "winograd pieces";
    return lay_out(call, convolution, pieces);
}
