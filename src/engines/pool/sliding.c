/* The algorithm of van Herk, Gil and Werman, along one axis after another.
 *
 * An axis is cut into blocks as long as the window, and each block gets its running maxima or sums
 * from the left (prefixes) and from the right (suffixes). Any window is then the suffix of one
 * block joined with the prefix of the next: three operations for each element, whatever its length.
 * Unlike a running sum, this subtracts nothing, so no value outside a window can affect it.
 *
 * A task copies a stretch of several lines into the columns of a matrix, so each line has a lane.
 */
#include "engines/pool/sliding.h"

#include <string.h>

#include "base/machine.h"
#include "engines/copy/copy.h"
#include "kernels/copy/copy.h"

enum {
    /* A stretch advances by so many inputs, or by two windows, which bounds what is read twice. */
    SHORTEST_ADVANCE = 512,
    MOST_COLUMNS = 128,
    /* Measured, in vectors read by the tiled algorithm: of a vector of inputs, and of outputs. */
    INPUT_COST = 10,
    OUTPUT_COST = 7,
};

/* The pooling of one axis. */
typedef struct Pass {
    const Call *call;
    PoolFunction function;
    const WindowAxis *window;
    int axis, column_axis;
    Tensor from, to;        /* with the lines merged into as few axes as their strides allow */
    int64_t outputs, rows;  /* of a stretch; and the most rows that its matrix needs */
    int64_t columns;        /* lines in a strip */
    int64_t strips;         /* along the column axis */
    int64_t stretch_strips; /* along all axes but the pooled one */
} Pass;

/* Moves each axis that continues another in both tensors into that other. */
static void merge_lines(Pass *pass) {
    Tensor *from = &pass->from;
    Tensor *to = &pass->to;
    for (int round = 0; round < from->rank * from->rank * from->rank; round++) {
        int inner = round % from->rank;
        int outer = round / from->rank % from->rank;
        int64_t size = from->shape[inner];
        if (inner != outer && inner != pass->axis && outer != pass->axis && size > 1 &&
            from->strides[outer] == size * from->strides[inner] &&
            to->strides[outer] == size * to->strides[inner]) {
            from->shape[inner] = to->shape[inner] = size * from->shape[outer];
            from->shape[outer] = to->shape[outer] = 1;
        }
    }
}

/* Adjacent lines need no transposition, but only if there are enough of them to fill a vector. */
static int choose_column_axis(const Pass *pass, int lanes) {
    const Tensor *from = &pass->from;
    int best = 0;
    for (int axis = 0; axis < from->rank; axis++) {
        if (axis != pass->axis && from->strides[axis] == 1 && from->shape[axis] >= lanes) {
            return axis;
        }
        best = axis != pass->axis && from->shape[axis] > from->shape[best] ? axis : best;
    }
    return best;
}

static int64_t stretch_outputs(const WindowAxis *along) {
    int64_t advance = maximum(2 * window_extent(along), SHORTEST_ADVANCE);
    return clamp(divide_up(advance, along->stride), 1, along->output);
}

static int64_t matrix_rows(const WindowAxis *along) {
    int64_t outputs = stretch_outputs(along);
    return 1 + maximum(minimum(window_reach(along, outputs), along->input), outputs);
}

/* So that the three matrices stay in the second-level cache. */
static int64_t most_columns(const Kernels *kernels, int64_t rows) {
    int64_t cached = machine()->l2_bytes / 2 / (3 * rows * (int64_t)sizeof(float));
    return clamp(cached / kernels->lanes * kernels->lanes, kernels->lanes, MOST_COLUMNS);
}

static Pass plan_pass(const Kernels *kernels, const Window *window, int index, const Tensor *from,
                      const Tensor *to) {
    const WindowAxis *along = &window->axes[index];
    Pass pass = {.window = along, .axis = index + 2, .from = *from, .to = *to};
    merge_lines(&pass);
    pass.column_axis = choose_column_axis(&pass, kernels->lanes);
    pass.outputs = stretch_outputs(along);
    pass.rows = matrix_rows(along);
    int64_t lines = pass.from.shape[pass.column_axis];
    pass.columns = minimum(most_columns(kernels, pass.rows), round_up(lines, kernels->lanes));
    pass.strips = divide_up(lines, pass.columns);
    pass.stretch_strips = tensor_count(to) / along->output / lines * pass.strips;
    return pass;
}

/* Without data: what pooling one more axis makes of `from`. */
static Tensor pooled_along(const Window *window, int index, const Tensor *from) {
    Tensor pooled = {.type = ONNXRUN_FLOAT32};
    tensor_copy_shape(&pooled, from);
    pooled.shape[index + 2] = window->axes[index].output;
    tensor_order_like(&pooled, from);
    return pooled;
}

/* ---- One stretch ----------------------------------------------------------------------------- */

/* Describes the windows of some outputs, and gives the inputs that they cover. */
static Span list_windows(const Pass *pass, Span outputs, SlidingWindow *windows) {
    const WindowAxis *along = pass->window;
    int64_t start = window_position(along, outputs.begin, 0);
    int64_t end = start + window_reach(along, outputs.end - outputs.begin);
    Span inputs = {clamp(start, 0, along->input), clamp(end, 0, along->input)};
    int64_t none = inputs.end - inputs.begin;
    int64_t block = along->kernel * along->dilation;
    Span interior = window_interior(along);
    float whole_weight = (float)pool_weight(pass->function, along, interior.begin);
    for (int64_t output = outputs.begin; output < outputs.end; output++) {
        bool is_whole = output >= interior.begin && output < interior.end;
        Span taps = is_whole ? (Span){0, along->kernel} : window_taps_inside(along, output);
        int64_t first = window_position(along, output, taps.begin) - inputs.begin;
        int64_t last = window_position(along, output, taps.end - 1) - inputs.begin;
        /* A window within one block either starts the block, or ends where the input does. */
        int64_t into_block = first % block;
        bool starts_block = into_block < along->dilation;
        bool crosses = into_block + last - first >= block;
        bool is_empty = taps.begin == taps.end;
        *windows++ = (SlidingWindow){is_empty || starts_block ? none : first,
                                     !is_empty && (starts_block || crosses) ? last : none,
                                     is_whole ? whole_weight
                                              : (float)pool_weight(pass->function, along, output)};
    }
    return inputs;
}

/* The part of a tensor that a strip covers, from `position` on along the pooled axis. */
static MapPlane strip_of(const Pass *pass, const Tensor *tensor, int64_t strip, int64_t position) {
    int64_t offset = position * tensor->strides[pass->axis] +
                     strip % pass->strips * pass->columns * tensor->strides[pass->column_axis];
    int64_t rest = strip / pass->strips;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (axis != pass->axis && axis != pass->column_axis) {
            offset += rest % tensor->shape[axis] * tensor->strides[axis];
            rest /= tensor->shape[axis];
        }
    }
    return (MapPlane){tensor_at(tensor, offset), tensor->strides[pass->axis],
                      tensor->strides[pass->column_axis]};
}

/* Other types than float32 pass through `prefixes`, which is free before and after the kernel. */
static void pool_strip(const Pass *pass, const PoolSlide *slide, int64_t strip, int64_t first_input,
                       int64_t first_output) {
    const Kernels *kernels = pass->call->runtime->kernels;
    int64_t lines = minimum(
        pass->from.shape[pass->column_axis] - strip % pass->strips * pass->columns, pass->columns);
    DataType type = pass->from.type;
    MapPlane matrix = {type == ONNXRUN_FLOAT32 ? slide->rows : slide->prefixes, pass->columns, 1};
    if (lines < pass->columns) {
        memset(matrix.data, 0, slide->length * pass->columns * type_size(type));
    }
    if (slide->length > 0) {
        MapPlane from = strip_of(pass, &pass->from, strip, first_input);
        kernels->copy->plane(&matrix, &from, slide->length, lines, type_size(type));
    }
    if (type != ONNXRUN_FLOAT32) {
        convert_elements(kernels, slide->rows, ONNXRUN_FLOAT32, matrix.data, type,
                         slide->length * pass->columns);
    }
    kernels->pool->slide(slide);
    type = pass->to.type;
    matrix.data = type == ONNXRUN_FLOAT32 ? slide->rows : slide->prefixes;
    if (type != ONNXRUN_FLOAT32) {
        convert_elements(kernels, matrix.data, type, slide->rows, ONNXRUN_FLOAT32,
                         slide->count * pass->columns);
    }
    MapPlane to = strip_of(pass, &pass->to, strip, first_output);
    kernels->copy->plane(&to, &matrix, slide->count, lines, type_size(type));
}

static void pool_strips(void *context, int64_t begin, int64_t end, int worker) {
    const Pass *pass = context;
    float *scratch = call_scratch(pass->call, worker);
    int64_t floats = pass->rows * pass->columns;
    SlidingWindow *windows = (SlidingWindow *)(scratch + 3 * floats);
    Span outputs = {0};
    Span inputs = {0};
    for (int64_t item = begin; item < end; item++) {
        if (item == begin || item % pass->stretch_strips == 0) {
            outputs.begin = item / pass->stretch_strips * pass->outputs;
            outputs.end = minimum(outputs.begin + pass->outputs, pass->window->output);
            inputs = list_windows(pass, outputs, windows);
        }
        PoolSlide slide = {.sums = pass->function != POOL_MAX,
                           .rows = scratch,
                           .prefixes = scratch + floats,
                           .suffixes = scratch + 2 * floats,
                           .length = inputs.end - inputs.begin,
                           .columns = pass->columns,
                           .kernel = pass->window->kernel,
                           .dilation = pass->window->dilation,
                           .windows = windows,
                           .count = outputs.end - outputs.begin};
        pool_strip(pass, &slide, item % pass->stretch_strips, inputs.begin, outputs.begin);
    }
}

/* ---- All axes -------------------------------------------------------------------------------- */

static int64_t strip_count(const Pass *pass) {
    return divide_up(pass->window->output, pass->outputs) * pass->stretch_strips;
}

double pool_sliding_cost(const Kernels *kernels, const Window *window, const Tensor *input) {
    Tensor from = *input;
    double cost = 0;
    for (int index = 0; index < window->rank; index++) {
        if (!pool_changes_nothing(&window->axes[index])) {
            Tensor to = pooled_along(window, index, &from);
            if (tensor_count(&from) == 0 || tensor_check_shape(&to, NULL) != ONNXRUN_OK ||
                tensor_count(&to) == 0) {
                return INFINITY;
            }
            Pass pass = plan_pass(kernels, window, index, &from, &to);
            cost += (double)strip_count(&pass) * (double)pass.columns / kernels->lanes *
                    (double)(INPUT_COST * pass.rows + OUTPUT_COST * pass.outputs);
            from = to;
        }
    }
    return cost > 0 ? cost : INFINITY;
}

size_t pool_sliding_scratch_size(const Kernels *kernels, const Window *window) {
    size_t size = 0;
    for (const WindowAxis *along = window->axes; along < window->axes + window->rank; along++) {
        int64_t rows = matrix_rows(along);
        size_t row_bytes = 3 * most_columns(kernels, rows) * sizeof(float) + sizeof(SlidingWindow);
        size = maximum((int64_t)size, rows * (int64_t)row_bytes);
    }
    return size;
}

Status pool_sliding(const Call *call, PoolFunction function, const Window *window,
                    const Tensor *input, const Tensor *output) {
    int last = window->rank - 1;
    while (pool_changes_nothing(&window->axes[last])) {
        last--;
    }
    Tensor from = *input;
    for (int index = 0; index <= last; index++) {
        if (pool_changes_nothing(&window->axes[index])) {
            continue;
        }
        Tensor to = index == last ? *output : pooled_along(window, index, &from);
        if (index < last && !(to.data = call_temporary(call, tensor_count(&to), sizeof(float)))) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        Pass pass = plan_pass(call->runtime->kernels, window, index, &from, &to);
        pass.call = call;
        pass.function = function;
        call_parallel(call, strip_count(&pass), parallel_grain(pass.rows * pass.columns / 2),
                      pool_strips, &pass);
        from = to;
    }
    return ONNXRUN_OK;
}
