/* Col2Im: for each channel, every tap's plane of blocks is added to the image. The image is summed
 * in scratch with each row split by phase (column % stride), so that the additions are dense. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "engines/window.h"
#include "ops/shape/lists.h"

typedef struct Fold {
    Window window; /* over the image, with at least two axes */
    int64_t rows, phases, phase_length;
    const MapProgram *add;
} Fold;

static Status infer_col2im(Call *call) {
    const Tensor *input = call->inputs[0];
    TRY(call_expect_rank(call, 0, 3, 3));
    int64_t rank = tensor_count(call->inputs[1]);
    TRY(call_check_rank(call, rank + 2));
    TRY(expect_length(call, 2, "block_shape", rank));
    Tensor image = {.type = input->type, .rank = (int)rank + 2, .shape = {input->shape[0], 1}};
    Tensor block = image;
    for (int axis = 0; axis < rank; axis++) {
        image.shape[axis + 2] = tensor_index_at(call->inputs[1], axis);
        block.shape[axis + 2] = tensor_index_at(call->inputs[2], axis);
    }
    TRY(tensor_check_shape(&image, call->runtime->error));
    Window window;
    TRY(window_read(call, &image, &block, &window));
    int64_t block_count = 1;
    for (int axis = 0; axis < rank; axis++) {
        block_count = saturating_multiply(block_count, window.axes[axis].output);
    }
    int64_t taps = window_tap_count(&window);
    if (input->shape[1] % taps != 0 || input->shape[2] != block_count) {
        return call_fail(call,
                         "shape %s does not hold %" PRId64 " blocks of %" PRId64
                         " elements for each channel",
                         shape_text(input).text, block_count, taps);
    }
    tensor_copy_shape(call->outputs[0], &image);
    call->outputs[0]->shape[1] = input->shape[1] / taps;
    ((Fold *)call->state)->window = window_widen(&window, 2);
    return ONNXRUN_OK;
}

static Status prepare_col2im(Call *call) {
    Fold *fold = call->state;
    const WindowAxis *last = &fold->window.axes[fold->window.rank - 1];
    DataType stored = call->inputs[0]->type;
    fold->rows = tensor_count_between(call->outputs[0], 2, call->outputs[0]->rank - 1);
    fold->phases = minimum(last->stride, last->input);
    fold->phase_length = divide_up(last->input, last->stride);
    call->scratch_size =
        fold->rows * fold->phases * fold->phase_length * type_size(type_compute(stored));
    Expression formula = {0};
    int sum = expression_input(&formula, 0, type_compute(stored));
    int term =
        expression_cast(&formula, expression_input(&formula, 1, stored), type_compute(stored));
    expression_binary(&formula, MAP_ADD, sum, term);
    return map_compile(call, &formula, &fold->add);
}

typedef struct PatchScatter {
    const Call *call;
    Tensor image; /* the output, in the compute type */
    char *sums;   /* one channel, as [rows][phases][phase_length] */
    int64_t taps[MAX_WINDOW_RANK];
} PatchScatter;

/* Offsets are in units of everything inside `axis`. */
static void add_blocks(const PatchScatter *scatter, int axis, int64_t to, int64_t from) {
    const Fold *fold = scatter->call->state;
    const WindowAxis *outer = &fold->window.axes[axis];
    Span rows = window_outputs_inside(outer, scatter->taps[axis]);
    to = to * outer->input + window_position(outer, rows.begin, scatter->taps[axis]);
    from = from * outer->output + rows.begin;
    if (axis + 2 < fold->window.rank) {
        for (int64_t row = 0; row < rows.end - rows.begin; row++) {
            add_blocks(scatter, axis + 1, to + row * outer->stride, from + row);
        }
        return;
    }
    const WindowAxis *inner = outer + 1;
    Span columns = window_outputs_inside(inner, scatter->taps[axis + 1]);
    if (rows.begin < rows.end && columns.begin < columns.end) {
        int64_t column = window_position(inner, columns.begin, scatter->taps[axis + 1]);
        int64_t start = (to * fold->phases + column % inner->stride) * fold->phase_length +
                        column / inner->stride;
        int64_t row_stride =
            minimum(outer->stride, outer->input) * fold->phases * fold->phase_length;
        MapPlane planes[] = {
            {scatter->sums + start * type_size(scatter->image.type), row_stride, 1},
            {tensor_at(scatter->call->inputs[0], from * inner->output + columns.begin),
             inner->output, 1}};
        map_run_planes(fold->add, planes[0], planes, rows.end - rows.begin,
                       columns.end - columns.begin);
    }
}

static void interleave_phases(const PatchScatter *scatter, int64_t channel) {
    const Fold *fold = scatter->call->state;
    const WindowAxis *last = &fold->window.axes[fold->window.rank - 1];
    /* First the columns that every phase has, then the last one of the longer phases. */
    int64_t whole = last->input / fold->phases;
    int64_t shapes[][3] = {{fold->rows, whole, fold->phases},
                           {fold->rows, 1, last->input % fold->phases}};
    for (int part = 0; part < 2; part++) {
        int64_t start = channel * fold->rows * last->input + part * whole * fold->phases;
        Tensor to =
            tensor_of(scatter->image.type, 3, shapes[part], tensor_at(&scatter->image, start));
        Tensor from = to;
        to.strides[0] = last->input;
        from.data = scatter->sums + part * whole * type_size(to.type);
        from.strides[0] = fold->phases * fold->phase_length;
        from.strides[1] = 1;
        from.strides[2] = fold->phase_length;
        copy_tensor(scatter->call->runtime->kernels, NULL, &to, &from);
    }
}

static void col2im_task(void *context, int64_t begin, int64_t end, int worker) {
    PatchScatter scatter = *(const PatchScatter *)context;
    scatter.sums = call_scratch(scatter.call, worker);
    const Window *window = &((const Fold *)scatter.call->state)->window;
    int64_t tap_count = window_tap_count(window);
    for (int64_t channel = begin; channel < end; channel++) {
        memset(scatter.sums, 0, scatter.call->scratch_size);
        for (int64_t tap = 0; tap < tap_count; tap++) {
            add_blocks(&scatter, 0, 0, channel * tap_count + tap);
            for (int axis = window->rank - 1;
                 axis >= 0 && ++scatter.taps[axis] == window->axes[axis].kernel; axis--) {
                scatter.taps[axis] = 0;
            }
        }
        interleave_phases(&scatter, channel);
    }
}

static Status run_col2im(Call *call) {
    const Tensor *output = call->outputs[0];
    PatchScatter scatter = {call, *output};
    scatter.image.type = type_compute(output->type);
    scatter.image.data = call_write_as(call, output, scatter.image.type);
    if (!scatter.image.data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int64_t channels = tensor_count_between(output, 0, 2);
    call_parallel(call, channels, parallel_grain(tensor_count(call->inputs[0]) / channels),
                  col2im_task, &scatter);
    call_write_back(call, output, scatter.image.type, scatter.image.data);
    return ONNXRUN_OK;
}

const Operator col2im_operators[] = {
    {.name = "Col2Im",
     .since = 18,
     .signature = "T,L,L->T",
     .types = {TYPES_NUMERIC | TYPE_BIT(BOOL)},
     .attributes = "dilations:ints pads:ints strides:ints",
     .shape_inputs = 1 << 1 | 1 << 2,
     .state_size = sizeof(Fold),
     .infer = infer_col2im,
     .prepare = prepare_col2im,
     .run = run_col2im},
    {0},
};
