/* The two ends of a Winograd convolution: from pixels to matrices of tiles, and back. */
#include "engines/convolution/algorithms/winograd/winograd.h"

/* One plane of the work's tiles, but for its pixels. */
static TileGrid grid_of(const Work *work, float *matrices, int64_t position_stride,
                        int64_t row_stride) {
    const Winograd *winograd = work->convolution->schedule.state;
    const int64_t *size = work->size + work->convolution->rank - 3;
    const int64_t block = winograd->dilations[1] * row_stride;
    return (TileGrid){
        .height = size[1],
        .width = size[2],
        .line_dilation = winograd->dilations[0],
        .pixel_dilation = winograd->dilations[1],
        .matrices = matrices,
        .position_stride = position_stride,
        .row_stride = row_stride,
        .block_stride = block * (winograd->has_pieces ? tile_lines(winograd, size) : 1),
        .tile_line_stride = block * (winograd->has_pieces ? 1 : blocks_per_line(winograd, size))};
}

/* Each six staged planes become the slabs in place. */
static void load_slabs(const Work *work, int64_t *start, TileGrid grid) {
    const Winograd *winograd = work->convolution->schedule.state;
    const WinogradKernel *across = winograd->across;
    const int first = work->convolution->rank - 3;
    const int64_t plane = winograd->patch.strides[first];
    float *slabs = grid.pixels;
    float *matrices = grid.matrices;
    for (int64_t index = 0; index < sum_planes(winograd, work->size + first); index++) {
        patch_fill(work, &winograd->patch, start, work->scratch);
        /* The first two were the last two of the tile before. */
        for (int64_t slab = index ? winograd->slabs - across->width : 0; slab < winograd->slabs;
             slab++) {
            guard_measure_plane(work, &winograd->guard, index * across->width + slab,
                                slabs + slab * plane, grid.pixel_stride);
        }
        /* One tile, whose "pixels" are whole planes. */
        TileGrid planes = {.pixels = slabs,
                           .pixel_stride = plane,
                           .height = 1,
                           .width = across->width,
                           .line_dilation = 1,
                           .pixel_dilation = 1,
                           .channels = plane,
                           .matrices = slabs,
                           .position_stride = plane};
        across->transform_inputs(&planes);
        for (int64_t slab = 0; slab < winograd->slabs; slab++) {
            grid.pixels = slabs + slab * plane;
            grid.matrices = matrices + slab * winograd->kernel->positions * winograd->input_matrix;
            winograd->kernel->transform_inputs(&grid);
        }
        matrices += tiles_per_plane(winograd, work->size + first) * grid.row_stride;
        start[first] += across->width;
    }
}

void winograd_load(Work *work) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->schedule.state;
    const int first = convolution->rank - 3;
    const int64_t *size = work->size + first;
    int64_t start[MAX_RANK];
    work_first_inputs(work, start);
    TileGrid grid = grid_of(work, (float *)(work->scratch + winograd->inputs_offset),
                            winograd->input_matrix, winograd->input_pitch);
    grid.pixels = (float *)work->scratch;
    grid.line_stride = winograd->patch.strides[first + 1];
    grid.pixel_stride = winograd->patch.pitch;
    grid.channels = convolution->filter.inputs;
    grid.width += winograd->has_pieces ? (winograd->taps - 1) * PIECE * grid.pixel_dilation : 0;
    if (winograd->across) {
        load_slabs(work, start, grid);
    }
    for (int64_t plane = 0;
         !winograd->across && plane < window_reach(plane_axis(convolution), size[0]); plane++) {
        patch_fill(work, &winograd->patch, start, work->scratch);
        guard_measure_plane(work, &winograd->guard, plane, grid.pixels, grid.pixel_stride);
        winograd->kernel->transform_inputs(&grid);
        grid.matrices += tiles_per_plane(winograd, size) * grid.row_stride;
        start[first]++;
    }
    guard_measure_tiles(work, &winograd->guard);
    if (winograd->bfloat16) {
        /* In place, as one long pixel. */
        char *matrices = work->scratch + winograd->inputs_offset;
        const int64_t origin[] = {0};
        convolution->filter.kernels->convolution->stage_bfloat16(&(Staging){
            matrices, ONNXRUN_FLOAT32, winograd->kernel->positions * winograd->input_matrix, 1,
            origin, origin, 1, 1, .to = matrices});
    }
}

static void prefetch_outputs(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->schedule.state;
    const int64_t *size = work->size + convolution->rank - 3;
    int64_t steps =
        winograd->slabs * winograd->kernel->positions * winograd->taps * convolution->filter.inputs;
    work_prefetch(work, steps * sum_planes(winograd, size) * tiles_per_plane(winograd, size));
}

static void store_panel(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Winograd *winograd = convolution->schedule.state;
    const int64_t *size = work->size + convolution->rank - 3;
    int64_t row_stride = round_up(work->columns, convolution->filter.kernel->lanes);
    int64_t plane_size = tiles_per_plane(winograd, size) * row_stride;
    int64_t slab = winograd->kernel->positions * winograd->sum_matrix;
    int64_t together = winograd->across ? winograd->across->width : 1;
    float *sums = (float *)(work->scratch + winograd->sums_offset);
    /* The six slabs of sums become four planes, in the places of the first four. */
    for (int position = 0; winograd->across && position < winograd->kernel->positions; position++) {
        convolution->filter.kernels->convolution->join_slabs(
            sums + position * winograd->sum_matrix, slab, sum_planes(winograd, size) * plane_size);
    }
    for (int64_t plane = 0; plane < size[0]; plane++) {
        float *own = sums + plane % together * slab + plane / together * plane_size;
        GemmBlock block = work_plane(work, plane);
        TileGrid grid = grid_of(work, own, winograd->sum_matrix, row_stride);
        grid.pixels = block.c;
        grid.line_stride = block.c_line_stride;
        grid.pixel_stride = block.c_stride;
        grid.channels = block.columns;
        guard_watch(work, &winograd->guard, &grid);
        grid.widens = plane % together > 0;
        winograd->kernel->transform_outputs(&grid, &block.epilogue);
        if ((plane + 1) % together == 0 || plane + 1 == size[0]) {
            guard_repair(work, &winograd->guard, plane / together * together);
        }
    }
}

void winograd_compute(const Work *work) {
    const Winograd *winograd = work->convolution->schedule.state;
    int64_t width = gemm_panel_columns(work->convolution->filter.kernel);
    for (int64_t done = 0; done < work->columns; done += width) {
        Work panel = *work;
        panel.column += done;
        panel.columns = minimum(work->columns - done, width);
        panel.sums += done * sizeof(float);
        panel.bias = work->bias ? work->bias + done * sizeof(float) : NULL;
        if (!guard_takes_over(&panel, &winograd->guard)) {
            prefetch_outputs(&panel);
            winograd_multiply(&panel);
            store_panel(&panel);
        }
    }
}
