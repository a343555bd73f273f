/* AffineGrid: each matrix applied to a regular grid over [-1, 1], for GridSample. */
#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "ops/shape/lists.h"

enum { MAX_AXES = 3, BLOCK_POINTS = 512, POINTS_PER_TASK = 16384 };

typedef struct Grid {
    const Call *call;
    const double *matrices;
    int axes;
    /* Position i of an axis has the coordinate start + i * step. The order is x, y, z. */
    int64_t sizes[MAX_AXES];
    double starts[MAX_AXES], steps[MAX_AXES];
} Grid;

static Status infer_affine_grid(Call *call) {
    Tensor image = {0};
    TRY(read_dimensions(call, 1, &image));
    if (image.rank != 4 && image.rank != 5) {
        return call_fail(call, "'size' has %d entries, but needs 4 or 5", image.rank);
    }
    int axes = image.rank - 2;
    TRY(call_expect_shape(call, 0, 3, (int64_t[]){image.shape[0], axes, axes + 1}));
    Tensor *grid = call->outputs[0];
    tensor_set_shape(grid, 1 + axes, image.shape + 1);
    grid->shape[0] = image.shape[0];
    grid->shape[grid->rank++] = axes;
    return ONNXRUN_OK;
}

static Status prepare_affine_grid(Call *call) {
    Expression formula = {0};
    int offset = expression_input(&formula, 0, ONNXRUN_FLOAT64);
    int sum = expression_binary(&formula, MAP_ADD, offset,
                                expression_input(&formula, 1, ONNXRUN_FLOAT64));
    expression_cast(&formula, sum, call->outputs[0]->type);
    return map_compile(call, &formula, call->state);
}

/* Along a row only x changes, so each coordinate is first + position * step. The second term is
 * the same in all of a sample's rows. */
static void tabulate_offsets(const Grid *grid, const double *step, double *offsets) {
    for (int64_t point = 0; point < minimum(BLOCK_POINTS, grid->sizes[0]); point++) {
        for (int axis = 0; axis < grid->axes; axis++) {
            *offsets++ = (double)point * step[axis];
        }
    }
}

static void fill_row(const Grid *grid, int64_t row, double *first, const double *step,
                     double *offsets) {
    int64_t width = grid->sizes[0];
    for (int64_t begin = 0; begin < width; begin += BLOCK_POINTS) {
        MapPlane points = {tensor_at(grid->call->outputs[0], (row * width + begin) * grid->axes),
                           grid->axes, 1};
        map_run_planes(*(const MapProgram **)grid->call->state, points,
                       (MapPlane[]){{offsets, grid->axes, 1}, {first, 0, 1}},
                       minimum(BLOCK_POINTS, width - begin), grid->axes);
        for (int axis = 0; axis < grid->axes; axis++) {
            first[axis] += BLOCK_POINTS * step[axis];
        }
    }
}

static void fill_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Grid *grid = context;
    int axes = grid->axes;
    _Alignas(MEMORY_ALIGNMENT) double offsets[BLOCK_POINTS * MAX_AXES];
    for (int64_t row = begin, tabulated = -1; row < end; row++) {
        double point[MAX_AXES + 1] = {grid->starts[0]};
        int64_t sample = row;
        for (int axis = 1; axis < axes; sample /= grid->sizes[axis++]) {
            point[axis] =
                grid->starts[axis] + (double)(sample % grid->sizes[axis]) * grid->steps[axis];
        }
        point[axes] = 1;
        double first[MAX_AXES] = {0};
        double step[MAX_AXES] = {0};
        for (int axis = 0; axis < axes; axis++) {
            const double *weights = grid->matrices + (sample * axes + axis) * (axes + 1);
            for (int column = 0; column <= axes; column++) {
                first[axis] += weights[column] * point[column];
            }
            step[axis] = weights[0] * grid->steps[0];
        }
        if (sample != tabulated) {
            tabulate_offsets(grid, step, offsets);
            tabulated = sample;
        }
        fill_row(grid, row, first, step, offsets);
    }
}

static Status run_affine_grid(Call *call) {
    const Tensor *output = call->outputs[0];
    Grid grid = {call, call_read_as(call, call->inputs[0], ONNXRUN_FLOAT64), output->rank - 2};
    if (!grid.matrices) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    bool corners = attribute_int(call->node, "align_corners", 0) != 0;
    for (int axis = 0; axis < grid.axes; axis++) {
        grid.sizes[axis] = output->shape[grid.axes - axis];
        grid.steps[axis] = 2.0 / (double)maximum(grid.sizes[axis] - corners, 1);
        grid.starts[axis] = corners ? -1 : grid.steps[axis] / 2 - 1;
    }
    call_parallel(call, tensor_count_between(output, 0, grid.axes),
                  divide_up(POINTS_PER_TASK, grid.sizes[0]), fill_rows, &grid);
    return ONNXRUN_OK;
}

const Operator affine_grid_operators[] = {
    {.name = "AffineGrid",
     .since = 20,
     .signature = "T,L->T",
     .types = {TYPES_FLOAT},
     .attributes = "align_corners:int",
     .shape_inputs = 1 << 1,
     .state_size = sizeof(const MapProgram *),
     .infer = infer_affine_grid,
     .prepare = prepare_affine_grid,
     .run = run_affine_grid},
    {0},
};
