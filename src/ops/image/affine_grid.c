/* AffineGrid: each matrix applied to a regular grid over [-1, 1], for GridSample. */
#include <string.h>

#include "ops/engines/copy.h"
#include "ops/shape/lists.h"

enum { MAX_AXES = 3, BLOCK_POINTS = 128, POINTS_PER_TASK = 16384 };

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

/* Along a row only x changes, so each coordinate is first + position * step. */
static void fill_row(const Grid *grid, int64_t row, const double *first, const double *step) {
    const Tensor *output = grid->call->outputs[0];
    typedef double Pair __attribute__((vector_size(2 * sizeof(double))));
    const Pair first_pair = {first[0], first[1]};
    const Pair step_pair = {step[0], step[1]};
    int axes = grid->axes;
    int64_t width = grid->sizes[0];
    for (int64_t begin = 0; begin < width; begin += BLOCK_POINTS) {
        double block[BLOCK_POINTS * MAX_AXES];
        int64_t count = minimum(BLOCK_POINTS, width - begin);
        for (int64_t point = 0; point < count; point++) {
            double position = (double)(begin + point);
            Pair both = first_pair + position * step_pair;
            memcpy(block + point * axes, &both, sizeof both);
            if (axes == 3) {
                block[point * axes + 2] = first[2] + position * step[2];
            }
        }
        convert_elements(grid->call->runtime->kernels,
                         tensor_at(output, (row * width + begin) * grid->axes), output->type, block,
                         ONNXRUN_FLOAT64, count * grid->axes);
    }
}

static void fill_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Grid *grid = context;
    int axes = grid->axes;
    for (int64_t row = begin; row < end; row++) {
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
        fill_row(grid, row, first, step);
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
     .infer = infer_affine_grid,
     .run = run_affine_grid},
    {0},
};
